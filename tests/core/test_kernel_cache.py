"""Whatever is wrong with the compiled code on disk, a kernel still runs."""

import errno
from pathlib import Path

import numba
import pytest

from nextbatch.core.kernel_cache import keep_compiled


def doubled(number):
    return 2 * number


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def is_compiled_anew():
    kernel = numba.njit(doubled)
    keep_compiled(kernel)
    assert kernel(21) == 42
    return not kernel.stats.cache_hits


DAMAGE = {
    "empty": lambda code: b"",
    "cut short": lambda code: code[: len(code) // 2],
    "a flipped bit": lambda code: code[:1000] + bytes([code[1000] ^ 1]) + code[1001:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_code_is_compiled_anew_once(damage, tmp_path):
    assert [is_compiled_anew(), is_compiled_anew()] == [True, False]
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [is_compiled_anew(), is_compiled_anew()] == [True, False]


def test_a_full_disk_only_costs_time(tmp_path, monkeypatch):
    def full(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert [is_compiled_anew(), is_compiled_anew()] == [True, True]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_each_kind_of_cpu_has_a_file_of_its_own(tmp_path, monkeypatch):
    assert is_compiled_anew()
    with monkeypatch.context() as other:
        other.setattr("numba.core.codegen.JITCPUCodegen.magic_tuple", lambda _: ("x86_64", "another", ""))
        assert [is_compiled_anew(), is_compiled_anew()] == [True, False]
    assert not is_compiled_anew()
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 2
