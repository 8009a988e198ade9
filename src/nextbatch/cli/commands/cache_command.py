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
    held = f"{len(entries):,} {'entry' if len(entries) == 1 else 'entries'}, "
    held += amount(sum(entry.size for entry in entries))
    print(printable(f"The cache in {cache.folder} {f'holds {held}' if entries else 'is empty'}."))
    if entries:
        print(f"\n{'size':>9}  {'last used':<16}  made from")
    for entry in entries:
        used = f"{datetime.fromtimestamp(entry.used):%Y-%m-%d %H:%M}" if entry.used else "never"
        print(f"{amount(entry.size):>9}  {used:<16}  {printable(entry.name)}{' (in use)' * entry.in_use}")
    return 0
