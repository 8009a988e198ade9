"""Keeps a kernel's machine code on disk. Whatever goes wrong with that, the kernel is just compiled anew.

Numba's own files are an index and numbered pieces of code, neither with a checksum. Two processes can take
one number, so a CPU may get the code of another. Here each piece is a file that is named after its CPU.
"""

import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def keep_compiled(kernel: Any) -> None:
    """The caller sees to it that the kernel's `__qualname__` changes with its source."""
    with suppress(RuntimeError, OSError):  # no folder can be written
        kernel._cache = _ForgivingCache(kernel.py_func)


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CodeFiles(Path(self.cache_path), self._impl.filename_base)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling can raise anything
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # the disk is full, or has become read-only
            super().save_overload(signature, compiled)


class _CodeFiles:
    """A key of Numba's holds the types of the arguments, and the CPU with its features."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name

    def load(self, key: object) -> Any:
        checksum, _, code = self._path(key).read_bytes().partition(b"\n")
        return pickle.loads(code) if checksum == _checksum(code) else None

    def save(self, key: object, compiled: Any) -> None:
        code, path = dumps(compiled), self._path(key)
        part = path.with_suffix(f".{os.urandom(8).hex()}.part")
        try:
            part.write_bytes(_checksum(code) + b"\n" + code)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self._folder.glob(f"{self._name}.*.nbc"):
            path.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        whole_key = repr((key, numba.__version__, llvmlite.__version__))
        return self._folder / f"{self._name}.{xxhash.xxh3_64_hexdigest(whole_key.encode())}.nbc"


def _checksum(code: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(code).encode()
