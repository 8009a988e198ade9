"""Files on web servers. fsspec gives the session and the listings; the requests for a file are made here.

Its own file objects show neither the status nor the headers, without which a short body cannot be told from
a whole one, nor the rest of a file from the start of another.
"""

import asyncio
import re
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

from nextbatch.storage.copying import BLOCK
from nextbatch.storage.retries import CutShort
from nextbatch.storage.stores import Changed, Download, Store, Version
from nextbatch.storage.urls import minimally_quoted

T = TypeVar("T")

STALL_SECONDS = 60  # without a byte; a server that makes an export first may well be silent for half of that

_AS_STORED = {"Accept-Encoding": "identity"}  # sizes and offsets count the bytes of the file itself
_PARTIAL_CONTENT = 206
_RANGE_NOT_SATISFIABLE = 416


def with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """fsspec's options for HTTP. The user's own win."""
    session = {
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS),
        "trust_env": True,  # for the proxy variables
        "requote_redirect_url": False,
        "request_class": _Request,
    }
    return {**options, "client_kwargs": {**session, **options.get("client_kwargs", {})}}


def _as_spelt(url: str) -> yarl.URL:
    """aiohttp would spell %2F as / and the like, which voids a signature."""
    origin, rest = re.findall(r"([^/]*//[^/?#]*)([^#]*)", url)[0]
    return yarl.URL(str(yarl.URL(origin)).rstrip("/") + minimally_quoted(rest), encoded=True)


class _Request(aiohttp.ClientRequest):
    """The target of a redirect is often signed too, but may as well hold a space."""

    def __init__(self, method: str, url: yarl.URL, **options: Any) -> None:
        super().__init__(method, _as_spelt(str(url)), **options)


class _FileSystem(HTTPFileSystem):  # type: ignore[misc]
    def encode_url(self, url: str) -> yarl.URL:
        return _as_spelt(url)

    async def _ls_real(self, *arguments: Any, **options: Any) -> Any:
        """fsspec takes a folder whose listing fails with an OSError for an empty one."""
        try:
            return await super()._ls_real(*arguments, **options)
        except (aiohttp.ClientConnectionError, TimeoutError) as error:
            raise CutShort from error


class WebStore(Store):
    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(_FileSystem(**with_defaults(options)))

    def facts(self, path: str) -> Mapping[str, Any]:
        return self._run(self._ask_for_facts(path))

    def reads_ranges(self, facts: Mapping[str, Any]) -> bool:
        return facts.get("accept-ranges") == "bytes" and facts["size"] is not None

    def send(self, path: str, download: Download) -> None:
        self._run(self._send(path, download))

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        running = asyncio.run_coroutine_threadsafe(coroutine, self.system.loop)
        try:
            return running.result()
        finally:
            running.cancel()  # after Ctrl-C

    async def _request(self, method: str, url: str, headers: Mapping[str, str]) -> Any:
        session = await self.system.set_session()
        options = {"allow_redirects": True, **self.system.kwargs}
        options["headers"] = {**options.get("headers", {}), **headers}
        return await session.request(method, _as_spelt(url), **options)

    async def _ask_for_facts(self, url: str) -> dict[str, Any]:
        try:
            async with await self._request("HEAD", url, _AS_STORED) as response:
                facts = _facts_of(response)
            if response.ok and facts["size"] is not None:
                return facts
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientResponseError):
            pass
        # Not every server knows HEAD, and a signature is for GET alone. The body is left unread.
        async with await self._request("GET", url, _AS_STORED) as response:
            response.raise_for_status()
            return _facts_of(response)

    async def _send(self, url: str, download: Download) -> None:
        """The whole try runs in one go: once a connection breaks, aiohttp drops what it has buffered."""
        async with await self._request("GET", url, _headers_for(download)) as response:
            if response.status == _RANGE_NOT_SATISFIABLE:
                download.start_over()
                raise CutShort
            response.raise_for_status()
            size = _begin(download, response)
            while block := await response.content.read(BLOCK):
                download.write(block)
        if size is not None:
            if download.size < size:
                raise CutShort
        elif not _marks_its_end(response) and download.size != download.unproven_size:
            # A broken connection would look just the same. It would hardly break twice at the same byte.
            download.unproven_size, download.resumes_if = download.size, None
            raise CutShort


def _headers_for(download: Download) -> dict[str, str]:
    if download.furthest == 0:
        return {}  # the first try may come compressed
    validator = _validator(download.resumes_if) if download.resumes_if else None
    if validator is None:
        return _AS_STORED
    return {**_AS_STORED, "Range": f"bytes={download.size}-", "If-Range": validator}


def _validator(version: Version) -> str | None:
    """What has the server send the rest only if the file is the same. A weak ETag does not promise that."""
    etag = version.marks.get("etag")
    if etag is not None and not etag.startswith("W/"):
        return etag
    return version.marks.get("last-modified")


def _begin(download: Download, response: Any) -> int | None:
    """Make ready for the body of this answer, and give the size of the whole file if that is known."""
    sent, asked = Version.of(_facts_of(response)), download.version
    if response.status == _PARTIAL_CONTENT:
        return _begin_part(download, response, sent)
    download.start_over()
    if _is_compressed(response):
        # It has a size and often an ETag of its own, so it can be neither compared nor resumed.
        return asked.size if asked.marks else None
    if sent.contradicts(asked):
        raise Changed(Version())  # the servers behind one name may never agree, so take what comes
    download.resumes_if = sent
    if sent.size is None:
        return asked.size
    if asked.marks and sent.marks and asked.size is not None:
        return max(sent.size, asked.size)  # a proxy may pass on half a file under a length of its own
    return sent.size


def _begin_part(download: Download, response: Any, sent: Version) -> int | None:
    """Not every server heeds If-Range, or starts where it was asked to."""
    part = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
    so_far = download.resumes_if or sent
    if part and int(part[1]) == download.size and not sent.contradicts(so_far):
        size = int(part[2]) if part[2].isdecimal() else so_far.size
        if download.size == 0 or so_far.size in (None, size):
            return size
    download.start_over()
    raise CutShort


def _facts_of(response: Any) -> dict[str, Any]:
    facts = {name.lower(): value for name, value in response.headers.items()}
    facts["size"] = None if _is_compressed(response) else response.content_length
    facts["type"] = "file"
    return facts


def _is_compressed(response: Any) -> bool:
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


def _marks_its_end(response: Any) -> bool:
    """By a length or by a last chunk, which aiohttp then insists on."""
    is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    return is_chunked or response.content_length is not None
