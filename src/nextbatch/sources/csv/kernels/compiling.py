"""How kernels are compiled and cached, and how the user hears of it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba import types
from numba.core import event
from numba.extending import intrinsic

from nextbatch.core.kernel_cache import keep_compiled
from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv.kernels.vectors import Builder

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_TYPES = {"none": types.none, "int": types.int64, "bits": types.uint64, "float": types.float64}


def _sources_digest() -> str:
    digest = xxhash.xxh3_64(str(numba.config.BOUNDSCHECK).encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def entry(function: F) -> F:
    """A kernel that Python calls. Its machine code is kept on disk wherever a folder can be written."""
    # The code is kept under this name, which changes with any kernel's source, and with bounds checking.
    function.__qualname__ += f"_{_sources_digest()}"
    kernel = numba.njit(**_OPTIONS)(function)
    keep_compiled(kernel)
    return cast(F, kernel)


def inner(function: F) -> F:
    """A kernel that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def instructions(result: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(builder, *arguments)`, which builds LLVM instructions, callable from kernels."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def typed(_: Any, *arguments: Any) -> Any:
            def generate(context: Any, ir_builder: Any, signature: Any, values: Any) -> Any:
                builder = Builder(context, ir_builder)
                given = zip(
                    signature.args[0], numba.core.cgutils.unpack_tuple(ir_builder, values[0]), strict=True
                )
                made = emit(builder, *(builder.argument(kind, value) for kind, value in given))
                return context.get_dummy_value() if made is None else made.value

            return _TYPES[result](types.StarArgTuple.from_types(arguments)), generate

        return cast(Callable[..., Any], intrinsic(typed))

    return decorate


class _Announcer(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run, once."""

    said = False

    def on_start(self, compilation: Any) -> None:
        if not _Announcer.said and compilation.data["dispatcher"].py_func.__module__.startswith(__package__):
            _Announcer.said = True
            print("nextbatch: compiling the CSV reader for this CPU; this happens once", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        """Numba asks for this hook."""


@contextlib.contextmanager
def announcing_compilation(options: ReadOptions) -> Iterator[None]:
    if options.resources.progress is False:
        yield
    else:
        with event.install_listener("numba:compile", _Announcer()):
            yield
