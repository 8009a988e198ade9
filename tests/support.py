"""What many tests share."""

import os
import subprocess
import sys
import textwrap

import numpy as np

import nextbatch


def whole(data, **options):
    """All of x and y, in the data's own order."""
    return joined(data.batches(1000, shuffle=False, **options))


def joined(batches):
    xs, ys = zip(*batches, strict=True)
    return np.concatenate(xs), None if ys[0] is None else np.concatenate(ys)


def ids(batches):
    """The first feature of every row, which tests fill with the row's number."""
    return [int(value) for x, _ in batches for value in x[:, 0]]


def read(source, y=None, **options):
    """All of x and y, in order."""
    return nextbatch.load(source, y, **options)[:]


def same_batch(found, expected):
    """For a tuple of arrays, such as x and y."""
    for one, other in zip(found, expected, strict=True):
        same(one, other)


def same(found, expected, dtype=None):
    """Equal in shape and in every value. `found` must have any `dtype`, which `expected` is rounded to."""
    found, expected = np.asarray(found), np.asarray(expected, dtype)
    assert found.shape == expected.shape
    assert dtype is None or found.dtype == dtype
    np.testing.assert_array_equal(found, expected)
    if found.dtype != expected.dtype:
        # NumPy compares integers with floats as floats, and so misses what float64 rounds.
        present = found == found
        assert found[present].tolist() == expected[present].tolist()


def write_numbered(path, rows, columns=3, labels=None):
    """A CSV whose first column is the row's number, and whose others follow from it."""
    x = np.arange(rows)[:, None] * np.arange(1, columns + 1) % 1_000_003
    names = [f"c{column}" for column in range(columns)] + ["y"] * (labels is not None)
    table = x if labels is None else np.column_stack([x, labels])
    path.write_text("\n".join([",".join(names), *(",".join(map(str, row)) for row in table.tolist()), ""]))
    return x


# Each way in which rows reach a batch: columns, rows, and the options of load.
ROUTES = {
    "arrays": (3, 1000, None),
    "threaded arrays": (40, 20_000, None),
    "kept": (3, 1000, {}),
    "wide": (600, 300, {"memory": "100KB"}),
    "blocks": (3, 30_000, {"memory": "100KB"}),
}


def load_route(route, folder, **more):
    """Rows numbered in their first feature, and labelled 0, 1, 2 in shares of 70, 20 and 10%."""
    columns, rows, options = ROUTES[route]
    labels = np.array([0] * 7 + [1] * 2 + [2])[np.arange(rows) % 10]
    if options is None:
        return nextbatch.load(np.arange(rows)[:, None] * np.arange(1, columns + 1), labels, **more)
    path = folder / f"{route}.csv"
    if not path.exists():
        write_numbered(path, rows, columns, labels)
    return nextbatch.load(path, label="y", **options, **more)


def run_python(code, *arguments, timeout=300, **variables):
    """Run code in a new interpreter, and give the finished process."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def workbook(path, rows):
    import openpyxl  # slow to import, and few tests need it

    book = openpyxl.Workbook()
    sheet = book.create_sheet("after an empty one")
    for row in rows:
        sheet.append(row)
    book.save(path)
    return path
