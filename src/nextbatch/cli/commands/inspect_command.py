"""`nextbatch inspect`."""

import sys
from argparse import Namespace
from pathlib import Path

from nextbatch.cli.display import json_output, page, terminal
from nextbatch.cli.inspection import inspect
from nextbatch.cli.load_flags import load_keywords
from nextbatch.cli.open_data import open_data
from nextbatch.cli.output_files import check_targets, staged
from nextbatch.core.errors import printable


def run(arguments: Namespace) -> int:
    keywords = load_keywords(arguments)
    pages = [] if arguments.html is None else [Path(arguments.html).expanduser()]
    replace = arguments.force or any(map(page.is_report, pages))
    check_targets(pages, arguments.source, replace)
    inspection = inspect(open_data(keywords), keywords)
    if pages:
        with staged(pages, replace) as (part,):
            part.write_text(page.render(inspection), encoding="utf-8")
        print(printable(f"Wrote {pages[0]}"), file=sys.stderr)
    if arguments.json:
        print(json_output.as_json(inspection))
    else:
        terminal.show(inspection, every_column=arguments.all)
    return 0
