"""A copy of a torch Module that can be run without a trace on the original, and without the user's hooks."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

# It is given a layer and its positional arguments before the layer runs, and gives the arguments to use.
Watcher = Callable[[Any, tuple[Any, ...]], tuple[Any, ...]]


def quiet_copy(model: Any, watch: Watcher | None = None) -> Any:
    """In evaluation mode. Of all hooks, global ones too, only torch's own before a layer still run."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        for value in vars(module).values():
            # The old weight_norm keeps a computed tensor, which deepcopy refuses.
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                copies[id(value)] = value.detach().clone()
        # A hook may belong to a logger that is large, or cannot be copied.
        for hook in users_hooks(module):
            copies[id(hook)] = hook
    copied = copy.deepcopy(model, copies).eval()
    for module in copied.modules():
        silence(module, watch)
    return copied


def silence(module: Any, watch: Watcher | None = None) -> None:
    """Changes the module itself. Module.__call__ hands over to `_call_impl`, which is where hooks are run."""
    vars(module)["_call_impl"] = partial(_call, module, watch)


def users_hooks(module: Any) -> list[Any]:
    return users_pre_hooks(module) + list(module._forward_hooks.values())


def users_pre_hooks(module: Any) -> list[Any]:
    return [hook for hook in module._forward_pre_hooks.values() if not _is_torchs_own(hook)]


def _is_torchs_own(hook: Any) -> bool:
    """Lazy layers, pruning and the old weight_norm and spectral_norm compute their weights in a hook."""
    return str(getattr(hook, "__module__", "")).startswith("torch.nn.")


def _call(module: Any, watch: Watcher | None, /, *arguments: Any, **keywords: Any) -> Any:
    if watch is not None:
        arguments = watch(module, arguments)
    for key, hook in list(module._forward_pre_hooks.items()):
        if not _is_torchs_own(hook):
            continue
        if key in module._forward_pre_hooks_with_kwargs:
            hook(module, arguments, keywords)
        else:
            hook(module, arguments)
    return module.forward(*arguments, **keywords)
