"""A schema of runs answers as a plain list of its columns would."""

import pickle
import tracemalloc

import numpy as np
import pytest
from support import same

import nextbatch
from nextbatch.core.schema import Column, ColumnRun, NumberedNames, Schema

KINDS = [("number", 1), ("number", 1), ("number", 1), ("unread", 0), ("text", 1), ("number", 3), ("date", 1)]


@pytest.mark.parametrize("seed", range(20))
def test_runs_change_no_answer(seed):
    rng = np.random.default_rng(seed)
    columns = [Column(f"c{number}", *KINDS[kind]) for number, kind in enumerate(rng.integers(0, 7, 40))]
    schema = pickle.loads(pickle.dumps(Schema.of(columns)))
    owners = [column for column in columns for _ in range(column.width)]
    assert list(schema) == [schema[position] for position in range(len(schema))] == columns
    assert [schema.column_at(slot) for slot in range(schema.slot_count)] == owners
    assert schema.cells == sum(max(column.width, 1) for column in columns)
    assert [columns[at] for at in schema.positions_of_kind("text")] == [
        c for c in columns if c.kind == "text"
    ]
    for chosen in (rng.permutation(40)[:15], np.delete(np.arange(40), [3, 20])):
        selected = schema.select(chosen)
        assert list(selected) == [columns[position] for position in chosen]
        same(schema.positions(selected), chosen)
        assert [owners[slot] for slot in schema.slots(chosen)] == [
            c for c in selected for _ in range(c.width)
        ]


def test_like_columns_are_one_entry():
    schema = Schema.of([*(Column(f"c{number}") for number in range(6000)), Column("kind", "text")])
    assert len(schema.entries) == 2
    assert len(schema.select(np.delete(np.arange(6001), 70)).entries) == 3


def test_numbered_columns_are_found_among_named_ones():
    numbered = Schema([ColumnRun(NumberedNames(range(3)))])
    named = Schema.of([Column("2"), Column("1"), Column("0")])
    same(named.positions(numbered), [2, 1, 0])
    same(numbered.positions(named), [2, 1, 0])
    assert (numbered.count_unnamed(), named.count_unnamed()) == (3, 1)


def test_a_wide_matrix_gets_no_object_for_each_column():
    x, y = np.zeros((2, 200_000), np.uint8), [0, 1]
    nextbatch.load(x[:, :2], y).next_batch(1)
    tracemalloc.start()
    data = nextbatch.load(x, y)
    data.next_batch(1)
    blocks = sum(statistic.count for statistic in tracemalloc.take_snapshot().statistics("filename"))
    tracemalloc.stop()
    assert blocks < 10_000


def test_a_schema_of_mostly_numbers_has_the_entries_that_its_single_columns_give():
    others = {1: Column("b", "text", texts=["x"]), 2: Column("c", width=3), 4: Column("e")}
    read = [0, 1, 2, 3, 4, 7]
    names = list("abcdefghi")
    columns = [
        others.get(at, Column(name)) if at in read else Column(name, "unread", 0)
        for at, name in enumerate(names)
    ]
    assert Schema.of_mostly_numbers(names, read, others).entries == Schema.of(columns).entries
