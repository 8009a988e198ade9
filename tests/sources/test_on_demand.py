"""`read=` and datasets: the user's code runs for each row in each epoch, and for little else."""

import itertools
import threading
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from support import same

from nextbatch import DataError, ShapeError, Spec, check, load

ROWS = 500
CLASSIFIER = Spec((None, 3), (None, 4), "categorical_crossentropy")


class Made:
    """It never raises IndexError, and it notes each call."""

    def __init__(self, make, count=ROWS):
        self.make, self.count, self.calls, self.threads = make, count, [], set()

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        self.calls.append(row)
        self.threads.add(threading.current_thread())
        return self.make(row)


def vector(row):
    return np.full(3, row, np.float32)


def pair(row):
    return vector(row), row % 4


def record(row):
    return {
        "id": f"r{row}",
        "picture": np.full((2, 2), row, np.int16),
        "a": row,
        "b": row / 2,
        "label": row % 4,
    }


def refusal(match, *arguments, **options):
    with pytest.raises(DataError, match=match) as caught:
        list(load(*arguments, **options).batches(7, shuffle=False))
    return caught.value


@pytest.mark.parametrize("memory", ["1GB", 0])
def test_each_row_is_made_anew_in_each_epoch_on_workers(memory):
    counter = itertools.count()
    dataset = Made(lambda row: (np.array([row, next(counter)]), row))
    loader = load(dataset, memory=memory).batches(16)
    dataset.calls.clear()
    dataset.threads.clear()
    epochs = [np.concatenate([x for x, _ in loader]) for _ in range(3)]
    assert sorted(dataset.calls) == sorted([*range(ROWS)] * 3)
    assert len(set(np.concatenate(epochs)[:, 1])) == 3 * ROWS
    assert threading.current_thread() not in dataset.threads


def test_windows_keep_no_rows_either():
    counter = itertools.count()
    loader = load(Made(lambda _: [next(counter)], 50)).windows(3).batches(8, shuffle=False)
    first, second = (np.concatenate([x for x, _ in loader]) for _ in range(2))
    assert second.min() > first.max()


@pytest.mark.parametrize(
    "work",
    [
        repr,
        lambda data: data.batches(8).state_dict(),
        lambda data: data.batches(8, model=CLASSIFIER),
        lambda data: data.batches(8, model=torch.nn.Linear(3, 4), loss=torch.nn.CrossEntropyLoss()),
        lambda data: data.batches(8, dtype="int32"),
        lambda data: check(data, model=CLASSIFIER),
        lambda data: data.next_batch(8),
        lambda data: data.split(0.8, 0.2, stratify=False)[1].batches(8, model=CLASSIFIER),
    ],
)
@pytest.mark.parametrize("options", [{}, {"classes": range(4)}, {"scale": 255}, {"missing": 0}])
def test_no_pass_is_made_just_to_check(work, options):
    dataset = Made(lambda row: (vector(row % 2 * 255), row % 4), 20_000)
    data = load(dataset, threads=2, **options)
    load(dataset, like=data)
    work(data)
    assert len(dataset.calls) < 400


def test_labels_beside_the_items_are_split_and_balanced_without_a_call():
    dataset = Made(vector)
    data = load(range(ROWS), ["a", "b", "b", "b"] * (ROWS // 4), read=dataset.__getitem__)
    dataset.calls.clear()
    train, _ = data.split(0.8, 0.2)
    train.batches(8, balance=True, one_hot=True)
    assert (train.class_weights[0], dataset.calls) == (2, [])


def test_the_report_says_that_most_values_are_unchecked():
    assert "few rows" in str(load(Made(pair)).batches(8, model=CLASSIFIER).report)


@pytest.mark.parametrize("error", [KeyError("gone"), StopIteration("gone"), OSError("gone")])
def test_an_error_comes_with_the_row_and_the_item(error):
    def read(name):
        if name == "clip-33":
            raise error
        return [1.0]

    caught = refusal("gone", [f"clip-{row}" for row in range(ROWS)], read=read)
    assert (caught.where, caught.__cause__) == ("row 33, item 'clip-33'", error)
    assert refusal("gone", Made(lambda row: read(f"clip-{row}"))).where == "Made, row 33"


@pytest.mark.parametrize(
    ("odd", "match"),
    [
        ((np.zeros(4, np.float32), 0), r"shape \(4,\) here, but \(3,\)"),
        ((np.float32(1), 0), r"shape \(\) here"),
        ((np.zeros(3), 0), "float64 here, but float32"),
        ((vector(0), 0.5), "float64 here, but int64"),
        ((vector(0), "cat"), "'cat', which is not numbers"),
        ((vector(0), None), "this sample has 'x', but"),
        (None, "this sample has"),
    ],
)
def test_a_row_unlike_the_first_is_an_error(odd, match):
    assert refusal(match, Made(lambda row: odd if row == 33 else pair(row))).where == "Made, row 33"


def test_a_cast_that_would_change_an_unchecked_row_is_an_error():
    data = load(Made(lambda row: [0.5 if row == 33 else 1.0]))
    with pytest.raises(DataError, match=r"row 33: x holds 0\.5, which int32 cannot"):
        list(data.batches(8, dtype="int32"))


@pytest.mark.parametrize("label", [-1, 4])
def test_an_unchecked_label_that_the_model_lacks_is_an_error(label):
    data = load(Made(lambda row: (vector(0), label if row == 33 else row % 4)))
    with pytest.raises(ShapeError, match=f"label {label}"):
        list(data.batches(8, model=CLASSIFIER))


def test_gaps_in_unchecked_rows_are_filled_or_dropped():
    dataset = Made(lambda row: [np.nan if row == 33 else 1.0])
    assert load(dataset, missing=7)[33][0] == 7
    assert load(dataset, missing="mean")[33][0] == 1
    assert len(load(dataset, missing="drop")) == ROWS - 1


def test_minmax_sees_every_row():
    assert load(Made(lambda row: [1000.0 if row == 33 else float(row)]), scale="minmax")[:][0].max() == 1


def test_text_labels_need_their_classes():
    dataset = Made(lambda row: (vector(row), "eel" if row == 33 else "cat"))
    by_name, by_a_pass = refusal("only reading every row", dataset).fix.options
    assert list(by_name) == ["classes"]
    assert load(dataset, **by_a_pass).classes == ["cat", "eel"]
    assert load(dataset, classes=["eel", "cat"])[32:34][1].tolist() == [1, 0]
    assert refusal("'eel' is not among", dataset, classes=["cat"]).where == "Made, row 33"


def test_one_hot_needs_the_classes():
    with pytest.raises(DataError, match="classes="):
        load(Made(pair)).batches(8, one_hot=True)
    same(load(Made(pair), classes=range(4)).next_batch(4, shuffle=False, one_hot=True)[1], np.eye(4))


def test_a_dict_is_named_columns():
    dataset = Made(record)
    x, y = load(dataset, features=["a", "b"], label="label")[4:6]
    assert (x.dtype, x.tolist(), y.tolist()) == (np.float32, [[4, 2], [5, 2.5]], [0, 1])
    x, y = load(dataset, features="picture", label="b")[4:6]
    assert (x.dtype, x.shape, y.tolist()) == (np.int16, (2, 2, 2), [2, 2.5])
    data = load(dataset, label="label", **refusal("not numbers", dataset, label="label").fix.options[0])
    assert {name: array.shape for name, array in data[:5][0].items()} == {
        "picture": (5, 2, 2),
        "a": (5, 1),
        "b": (5, 1),
    }
    assert data.column("id")[33] == "r33"
    assert load(Made(lambda row: {"b": 1.0, "a": row}), like=load(dataset, features=["a", "b"]))[7][
        0
    ].tolist() == [7, 1]


def test_several_inputs_and_outputs():
    (first, second), y = load(Made(lambda row: ((vector(row), [row]), {"a": row, "b": 0.5})))[:2]
    assert (first.shape, second.tolist(), y["a"].tolist(), y["b"].tolist()) == (
        (2, 3),
        [[0], [1]],
        [0, 1],
        [0.5] * 2,
    )


def test_unclear_samples_are_refused():
    triples = torch.utils.data.TensorDataset(*torch.zeros(3, 10, 2))
    refusal("tuple of 3 parts", triples)
    assert len(load(triples, read=lambda item: (item[:2], item[2]))[0][0]) == 2
    refusal("y is given too", Made(pair), np.zeros(ROWS))
    refusal("is no dict", Made(pair), label="y")
    refusal("no rows", Made(pair, 0))
    refusal("sep= has no effect", Made(pair), sep=",")
    refusal("in an order", {1, 2}, read=vector)
    refusal("takes a function", [1, 2], read="rows.npy")
    refusal("is a DataLoader", torch.utils.data.DataLoader(triples))
    refusal("x holds datasets", [Made(pair), Made(pair)])


def test_a_dataset_as_y_ends_at_its_length():
    assert load(np.zeros((5, 2)), Made(int, 5))[:][1].tolist() == [0, 1, 2, 3, 4]


def test_a_list_of_pairs():
    x, y = load([pair(row) for row in range(5)])[:]
    assert (x.shape, y.tolist()) == ((5, 3), [0, 1, 2, 3, 0])


@pytest.mark.parametrize(
    "items", [range(3), np.arange(3), pandas.Series(range(3), [2, 1, 0]), iter([0, 1, 2]), torch.arange(3)]
)
def test_items_go_by_position(items):
    assert load(items, read=lambda item: [int(item)])[:][0].tolist() == [[0], [1], [2]]


def test_the_items_of_a_table_are_its_rows():
    assert load(pandas.DataFrame({"a": [4, 5]}), read=lambda row: [row["a"]])[:][0].tolist() == [[4], [5]]


def test_the_items_of_a_folder_are_its_files_and_its_subfolders_the_classes(tmp_path):
    for value, name in enumerate(["no", "yes"]):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "1.npy", [value])
    data = load(tmp_path, read=np.load)
    assert (data.classes, data[:][0].tolist(), data[:][1].tolist()) == (["no", "yes"], [[0], [1]], [0, 1])


def test_pillow_images_are_resized():
    dataset = Made(lambda row: (Image.new("P" if row % 2 else "RGB", (5 + row, 4), (9, 8, 7)), 0), 20)
    data = load(dataset, **refusal("has shape", dataset).fix.options[0])
    assert (data[:][0].shape, data[1][0][0, 0].tolist()) == ((20, 96, 96, 3), [9, 8, 7])
    assert load(dataset, like=data)[:][0].shape == (20, 96, 96, 3)


def test_a_state_knows_its_items_but_not_their_folder():
    def loader(folder, names):
        return load([Path(folder, name) for name in names], read=lambda _: [np.random.rand()]).batches(2)

    state = loader("here", "abcd").state_dict()
    loader("moved", "abcd").load_state_dict(state)
    with pytest.raises(DataError, match="content"):
        loader("here", "abdc").load_state_dict(state)


def tokens(row):
    return list(range(1, row % 7 + 1))


def padded(rows, value=0):
    length = max(1, *map(len, rows))
    return [[*row, *[value] * (length - len(row))] for row in rows]


@pytest.mark.parametrize(
    "make",
    [
        lambda: load(range(ROWS), np.arange(ROWS) % 4, read=tokens, pad=0),
        lambda: load(Made(lambda row: (torch.tensor(tokens(row), dtype=torch.int64), row % 4)), pad=0),
        lambda: load(Made(lambda row: {"ids": tokens(row), "label": row % 4}), label="label", pad=0),
        lambda: load([(tokens(row), row % 4) for row in range(ROWS)], pad=0),
    ],
)
def test_ragged_rows_give_the_batches_that_lists_give(make):
    lists = load(list(map(tokens, range(ROWS))), np.arange(ROWS) % 4, pad=0)
    data = make()
    loaders = (each.batches(8, seed=1, lengths=True) for each in (data, lists))
    for (got, y), (expected, labels) in zip(*loaders, strict=True):
        for array, wanted in zip((*got, y), (*expected, labels), strict=True):
            same(array, wanted, np.int64)
    assert data.arrays()[0].tolist() == padded(list(map(tokens, range(ROWS))))


def test_the_ragged_columns_of_a_tokenizer_are_padded_apart():
    def encoded(row):
        return {"input_ids": tokens(row), "attention_mask": [1] * (row % 7), "age": row, "label": row % 2}

    data = load(Made(encoded), label="label", pad=0, max_length=3)
    x, _ = data[[2, 6]]
    assert {name: array.tolist() for name, array in x.items()} == {
        "input_ids": [[1, 2, 0], [1, 2, 3]],
        "attention_mask": [[1, 1, 0], [1, 1, 1]],
        "age": [[2], [6]],
    }
    assert data.column("input_ids")[2].tolist() == [1, 2]


@pytest.mark.parametrize("classes", ["sorted", ["even", "odd"]])
@pytest.mark.parametrize("form", [Made, lambda make: list(map(make, range(ROWS)))])
def test_a_tag_for_each_token_is_padded_with_what_the_loss_skips(form, classes):
    samples = form(lambda row: (tokens(row), [["even", "odd"][token % 2] for token in tokens(row)]))
    data = load(samples, pad=0, classes=classes)
    _, y = data.next_batch(3, shuffle=False, loss=torch.nn.CrossEntropyLoss())
    assert y.tolist() == [[-100, -100], [1, -100], [1, 0]]
    assert data.classes == ["even", "odd"]


def test_steps_are_scaled_by_the_training_rows_and_like_repeats_it():
    def frames(row):
        return np.full((row % 5 + 1, 2), [row, 2 * row], np.float32)

    train, test = load(range(40), read=frames, pad=-9, scale="standard").split(30, 10, shuffle=False)
    steps = np.concatenate(list(map(frames, range(30))))
    x, _ = test[:2]
    np.testing.assert_allclose(x[1], (frames(31) - steps.mean(axis=0)) / steps.std(axis=0), rtol=1e-5)
    assert x[0, 1].tolist() == [-9, -9]
    same(load([30, 31], read=frames, like=train)[:][0], x)
    same(load([frames(30), frames(31)], like=train)[:][0], x)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "robust"},
        {"scale": ["log1p", "standard"], "missing": "median"},
        {"scale": ["minmax", "log1p"], "missing": "mode"},
    ],
)
def test_steps_have_every_statistic_that_those_of_lists_have(options):
    def frames(row):
        steps = np.arange(2 * (row % 5 + 1), dtype=np.float32).reshape(-1, 2) + 200 + row**2 % 37
        return np.where((steps + row) % 11 == 0, np.nan, steps)

    on_demand, _ = load(range(90), read=frames, pad=-9, **options).split(60, 30, shuffle=False)
    listed, _ = load(list(map(frames, range(90))), pad=-9, **options).split(60, 30, shuffle=False)
    np.testing.assert_allclose(on_demand.arrays()[0], listed.arrays()[0], rtol=1e-6)


@pytest.mark.parametrize("pad", [None, 0])
@pytest.mark.parametrize("low", [-1, -5])
def test_an_unchecked_value_without_a_logarithm_is_an_error(pad, low):
    def make(row):
        return np.array([1.0] * (1 if pad is None else row % 3) + [low if row == 33 else 2])

    data = load(Made(lambda row: make(row).astype(float)), scale="log1p", pad=pad)
    np.testing.assert_allclose(data[31][0], np.log1p([1, 2]), rtol=1e-6)
    with pytest.raises(DataError, match="needs values above -1"):
        data.arrays()


def test_records_may_begin_with_a_gap_or_a_whole_number():
    records = [{"a": None, "b": 1, "y": 0}, {"a": 4, "b": 2.5, "y": 1}, {"a": 2, "b": 3, "y": 1}]
    data = load(Made(records.__getitem__, 3), label="y", missing="mean")
    assert data.arrays()[0].tolist() == [[3, 1], [4, 2.5], [2, 3]]


def test_a_list_of_plain_records_is_a_table():
    records = [
        {"id": f"r{row}", "at": 0, "price": 10, "town": "Bonn", "kind": "ab"[row % 2]} for row in range(100)
    ]
    records[5] |= {"at": 1_700_000_005, "price": 9.5}
    records[6] |= {"at": 1_700_000_006, "price": None, "town": "Graz"}
    data = load(records, label="kind", drop="id")
    records[5]["id"] = "changed"
    same(data[5:7][0], [[1_700_000_005, 9.5, 0], [1_700_000_006, np.nan, 1]])
    assert (data.classes, data.column("id")[5], len(data.windows(3))) == (["a", "b"], "r5", 97)


def test_an_unchecked_integer_that_float32_would_round_is_an_error():
    data = load(Made(lambda row: {"at": 1_700_000_005 * (row == 33), "share": 0.5}))
    with pytest.raises(DataError, match="row 33: at holds 1700000005, which float32 cannot"):
        data.arrays()
    assert data.arrays(dtype="float64")[0][33, 0] == 1_700_000_005


def test_a_pair_of_arrays_with_one_shape_is_x_and_y():
    pictures = np.arange(24).reshape(2, 3, 4)
    x, y = load(list(zip(pictures, pictures > 9, strict=True))).arrays()
    same(x, pictures)
    same(y, pictures > 9)


def test_a_sample_and_its_label_in_a_list_are_told_to_be_a_tuple():
    with pytest.raises(DataError, match="as a tuple"):
        load(Made(lambda row: [vector(row), 1]), pad=0)


def test_pairs_that_trained_as_x_are_served_as_x():
    pairs = [(vector(row), vector(-row)) for row in range(4)]
    same(load(pairs, range(4)).recipe.transform(pairs), pairs)


def test_a_y_beside_records_keeps_its_form():
    y = {"grid": np.ones((4, 2, 3), np.float32), "count": np.arange(4)}
    _, found = load([{"a": row} for row in range(4)], y).arrays()
    assert {key: (one.shape, one.dtype) for key, one in found.items()} == {
        key: (one.shape, one.dtype) for key, one in y.items()
    }


@pytest.mark.parametrize("index", [["ann", "ann", "bob"], ["c", "a", "b"]])
def test_items_and_labels_of_one_table_go_by_position_whatever_its_index(index):
    table = pandas.DataFrame({"word": ["a", "b", "c"], "y": [10, 20, 30]}, index)
    _, y, weight = load(table["word"], table["y"], weight=table["y"], read=len).arrays()
    assert y.tolist() == weight.tolist() == [10, 20, 30]


def test_a_mask_is_resized_with_its_picture():
    mask = np.array([[0, 7], [3, 0]], np.uint8)
    pair = Image.new("RGB", (2, 2)), Image.fromarray(mask)
    _, y = load(Made(lambda _: pair, 3), shape=(4, 6, 3), threads=1)[0]
    same(y[..., 0], mask.repeat(2, 0).repeat(3, 1))


def test_code_may_fill_one_array_again_and_again():
    buffer = np.zeros(8, np.int64)

    def read(row):
        buffer[:] = row
        return buffer[: row % 3 + 1]

    assert load(range(3), read=read, pad=-1, threads=1)[:][0].tolist() == [[0, -1, -1], [1, 1, -1], [2, 2, 2]]


def test_one_row_of_another_length_is_padded_or_names_pad():
    def read(row):
        return [5] * (3 if row == 17 else 2)

    with pytest.raises(DataError, match=r"(?s)row 17.*pad=0"):
        load(range(ROWS), read=read).arrays()
    assert load(range(ROWS), read=read, pad=0)[16:18][0].tolist() == [[5, 5, 0], [5, 5, 5]]
    with pytest.raises(DataError, match="max_length=2"):
        load(range(ROWS), read=read, pad=0).arrays(model=Spec((None, 2)))


@pytest.mark.parametrize(
    ("odd", "message"),
    [(np.ones((2, 4)), "steps have shape"), ("a text", "tokenizer"), (np.ones((2, 3), int), "is int64 here")],
)
def test_a_row_that_cannot_be_padded_is_named(odd, message):
    data = load(range(ROWS), read=lambda row: odd if row == 17 else np.ones((row % 4, 3)), pad=0)
    with pytest.raises(DataError, match=f"(?s)row 17.*{message}"):
        data.arrays()


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", "categorical_crossentropy"])
def test_a_label_that_the_checks_did_not_see_is_refused_in_its_batch(loss):
    data = load(Made(lambda row: (vector(row), 9 if row == 17 else row % 4)))
    loader = data.batches(8, model=Spec((None, 3), (None, 4), loss))
    with pytest.raises(ShapeError, match="label 9 in y, but the model's 4 outputs"):
        list(loader)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_missing_label_is_no_class(gap):
    records = [{"a": 1.0, "y": label} for label in ("cat", gap, "dog")]
    with pytest.raises(DataError, match="row 1: the label is missing"):
        load(Made(records.__getitem__, 3), label="y", classes="sorted")


def test_other_masks_and_labels_are_padded_as_asked():
    rows = [{"ids": [5] * n, "key_padding_mask": [0] * n, "mask": [0] * n} for n in (2, 1)]
    x, y = load(rows, label="mask", pad=1).arrays()
    assert (x["key_padding_mask"][1].tolist(), y[1].tolist()) == ([0, 1], [0, 1])


def test_a_table_that_went_through_read_is_not_served_without_it():
    def read(row):
        return {"a": 2.0 * row["a"]}

    frame = pandas.DataFrame({"a": [1.0, 2.0]})
    train = load(frame, read=read)
    with pytest.raises(DataError, match="went through a read= function"):
        load(frame, like=train)
    assert load(frame, like=train, read=read)[:][0].tolist() == [[2], [4]]


@pytest.mark.parametrize("as_table", [False, True])
def test_a_tokenizers_mask_hides_the_padding_whatever_its_id(as_table):
    rows = [{"input_ids": [5] * n, "attention_mask": [1] * n, "token_type_ids": [0] * n} for n in (2, 1)]
    if as_table:
        data = load(pandas.DataFrame(rows), features={name: name for name in rows[0]}, pad=1)
    else:
        data = load(rows, pad=1)
    for x, _ in data.arrays(), next(iter(data.batches(2, shuffle=False))):
        assert [x[name][1].tolist() for name in rows[0]] == [[5, 1], [1, 0], [0, 0]]
