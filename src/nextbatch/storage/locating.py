"""From paths, globs and URLs to files on this machine."""

import re
from collections.abc import Sequence

from nextbatch.core.resources import Resources
from nextbatch.storage.local import LocalFile, local_files

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")


def locate(places: Sequence[str], resources: Resources) -> list[LocalFile]:
    """In the order given; the matches of a glob are sorted."""
    files = []
    for place in places:
        if _URL.match(place):
            from nextbatch.storage.downloads import download

            files += download(place, resources)
        else:
            files += local_files(place)
    return files
