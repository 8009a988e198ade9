"""Ragged columns of lists give the same batches from every kind of table."""

import json
import pickle

import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import torch
from support import same

from nextbatch import DataError, Spec, load
from nextbatch.sources.sequences import SequencesInFile

ROWS = 40
TOKENS = [list(range(row, row + row % 7)) for row in range(ROWS)]
LABELS = [row % 3 for row in range(ROWS)]


def written(save):
    def make(columns, path):
        save(columns, path)
        return path

    return make


def save_csv(columns, path):
    pandas.DataFrame(columns).to_csv(path, index=False)


def save_json_lines(columns, path):
    records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    path.write_text("\n".join(map(json.dumps, records)))


def read_by_pandas(columns, path):
    save_csv(columns, path)
    return pandas.read_csv(path)


FORMS = {
    "pandas": lambda columns, _: pandas.DataFrame(columns),
    "pandas from arrow": lambda columns, _: pa.table(columns).to_pandas(),
    "pandas with text": read_by_pandas,
    "polars": lambda columns, _: polars.DataFrame(columns),
    "arrow": lambda columns, _: pa.table(columns),
    "parquet": written(lambda columns, path: pyarrow.parquet.write_table(pa.table(columns), path, 7)),
    "feather": written(lambda columns, path: pyarrow.feather.write_feather(pa.table(columns), path)),
    "json lines": written(save_json_lines),
    "csv": written(save_csv),
}


@pytest.fixture(params=FORMS)
def table(request, tmp_path):
    """It makes a table of the columns that it is given."""
    paths = (tmp_path / f"table{number}" for number in range(9))
    return lambda **columns: FORMS[request.param](columns, next(paths))


def assert_same_batches(data, expected):
    for (x, y), (other_x, other_y) in zip(*(one.batches(8, seed=1) for one in (data, expected)), strict=True):
        same(x, other_x, other_x.dtype)
        same(y, other_y, other_y.dtype)


@pytest.mark.parametrize("max_length", [None, 3])
def test_tokens_give_the_batches_that_lists_give_and_a_null_is_an_empty_row(table, max_length):
    given = table(tokens=[row or None for row in TOKENS[:20]] + TOKENS[20:], label=LABELS)
    data = load(given, label="label", pad=0, max_length=max_length)
    expected = load(TOKENS, LABELS, pad=0, max_length=max_length)
    assert_same_batches(pickle.loads(pickle.dumps(data)), expected)
    assert_same_batches(data.split(0.5, 0.5)[1], expected.split(0.5, 0.5)[1])
    assert [row.tolist() for row in data.column("tokens")] == [row[:max_length] for row in TOKENS]


@pytest.mark.parametrize("rows", [[[1, 2], [3, 4, 5], [6, 7]], [[], [3], [6, 7]], TOKENS])
def test_without_pad_the_refusal_names_it(table, rows):
    with pytest.raises(DataError, match="pad=0"):
        load(table(tokens=rows, label=LABELS[: len(rows)]), label="label")


def test_bare_lists_among_single_numbers_never_become_codes(tmp_path):
    (tmp_path / "a.csv").write_text("t,y\n" + "".join(" ".join(map(str, row)) + ",0\n" for row in TOKENS))
    with pytest.raises(DataError, match="pad=0"):
        load(tmp_path / "a.csv", label="y")


def test_steps_of_several_values_are_scaled_and_any_table_is_read_like_them(table, tmp_path):
    frames = [[[step / 4, -2.0 * step] for step in row] for row in TOKENS]
    train = load(table(frames=frames, label=LABELS), label="label", pad=0, scale="standard")
    expected = load(frames, LABELS, pad=0, scale="standard")
    assert_same_batches(train, expected)
    train.recipe.save(tmp_path / "recipe.json")
    for form in FORMS.values():  # rows that are not ragged by themselves
        x, y = load(form({"frames": frames[3:11:7]}, tmp_path / "new"), like=tmp_path / "recipe.json")[:]
        same(x, expected[3:11:7][0], np.float32)
        assert y is None


def test_tags_become_classes_and_are_padded_with_what_the_loss_skips(table):
    train = load(table(ids=[[5, 8], [3]], tags=[["noun", "verb"], ["verb"]]), label="tags", pad=0)
    assert train.classes == ["noun", "verb"]
    assert train.arrays(loss=torch.nn.CrossEntropyLoss())[1].tolist() == [[0, 1], [1, -100]]
    assert load(table(ids=[[4], [6]], tags=[["verb"]] * 2), like=train)[:][1].tolist() == [[1], [1]]
    assert load(table(ids=[[4], [2, 2]], tags=[None, None]), like=train)[:][1] is None


def test_lists_of_one_length_and_other_columns_get_an_array_of_their_own(table):
    given = table(age=[30, 40], tokens=[[5, 8], [3]], place=[[1.5, 2.5], [3.5, 4.5]], kind=["a", "b"])
    with pytest.raises(DataError, match="cannot share an array") as refusal:
        load(given, label="kind", pad=0)
    x, y = load(given, label="kind", pad=0, **refusal.value.fix.options[0])[:]
    same(x["tokens"], [[5, 8], [3, 0]], np.int64)
    same(x["rest"], [[30, 1.5, 2.5], [40, 3.5, 4.5]], np.float32)
    assert y.tolist() == [0, 1]


def test_a_missing_step_is_filled(table):
    given = table(values=[[1.5, None, -999.0], [2.5]], label=[0, 1])
    x, _ = load(given, label="label", pad=0, missing="mean", na_values=[-999])[:]
    same(x, [[1.5, 2, 2], [2.5, 0, 0]], np.float32)


def test_words_are_no_features(table):
    with pytest.raises(DataError, match=r"(?s)lists of words.*tokenizer"):
        load(table(words=[["a", "cat"], ["dogs"]], label=[0, 1]), label="label", pad=0)


def test_a_ragged_column_names_no_groups(table):
    with pytest.raises(DataError, match="whose rows are lists"):
        load(table(tokens=TOKENS, label=LABELS), label="label", pad=0).split(0.5, 0.5, group="tokens")


@pytest.mark.parametrize("form", ["parquet", "json lines", "csv"])
def test_steps_beyond_memory_are_read_once_and_stay_in_the_cache(form, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 200 + 20 * row, row % 150).tolist() for row in range(4000)]
    labels = [row % 3 for row in range(len(rows))]
    path = FORMS[form]({"tokens": rows, "label": labels}, tmp_path / "table")
    load(path, label="label", pad=0, memory="100KB")
    monkeypatch.delattr("nextbatch.sources.list_columns._Steps")
    data = load(path, label="label", pad=0, memory="100KB")
    assert isinstance(data._encoder.samples.schema[0].sequences, SequencesInFile)
    assert len(pickle.dumps(data)) < 200_000
    assert [row.tolist() for row in data.column("tokens")] == rows
    scaled = [
        load(*given, pad=0, scale="standard", **options).split(0.5, 0.5)[0]
        for *given, options in ((path, {"label": "label", "memory": "100KB"}), (rows, labels, {}))
    ]
    np.testing.assert_allclose(scaled[0][:9][0], scaled[1][:9][0], rtol=1e-6)
    assert_same_batches(pickle.loads(pickle.dumps(data)), load(rows, labels, pad=0))


@pytest.mark.parametrize(
    "text",
    [
        "t,y\n5 8 2,0\n7,1\n,0\n",
        't,y\r\n"[5 8\n 2]",0\r\n\r\n[7],1\r\nt,y\r\n[],0',
        "y\tt\n0\t5,8,2\n1\t7\n0\tNA\n",
        "t;y\n(5, 8, 2);0\n(7,);1\n();0\n",
        't,y\n"{5,8,2}",0\n{7},1\n{},0\n',
    ],
)
def test_ways_to_write_lists_in_a_csv_file(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    x, y = load(tmp_path / "a.csv", label="y", pad=0)[:]
    same(x, [[5, 8, 2], [7, 0, 0], [0, 0, 0]], np.int64)
    assert y.tolist() == [0, 1, 0]


def test_commas_between_two_tokens_are_no_decimal_marks(tmp_path):
    (tmp_path / "a.tsv").write_text("t\ty\n5,8,2\t0\n7\t1\n3,9\t0\n")
    assert load(tmp_path / "a.tsv", label="y", pad=0)[:][0].tolist() == [[5, 8, 2], [7, 0, 0], [3, 9, 0]]


def test_lists_that_start_late_and_in_another_file(tmp_path):
    (tmp_path / "1.csv").write_text("t,y\n" + ",0\n" * 5000 + '"[1, 2]",1\n"[3, 4, 5]",1\n')
    (tmp_path / "2.csv").write_text("y,t\n1,[6]\n")
    assert load(tmp_path / "1.csv", label="y", pad=0)[-2:][0].tolist() == [[1, 2, 0], [3, 4, 5]]
    assert load(tmp_path / "*.csv", label="y", pad=0)[-2:][0].tolist() == [[3, 4, 5], [6, 0, 0]]


@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        ("[1 2]", "[1 ... 9]", "'...' is not a number"),
        ("[1 2]", "[1-2]", "'1-2' is not a number"),
        ("[1 2]", f"[{2**63}]", "too large"),
        ("[[1 2] [3 4]]", "[[1] [2 3 4]]", "each have 2 numbers"),
        ("[[1 2] [3 4]]", "[1 2]", "each have 2 numbers"),
        ("['a' 'b']", "[1 2]", "words in quotes"),
    ],
)
def test_a_bad_list_is_named_by_its_line(usual, odd, message, tmp_path):
    (tmp_path / "a.csv").write_text("t,y\n" + f"{usual},0\n" * 30 + f"{odd},1\n")
    with pytest.raises(DataError, match=f"(?s)line 32.*{message}"):
        load(tmp_path / "a.csv", label="y", pad=0)


@pytest.mark.parametrize("between", [" ", ",", "\t", ", "])
def test_a_file_with_one_sequence_on_each_line(between, tmp_path):
    rows = [[5, 8, 2], [7], [3, 9]]
    for name, own in (("train.txt", rows), ("test.txt", rows[:1] * 2)):
        lines = (between.join(map(str, row)) for row in own)
        (tmp_path / name).write_text(
            "".join(f"[{line}]\n" if between == ", " else f"{line}\n" for line in lines)
        )
    with pytest.raises(DataError, match="pad=0"):
        load(tmp_path / "train.txt")
    train = load(tmp_path / "train.txt", pad=0)
    assert train[:][0].tolist() == [[5, 8, 2], [7, 0, 0], [3, 9, 0]]
    assert load(tmp_path / "test.txt", like=train)[:][0].tolist() == rows[:1] * 2


def test_a_frame_may_have_ragged_labels_beside_it_and_a_ragged_column_left_out():
    frame = pandas.DataFrame({"tokens": [[5, 8], [3]], "age": [30, 40]})
    assert load(frame, [[1, 0], [1]], drop="age", pad=0)[:][1].tolist() == [[1, 0], [1, 0]]
    assert [row.tolist() for row in load(frame, drop="tokens").column("tokens")] == [[5, 8], [3]]


@pytest.mark.parametrize(
    "rows",
    [
        lambda: torch.nested.nested_tensor(list(map(torch.tensor, [[5, 8], [3]])), layout=torch.jagged),
        lambda: pa.array([[5, 8], [3]]),
        lambda: pa.chunked_array([[[5, 8]], [[3]]]),
        lambda: [((5, 8), 0), ((3,), 1)],
        lambda: [{"ids": [5, 8]}, {"ids": [3]}],
    ],
)
def test_other_holders_of_ragged_rows(rows):
    assert load(rows(), pad=0)[:][0].tolist() == [[5, 8], [3, 0]]


def test_rows_that_are_all_empty_have_the_steps_of_training(table):
    train = load(table(x=[[[1.5, 2.5]], [[1.5, 2.5]] * 2], id=[1, 2]), drop="id", pad=0)
    for new in (
        load(table(x=[[], []], id=[3, 4]), like=train),
        load([[], []], like=train),
        load([0, 1], read=lambda _: [], like=train),
    ):
        same(new[:][0], np.zeros((2, 1, 2)), np.float32)


@pytest.mark.parametrize("form", ["pandas", "polars", "parquet", "json lines"])
def test_with_tags_a_list_of_words_is_one_multi_hot_label(form, tmp_path):
    given = FORMS[form]({"ids": [[5, 8], [3], [4]], "genres": [["b", "a"], ["c"], []]}, tmp_path / "table")
    train = load(given, label="genres", tags="|", pad=0)
    assert train.classes == ["a", "b", "c"]
    for data in (train, load(given, like=train)):
        assert data[:][1].tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("longest_first", [False, True])
@pytest.mark.parametrize("has_label", [False, True])
def test_sequences_may_be_sorted_by_length(write, longest_first, has_label):
    rows = sorted(([1 + row % 90] * (1 + row % 3) for row in range(30_000)), key=len, reverse=longest_first)
    lines = [" ".join(map(str, row)) + ",1" * has_label for row in rows]
    path = write("\n".join(["tokens,y"] * has_label + lines))
    x, _ = load(path, label="y" if has_label else None, pad=0).arrays()
    same(x, [row + [0] * (3 - len(row)) for row in rows])


def test_a_state_is_refused_if_na_values_changed_a_step(write):
    path = write('steps,y\n"[1.5, -999]",0\n[2],1\n')
    state = load(path, label="y", pad=0).batches(1).state_dict()
    load(path, label="y", pad=0, na_values=[-5]).batches(1).load_state_dict(state)
    with pytest.raises(DataError, match="na_values="):
        load(path, label="y", pad=0, na_values=[-999]).batches(1).load_state_dict(state)


def test_a_row_that_is_left_out_sets_no_length(write):
    data = load(write('steps,y\n"[1, 2]",0\n"[1, 2, 3, 4, 5]",\n[3],1\n'), label="y", pad=0, missing="drop")
    for copy in data, pickle.loads(pickle.dumps(data)):
        assert copy.arrays(model=Spec((None, 2)))[0].tolist() == [[1, 2], [3, 0]]


@pytest.mark.parametrize(
    "loaded",
    [
        lambda x, y, **options: load(x, y, **options),
        lambda x, y, **options: load(pandas.DataFrame({"x": x, "y": y}), label="y", **options),
        lambda x, y, **options: load([0, 1, 2], read=lambda row: (x[row], y[row]), **options),
    ],
    ids=["lists", "table", "read"],
)
def test_max_length_never_cuts_labels_that_may_be_one_hot(loaded):
    x, one_hot = [[5, 6, 7], [8, 9, 4], [3, 2, 1]], [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    with pytest.raises(DataError, match="one label for each step, or the label of the whole row"):
        loaded(x, one_hot, pad=0, max_length=2)
    cut = [row[:2] for row in x]
    assert [part.tolist() for part in loaded(cut, one_hot).arrays()] == [cut, one_hot]
    assert loaded(x, one_hot, pad=0, max_length=3).arrays()[1].tolist() == one_hot
    assert loaded([[5], *x[1:]], one_hot, pad=0, max_length=2).arrays()[1].tolist() == one_hot
