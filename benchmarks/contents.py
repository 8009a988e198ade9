"""What the generated files hold. Each function draws one block of rows."""

import itertools
import string
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

ROW_COUNTER = "#"


@dataclass(frozen=True)
class Content:
    name: str
    draw: Callable[[Generator, int], pl.DataFrame]
    dtype: str = "float32"  # of the delivered features
    label: str | None = None
    counts_rows: bool = False


def column_names(count: int) -> list[str]:
    """a, b, ..., z, aa, ab, ..."""
    words = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(1))
    return ["".join(word) for word in itertools.islice(itertools.chain.from_iterable(words), count)]


def frame_of(columns: np.ndarray) -> pl.DataFrame:
    return pl.from_numpy(columns.T, schema=column_names(len(columns)), orient="row")


def nine_and_one_digit(rng: Generator, rows: int, width: int = 6100) -> pl.DataFrame:
    is_long = np.random.default_rng(0).random((width, 1)) < 0.5  # the same columns in every block
    values = rng.integers(10**8, 10**9, (width, rows), dtype=np.int32)
    return frame_of(np.where(is_long, values, values % 10))


def mixed_lengths(rng: Generator, rows: int) -> pl.DataFrame:
    shape = (3000, rows)
    values = rng.uniform(-1, 1, shape) * 10.0 ** rng.integers(1, 10, shape)
    return frame_of(values.astype(np.int32))


def pixels(rng: Generator, rows: int) -> pl.DataFrame:
    """As in MNIST: a digit, then 784 values of which four in five are 0, with the ink in short strokes."""
    is_ink = np.repeat(rng.random((196, rows)) < 0.2, 4, axis=0)
    values = is_ink * rng.integers(1, 256, (784, rows))
    return frame_of(np.vstack([rng.integers(0, 10, rows), values]))


def long_floats(rng: Generator, rows: int) -> pl.DataFrame:
    return frame_of(rng.standard_normal((29, rows)))


def short_decimals(rng: Generator, rows: int, width: int = 11) -> pl.DataFrame:
    return frame_of(rng.integers(0, 10_000, (width, rows)) / 100)


def decimals_with_class(rng: Generator, rows: int) -> pl.DataFrame:
    return short_decimals(rng, rows).with_columns(kind=rng.choice(3, rows, p=[0.8, 0.15, 0.05]))


def with_gaps(values: pl.Series, rng: Generator, share: float) -> pl.Series:
    return values.scatter(np.flatnonzero(rng.random(len(values)) < share), None)


def wide_with_gaps(rng: Generator, rows: int) -> pl.DataFrame:
    return pl.DataFrame([with_gaps(column, rng, 0.02) for column in nine_and_one_digit(rng, rows)])


def hex_words(rng: Generator, rows: int, distinct: int) -> np.ndarray:
    """Eight hex digits. A few words are common and most are rare, as with real ids."""
    ranks = ((distinct + 1.0) ** rng.random(rows)).astype(np.uint32)
    scrambled = ranks * np.uint32(2654435761) + np.uint32(distinct)
    return np.frombuffer(scrambled.tobytes().hex().encode(), dtype="S8")


# Of the same orders of magnitude as the columns of Criteo's public click log.
CLICK_CARDINALITIES = (
    *(1500, 600, 10_000_000, 2_000_000, 300, 24, 12_000, 600, 8, 90_000, 5700, 8_000_000, 3200),
    *(27, 15_000, 5_000_000, 10, 5600, 2200, 9, 7_000_000, 18, 15, 300_000, 100, 140_000),
)


def clicks(rng: Generator, rows: int) -> pl.DataFrame:
    columns = [pl.Series("clicked", (rng.random(rows) < 0.25).astype(np.int64))]
    for i in range(13):
        counts = pl.Series(f"count{i}", rng.geometric(0.5 / 2**i, rows) - 1)
        columns.append(with_gaps(counts, rng, 0.15 * (i % 4)))
    for i, distinct in enumerate(CLICK_CARDINALITIES):
        words = pl.Series(f"id{i}", hex_words(rng, rows, distinct)).cast(pl.String)
        columns.append(with_gaps(words, rng, 0.2 if i % 5 == 2 else 0))
    return pl.DataFrame(columns)


def pick(rng: Generator, rows: int, words: list[str]) -> pl.Series:
    return pl.Series(words).gather(rng.integers(0, len(words), rows))


def wide_with_text_label(rng: Generator, rows: int) -> pl.DataFrame:
    tissues = ["lung", "breast", "kidney", "colon", "prostate"]
    return mixed_lengths(rng, rows).with_columns(tissue=pick(rng, rows, tissues))


def quoted(rng: Generator, rows: int) -> pl.DataFrame:
    """Text that needs its quotes: it holds separators and quotes."""
    return short_decimals(rng, rows, width=8).with_columns(
        town=pick(rng, rows, [f"Town {i}, District {i % 40}" for i in range(2000)]),
        product=pick(rng, rows, [f'{i % 60}" screen, model {i}' for i in range(300)]),
        channel=pick(rng, rows, ["web", "shop", "phone, outbound"]),
        outcome=pick(rng, rows, ["kept", "returned, damaged", "returned, unopened"]),
    )


WIDE = Content("wide", nine_and_one_digit, "int32", counts_rows=True)
MIXED = Content("mixed", mixed_lengths, "int32")
PIXELS = Content("pixels", pixels)
FLOATS = Content("floats", long_floats)
DECIMALS = Content("decimals", short_decimals)
CLASSES = Content("classes", decimals_with_class, label="kind")
WIDE_GAPS = Content("wide-gaps", wide_with_gaps, "float64", counts_rows=True)
CLICKS = Content("clicks", clicks, label="clicked")
TEXT_LABEL = Content("text-label", wide_with_text_label, "int32", label="tissue")
QUOTED = Content("quoted", quoted, label="outcome")
