"""From paths, folders, globs and URLs to files on this machine."""

import re

from nextbatch.core.resources import Resources
from nextbatch.storage.local import Listing, local_files

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")


def locate(place: str, resources: Resources) -> Listing:
    if not _URL.match(place):
        return local_files(place)
    from nextbatch.storage.downloads import download

    return download(place, resources)
