"""Files behind fsspec URLs, downloaded into the cache. Only a hash of the full URL is kept there."""

import os
import re
import time
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, BinaryIO

import fsspec

from nextbatch.core.errors import DataError
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import copy, explained
from nextbatch.storage.listing import data_files, in_numeric_order
from nextbatch.storage.local import Listing, LocalFile, local_files

# What file systems call the facts that change with a file's content.
_VERSIONS = {"etag", "content-md5", "md5hash", "digest", "crc", "generation", "sha", "blob_id"}
_TIMES = {"last-modified", "lastmodified", "last_modified", "mtime", "updated", "created"}


def download(url: str, resources: Resources) -> Listing:
    name = without_secrets(url)
    explain = partial(_failure, name)
    system, path = explained(lambda: fsspec.core.url_to_fs(url), explain)
    if "file" in _protocols(system):
        return local_files(path)

    def fetch_all(paths: list[str]) -> list[LocalFile]:
        files = []
        for own_path in paths:
            own_name = without_secrets(system.unstrip_protocol(own_path))
            facts = explained(partial(system.info, own_path), partial(_failure, own_name))
            files.append(_fetch(system, own_path, facts, url, own_name, resources))
        return files

    if "*" in name:
        matches = explained(lambda: system.glob(path, detail=True), explain)
        paths = in_numeric_order(match for match, facts in matches.items() if facts["type"] == "file")
        if not paths:
            raise DataError.of("no file matches this pattern", where=name, fix="check the URL")
        return Listing(name, fetch_all(paths), is_reordered=paths != sorted(paths))
    facts = explained(lambda: system.info(path), explain)
    if facts.get("type") != "directory":
        return Listing(name, [_fetch(system, path, facts, url, name, resources)])
    folder = path.rstrip("/") + "/" if path else ""  # an archive's own folder has no name
    below = [found.removeprefix(folder) for found in explained(lambda: system.find(path), explain)]
    return Listing(name, fetch_all([folder + own for own in data_files(below, name)]), is_folder=True)


def without_secrets(url: str) -> str:
    """Without user, password, query and fragment, in each link of a chain such as zip://a.csv::s3://b."""

    def clean(link: str) -> str:
        link = re.sub(r"://.*@", "://", re.split(r"[?#]", link)[0])
        return re.sub(r"://[^/\[]*:(?!\d+(?:/|$)).*", "://", link)  # a password that held ? or #

    member, separator, archive = url.partition("::")
    if separator and re.fullmatch(r"(zip|tar)://[^@]*", member):  # its :: starts no password
        return f"{member}::{without_secrets(archive)}"
    return "::".join(map(clean, re.split(r"::(?=[\w+.-]+://)", url)))


def _fetch(
    system: Any, path: str, facts: dict[str, Any], url: str, name: str, resources: Resources
) -> LocalFile:
    explain = partial(_failure, name)
    size = facts.get("size")
    # One request for the whole file: many servers cannot send ranges.
    streaming = {"block_size": 0} if "http" in _protocols(system) else {}

    def write(out: BinaryIO) -> None:
        with progress(f"Downloading {name}", size, resources) as advance:
            copy(lambda: system.open(path, "rb", **streaming), out, explain, advance)

    return Cache(resources).file(["download", url, path, size, _version(facts)], name, write, size or 0)


def _version(facts: dict[str, Any]) -> list[str]:
    """Equal for equal content. Where the server gives no proof of that, it is never equal."""
    known = {key.lower(): str(value) for key, value in facts.items() if key.lower() in _VERSIONS | _TIMES}
    # HTTP dates count whole seconds, so one that is under way says nothing yet.
    date = parsedate_tz(known.get("last-modified", ""))
    if not known or (date and time.time() - mktime_tz(date) < 2):
        return [os.urandom(16).hex()]
    return [known[key] for key in sorted(known)]


def _protocols(system: Any) -> tuple[str, ...]:
    return (system.protocol,) if isinstance(system.protocol, str) else tuple(system.protocol)


def _failure(name: str, error: Exception) -> DataError:
    """Worded from the kind of error alone, since its text may quote the whole URL."""
    scheme = name.partition(":")[0]
    if isinstance(error, ImportError):
        extra = '"nextbatch[http]"' if scheme.startswith("http") else f'"fsspec[{scheme}]"'
        return DataError.of("a package for such URLs is missing", where=name, fix=f"pip install {extra}")
    if isinstance(error, ValueError) and str(error).startswith("Protocol not known"):
        return DataError.of("fsspec knows no such kind of URL", where=name, fix="check what is before ://")
    original = error.__cause__ or error
    status = getattr(original, "status", None)
    if isinstance(status, int):
        cause = f"the server answered {status}"
    elif isinstance(original, FileNotFoundError | KeyError):
        cause = "there is no such file"
    else:
        cause = f"the download failed with {type(original).__name__}"
    return DataError.of(cause, where=name, fix="check the URL, the credentials and the connection")
