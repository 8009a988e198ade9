"""DuckDB, streamed through Arrow. Text becomes codes by way of an ENUM."""

from collections.abc import Iterator

import duckdb
import pyarrow as pa

from benchmarks.files import Table
from benchmarks.peers import Form, Pair, rows_in_chunk, with_pyarrow

TYPES = {"int32": "INTEGER", "float32": "FLOAT", "text": "VARCHAR"}


def source_of(table: Table) -> str:
    paths = [str(path) for path in table.paths]
    if table.is_parquet:
        return f"read_parquet({paths})"
    columns = {name: TYPES[kind] for name, kind in table.types.items()}
    return (
        f"read_csv({paths}, columns={columns}, header={table.has_header}, delim='{table.separator}', "
        """quote='"', escape='"', auto_detect=false)"""
    )


def read(table: Table) -> Iterator[Pair]:
    with duckdb.connect(config={"preserve_insertion_order": False}) as database:
        database.execute("SET enable_progress_bar = false")
        source = source_of(table)
        if table.text and not table.categories:
            database.execute(f"CREATE TABLE parsed AS FROM {source}")
            source = "parsed"
        cells = {name: f'"{name}"' for name in table.used}
        for name in table.text:
            if table.categories:
                database.register("known", pa.table({"value": table.categories[name]}))
                values = "SELECT value FROM known ORDER BY 1"
            else:
                values = f'SELECT DISTINCT "{name}" FROM parsed WHERE "{name}" IS NOT NULL ORDER BY 1'
            database.execute(f"CREATE TYPE {name}_enum AS ENUM ({values})")
            cells[name] = f'enum_code("{name}"::{name}_enum)::{TYPES[table.dtype]} AS "{name}"'
        result = database.sql(f"SELECT {', '.join(cells.values())} FROM {source}")
        for batch in result.to_arrow_reader(rows_in_chunk(table, 16)):
            yield with_pyarrow.to_pair(batch, table)


def forms(table: Table) -> dict[str, Form]:
    return {"to_arrow_reader": read}
