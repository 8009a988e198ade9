import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from fitting_helpers import run_example
from hypothesis import given, settings
from hypothesis import strategies as st

import nextbatch
from nextbatch import DataError, ShapeError, Spec

ROWS = [[1], [2, 3], [4, 5, 6, 7, 8], [9], [], [3, 3, 3]]
TAGS = [[0], [1, 2], [2, 1, 0, 1, 2], [1], [], [0, 0, 1]]
LABELS = [0, 1, 0, 1, 0, 1]


def padded(rows, value=0, length=None):
    length = length or max(1, *map(len, rows))
    return [[*row, *[value] * (length - len(row))] for row in rows]


def in_order(data, size=2, **options):
    return list(data.batches(size, shuffle=False, **options))


def test_each_batch_is_as_long_as_its_longest_row():
    batches = in_order(nextbatch.load(ROWS, LABELS, pad=0))
    assert [x.tolist() for x, _ in batches] == [padded(ROWS[at : at + 2]) for at in (0, 2, 4)]
    assert [y.tolist() for _, y in batches] == [[0, 1]] * 3
    assert {(x.dtype, x.flags.c_contiguous) for x, _ in batches} == {(np.dtype("int64"), True)}


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(any),
    st.sampled_from(["int8", "uint16", "int64", "float16", "float32", "complex128", ">i4"]),
    st.sampled_from([(), (1,), (3,), (2, 2)]),
    st.sampled_from([0, 7]),
    st.none() | st.integers(1, 12),
    st.integers(1, 7),
)
def test_any_rows_come_back_as_they_were(lengths, dtype, step, value, max_length, size):
    rng = np.random.default_rng(0)
    rows = [rng.integers(1, 100, (length, *step)).astype(dtype) for length in lengths]
    data = nextbatch.load(rows, np.arange(len(rows)), pad=value, max_length=max_length)
    served = []
    for (x, counts), y in data.batches(size, lengths=True, seed=0):
        assert x.shape == (len(y), max(1, counts.max()), *step)
        assert x.dtype == np.dtype(dtype).newbyteorder("=")
        for row, count, number in zip(x, counts, y, strict=True):
            np.testing.assert_array_equal(row[:count], rows[number][:max_length])
            assert (row[count:] == value).all()
        served += y.tolist()
    assert sorted(served) == list(range(len(rows)))


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: list(map(tuple, rows)),
        lambda rows: [np.array(row, "int64") if row else np.array([]) for row in rows],
        lambda rows: [torch.tensor(row, dtype=torch.int64) for row in rows],
        lambda rows: np.array(rows, object),
        pd.Series,
    ],
    ids=["tuples", "arrays", "tensors", "objects", "Series"],
)
def test_rows_in_any_form_are_the_same_data(form):
    data = nextbatch.load(form(ROWS), pad=0)
    assert (data[:][0].tolist(), data[:][0].dtype) == (padded(ROWS), np.int64)
    assert data.state_dict() == nextbatch.load(ROWS, pad=0).state_dict()


def test_a_state_of_other_steps_is_refused():
    state = nextbatch.load(ROWS, pad=0).batches(2).state_dict()
    for other in (nextbatch.load([[2], *ROWS[1:]], pad=0), nextbatch.load(ROWS, pad=0, max_length=4)):
        with pytest.raises(DataError, match="other data"):
            other.batches(2).load_state_dict(state)


def test_next_batch_pads_across_epochs_and_sizes():
    data = nextbatch.load(ROWS, pad=-1)
    start = 0
    for size in (2, 2, 2, 5, 1, 1, 4, 4):
        rows = [ROWS[at % len(ROWS)] for at in range(start, start + size)]
        (x, lengths), _ = data.next_batch(size, shuffle=False, lengths=True)
        assert (x.tolist(), lengths.tolist()) == (padded(rows, -1), list(map(len, rows)))
        start += size


def test_rows_that_are_asked_for_are_padded_to_their_own_longest():
    data = nextbatch.load(ROWS, TAGS, pad=0)
    assert [part.tolist() for part in data[1]] == [[2, 3], [1, 2]]
    assert data[[0, 5]][0].tolist() == [[1, 0, 0], [3, 3, 3]]
    assert [part.tolist() for part in data.arrays()] == [padded(ROWS), padded(TAGS)]
    assert "x      int64 (n, steps), up to 5 steps padded with 0" in repr(data)


def test_lengths_follow_their_array_in_a_dict_or_a_tuple():
    ages = np.arange(6.0)[:, None]
    x, _ = nextbatch.load({"words": ROWS, "age": ages}, pad=0).arrays(lengths=True)
    assert list(x) == ["words", "words_lengths", "age"]
    assert x["words_lengths"].tolist() == [1, 2, 5, 1, 0, 3]
    x, _ = nextbatch.load((pd.Series(ROWS), ages), pad=0).arrays(lengths=True)
    assert [part.shape for part in x] == [(6, 5), (6,), (6, 1)]


def test_a_dtype_is_for_the_steps_and_not_for_their_lengths():
    (x, lengths), _ = nextbatch.load(ROWS, pad=0).arrays(lengths=True, dtype="float32")
    assert (x.dtype, lengths.dtype) == (np.float32, np.int64)


def test_statistics_come_from_the_steps_of_the_training_rows_and_padding_is_not_scaled():
    rng = np.random.default_rng(0)
    rows = [rng.normal([5, -3], [2, 9], (length, 2)) for length in rng.integers(1, 30, 40)]
    rows[3][0, 1] = np.nan
    train, test = nextbatch.load(rows, pad=0, scale="standard", missing="mean").split(30, 10, shuffle=False)
    steps = np.concatenate(rows[:30])
    steps = np.where(np.isnan(steps), np.nanmean(steps, axis=0), steps)
    (x, lengths), _ = test.arrays(lengths=True)
    for row, length, raw in zip(x, lengths, rows[30:], strict=True):
        np.testing.assert_allclose(row[:length], (raw - steps.mean(axis=0)) / steps.std(axis=0), rtol=1e-5)
        assert not row[length:].any()
    assert not np.isnan(train.arrays()[0]).any()


def test_a_row_with_a_missing_step_can_be_dropped():
    data = nextbatch.load([[1.0, 2], [3, None, 4], [5]], [0, 1, 2], pad=0, missing="drop")
    assert [part.tolist() for part in data.arrays()] == [[[1, 2], [5, 0]], [0, 2]]


def test_like_pads_cuts_and_scales_as_training_did(tmp_path):
    train = nextbatch.load([[2.0], [4, 6, 8, 10]], pad=-1, max_length=3, scale="minmax")
    train.recipe.save(tmp_path / "recipe.json")
    assert json.loads((tmp_path / "recipe.json").read_text())["x"]["arrays"][0]["padding"]["value"] == -1
    for like in (train, tmp_path / "recipe.json"):
        assert nextbatch.load([[5], [2, 2, 8, 8]], like=like)[:][0].tolist() == [[0.5, -1, -1], [0, 0, 1]]
        assert nextbatch.load([[5, 8]], like=like)[:][0].tolist() == [[0.5, 1]]
        assert nextbatch.load(np.array([[5, 8]]), like=like)[:][0].tolist() == [[0.5, 1]]
        assert nextbatch.load([[]], like=like)[:][0].tolist() == [[-1]]
    with pytest.raises(DataError, match="not a list of steps"):
        nextbatch.load([5, 8], like=train)
    with pytest.raises(DataError, match="like= settles pad="):
        nextbatch.load([[5]], like=train, pad=0)


def test_tags_that_are_words_become_classes_and_decode_again():
    tags = [["verb"], ["noun", "verb", "noun", "stop"]]
    data = nextbatch.load([[1], [2, 3, 4, 5]], tags, pad=0)
    assert (data.classes, data[:][1].tolist()) == (["noun", "stop", "verb"], [[2, 0, 0, 0], [0, 2, 0, 1]])
    _, one_hot = data.arrays(one_hot=True)
    assert one_hot.sum(axis=2).tolist() == [[1, 0, 0, 0], [1, 1, 1, 1]]
    assert data.recipe.decode(one_hot)[1].tolist() == tags[1]
    assert nextbatch.load([[7, 7]], [["verb", "stop"]], like=data)[0][1].tolist() == [2, 1]
    with pytest.raises(DataError, match="not among the classes"):
        nextbatch.load([[7]], [["name"]], like=data)


def test_a_loader_can_be_pickled_without_its_views():
    rows = [np.arange(length) for length in [*range(1, 100), 5000]]
    loader = nextbatch.load(rows, pad=0).batches(10, seed=0)
    list(loader)
    pickled = pickle.dumps(loader)
    assert len(pickled) < 100_000
    assert [x.tolist() for x, _ in pickle.loads(pickled)] == [x.tolist() for x, _ in loader]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nextbatch.load(ROWS), "pad=0"),
        (lambda: nextbatch.load(np.ones((3, 2)), pad=0), "pad= has no effect"),
        (lambda: nextbatch.load([1, 2], max_length=3), "max_length= cuts"),
        (lambda: nextbatch.load(ROWS, pad="0"), "not a number"),
        (lambda: nextbatch.load(ROWS, pad=0.5), "cannot hold pad=0.5"),
        (lambda: nextbatch.load([[1], None, [2, 3]], pad=0), r"x\[1\] is None"),
        (lambda: nextbatch.load([["a"], ["b", "c"]], pad=0), r"x\[0\]\[0\] is 'a'"),
        (lambda: nextbatch.load([[], []], pad=0), "no row has a step"),
        (lambda: nextbatch.load([np.ones((8, 3)), np.ones((8, 5))], pad=0), "np.transpose"),
        (lambda: nextbatch.load(ROWS, pad=0, shape=(5,)), "differ in length"),
        (lambda: nextbatch.load(ROWS, LABELS, pad=0).windows(2), "differ in length"),
        (lambda: nextbatch.load(ROWS, TAGS, pad=0).batches(2, balance=True), "one class a row"),
        (lambda: nextbatch.load(np.ones((3, 2))).batches(2, lengths=True), "x is not padded"),
        (lambda: nextbatch.load(ROWS, pad=-1).batches(2, dtype="uint8"), "uint8 cannot hold"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(DataError, match=message):
        call()


# Models.


def test_a_model_with_a_free_length_gets_each_batch_at_its_own():
    model = Spec((None, None, 1), (None, 2), "sparse_categorical_crossentropy")
    batches = in_order(nextbatch.load(ROWS, LABELS, pad=0), model=model)
    assert [x.shape for x, _ in batches] == [(2, 2, 1), (2, 5, 1), (2, 3, 1)]


@pytest.mark.parametrize("length", [5, 8])
def test_a_declared_length_is_that_of_every_batch_and_of_its_tags(length):
    model = Spec((None, length), (None, length, 3), "categorical_crossentropy")
    data = nextbatch.load(ROWS, TAGS, pad=0)
    x, y = map(np.concatenate, zip(*in_order(data, model=model), strict=True))
    assert x.tolist() == padded(ROWS, length=length)
    assert y.sum(axis=(1, 2)).tolist() == list(map(len, ROWS))
    assert y.argmax(axis=2).tolist() == padded(TAGS, length=length)
    assert nextbatch.check(data, model=model).ok


def test_rows_are_never_cut_unasked():
    model = Spec((None, 3), (None, 1), "mse")
    with pytest.raises(ShapeError, match="up to 5 steps, but the model takes 3") as caught:
        nextbatch.load(ROWS, LABELS, pad=0).batches(2, model=model)
    x, _ = nextbatch.load(ROWS, LABELS, pad=0, **caught.value.fix.options[0]).arrays(model=model)
    assert x.tolist() == padded([row[:3] for row in ROWS])


def test_a_wrong_value_is_named_by_its_row_and_step():
    with pytest.raises(ShapeError, match="row 1, step 2"):
        nextbatch.load([[1.0], [2, 3, np.nan]], pad=0).batches(2, model=Spec((None, None)))


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.last = torch.nn.Embedding(10, 4), torch.nn.Linear(6, 3)
        self.lstm = torch.nn.LSTM(4, 6, batch_first=True)

    def forward(self, tokens):
        return self.last(self.lstm(self.embedding(tokens))[0]).transpose(1, 2)


class Packed(Tagger):
    def forward(self, tokens, lengths):
        steps = torch.nn.utils.rnn.pack_padded_sequence(
            self.embedding(tokens), lengths, batch_first=True, enforce_sorted=False
        )
        return self.last(self.lstm(steps)[1][0][-1])


@pytest.mark.parametrize("ignored", [-100, 9])
@pytest.mark.parametrize("transform", [None, lambda x, y: (x, y)], ids=["plain", "transform"])
def test_tags_are_padded_with_what_the_loss_skips(ignored, transform):
    model, loss = Tagger(), torch.nn.CrossEntropyLoss(ignore_index=ignored)
    data = nextbatch.load(ROWS, TAGS, pad=0)
    batches = in_order(data, model=model, loss=loss, to="torch", transform=transform)
    assert [y.tolist() for _, y in batches] == [padded(TAGS[at : at + 2], ignored) for at in (0, 2, 4)]
    assert all(loss(model(x), y).isfinite() for x, y in batches)


@pytest.mark.parametrize("kind", [Tagger, Packed])
def test_lengths_may_be_for_the_model_or_for_the_loop(kind):
    rows = [row for row in ROWS if row]
    labels = [0, 1, 2, 1, 0] if kind is Packed else [row for row in TAGS if row]
    data = nextbatch.load(rows, labels, pad=0)
    batches = in_order(data, model=kind(), loss=torch.nn.CrossEntropyLoss(), to="torch", lengths=True)
    assert [(x.shape[1], lengths.tolist()) for (x, lengths), _ in batches] == [
        (2, [1, 2]),
        (5, [5, 1]),
        (3, [3]),
    ]


def flat(length):
    layers = torch.nn.Embedding(10, 4), torch.nn.Flatten(), torch.nn.Linear(4 * length, 2)
    return {"model": torch.nn.Sequential(*layers), "loss": torch.nn.CrossEntropyLoss()}


def test_a_torch_model_that_runs_at_one_length_only_gets_that():
    train = nextbatch.load(ROWS, LABELS, pad=0)
    assert {x.shape for x, _ in in_order(train, **flat(5))} == {(2, 5)}
    assert nextbatch.load([[1, 2]], like=train).arrays(**flat(5))[0].tolist() == [[1, 2, 0, 0, 0]]
    with pytest.raises(ShapeError, match="max_length"):
        train.batches(2, **flat(7))
    limited = nextbatch.load(ROWS, LABELS, pad=0, max_length=7)
    assert {x.shape for x, _ in in_order(limited, **flat(7))} == {(2, 7)}


def test_a_convolution_gets_its_channels_first_at_any_length():
    rows = [np.full((length, 3), length, "float32") for length in (4, 6, 9, 3)]
    model = torch.nn.Sequential(torch.nn.Conv1d(3, 2, 2), torch.nn.AdaptiveMaxPool1d(1), torch.nn.Flatten())
    batches = in_order(
        nextbatch.load(rows, [0, 1, 0, 1], pad=0), model=model, loss=torch.nn.CrossEntropyLoss()
    )
    assert [x.shape for x, _ in batches] == [(2, 3, 6), (2, 3, 9)]
    assert batches[1][0][1, 0].tolist() == [3] * 3 + [0] * 6


def test_an_id_beyond_the_embedding_is_refused():
    with pytest.raises(ShapeError, match=r"id 12 \(row 1, step 1\)"):
        nextbatch.load([[1], [2, 12]], [[0], [1, 1]], pad=0).batches(2, model=Tagger())


def test_the_example_learns_from_ragged_tokens():
    assert run_example("torch_lstm_tokens.py")["accuracy"] > 0.9


def test_lists_keep_each_value_whatever_their_first_one_is():
    for rows, dtype in (
        ([[1, 2], [0.5]], np.float64),
        ([[0.5, 2], [3]], np.float64),
        ([[1, -2], [2**40]], np.int64),
    ):
        x, _ = nextbatch.load(rows, pad=0)[:]
        assert (x.tolist(), x.dtype) == ([rows[0], [*rows[1], 0]], dtype)
    assert np.isnan(nextbatch.load([[1, None], [3]], pad=0)[:][0][0, 1])
    with pytest.raises(nextbatch.DataError, match="float64 would change"):
        nextbatch.load([[0.5, 2**53 + 1], [3]], pad=0)


def test_rows_far_down_may_need_a_wider_dtype_and_more_room():
    rows = [[1]] * 600 + [[300] * 9] * 600 + [[-70_000] * 40] * 600 + [[0.5] * 90]
    x, _ = nextbatch.load(rows, pad=0)[:]
    assert x.tolist() == [row + [0] * (90 - len(row)) for row in rows]


def test_a_tagger_needs_a_label_for_each_step():
    model = nextbatch.Spec((None, None), (None, None, 3), "sparse_categorical_crossentropy", dtype="int64")
    tokens = [[1, 2, 3], [4, 5], [6]]
    assert nextbatch.check(nextbatch.load(tokens, [[0, 1, 2], [0, 1], [2]], pad=0), model=model).ok
    with pytest.raises(nextbatch.ShapeError, match="row 1 x has 2 steps and y 1"):
        nextbatch.load(tokens, [[0, 1, 2], [1], [2]], pad=0).batches(2, model=model)


def test_a_tuple_of_ragged_inputs():
    questions, answers = [[1, 2], [3], [4]], [[5], [6], [7, 8, 9]]
    (first, second), _ = nextbatch.load((questions, answers), [0, 1, 0], pad=0).arrays()
    assert (first.tolist(), second.tolist()) == ([[1, 2], [3, 0], [4, 0]], [[5, 0, 0], [6, 0, 0], [7, 8, 9]])


@pytest.mark.parametrize(("pad", "fits"), [(-1, False), (9, True), (10, False)])
def test_padding_is_held_against_an_embedding_that_is_found_by_running(pad, fits):
    model = torch.nn.Sequential(torch.nn.EmbeddingBag(10, 4), torch.nn.Linear(4, 2))
    data = nextbatch.load([[1, 2, 3], [4], [5, 6]], [0, 1, 0], pad=pad)
    report = nextbatch.check(data, model=model, loss=torch.nn.CrossEntropyLoss())
    assert (report.ok, f"padded with {pad}" in str(report)) == (fits, not fits)


@pytest.mark.parametrize("name", ["CrossEntropyLoss", "cross_entropy"])
def test_a_loss_of_torch_may_be_given_by_its_name(name):
    data = nextbatch.load([[5, 8], [3]], [["noun", "verb"], ["verb"]], pad=0)
    assert data.arrays(loss=name)[1].tolist() == [[0, 1], [1, -100]]
