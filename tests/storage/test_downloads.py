import gzip
import os
import threading
import traceback
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from support import read, same

import nextbatch
from nextbatch.storage.urls import without_secrets

LOGIN = "someone:hunter2"


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] != f"Basic {b64encode(LOGIN.encode()).decode()}":
            return self.send_error(401)
        self.server.methods.append(self.command)
        return super().send_head()

    def copyfile(self, source, out):
        out.write(source.read(8 if "cut" in self.path else -1))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.methods = []
        server.url = lambda name, login=LOGIN: (
            f"http://{login}@127.0.0.1:{server.server_port}/{name}?key=hunter2"
        )
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_url_is_downloaded_once_and_again_when_it_changes(server, write, cache_dir):
    os.utime(write(gzip.compress(b"a,b\n1,2\n"), "data.gz"), (1e9, 1e9))
    for _ in range(2):
        data = nextbatch.load(server.url("data.gz"))
        same(data[:][0], [[1, 2]])
    assert server.methods.count("GET") == 1
    for value in (3, 4):  # of equal size, and within one second
        write(gzip.compress(b"a,b\n1,%d\n" % value), "data.gz")
        same(read(server.url("data.gz"))[0], [[1, value]])
    assert "hunter2" not in repr(data)
    for path in filter(os.path.isfile, cache_dir.rglob("*")):
        assert b"hunter2" not in path.read_bytes() + bytes(path)


@pytest.mark.parametrize(
    ("name", "login", "message"),
    [
        ("absent.csv", LOGIN, "answered 404"),
        ("short.csv", "other:hunter2", "answered 401"),
        ("cut.csv", LOGIN, "download failed"),
        ("short.csv", LOGIN, "line 3"),
    ],
)
def test_failures_are_clear_and_keep_credentials_out(server, write, name, login, message):
    write("a,b\n1,2\n3\n4,5\n", "short.csv")
    write("a,b\n1,2\n3,4\n", "cut.csv")
    url = server.url(name, login)
    with pytest.raises(nextbatch.DataError, match=f"{name}.*{message}") as caught:
        nextbatch.load(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_globs_and_changes_in_the_memory_file_system(tmp_path):
    system, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for last in (3, 4):
        system.pipe({f"{folder}/2.csv": b"a\n%d\n" % last, f"{folder}/1.csv": b"a\n1\n"})
        same(read(f"{folder}/*.csv")[0], [[1], [last]])
    for name, message in [("/3.csv", "no such file"), ("/*.tsv", "no file matches")]:
        with pytest.raises(nextbatch.DataError, match=message):
            nextbatch.load(folder + name)
    same(read(folder)[0], [[1], [4]])
    system.rm(folder, recursive=True)


def test_a_file_url_is_a_path(write):
    same(read(write("a\n5\n").as_uri())[0], [[5]])


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://u:p@ss@host:80/a.csv?to=b@c&sig=s#f", "https://host:80/a.csv"),
        ("zip://a.csv::s3://key:se/cret@bucket/b.zip", "zip://a.csv::s3://bucket/b.zip"),
        ("zip://*.csv::data.zip", "zip://*.csv::data.zip"),
        ("ftp://u:pass#word@host/a.csv", "ftp://"),
        ("https://u:p@host/@me/a@b::c.csv?to=http://d", "https://host/@me/a@b::c.csv"),
        ("http://[::1]:80/a.csv?k=s", "http://[::1]:80/a.csv"),
        (
            "zip://a@b#1.csv::simplecache::https://u:p::q@host/c.zip",
            "zip://a@b#1.csv::simplecache::https://host/c.zip",
        ),
        (
            "abfs://box@account.dfs.core.windows.net/a.csv?sig=s",
            "abfs://box@account.dfs.core.windows.net/a.csv",
        ),
    ],
)
def test_names_hold_no_secrets(url, name):
    assert without_secrets(url) == name


def test_a_sign_in_page_is_not_data(server, write):
    write("\n\n<!doctype html>\n<title>Sign in</title>\n<p>Name, password\n", "data.csv")
    with pytest.raises(nextbatch.DataError, match=r"data\.csv: this is a web page \(HTML\)"):
        nextbatch.load(server.url("data.csv"))
