"""Runs the user's code without advancing the global random generators that their training draws from."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Those of Python, NumPy, torch and TensorFlow.

    So two such runs draw the same numbers, except on TensorFlow.
    """
    python, numpy = random.getstate(), np.random.get_state()
    with ExitStack() as stack:
        stack.callback(random.setstate, python)
        stack.callback(np.random.set_state, numpy)
        _keep_torch(stack)
        _keep_tensorflow(stack)
        yield


def _keep_torch(stack: ExitStack) -> None:
    torch = sys.modules.get("torch")
    if torch is None:
        return
    # Asking for a GPU's state would start CUDA, so it is kept only if that is running already.
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    stack.enter_context(torch.random.fork_rng(devices=devices, device_type="cuda"))


def _keep_tensorflow(stack: ExitStack) -> None:
    """After `tf.random.set_seed`, each random operation takes its own seed from one generator.

    That is swapped and not restored, since TensorFlow keeps a stream for each seed that it has seen.
    """
    module = sys.modules.get("tensorflow.python.eager.context")
    context = None if module is None else module.context_safe()
    if context is not None and hasattr(context, "_rng"):
        stack.callback(setattr, context, "_rng", context._rng)
        context._rng = random.Random()
