"""Splits and folds."""

import numpy as np
import pytest
from support import ROUTES, ids, load_route, whole

import nextbatch
from nextbatch import DataError


def rows_of(part):
    return ids(part.batches(500, shuffle=False))


@pytest.mark.parametrize("route", ROUTES)
def test_parts_are_disjoint_complete_stratified_and_repeatable(route, tmp_path):
    data = load_route(route, tmp_path)
    parts = data.split(0.8, 0.1, 0.1)
    assert sorted(row for part in parts for row in ids(part.batches(64))) == list(range(len(data)))
    for part, share in zip(parts, (0.8, 0.1, 0.1), strict=True):
        assert np.bincount(whole(part)[1]).tolist() == [
            round(len(data) * share * own) for own in (0.7, 0.2, 0.1)
        ]
    assert rows_of(parts[1]) == rows_of(load_route(route, tmp_path).split(0.8, 0.1, 0.1)[1])
    assert rows_of(parts[1]) != rows_of(data.split(0.8, 0.1, 0.1, seed=1)[1])
    assert ids(parts[0].batches(64)) != rows_of(parts[0])
    assert ids(parts[1].batches(64)) == rows_of(parts[1]) == parts[1].column(0).tolist()


def test_membership_is_the_same_for_a_file_and_its_arrays(tmp_path):
    assert rows_of(load_route("kept", tmp_path).split(700, 300)[1]) == rows_of(
        load_route("arrays", tmp_path).split(0.7, 0.3)[1]
    )


@pytest.mark.parametrize("labels", [np.arange(101), np.linspace(0, 1, 101), ["a"] * 99 + ["b", "c"], None])
def test_any_labels_split_to_exact_sizes(labels):
    parts = nextbatch.load(np.arange(101)[:, None], labels).split(0.6, 0.2, 0.2)
    assert [len(part) for part in parts] == [61, 20, 20]


def test_a_split_by_position_and_a_split_of_a_part():
    first, rest = nextbatch.load(np.arange(10)[:, None], np.arange(10) % 2).split(6, 4, shuffle=False)
    assert [rows_of(part) for part in (first, *rest.split(0.5, 0.5, shuffle=False))] == [
        [0, 1, 2, 3, 4, 5],
        [6, 7],
        [8, 9],
    ]


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_group_stays_in_one_part(write, shuffle):
    text = "n,patient,y\n" + "".join(f"{n},p{n * n % 97},{n * n % 97 % 2}\n" for n in range(1000))
    parts = nextbatch.load(write(text), label="y", drop="patient").split(
        0.6, 0.2, 0.2, group="patient", shuffle=shuffle
    )
    patients = [set(part.column("patient")) for part in parts]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 49
    assert [len(part) for part in parts] == pytest.approx([600, 200, 200], abs=25)


@pytest.mark.parametrize(
    ("sizes", "options", "words"),
    [
        ((0.8,), {}, r"split\(0.8, 0.2\)"),
        ((80, 20), {}, "10 rows"),
        ((0.99, 0.01), {}, "part 2 would be empty"),
        ((1.0, 0), {}, "positive"),
        ((0.5, 0.5), {"group": [1] * 10}, "only 1 groups"),
        ((0.5, 0.5), {"stratify": True}, "no labels"),
    ],
)
def test_bad_splits_are_refused(sizes, options, words):
    with pytest.raises(DataError, match=words):
        nextbatch.load(np.zeros((10, 2))).split(*sizes, **options)


def test_folds_validate_each_row_once_with_their_own_statistics():
    x = np.arange(50.0)[:, None] ** 2
    folds = nextbatch.load(x, np.arange(50) % 2, scale="standard").folds(5)
    assert sorted(value for _, held in folds for value in held.column(0)) == x[:, 0].tolist()
    for train, held in folds:
        seen = train.column(0)
        assert len(set(seen) | set(held.column(0))) == len(train) + len(held) == 50
        np.testing.assert_allclose(
            whole(held)[0][:, 0], (held.column(0) - seen.mean()) / seen.std(), rtol=1e-6
        )


def test_the_numbering_of_classes_does_not_change_a_split():
    x, labels = np.arange(60)[:, None], ["a", "b", "c"] * 20
    one, other = (
        nextbatch.load(x, labels, classes=list(order)).split(0.8, 0.2)[1] for order in ("abc", "cab")
    )
    assert rows_of(one) == rows_of(other)


@pytest.mark.parametrize("seed", range(8))
def test_one_large_group_does_not_upset_the_sizes(seed):
    parts = nextbatch.load(np.zeros((100, 1))).split(
        0.8, 0.1, 0.1, seed=seed, group=np.maximum(np.arange(100), 49)
    )
    assert [len(part) for part in parts] == pytest.approx([80, 10, 10], abs=4)


@pytest.mark.parametrize(
    ("again", "call"),
    [
        (lambda rest: rest.split(0.8, 0.2), "data.split(0.72, 0.18, 0.1)"),
        (lambda rest: rest.split(600, 300), "data.split(0.6, 0.3, 0.1)"),
        (lambda rest: rest.folds(5), "data.split(0.9, 0.1)"),
    ],
)
def test_a_test_part_that_is_cut_off_first_is_refused_with_the_right_call(again, call):
    data = nextbatch.load(np.arange(1000.0)[:, None], scale="standard")
    _, rest = data.split(0.1, 0.9)
    with pytest.raises(DataError) as refusal:
        again(rest)
    assert refusal.value.fix.endswith(call)
    assert len(eval(call)[-1]) == 100
    assert len(again(nextbatch.load(np.zeros((1000, 1)), like=data).split(0.1, 0.9)[1])) > 1


@pytest.mark.parametrize(
    "rows", [[4, 1, -1], slice(2, None, 3), range(3), np.arange(10) % 3 == 0, [2, 2, 0]], ids=str
)
def test_a_subset_has_those_rows_with_the_same_recipe(rows):
    train, _ = nextbatch.load(np.arange(12.0)[:, None] ** 2, scale="standard").split(10, 2)
    subset = train.subset(rows)
    np.testing.assert_array_equal(subset[:][0], train[rows][0])
    np.testing.assert_array_equal(subset.column(0), train.column(0)[rows])
    assert "shuffled" in repr(subset)


def test_a_mask_splits_into_the_chosen_rows_which_give_the_statistics_and_the_rest():
    data = nextbatch.load(np.arange(6)[:, None], scale="minmax")
    chosen, rest = data.split(data.column(0) % 2 == 0)
    assert (chosen[:][0].ravel().tolist(), rest[:][0].ravel().tolist()) == ([0, 0.5, 1], [0.25, 0.75, 1.25])
    assert ["shuffled" in repr(part) for part in (chosen, rest)] == [True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.subset([0, 1, 1, 0]), "mask == 1"),
        (lambda data: data.split([0, 1, 1, 0]), "mask == 1"),
        (lambda data: data.subset([0.5]), "holds float64"),
        (lambda data: data.subset([True, False]), "has 4 samples"),
        (lambda data: data.subset([False] * 4), "no rows"),
        (lambda data: data.subset([]), "no rows"),
        (lambda data: data.subset(2), "single value"),
        (lambda data: data.subset([4]), "beyond the 4 rows"),
        (lambda data: data.split([True] * 4), "part 2 would be empty: the mask is True for all"),
        (lambda data: data.split([0.5, 0.5]), r"split\(0.5, 0.5\)"),
        (lambda data: data.split([True, False] * 2, group=0), "no effect"),
        (lambda data: data.split([True, False] * 2, time=0), "no effect"),
        (lambda data: data.subset([0, 0, 2]).subset([0, 1]).folds(2), "more than once"),
    ],
)
def test_a_choice_of_rows_that_is_in_doubt_is_refused(call, message):
    with pytest.raises(nextbatch.DataError, match=message):
        call(nextbatch.load(np.arange(4)[:, None]))


@pytest.mark.parametrize("option", ["group", "time"])
def test_the_fix_for_a_second_split_keeps_rows_apart_as_the_first_did(option):
    data = nextbatch.load(np.arange(100)[:, None] // 5)
    _, rest = data.split(0.2, 0.8, **{option: "0"})
    with pytest.raises(DataError) as refusal:
        rest.split(0.75, 0.25)
    assert refusal.value.fix.endswith(f"data.split(0.6, 0.2, 0.2, {option}='0')")
    with pytest.raises(DataError, match=r"data.split\(~mask\)"):
        data.split(np.arange(100) >= 80)[1].split(0.75, 0.25)
