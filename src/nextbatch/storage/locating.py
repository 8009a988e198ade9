"""From paths, folders, globs and URLs to files on this machine."""

from collections.abc import Iterable

from nextbatch.core.errors import DataError
from nextbatch.core.resources import Resources
from nextbatch.storage.listing import Listing, local_files
from nextbatch.storage.urls import is_url


def locate(place: str, resources: Resources) -> Listing:
    if not is_url(place):
        return local_files(place)
    from nextbatch.storage.downloads import download

    return download(place, resources)


def refuse_unused_storage_options(places: Iterable[object], resources: Resources) -> None:
    """`places` are all that one call of `load` opens."""
    if resources.storage_options and not any(isinstance(place, str) and is_url(place) for place in places):
        raise DataError.of(
            "storage_options= would have no effect: it is for URLs, and the data is not given by one",
            fix="leave it out, or give a URL such as s3://bucket/a.csv",
        )
