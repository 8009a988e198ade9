import gc

import pytest


def pytest_sessionfinish():
    """A worker of xdist interrupts itself unless it ends soon, and pytest's last collections are slow."""
    gc.freeze()


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """Every test has a cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NEXTBATCH_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file, exactly as given."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
