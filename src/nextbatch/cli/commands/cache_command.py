"""`nextbatch cache`."""

from argparse import Namespace
from datetime import datetime

from nextbatch.core.errors import amount, printable
from nextbatch.core.resources import Resources
from nextbatch.storage.cache import Cache


def run(arguments: Namespace) -> int:
    cache = Cache(Resources(cache_dir=getattr(arguments, "cache_dir", None)))
    if arguments.action == "clear":
        print(f"Freed {amount(cache.clear())}.")
    entries = cache.entries()
    if not entries:
        print(printable(f"The cache in {cache.folder} is empty."))
        return 0
    count = "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"
    size = amount(sum(entry.size for entry in entries))
    print(printable(f"The cache in {cache.folder} holds {count}, {size}."))
    print(f"\n{'size':>9}  {'last used':<16}  made from")
    for entry in entries:
        used = f"{datetime.fromtimestamp(entry.used):%Y-%m-%d %H:%M}" if entry.used else "never"
        name = f"{entry.name} (in use)" if entry.in_use else entry.name
        print(f"{amount(entry.size):>9}  {used:<16}  {printable(name)}")
    return 0
