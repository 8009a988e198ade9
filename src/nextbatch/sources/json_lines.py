"""JSON Lines as a table. A file is parsed once, a block at a time, into an Arrow file in the cache.

The keys of its objects are the columns, and those of an inner object get names such as "user.age".
"""

import codecs
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.resources import Resources
from nextbatch.sources.source import Source
from nextbatch.sources.tables.table_source import open_table_files
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile

_BLOCK_BYTES = 16 << 20  # of text; parsing it takes a few times as much memory


def open_json_lines(files: Sequence[LocalFile], options: ReadOptions) -> Source:
    cache, resources = Cache(options.resources), options.resources
    converted = [
        cache.file("JSON Lines", file.name, partial(_convert, file, resources), file.size, made_from=[file])
        for file in files
    ]
    source = open_table_files(converted, "Arrow", options)
    source.understood = ["JSON Lines"]
    return source


def _convert(file: LocalFile, resources: Resources, out: BinaryIO) -> None:
    """Any line may bring a new key or type, so a file of several blocks is first parsed for those alone."""
    is_one_block = file.size <= _BLOCK_BYTES
    held = list(_tables(file, resources)) if is_one_block else None
    types: dict[str, Any] = {}
    for table in held or _tables(file, resources):
        for field in table.schema:
            types[field.name] = _type_for_both(types.get(field.name, field.type), field.type)
    for name in [name for name, kind in types.items() if kind == pa.null()]:
        if any(other.startswith(f"{name}.") for other in types):  # null stood for an inner object
            del types[name]
    if not types:
        raise DataError.of("its objects have no keys", where=file.name, fix="check the step that wrote it")
    schema = pa.schema(types)
    with pa.ipc.new_file(out, schema) as writer:
        for table in held or _tables(file, resources):
            writer.write_table(pa.table([_column_as(table, field, file) for field in schema], schema))


def _tables(file: LocalFile, resources: Resources) -> Iterator[Any]:
    with file.stream() as stream, progress(f"Parsing {file.name}", file.size, resources) as advance:
        first_line = 1
        while block := stream.read(_BLOCK_BYTES) + stream.readline():
            advance(len(block))
            block = block.removeprefix(codecs.BOM_UTF8)
            if not block.isspace():
                table = _parsed_by_arrow(block, resources)
                yield _parsed_by_python(block, file.name, first_line) if table is None else table
            first_line += block.count(b"\n")


def _parsed_by_arrow(block: bytes, resources: Resources) -> Any:
    """None where Arrow gives up, or may have rounded an integer."""
    read = partial(pyarrow.json.read_json, read_options=pyarrow.json.ReadOptions(resources.threads > 1))
    try:
        table = read(pa.BufferReader(block))
        # What a text means is decided later, in one way for all formats.
        schema = pa.schema(map(_with_dates_as_text, table.schema))
        if schema != table.schema:
            table = read(pa.BufferReader(block), parse_options=pyarrow.json.ParseOptions(schema))
        table.validate(full=True)  # for text that is not UTF-8
    except pa.ArrowException:
        return None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    for column in table.columns:
        if pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= FLOAT64_EXACT:
            return None
    return table


def _with_dates_as_text(field: Any) -> Any:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_dates_as_text, field.type)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _parsed_by_python(block: bytes, name: str, first_line: int) -> Any:
    """It is slow, but it names a bad line, and it takes a key whose values are of several types."""
    records = []
    for number, line in enumerate(block.split(b"\n"), first_line):
        if line.strip():
            records.append(dict(_flattened(_record(line, f"{name}, line {number}"))))
    keys = dict.fromkeys(key for record in records for key in record)
    return pa.table({key: _as_column([record.get(key) for record in records]) for key in keys})


def _record(line: bytes, where: str) -> dict[str, Any]:
    fix = "write one whole JSON object on each line, in UTF-8"
    try:
        record = json.loads(line.decode())
    except (ValueError, RecursionError) as error:
        why = error.msg if isinstance(error, json.JSONDecodeError) else type(error).__name__
        cause = f"{shown(line.decode(errors='replace').strip())} is not JSON: {why}"
        raise DataError.of(cause, where=where, fix=fix) from None
    if not isinstance(record, dict):
        raise DataError.of(f"{shown(line.decode().strip())} is not an object", where=where, fix=fix)
    return record


def _flattened(record: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{above}{key}.")
        else:
            yield above + key, value


def _as_column(values: list[Any]) -> Any:
    """Values that share no type become text, such as numbers beside "n/a"."""
    types = set(map(type, values)) - {type(None)}
    if len(types) <= 1 or types == {int, float}:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    return pa.array(list(map(_as_text, values)), pa.string())


def _as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
    return None if value is None or value != value else json.dumps(value)  # Python writes a gap as NaN


def _type_for_both(one: Any, other: Any) -> Any:
    try:
        schemas = [pa.schema({"": kind}) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def _column_as(table: Any, field: Any, file: LocalFile) -> Any:
    if field.name not in table.schema.names:
        return pa.nulls(len(table), field.type)
    if table.schema.names.count(field.name) > 1:
        cause = f"both a key and the key of an inner object are named {shown(field.name)}"
        raise DataError.of(cause, where=file.name, fix="rename one of them")
    column = table[field.name]
    if column.type == field.type:  # Arrow would damage a list of nulls by casting it to its own type
        return column
    if field.type == pa.string():
        return pa.array(list(map(_as_text, column.to_pylist())), pa.string())
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        cause = f"the values of {shown(field.name)} share no type: {error}"
        raise DataError.of(cause, where=file.name, fix="write all of them in one way") from None
