import os

import pytest


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path_factory):
    """No test finds a proxy, real credentials or a metadata service."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    empty = tmp_path_factory.getbasetemp() / "no credentials"
    empty.touch()
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"):
        monkeypatch.setenv(name, str(empty))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("nextbatch.storage.retries.PAUSES", (0, 0, 0))
