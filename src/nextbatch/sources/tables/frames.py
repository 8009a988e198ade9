"""pandas, Polars and Arrow tables, and labels beside them, as a source."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from nextbatch.core.errors import DataError
from nextbatch.core.options import IntegerName, ReadOptions
from nextbatch.core.resources import Resources
from nextbatch.sources.array_values import as_array
from nextbatch.sources.library_types import Records
from nextbatch.sources.ragged_lists import has_steps
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source
from nextbatch.sources.tables.parts import (
    Cells,
    Part,
    RowGroup,
    empty,
    index_names,
    of_array,
    of_codes,
    of_objects,
)
from nextbatch.sources.tables.table import Table
from nextbatch.sources.tables.table_source import TableSource, open_in_memory, options_for_one_column

_MANY_ROWS = 10_000


def open_frames(tables: Sequence[Any], y: Any, y_is_table: bool, options: ReadOptions) -> TableSource:
    if len(tables) == 1:
        frames = [
            Frame(
                tables[0], "a list of dicts" if isinstance(tables[0], Records) else type(tables[0]).__name__
            )
        ]
    else:
        frames = [Frame(table, f"table {number}") for number, table in enumerate(tables)]
    name = frames[0].name if len(frames) == 1 else f"{len(frames)} tables"
    labels = [] if y is None else frames[0].add_labels(y, y_is_table, options)
    source = open_in_memory(Table(frames, name, options, labels), options)
    source.label_count = len(labels)
    source.copied_labels = _copied_labels(source, frames[0].own_columns_of_y)
    # The user may go on changing the tables, so the columns that the source does not hold are copied too.
    schema = source.schema
    left_out = {schema.names[at] for kind in ("unread", "hash") for at in schema.positions_of_kind(kind)}
    ranges = source.ranges(np.arange(schema.slot_count))
    rounded = np.flatnonzero(ranges.rounds64 & ranges.fractional)
    left_out |= {schema.column_at(slot).name for slot in rounded.tolist()}
    copies = [frame.copy_of(left_out) for frame in frames] if left_out else []
    source.open_again = partial(open_frames, copies, None, False)
    if copies:
        source.first_part = partial(Frame, next(filter(len, copies), copies[0]), name)
    source.index_levels = index_levels(tables, options.resources)
    return source


def _copied_labels(source: Source, namesakes: dict[int, int]) -> dict[int, int]:
    """Those that have the values too. A column such as frame["sales"].shift(-1) only keeps the name."""
    schema, copied = source.schema, {}
    if len(namesakes) * 2 in (0, len(schema)):  # an autoencoder's y is all of x
        return {}
    for label, own in namesakes.items():
        if replace(schema[own], name="") == replace(schema[label], name=""):
            copied[label] = own
    rows = Selection(source, Resources(threads=1, progress=False))
    slots = [schema.slots(list(side)) for side in (copied.keys(), copied.values())]
    are_equal = np.ones(len(slots[0]), bool)
    for labels, owns in zip(*(rows.values(side, np.float64) for side in slots if len(side)), strict=True):
        are_equal &= ((labels == owns) | (np.isnan(labels) & np.isnan(owns))).all(axis=0)
    differ = {schema.column_at(slot).name for slot in slots[0][~are_equal]}
    return {label: own for label, own in copied.items() if schema[label].name not in differ}


def index_levels(tables: Sequence[Any], resources: Resources) -> dict[str, Callable[[], Source]]:
    """Those that all of these tables or Series have."""
    first, *others = all_levels = [_levels_of(table) for table in tables]
    return {
        name: partial(_open_level, [levels[name] for levels in all_levels], name, resources)
        for name in first
        if all(name in levels for levels in others)
    }


def _levels_of(table: Any) -> dict[str, Callable[[], Any]]:
    """For each, what makes a table of it alone. An index cannot be changed, so it needs no copy."""
    pandas, pyarrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pyarrow and isinstance(table, pyarrow.Table | pyarrow.RecordBatch):
        from nextbatch.sources.tables import arrow

        places = arrow.index_columns(table.schema)
        return {name: partial(pyarrow.table, {name: table.column(at)}) for name, at in places.items()}
    if not pandas or not isinstance(table, pandas.DataFrame | pandas.Series):
        return {}
    index = table.index
    if isinstance(index, pandas.RangeIndex) and index.name is None:
        return {}
    return {name: partial(_level, index, at, name) for at, name in enumerate(index_names(index.names))}


def _level(index: Any, position: int, name: str) -> Any:
    values = index.get_level_values(position)
    if hasattr(values, "to_timestamp"):  # periods
        values = values.to_timestamp()
    return values.to_frame(index=False, name=name)


def _open_level(tables: Sequence[Callable[[], Any]], name: str, resources: Resources) -> Source:
    return open_frames([table() for table in tables], None, False, options_for_one_column(name, resources))


class Frame(Part):
    def __init__(self, table: Any, name: str) -> None:
        self.name, self._table = name, _plain_table(table, name)
        self.rows, self.names, self._columns = _columns_of(self._table)
        self.own_columns_of_y: dict[int, int] = {}  # for each label with the name of one of them, that column

    def copy_of(self, names: Collection[str]) -> Any:
        """A table of these columns, which no change to the user's table or its arrays can reach."""
        if isinstance(self._table, Records):  # its lists are no one else's
            return Records({name: cells for name, cells in self._table.items() if name in names})
        frame = nw.from_native(self._table, eager_only=True)
        frame = frame[:, [position for position, name in enumerate(frame.columns) if str(name) in names]]
        if frame.implementation.is_pandas_like():
            return frame.clone().to_native()
        # Polars and Arrow never change a column, but one may be a view of a NumPy array.
        views = [position for position, dtype in enumerate(frame.schema.values()) if _could_be_a_view(dtype)]
        if views:
            frame = frame.with_columns(frame[np.arange(len(frame)), views].iter_columns())
        return frame.to_native()

    def add_labels(self, y: Any, is_table: bool, options: ReadOptions) -> list[int]:
        """Append `y`, row for row, and give the positions of its columns."""
        given_names = [str(getattr(y, "name", None))]
        if is_table:
            rows, names, columns = _columns_of(_plain_table(y, "y"))
            given_names = names
        elif isinstance(series := nw.from_native(y, series_only=True, pass_through=True), nw.Series):
            rows, names, columns = len(series), ["y"], [partial(_cells_of, series)]
        elif options.pad is not None and isinstance(y, list) and y and has_steps(y[0]):
            rows, names, columns = len(y), ["y"], [partial(of_objects, y)]
        else:
            values = as_array(y, "y")
            rows, names, columns = len(values) if values.ndim else -1, ["y"], [partial(of_array, values)]
        if rows != self.rows:
            has = f"has {rows} labels" if rows >= 0 else f"is one {type(y).__name__}, a scalar"
            fix = "give every row one label, or name the table's own label column with label="
            raise DataError.of(f"x has {self.rows} rows but y {has}", fix=fix)
        first = len(self.names)
        places = {name: place for place, name in enumerate(self.names)}
        self.own_columns_of_y = {
            at: places[name] for at, name in enumerate(given_names, first) if name in places
        }
        for name in names:
            while name in self.names:
                name += "_"
            self.names.append(name)
        self._columns += columns
        return list(range(first, len(self.names)))

    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[RowGroup]:
        if self.rows:
            yield self.rows, [self._columns[position] for position in positions]

    def head(self, positions: Sequence[int], rows: int) -> Sequence[Callable[[], Cells]]:
        if isinstance(self._table, Records):
            first = Records({name: cells[:rows] for name, cells in self._table.items()})
        else:
            first = nw.from_native(self._table, eager_only=True).head(rows).to_native()
        _, _, columns = _columns_of(first)
        return [columns[position] for position in positions]


def _could_be_a_view(dtype: Any) -> bool:
    if isinstance(dtype, nw.Array | nw.List):
        return _could_be_a_view(dtype.inner)
    return bool(dtype.is_numeric() or dtype.is_temporal())


def _plain_table(table: Any, where: str) -> Any:
    """With its rows at hand, and without the index that pandas stores among Arrow's columns."""
    if isinstance(table, Records):
        return table
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and isinstance(table, pyarrow.Table | pyarrow.RecordBatch):
        from nextbatch.sources.tables import arrow

        return pyarrow.table(table).select(arrow.data_columns(table.schema))
    try:
        frame = nw.from_native(table)
    except DuplicateError as error:
        raise DataError.of(" ".join(str(error).split()), where=where, fix="rename the columns") from None
    return (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_native()


def _columns_of(table: Any) -> tuple[int, list[str], list[Callable[[], Cells]]]:
    if isinstance(table, Records):
        return (
            len(next(iter(table.values()))),
            list(table),
            [partial(_plain_cells, one) for one in table.values()],
        )
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and isinstance(table, pyarrow.Table):
        from nextbatch.sources.tables import arrow

        return len(table), table.schema.names, arrow.jobs_for(table)
    frame = nw.from_native(table, eager_only=True)
    columns = [partial(_cells_of, series) for series in frame.iter_columns()]
    names = [IntegerName(name) if isinstance(name, Integral) else str(name) for name in frame.columns]
    return len(frame), names, list(columns)


def _plain_cells(cells: list[Any]) -> Cells:
    """Numbers of one type need not go by way of their texts."""
    kind, *others = set(map(type, cells))
    are_numbers = not others and issubclass(kind, int | float | np.number)
    return of_array(as_array(cells, "x")) if are_numbers else of_objects(cells)


def _cells_of(series: "nw.Series[Any]") -> Cells:
    native = series.to_native()
    if series.implementation.is_pandas_like() and native.dtype.name == "boolean":
        # Asked plainly, some versions of pandas give objects, and others a number for NA.
        missing = native.isna().to_numpy()
        if not missing.all():
            return of_array(native.to_numpy(bool, na_value=False), missing)
    if isinstance(getattr(native, "dtype", None), np.dtype):  # plain pandas
        return of_array(np.asarray(native))
    if series.implementation.is_pandas_like() and native.dtype.name == "category":
        distinct = nw.from_native(native.cat.categories.to_series(), series_only=True)
        return of_codes(native.cat.codes.to_numpy(), _cells_of(distinct), native.cat.ordered)
    arrow_type = str(getattr(getattr(native, "dtype", None), "pyarrow_dtype", ""))
    if any(word in arrow_type for word in ("map<", "dictionary<", "tensor")):  # pandas would lose the type
        from nextbatch.sources.tables import arrow

        return arrow.cells_of(native.array.__arrow_array__())
    dtype, gaps = series.dtype, series.null_count()
    if series.implementation.is_pyarrow() or (dtype == nw.String and _arrow_pays(len(series))):
        from nextbatch.sources.tables import arrow

        return arrow.cells_of(native if series.implementation.is_pyarrow() else series.to_arrow())
    if gaps == len(series):
        return empty(len(series))
    if dtype == nw.Enum or dtype == nw.Categorical:
        cells = _cells_of(series.cast(nw.String))
        cells.is_categorical = True
        if isinstance(dtype, nw.Enum):
            cells.order = of_objects(list(dtype.categories))
        return cells
    if dtype == nw.Datetime or dtype == nw.Date:
        stamps = _cells_of(series.dt.timestamp("us"))
        return Cells("date", stamps.values / 1e6, stamps.missing)
    if dtype == nw.Boolean or dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype)):
        filled = series.fill_null(False if dtype == nw.Boolean else 0) if gaps else series
        return of_array(filled.to_numpy(), series.is_null().to_numpy() if gaps else None)
    if dtype == nw.Duration or (dtype == nw.Array and not gaps and series.implementation.is_polars()):
        return of_array(series.to_numpy())
    return of_objects(series.to_list())


def _arrow_pays(rows: int) -> bool:
    """Arrow finds the distinct strings of a long column without making a Python object for each cell."""
    return rows >= _MANY_ROWS and find_spec("pyarrow") is not None
