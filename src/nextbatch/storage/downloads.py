"""Files behind fsspec URLs, downloaded into the cache. Of their secrets, only a hash is kept there."""

import hashlib
import json
import os
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import fsspec

from nextbatch.core.errors import DataError, Fix, NextbatchError, warn
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import explained
from nextbatch.storage.divided_work import in_turns
from nextbatch.storage.listing import Listing, data_files, in_numeric_order, local_files
from nextbatch.storage.local import LocalFile
from nextbatch.storage.retries import CutShort, causes, may_pass, retried, status_of
from nextbatch.storage.stores import ArchiveStore, Changed, DiskFailed, Download, Store, Version
from nextbatch.storage.urls import ARCHIVES, WEB, links_of, protocol_of, without_secrets, without_signature

_MOST_VERSIONS = 3  # that one download tries; a file that changes more often is still being written
_THE_FILE_ITSELF = "file"
_THE_LISTING = "listing"

_PACKAGES = {"http": "nextbatch[http]", "https": "nextbatch[http]", "s3": "nextbatch[s3]"}

# Options that only grant access. They are renewed often, and that is no reason to download again.
_CREDENTIALS = {
    *("key", "secret", "token", "password", "account_key", "sas_token", "client_secret"),
    *("aws_access_key_id", "aws_secret_access_key", "aws_session_token"),
}
# With these, one URL can mean different stores.
_STORE_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_PROFILE",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "STORAGE_EMULATOR_HOST",
)


class _RemoteFile(NamedTuple):
    store: Store
    path: str  # in the store
    name: str  # without secrets
    version: Version
    part: str = _THE_FILE_ITSELF  # tells apart the files of one URL


class _RemoteListing(NamedTuple):
    files: list[_RemoteFile]
    is_folder: bool = False
    is_reordered: bool = False


def download(url: str, resources: Resources) -> Listing:
    if protocol_of(url) in ("file", "local"):
        return local_files(fsspec.core.strip_protocol(url))
    remote = _Remote(url, resources)
    listing, outage = explained(remote.listing, partial(_failure, remote.name))
    if outage:
        warn(
            f"{outage}, so the copy from an earlier download is used, which may be out of date",
            where=remote.name,
            fix="load it again once the server can be reached",
        )
    return listing


class _Remote:
    """One URL: the files that it stands for, and their copies in the cache."""

    def __init__(self, url: str, resources: Resources) -> None:
        self._url, self._resources = url, resources
        self.name = without_secrets(url)
        self._cache = Cache(resources)

    def listing(self) -> tuple[Listing, str | None]:
        """With the reason, if the server could not be asked and earlier copies stand in."""
        try:
            found = retried(self._list, gives_up=self._can_do_without_the_server)
        except Exception as error:
            earlier = self._earlier_listing() if may_pass(error) else None
            if earlier is None:
                raise
            return earlier, _cause_of(error)
        copies = list(in_turns([partial(self._copy_of, file) for file in found.files]))
        if found.files[0].part != _THE_FILE_ITSELF:
            self._remember(found)
        return Listing(self.name, copies, found.is_folder, found.is_reordered), None

    # Finding the files.

    def _list(self) -> _RemoteListing:
        store, path = self._open_store(self._url, self._resources.storage_options)
        store.refresh()

        def described(own_path: str) -> _RemoteFile:
            name = without_secrets(store.system.unstrip_protocol(own_path))
            facts = explained(partial(retried, partial(store.facts, own_path)), partial(_failure, name))
            return _RemoteFile(store, own_path, name, store.version(facts), part=_hashed(own_path))

        if "*" in self.name:
            matches = store.system.glob(path, detail=True)
            paths = in_numeric_order(match for match, facts in matches.items() if facts["type"] == "file")
            if not paths:
                raise DataError.of("no file matches this pattern", where=self.name, fix="check the URL")
            return _RemoteListing(list(map(described, paths)), is_reordered=paths != sorted(paths))
        facts = store.facts(path)
        if facts.get("type") != "directory":
            return _RemoteListing([_RemoteFile(store, path, self.name, store.version(facts))])
        folder = path.rstrip("/") + "/" if path else ""  # an archive's own folder has no name
        below = [found.removeprefix(folder) for found in store.system.find(path)]
        files = [described(folder + own) for own in data_files(below, self.name)]
        return _RemoteListing(files, is_folder=True)

    def _open_store(self, url: str, options: Mapping[str, Any]) -> tuple[Store, str]:
        """The store that a URL lies in, and the URL's path in it."""
        first, *others = links_of(url)
        protocol = protocol_of(url) or "file"
        if others and protocol in ARCHIVES:
            return self._open_archive(first, "::".join(others), options)
        if others:  # a chain such as simplecache::s3://b/a.csv, which is fsspec's own business
            last = protocol_of(others[-1])
            if last in WEB:
                from nextbatch.storage.web import with_defaults

                options = {**options, last: with_defaults(options.get(last, {}))}
            system, path = fsspec.core.url_to_fs(url, **options)
            return Store(system), path
        own_options = {**options, **options.get(protocol, {})}
        own_options.pop(protocol, None)
        if protocol in WEB:
            from nextbatch.storage.web import WebStore

            return WebStore(own_options), url
        # `url_to_fs` would take any :: in the path for a chain.
        kind = fsspec.get_filesystem_class(protocol)
        return Store(kind(**kind._get_kwargs_from_urls(url) | own_options)), kind._strip_protocol(url)

    def _open_archive(self, member: str, archive: str, options: Mapping[str, Any]) -> tuple[Store, str]:
        protocol = protocol_of(member)
        kind = fsspec.get_filesystem_class(protocol)
        outer_options = {name: value for name, value in options.items() if name != protocol}
        outer, path = self._open_store(archive, outer_options)

        def open_archive(facts: Mapping[str, Any]) -> Any:
            name = without_secrets(archive)
            own_options = dict(options.get(protocol, {}))
            if protocol == "tar":
                own_options.setdefault("compression", fsspec.utils.infer_compression(name))
            if outer.reads_ranges(facts):
                return kind(fo=outer.system.open(path, "rb"), **own_options)
            whole = self._copy_of(_RemoteFile(outer, path, name, outer.version(facts), part=_hashed(name)))
            system = kind(fo=fsspec.filesystem("file").open(whole.path, "rb"), **own_options)
            system.leased_copy = whole  # so that it stays in the cache while it is read
            return system

        return ArchiveStore(outer, path, open_archive), kind._strip_protocol(member)

    # Their copies in the cache.

    def _copy_of(self, file: _RemoteFile, wait: bool = True) -> LocalFile:
        for _ in range(_MOST_VERSIONS):
            version, address = file.version, self._address(file.part, [file])
            proof = version.marks or os.urandom(16).hex()
            key = ["download", address, version.size, proof]
            write = partial(self._write, file)
            try:
                return self._cache.file(
                    key, file.name, write, version.size or 0, newest_of=address, wait=wait
                )
            except Changed as change:
                file = file._replace(version=change.version)
        raise DataError.of(
            "the file keeps changing while it is downloaded",
            where=file.name,
            fix="load it again once nothing is writing to it",
        )

    def _write(self, file: _RemoteFile, out: BinaryIO) -> None:
        with progress(f"Downloading {file.name}", file.version.size, self._resources) as advance:
            download = Download(out, file.version, advance)
            try:
                retried(partial(file.store.send, file.path, download), progress=lambda: download.furthest)
                return
            except (Changed, NextbatchError, MemoryError):
                raise
            except DiskFailed as failure:
                raise failure.error from None
            except Exception as error:
                refusal = _failure(file.name, error)
        raise refusal  # out here it has no link to the error, which may quote the URL

    def _address(self, part: str, files: list[_RemoteFile]) -> list[str]:
        """Equal for all versions. Only a checksum vouches that a new signature means the same files."""
        have_checksums = all(file.version.has_checksum for file in files)
        return self._address_at(without_signature(self._url) if have_checksums else self._url, part)

    def _address_at(self, url: str, part: str) -> list[str]:
        settings = [
            _without_credentials(given) for given in (fsspec.config.conf, self._resources.storage_options)
        ]
        variables = [os.environ.get(name) for name in _STORE_VARIABLES]
        return ["download", _hashed([url, settings, variables]), part]

    # Without the server.

    def _can_do_without_the_server(self, error: Exception) -> bool:
        """One that answers that it is busy is waited for."""
        return status_of(error) is None and self._earlier_listing() is not None

    def _remember(self, found: _RemoteListing) -> None:
        """Which files a pattern or a folder stands for."""
        notes = {
            "files": [[file.name, self._address(file.part, [file])] for file in found.files],
            "is_folder": found.is_folder,
            "is_reordered": found.is_reordered,
        }
        text, address = json.dumps(notes).encode(), self._address(_THE_LISTING, found.files)
        key = [address, _hashed(notes)]
        self._cache.file(key, self.name, lambda out: out.write(text), len(text), newest_of=address)

    def _earlier_listing(self) -> Listing | None:
        """As it was last downloaded, if the cache still has all of it."""
        for url in (self._url, without_signature(self._url)):
            if copy := self._cache.newest(self._address_at(url, _THE_FILE_ITSELF), self.name):
                return Listing(self.name, [copy])
            if remembered := self._cache.newest(self._address_at(url, _THE_LISTING), self.name):
                with remembered.stream() as stream:
                    notes = json.load(stream)
                newest = [self._cache.newest(address, name) for name, address in notes["files"]]
                copies = [copy for copy in newest if copy is not None]
                if len(copies) == len(newest):
                    return Listing(self.name, copies, notes["is_folder"], notes["is_reordered"])
        return None


def _without_credentials(options: Any) -> Any:
    if not isinstance(options, Mapping):
        return options
    kept = {str(name): value for name, value in options.items() if name not in _CREDENTIALS}
    return {name: _without_credentials(value) for name, value in kept.items()}


def _hashed(value: object) -> str:
    """One-way, since it may hold a secret. What is no JSON, such as a session, counts by its type."""
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return hashlib.sha256(text.encode()).hexdigest()


def _failure(name: str, error: Exception) -> DataError:
    """Worded from the kind of error alone, since its text may quote the whole URL or an option."""
    if isinstance(error, ImportError):
        protocol = protocol_of(links_of(name)[-1])
        package = _PACKAGES.get(protocol, f"fsspec[{protocol}]")
        return DataError.of("a package for such URLs is missing", where=name, fix=f'pip install "{package}"')
    if isinstance(error, ValueError) and str(error).startswith("Protocol not known"):
        return DataError.of("fsspec knows no such kind of URL", where=name, fix="check what is before ://")
    if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
        cause = "storage_options= holds a name that this kind of URL does not take"
        return DataError.of(cause, where=name, fix="look up its options in the documentation of fsspec")
    if any(type(cause).__name__ == "NoCredentialsError" for cause in causes(error)):
        public = {"storage_options": {"anon": True}}
        fix = Fix(public, " for a public bucket; or give your key and secret there")
        return DataError.of("no credentials were found", where=name, fix=fix)
    return DataError.of(_cause_of(error), where=name, fix="check the URL, the credentials and the connection")


def _cause_of(error: Exception) -> str:
    status = status_of(error)
    if status is not None:
        return f"the server answered {status}"
    chain = list(causes(error))
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in chain):
        return "the server's certificate cannot be verified"
    if any(isinstance(cause, TimeoutError) for cause in chain):
        return "the download failed, since the server stopped answering"
    if isinstance(chain[-1], CutShort):
        return "the download failed, since it kept ending before the end of the file"
    if isinstance(chain[-1], FileNotFoundError | KeyError):
        return "there is no such file"
    return f"the download failed with {type(chain[-1]).__name__}"
