"""Which failures of a download may pass, and how long to go on trying."""

import errno
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0, 0.5, 1, 2, 4, 8)  # seconds before each further try; enough for a server to restart
PATIENCE = 110  # seconds without progress after which no further try begins: two stalls use it up

_BUSY = (408, 425, 429, 500, 502, 503, 504)  # HTTP statuses
_NO_NETWORK = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)
# The stores' packages are optional, so their errors are known by name: aiohttp's, and then botocore's.
_CONNECTION_ERRORS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
}


class CutShort(Exception):
    """A download ended without an error, but before the end of its file."""


def retried(
    attempt: Callable[[], T],
    *,
    progress: Callable[[], int] = lambda: 0,
    gives_up: Callable[[Exception], bool] = lambda _: False,
) -> T:
    """Try again after a failure that may pass.

    Whenever `progress` grows, the tries are counted afresh. `gives_up` is asked from the second failure on.
    """
    reached, since, failures = progress(), time.monotonic(), 0
    while True:
        try:
            return attempt()
        except Exception as error:
            if progress() > reached:
                reached, since, failures = progress(), time.monotonic(), 0
            if not may_pass(error) or failures == len(PAUSES):
                raise
            if failures > 0 and gives_up(error):
                raise
            pause = max(PAUSES[failures], _pause_asked_for(error))
            if time.monotonic() - since + pause > PATIENCE:
                raise
        failures += 1
        time.sleep(pause)


def may_pass(error: BaseException) -> bool:
    """A broken connection or a busy server may; a missing file, a wrong key or a bad certificate will not."""
    status = status_of(error)
    if status is not None:
        return status in _BUSY
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes(error)):
        return False
    return any(map(_is_of_the_connection, causes(error)))


def status_of(error: BaseException) -> int | None:
    """The HTTP status of the answer behind an error, if there was an answer."""
    for cause in causes(error):
        status = getattr(cause, "status", None)
        response = getattr(cause, "response", None)
        if isinstance(response, dict):  # as botocore has it
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int) and status > 0:
            return status
    return None


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it was raised from."""
    cause: BaseException | None = error
    while cause is not None:
        yield cause
        cause = cause.__cause__


def _is_of_the_connection(error: BaseException) -> bool:
    if isinstance(error, CutShort | TimeoutError | socket.gaierror):
        return True
    if isinstance(error, OSError) and error.errno in _NO_NETWORK:
        return True
    return any(kind.__name__ in _CONNECTION_ERRORS for kind in type(error).__mro__)


def _pause_asked_for(error: Exception) -> int:
    headers = getattr(error, "headers", None) or {}
    seconds = headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0
