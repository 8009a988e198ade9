"""What a forked child needs to go on. It inherits each lock as it was, but not the thread that held it.

Our own locks are made anew in the child. Those of Python's imports and of Numba guard work that cannot be
taken over half done, so a fork waits for them.
"""

import importlib
import logging  # noqa: F401  (its hook, being the earlier, takes logging's lock only after ours has waited)
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")

# The libraries that are imported only when some data needs them, and so perhaps on another thread.
_IMPORTED_LATE = {
    *("PIL.Image", "chardet", "h5py", "pyarrow", "pyarrow.parquet", "python_calamine", "s3fs", "scipy.io"),
    *("scipy.sparse", "sklearn.datasets", "xopen"),
}

_renewals: "weakref.WeakKeyDictionary[Any, Callable[[Any], None]]" = weakref.WeakKeyDictionary()
_forking = threading.local()


def after_fork(owner: T, renew: Callable[[T], None]) -> None:
    """Call `renew(owner)` in each forked child, for as long as `owner` lives."""
    _renewals[owner] = renew


class Lock:
    """A lock for `with` that is free in a forked child, and in a pickled copy.

    What it guards must be sound at every step, since the child may find it half changed.
    """

    def __init__(self) -> None:
        self._renew()
        after_fork(self, Lock._renew)

    def _renew(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        if self._lock.locked():  # it is not, if this very thread has forked while it held the lock
            self._lock.release()

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()


def _before_fork() -> None:
    for name in list(sys.modules):
        if name.startswith("nextbatch.") or name in _IMPORTED_LATE:
            with suppress(ImportError):
                importlib.import_module(name)  # which waits, if another thread is in the middle of it
    compiler_lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if compiler_lock is not None:
        compiler_lock.acquire()
        _forking.compiler_lock = compiler_lock


def _release_compiler() -> None:
    compiler_lock = vars(_forking).pop("compiler_lock", None)
    if compiler_lock is not None:
        compiler_lock.release()


def _in_child() -> None:
    _release_compiler()
    if sys.version_info < (3, 12):
        _renew_cached_properties()
    for owner, renew in list(_renewals.items()):
        renew(owner)


def _renew_cached_properties() -> None:
    """Python 3.11 computes each under a lock, which all instances of its class share."""
    for name, module in list(sys.modules.items()):
        if not name.startswith("nextbatch.") or module is None:
            continue
        classes = [value for value in vars(module).values() if isinstance(value, type)]
        for own_class in classes:
            if own_class.__module__ != name:
                continue
            for member in vars(own_class).values():
                if isinstance(member, cached_property):
                    vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release_compiler, after_in_child=_in_child)
