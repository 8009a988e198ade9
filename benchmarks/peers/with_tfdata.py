"""tf.data: lines are batched first and parsed in parallel. Numbers only."""

from collections.abc import Callable, Iterator
from functools import partial

import tensorflow as tf

from benchmarks.files import MB, Table
from benchmarks.peers import Form, Pair, rows_in_chunk


def decode_csv(lines: tf.Tensor, table: Table) -> tf.Tensor:
    defaults = [tf.constant([], table.dtype)] * len(table.features)
    columns = tf.io.decode_csv(lines, defaults, table.separator, select_cols=table.feature_positions)
    return tf.stack(columns, axis=1)


def split_strings(lines: tf.Tensor, table: Table) -> tf.Tensor:
    cells = tf.reshape(tf.strings.split(lines, table.separator).flat_values, (-1, len(table.types)))
    if len(table.features) < len(table.types):
        cells = tf.gather(cells, table.feature_positions, axis=1)
    return tf.strings.to_number(cells, table.dtype)


def read(table: Table, parse: Callable[[tf.Tensor], tf.Tensor]) -> Iterator[Pair]:
    def lines_of(path: tf.Tensor) -> tf.data.Dataset:
        return tf.data.TextLineDataset(path, buffer_size=4 * MB).skip(int(table.has_header))

    paths = [str(path) for path in table.paths]
    lines = (
        lines_of(paths[0])
        if len(paths) == 1
        else tf.data.Dataset.from_tensor_slices(paths).flat_map(lines_of)
    )
    chunks = lines.batch(rows_in_chunk(table, 2)).map(parse, tf.data.AUTOTUNE, deterministic=False)
    for x in chunks.prefetch(tf.data.AUTOTUNE).as_numpy_iterator():
        yield x, None


def forms(table: Table) -> dict[str, Form]:
    if table.text:
        return {}

    def form(parse: Callable[[tf.Tensor, Table], tf.Tensor]) -> Form:
        # As a tf.function, a parser is traced in the warm-up and not again in each epoch.
        return partial(read, parse=tf.function(lambda lines: parse(lines, table), autograph=False))

    return {"decode_csv": form(decode_csv), "strings.split and to_number": form(split_strings)}
