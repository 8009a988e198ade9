"""S3, as a server on this machine plays it, and a store that fails in the middle of a file."""

import io
import json
import os
import pickle
import threading
import time
import traceback
import zipfile

import boto3
import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer
from support import read, same

import nextbatch
from nextbatch import DataError, NextbatchWarning
from nextbatch.cli import main
from nextbatch.core.resources import Resources
from nextbatch.storage import stores
from nextbatch.storage.locating import locate

SECRET = "hunter2"


class S3:
    def __init__(self, bucket):
        self.server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self.server.start()
        endpoint = f"http://127.0.0.1:{self.server.get_host_and_port()[1]}"
        self.options = {"key": "dummy", "secret": SECRET, "endpoint_url": endpoint}
        self.options["config_kwargs"] = {"retries": {"max_attempts": 0}}
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="dummy", aws_secret_access_key=SECRET
        )
        self.client.create_bucket(Bucket=bucket)
        self.bucket, self.url = bucket, f"s3://{bucket}"

    def put(self, key, body):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=body)

    def column(self, key, /, **options):
        return read(f"{self.url}/{key}", storage_options=self.options | options)[0][:, 0].tolist()


@pytest.fixture
def s3(only_loopback):
    yield (started := S3(f"bucket-{os.urandom(4).hex()}"))
    started.server.stop()


@pytest.fixture
def sent(monkeypatch):
    """The paths that were downloaded."""
    paths, send = [], stores.Store.send
    monkeypatch.setattr(stores.Store, "send", lambda *given: paths.append(given[1]) or send(*given))
    return paths


def test_objects_that_change_after_a_listing_are_seen(s3, sent):
    s3.put("t/1.csv", b"a\n1\n")
    s3.put("t/2.csv", b"a\n2\n")
    assert s3.column("t/*.csv") == [1, 2]
    s3.put("t/2.csv", b"a\n3\n")
    s3.put("t/10.csv", b"a\n4\n")
    assert s3.column("t/*.csv") == [1, 3, 4]
    assert len(sent) == 4
    assert s3.column("t") == [1, 3, 4]
    s3.put("t/2.csv", b"a\n5\n")
    assert s3.column("t/2.csv") == [5]


def test_an_object_that_another_rank_is_downloading_is_put_off(s3, monkeypatch):
    for number in (1, 2, 3):
        s3.put(f"t/{number}.csv", b"a\n%d\n" % number)
    has_begun, has_the_rest, order, send = threading.Event(), threading.Event(), [], stores.Store.send

    def first_is_slow(store, path, download):
        if path.endswith("1.csv"):
            has_begun.set()
            has_the_rest.wait(20)
        send(store, path, download)
        order.append(path[-5:])
        if path.endswith("3.csv"):
            has_the_rest.set()

    monkeypatch.setattr(stores.Store, "send", first_is_slow)
    other = threading.Thread(target=s3.column, args=("t",))
    other.start()
    assert has_begun.wait(20)
    assert s3.column("t") == [1, 2, 3]
    other.join()
    assert order == ["2.csv", "3.csv", "1.csv"]


def test_new_credentials_spare_the_download_and_offline_only_the_same_store_has_a_copy(s3, sent):
    s3.put("a.csv", b"a\n1\n")
    assert s3.column("a.csv") == s3.column("a.csv", key="renewed") == [1]
    assert len(sent) == 1
    other = S3(s3.bucket)
    for stopped in (s3, other):
        stopped.server.stop()
    with pytest.warns(NextbatchWarning, match="earlier download"):
        assert s3.column("a.csv") == [1]
    with pytest.raises(DataError, match="download failed"):
        other.column("a.csv")


def test_a_presigned_url_is_downloaded_once(s3, cache_dir):
    s3.put("a b=1.csv", b"a\n1\n")
    head = s3.client.head_object(Bucket=s3.bucket, Key="a b=1.csv")
    while stores.Version.of(head["ResponseMetadata"]["HTTPHeaders"]).marks == {}:
        time.sleep(0.1)  # until its date says something
    copies = set()
    for seconds in (100, 200):
        url = s3.client.generate_presigned_url(
            "get_object", {"Bucket": s3.bucket, "Key": "a b=1.csv"}, seconds
        )
        (copy,) = locate(url, Resources()).files
        copies.add((copy.path, copy.head(99)))
    assert [content for _, content in copies] == [b"a\n1\n"]


def test_keys_with_odd_characters_and_members_of_archives(s3):
    s3.put("a::b.csv", b"a\n1\n")
    assert s3.column("a::b.csv") == [1]
    for number in (1, 2):
        s3.put(f"mail/to=me@{number}.org/a.csv", b"a\n7\n")
    same(read(f"{s3.url}/mail", storage_options=s3.options)[0], [[7, 0], [7, 1]])
    for value, options in [(1, s3.options), (2, {"s3": s3.options})]:
        with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            archive.writestr("a.csv", f"a\n{value}\n")
        s3.put("b.zip", out.getvalue())
        same(read(f"zip://a.csv::{s3.url}/b.zip", storage_options=options)[0], [[value]])


def test_storage_options_are_never_shown_or_stored(s3, cache_dir, tmp_path, capsys):
    s3.put("t/a.csv", b"a\n1\n2\n")
    data = nextbatch.load(f"{s3.url}/t", storage_options=s3.options)
    data.recipe.save(tmp_path / "recipe.json")
    seen = [repr(data), pickle.dumps(data), json.dumps(data.batches(1).state_dict())]
    for key, more, message in [("absent.csv", {}, "no such file"), ("t", {SECRET: 1}, "does not take")]:
        with pytest.raises(DataError, match=message) as caught:
            s3.column(key, **more)
        seen += traceback.format_exception(caught.value)
    command = ["inspect", f"{s3.url}/t", "--storage-options", repr(s3.options)]
    assert main([*command, "--html", str(tmp_path / "page.html")]) == main([*command, "--json"]) == 0
    printed = capsys.readouterr()
    assert "storage_options=..." in printed.out
    seen += [
        *printed,
        *(path.read_bytes() for path in [*cache_dir.rglob("*"), *tmp_path.iterdir()] if path.is_file()),
    ]
    assert [text for text in seen if SECRET in str(text)] == []


def test_without_credentials_the_fix_is_to_go_anonymous(s3):
    s3.client.put_object(Bucket=s3.bucket, Key="a.csv", Body=b"a\n1\n", ACL="public-read")
    options = {"endpoint_url": s3.options["endpoint_url"]}
    with pytest.raises(DataError, match="no credentials") as caught:
        nextbatch.load(f"{s3.url}/a.csv", storage_options=options)
    (choice,) = caught.value.fix.options
    same(read(f"{s3.url}/a.csv", storage_options=options | choice["storage_options"])[0], [[1]])


class Flaky(MemoryFileSystem):
    """Each file that it opens gives one block, and then does what comes next in `faults`."""

    protocol = "flaky"
    faults, offsets = [], []

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://"))

    def info(self, path, **options):
        return super().info(path, **options) | {"created": None, "ETag": hash(self.store[path].getvalue())}

    def _open(self, path, mode="rb", **options):
        if mode != "rb":
            return super()._open(path, mode, **options)
        fault = self.faults.pop(0) if self.faults else None

        class Stream(io.BytesIO):
            has_given_one = False

            def read(self, size):
                if not self.has_given_one:
                    Flaky.offsets.append(self.tell())
                elif fault:
                    return fault()
                self.has_given_one = True
                return super().read(size)

        return Stream(self.store[path].getvalue())


@pytest.fixture
def flaky(tmp_path, monkeypatch):
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    monkeypatch.setattr(stores, "BLOCK", 4)
    Flaky.faults, Flaky.offsets = [], []
    system, url = Flaky(), f"flaky://{tmp_path.name}.csv"
    system.pipe_file(url, b"a\n1\n2\n3\n4\n")
    yield system, url
    system.rm_file(url)


def reset():
    raise ConnectionResetError


def test_any_store_resumes_after_an_error_or_an_early_end(flaky):
    Flaky.faults = [reset, lambda: b""]
    same(read(flaky[1])[0].ravel(), [1, 2, 3, 4])
    assert Flaky.offsets == [0, 4, 8]


def test_a_file_that_is_replaced_midway_is_downloaded_anew(flaky):
    system, url = flaky

    def replace():
        system.pipe_file(url, b"a\n%d\n6\n7\n8\n" % len(Flaky.faults))
        reset()

    Flaky.faults = [replace]
    same(read(url)[0].ravel(), [0, 6, 7, 8])
    system.pipe_file(url, b"a\n1\n2\n3\n5\n")
    Flaky.faults = [replace] * 9
    with pytest.raises(DataError, match="keeps changing"):
        nextbatch.load(url)


@pytest.mark.parametrize("source", ["path", "array"])
def test_storage_options_without_a_url_are_refused(write, source):
    with pytest.raises(DataError, match="storage_options= would have no effect") as caught:
        nextbatch.load(
            write("a\n1\n") if source == "path" else np.ones((2, 1)), storage_options={"key": SECRET}
        )
    assert SECRET not in str(caught.value)
