"""Downloads from a web server on this machine that misbehaves as each test tells it to."""

import gzip
import io
import os
import re
import socket
import struct
import tarfile
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from support import read, run_python

import nextbatch
from nextbatch import DataError, NextbatchWarning
from nextbatch.storage import retries, web


def table(first, rows=3000):
    return b"a\n" + b"".join(b"%d\n" % (first + row) for row in range(rows))


BODY, OTHER_BODY = table(100_000), table(200_000)
CUT = 2 + 7 * 1000  # at the end of a row, so that what came before it looks like a whole table
LONG_AGO = formatdate(1e9, usegmt=True)


def loads_as(url, body, **options):
    assert read(url, **options)[0].ravel().tolist() == [int(line) for line in body.split()[1:]]


class Handler(BaseHTTPRequestHandler):
    """A well-behaved server, except that each GET first takes the next of `server.faults`."""

    def do_HEAD(self):
        self.server.requests.append(self)
        if self.server.head_status:
            self.answer(self.server.head_status, {"Content-Length": 0})
        else:
            self.answer(*self.whole()[:2])

    def do_GET(self):
        self.server.requests.append(self)
        fault = self.server.faults.pop(0) if self.server.faults else Handler.answer
        fault(self, *(self.part() or self.whole()))

    def whole(self):
        body = self.server.files.get(urlsplit(self.path).path, self.server.body)
        length = {"Content-Length": len(body)} if self.server.tells_length else {}
        return 200, self.server.version | length, body

    def part(self):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        is_same = self.headers.get("If-Range") in (None, *self.server.version.values())
        if not asked or not self.server.has_ranges or (self.server.heeds_if_range and not is_same):
            return None
        _, headers, body = self.whole()
        start, stop = int(asked[1]), int(asked[2] or len(body) - 1) + 1
        headers |= {"Content-Length": stop - start, "Content-Range": f"bytes {start}-{stop - 1}/{len(body)}"}
        return 206, headers, body[start:stop]

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    body, head_status = BODY, None
    tells_length = has_ranges = heeds_if_range = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.version, self.files, self.faults, self.requests = {"ETag": '"1"'}, {}, [], []
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/a.csv"
        self.has_stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    @property
    def gets(self):
        return [request for request in self.requests if request.command == "GET"]

    @property
    def ranges(self):
        return [request.headers["Range"] for request in self.gets]

    def handle_error(self, *_):
        """A client may hang up."""

    def stop(self):
        self.has_stopped.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def server():
    yield (started := Server())
    started.stop()


def cut(handler, status, headers, body):
    handler.answer(status, headers, body[:CUT])


def cut_without_length(handler, status, headers, body):
    handler.answer(status, handler.server.version, body[:CUT])


def cut_with_its_own_length(handler, status, headers, body):
    handler.answer(status, headers | {"Content-Length": CUT}, body[:CUT])


def cut_with_a_last_chunk(handler, status, headers, body):
    handler.protocol_version = "HTTP/1.1"
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (CUT, body[:CUT])
    handler.answer(status, {"Transfer-Encoding": "chunked", "Connection": "close"}, chunks)


def cut_while_compressed(handler, status, headers, body):
    handler.answer(status, {"Content-Encoding": "gzip"}, gzip.compress(body)[:2000])


def hang_up(*_):
    pass


def busy(handler, *_):
    handler.answer(503, {"Content-Length": 0})


def stall(handler, status, headers, body):
    handler.answer(status, headers, body[: CUT if status == 200 else 0])
    handler.server.has_stopped.wait()


SHORT_BODIES = [cut, cut_without_length, cut_with_its_own_length, cut_with_a_last_chunk, cut_while_compressed]


@pytest.mark.parametrize("fault", [*SHORT_BODIES, hang_up, busy])
def test_a_failed_try_is_made_again(server, fault):
    server.faults = [fault]
    loads_as(server.url, BODY)


@pytest.mark.parametrize("fault", SHORT_BODIES)
def test_a_short_body_is_never_accepted_or_kept(server, fault):
    server.faults, server.has_ranges = [fault] * 50, False
    with pytest.raises(DataError, match="download failed"):
        nextbatch.load(server.url)
    server.faults = []
    loads_as(server.url, BODY)


def test_a_body_of_unknown_length_must_come_alike_twice(server):
    server.tells_length, server.faults = (
        False,
        [Handler.answer, cut],
    )  # the first is asked only for its headers
    loads_as(server.url, BODY)


@pytest.mark.parametrize("version", [{"ETag": '"1"'}, {"ETag": 'W/"1"', "Last-Modified": LONG_AGO}])
def test_a_download_resumes_for_as_long_as_it_makes_progress(server, version):
    server.body, server.version, server.faults = table(100_000, 9500), version, [cut] * 50
    loads_as(server.url, server.body)
    assert len(server.gets) > 2 * len(retries.PAUSES)
    assert server.ranges == [None, *(f"bytes={CUT * part}-" for part in range(1, 10))]


@pytest.mark.parametrize("version", [{}, {"ETag": 'W/"1"'}])
def test_without_proof_of_the_version_it_starts_over(server, version):
    server.version, server.faults = version, [cut]
    loads_as(server.url, BODY)
    assert server.ranges == [None, None]


@pytest.mark.parametrize("heeds_if_range", [True, False])
def test_two_versions_are_never_joined(server, heeds_if_range):
    def cut_and_change(*answer):
        server.body, server.version = OTHER_BODY, {"ETag": '"2"'}
        cut(*answer)

    server.heeds_if_range, server.faults = heeds_if_range, [cut_and_change]
    loads_as(server.url, OTHER_BODY)
    server.body, server.version = BODY, {"ETag": '"1"'}
    loads_as(server.url, BODY)


def test_a_compressed_answer_is_taken_and_kept(server):
    def compressed(handler, status, headers, body):
        packed = gzip.compress(body)
        handler.answer(
            200, {"Content-Encoding": "gzip", "Content-Length": len(packed), "ETag": '"z"'}, packed
        )

    server.faults = [compressed]
    for _ in range(2):
        loads_as(server.url, BODY)
    assert len(server.gets) == 1


def test_a_slow_download_goes_on_and_a_stalled_one_ends(server, monkeypatch):
    def trickle(handler, status, headers, body):
        handler.answer(status, headers)
        for start in range(0, len(body), 700):
            handler.wfile.write(body[start : start + 700])
            time.sleep(0.05)

    monkeypatch.setattr(web, "STALL_SECONDS", 1)
    monkeypatch.setattr(retries, "PATIENCE", 0.5)
    server.faults = [trickle, *[stall] * 50]
    loads_as(server.url, BODY)
    with pytest.raises(DataError, match="stopped answering"):
        nextbatch.load(f"{server.origin}/b.csv")
    assert server.ranges == [None, None, f"bytes={CUT}-"]


def test_a_refusal_is_not_tried_again_and_a_busy_server_is_given_its_time(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(retries.time, "sleep", pauses.append)
    server.faults = [
        lambda handler, *_: handler.answer(429, {"Retry-After": 7}),
        lambda handler, *_: handler.answer(403, {}),
    ]
    with pytest.raises(DataError, match="answered 403"):
        nextbatch.load(server.url)
    assert pauses == [7]


SIGNED = "/a%2Fb%3D%7E.csv?X-Amz-Credential=k%2F1&X-Amz-Signature=s%2B%3D%2f"


def test_a_signed_url_is_sent_as_it_is_spelt_also_after_a_redirect(server):
    def redirect(handler, *_):
        handler.answer(302, {"Location": f"{SIGNED}&name=a b", "Content-Length": 0})

    server.head_status, server.faults = 403, [Handler.answer, redirect]
    loads_as(server.origin + SIGNED, BODY)
    assert [request.path for request in server.gets] == [SIGNED, SIGNED, f"{SIGNED}&name=a%20b"]


@pytest.mark.parametrize(
    ("name", "sent"), [("50% é.csv", "50%25%20%C3%A9.csv"), ("@me/a@b.csv",) * 2, ("a::b.csv",) * 2]
)
def test_odd_characters_in_a_path(server, name, sent):
    assert name in repr(nextbatch.load(f"{server.origin}/{name}"))
    assert server.gets[0].path == f"/{sent}"


@pytest.mark.parametrize(
    ("query", "version", "downloads"),
    [
        ("X-Amz-Date={0}&X-Amz-Signature={0}&versionId=1", {"ETag": '"1"'}, 1),
        ("sv=1&se={0}&sig={0}", {"ETag": '"1"'}, 1),
        ("Expires={0}&Signature={0}", {"ETag": '"1"'}, 1),
        ("X-Amz-Signature={0}", {"Last-Modified": LONG_AGO}, 2),
        ("X-Amz-Signature=1&versionId={0}", {"ETag": '"1"'}, 2),
        ("token={0}", {"ETag": '"1"'}, 2),
        ("sig={0}", {"ETag": '"1"'}, 2),
    ],
)
def test_only_a_new_signature_spares_the_download(server, query, version, downloads):
    server.version = version
    for number in (1, 2):
        loads_as(f"{server.url}?{query.format(number)}", BODY)
    assert len(server.gets) == downloads


def test_storage_options_are_sent_and_tell_objects_apart(server, cache_dir):
    for user, server.body in [("hunter2", BODY), ("hunter3", OTHER_BODY)]:
        loads_as(server.url, server.body, storage_options={"headers": {"Authorization": user}})
        assert server.gets[-1].headers["Authorization"] == user
    for path in filter(os.path.isfile, cache_dir.rglob("*")):
        assert b"hunter" not in path.read_bytes()


def test_the_proxy_variables_are_heeded(server, monkeypatch):
    proxy = Server()
    try:
        proxy.body, proxy.version = OTHER_BODY, {"ETag": '"2"'}
        monkeypatch.setenv("http_proxy", proxy.origin)
        loads_as(server.url, OTHER_BODY)
        assert [request.path for request in proxy.gets] == [server.url]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        loads_as(server.url, BODY)
    finally:
        proxy.stop()


def test_offline_the_latest_copy_is_used_with_a_warning(server):
    signed = f"{server.url}?X-Amz-Signature="
    server.files = {
        "/": b'<a href="1.csv">1</a> <a href="2.csv">2</a>',
        "/1.csv": b"a\n1\n",
        "/2.csv": b"a\n2\n",
    }
    loads_as(f"{server.origin}/*.csv", b"a 1 2")
    loads_as(f"{signed}1", BODY)
    server.body, server.version = OTHER_BODY, {"ETag": '"2"'}
    loads_as(f"{signed}1", OTHER_BODY)
    server.head_status, server.faults = 403, [lambda handler, *_: handler.answer(403, {})]
    with pytest.raises(DataError, match="answered 403"):
        nextbatch.load(f"{signed}1")
    server.stop()
    for url, body in [(f"{signed}2", OTHER_BODY), (f"{server.origin}/*.csv", b"a 1 2")]:
        with pytest.warns(NextbatchWarning, match="earlier download"):
            loads_as(url, body)
    with pytest.raises(DataError, match="download failed"):
        nextbatch.load(f"{signed}1&versionId=2")


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(server):
    server.files = {"/": b'<a href="1.csv">1</a> <a href="more/">2</a>', "/1.csv": b"a\n1\n"}

    def reset_below(handler, *answer):
        if "more" not in handler.path:
            handler.answer(*answer)
            return
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(handler.connection.detach())

    server.faults = [reset_below] * 500
    with pytest.raises(DataError, match="download failed"):
        nextbatch.load(f"{server.origin}/**/*.csv")


def packed(protocol, body):
    """Its member has the same name, size and time, whatever it holds."""
    out = io.BytesIO()
    if protocol == "zip":
        with zipfile.ZipFile(out, "w") as archive:
            archive.writestr(zipfile.ZipInfo("a@b.csv"), body)
    else:
        with tarfile.open(fileobj=out, mode="w") as archive:
            member = tarfile.TarInfo("a@b.csv")
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return out.getvalue()


@pytest.mark.parametrize("protocol", ["zip", "tar"])
@pytest.mark.parametrize("ranges", [{"Accept-Ranges": "bytes"}, {}])
def test_a_member_is_read_again_when_its_archive_changes(server, write, protocol, ranges):
    server.has_ranges = bool(ranges)
    for number, body in enumerate([BODY, OTHER_BODY]):
        server.body, server.version = packed(protocol, body), {"ETag": f'"{number}"', **ranges}
        loads_as(f"{protocol}://a@b.csv::{server.origin}/archive?key=1", body)
        loads_as(f"{protocol}://a@b.csv::{write(server.body, 'archive')}", body)


def test_a_thread_downloads_after_the_main_script_has_ended(server):
    code = """
        import sys, threading, nextbatch

        def train():
            threading.main_thread().join()
            print(len(nextbatch.load(sys.argv[1])))

        threading.Thread(target=train).start()
    """
    done = run_python(code, server.url)
    assert done.stdout == "3000\n", done.stderr
