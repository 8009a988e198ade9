"""What holds for Keras 3 on each backend, and for tf-keras."""

import os
import pickle
import random
import warnings

import numpy as np
import pytest
from fitting_helpers import assert_fresh_epochs, delivered, numbered_rows, numbers, refusal

import nextbatch
from nextbatch import ShapeError

if os.environ.get("TF_USE_LEGACY_KERAS"):
    import tf_keras as keras
else:
    import keras

layers = keras.layers
THREE, TWO = np.arange(12) % 3, np.arange(12) % 2
SPARSE = "sparse_categorical_crossentropy"


def sequential(row, *stack, loss=SPARSE, **options):
    model = keras.Sequential([*([keras.Input(row, **options)] if row else []), *stack])
    model.compile("sgd", loss)
    return model


def softmax(units=3):
    return layers.Dense(units, activation="softmax")


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = softmax()

    def call(self, x):
        return self.head(x)


@pytest.mark.parametrize("row", [(6, 6, 1), None], ids=["built", "unbuilt"])
def test_pictures_and_text_labels_are_adapted(row):
    model = sequential(
        row, layers.Conv2D(2, 3), layers.Flatten(), softmax(4), loss="categorical_crossentropy"
    )
    before = random.getstate()
    x, y = delivered(numbers(12, 36), np.array(list("abc"))[THREE], model=model)
    assert (x.shape, x.dtype) == ((12, 6, 6, 1), np.float32)
    np.testing.assert_array_equal(y, np.eye(4)[THREE])
    assert random.getstate() == before
    assert any(layer.built for layer in model.layers) == bool(row)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sequential((7,), softmax()), ["takes 7", "Input(batch_shape=(None, 5))"]),
        (lambda: sequential((9, 5), layers.LSTM(2), softmax()), ["windows(9)"]),
        (lambda: sequential(None, layers.LSTM(2), softmax()), ["windows("]),
        (
            lambda: sequential((5,), layers.Embedding(59, 2), layers.Flatten(), softmax()),
            ["id 59", "60 rows"],
        ),
        (lambda: sequential(None, layers.Embedding(59, 2), layers.LSTM(2), softmax()), ["id 59"]),
        (lambda: sequential((5,), layers.Dense(3), layers.Dropout(0.1)), ["logits", "from_logits=True"]),
        (lambda: sequential(None, layers.Dense(3)), ["from_logits=True"]),
        (lambda: sequential((5,), softmax(2)), ["3 output units"]),
        (lambda: sequential((5,), softmax(1), loss="mse"), ["softmax on 1 unit"]),
        (lambda: sequential((5,), layers.Dense(3), loss=keras.losses.MeanSquaredError()), ["1 target a row"]),
    ],
)
def test_a_model_that_cannot_fit_is_refused(make, words):
    message = refusal(numbers(12, 5), THREE, model=make())
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize("ending", ["linear", "softmax", layers.Softmax])
def test_the_loss_that_a_fix_names_is_accepted(ending):
    last = layers.Activation(ending) if isinstance(ending, str) else ending()
    wrong = keras.losses.SparseCategoricalCrossentropy(from_logits=ending != "linear")
    model = sequential((5,), layers.Dense(3), last, layers.Dropout(0.1), layers.Flatten(), loss=wrong)
    (problem,) = nextbatch.check(numbers(12, 5), THREE, model=model).problems
    eval(f"model.compile('sgd', {problem.fix.split('`')[1]})", {"model": model, "keras": keras})
    assert nextbatch.check(numbers(12, 5), THREE, model=model).ok


@pytest.mark.filterwarnings("ignore:.*from_logits=True")
@pytest.mark.parametrize(
    "ending",
    [
        lambda: [softmax()],
        lambda: [layers.Dense(3), layers.Softmax()],
        lambda: [layers.Dense(3), layers.Activation("softmax")],
        lambda: [softmax(), layers.Reshape((3,))],
    ],
)
def test_softmax_with_from_logits_is_refused_only_where_it_trains_wrongly(ending):
    x = numbers(12, 5) / 20
    model = sequential((5,), *ending(), loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    report = nextbatch.check(x, THREE, model=model)
    right = -np.log(model.predict(x, verbose=0)[np.arange(12), THREE]).mean()
    assert report.ok == np.isclose(model.train_on_batch(x, THREE), right, rtol=1e-4)
    assert "from_logits=False" in str(report)


@pytest.mark.parametrize("ending", ["sigmoid", "tanh", "relu"])
def test_targets_out_of_reach_are_refused(ending):
    model = sequential((5,), layers.Dense(1, ending), loss="mse")
    assert "never reach" in refusal(numbers(12, 5), numbers(12) - 6, model=model)


@pytest.mark.parametrize("loss", ["categorical_crossentropy", "binary_crossentropy"])
def test_multi_hot_labels_are_refused_for_softmax(loss):
    assert "multi-hot" in refusal(
        numbers(12, 5), np.ones((12, 3)), model=sequential((5,), softmax(), loss=loss)
    )


def test_a_graph_of_kerass_own_layers_is_read_and_not_run(monkeypatch):
    model = sequential(
        (6, 6, 1), layers.Conv2D(2, 3), layers.BatchNormalization(), layers.Flatten(), softmax()
    )
    monkeypatch.setattr(layers.Conv2D, "call", None)
    assert str(nextbatch.check(numbers(12, 6, 6, 1), THREE, model=model)).startswith("The data fits.")


def test_rows_that_mix_are_found():
    model = sequential((5,), layers.Dense(4), layers.Softmax(axis=0), softmax())
    assert "mixes rows" in refusal(numbers(12, 5) / 60, THREE, model=model)


def test_a_custom_loss_is_tried_as_fit_calls_it():
    def fitted(loss):
        return nextbatch.check(
            numbers(12, 5), numbers(12), model=sequential((5,), layers.Dense(1), loss=loss)
        )

    assert fitted(lambda y, out: (out - y) ** 2).ok
    assert "broadcasts" in fitted(lambda y, out: (out[:, 0] - y) ** 2).problems[0]


def test_the_column_that_feeds_an_embedding_is_blamed():
    given = keras.Input((2,))
    model = keras.Model(given, layers.Embedding(2, 3)(given[:, 1]))
    assert nextbatch.check(np.column_stack([THREE, TWO]), model=model).ok
    assert "id 2 (row 2, column 1)" in refusal(np.column_stack([THREE, THREE]), model=model)


def test_time_never_becomes_a_recurrent_layers_features():
    windows = nextbatch.load(numbers(99, 3)).windows(24)
    (problem,) = nextbatch.check(windows, model=sequential((3, 24), layers.LSTM(2))).problems
    assert "Input(batch_shape=(None, 24, 3))" in problem.fix


@pytest.mark.parametrize(
    ("row", "declared", "first"),
    [
        ((49,), (9, 9, 1), lambda: layers.Conv2D(2, 3)),
        ((4, 10), (8, 8, 8, 1), lambda: layers.Conv3D(2, 3, padding="same")),
        ((7,), (9, 2), lambda: layers.Conv1D(2, 3)),
        ((4, 10), (7,), lambda: layers.Dense(2)),
    ],
)
def test_a_suggested_input_shape_builds(row, declared, first):
    (problem,) = nextbatch.check(numbers(12, *row), model=sequential(declared, first())).problems
    shape = eval(problem.fix.split("batch_shape=")[1].split(")`")[0])
    model = sequential(shape[1:], first())
    assert len(model.predict(delivered(numbers(12, *row), model=model)[0], verbose=0)) == 12


def test_no_input_shape_is_suggested_that_would_not_build():
    message = refusal(numbers(12, 4, 10), model=sequential((8, 8, 8, 1), layers.Conv3D(2, 3)))
    assert "Input(" not in message
    assert "cannot be built" in message


def test_integers_become_floats_for_dropout_which_takes_them_only_outside_training():
    class Dropping(keras.Model):
        def __init__(self):
            super().__init__()
            self.drop, self.head = layers.Dropout(0.5), softmax()

        def call(self, x):
            return self.head(self.drop(x))

    model = Dropping()
    model(numbers(2, 5).astype("float32"))
    assert delivered(numbers(12, 5).astype("uint8"), model=model)[0].dtype == np.float32


class TwoInputs(keras.Model):
    def __init__(self):
        super().__init__()
        self.memory = layers.GRU(2, stateful=True)
        self.normalise = layers.BatchNormalization()
        self.head = softmax()

    def call(self, inputs):
        steps, extra = inputs
        return self.head(self.memory(steps) + self.normalise(extra, training=True) * 0)


def test_a_list_of_inputs_is_accepted_and_looking_changes_no_state():
    x, model = [numbers(12, 4, 2) / 99, numbers(12, 2)], TwoInputs()
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=False))
    model([each[:3].astype("float32") for each in x])

    def state():
        return [variable.numpy() for variable in [*model.variables, *model.memory.states]]

    before = state()
    (problem,) = nextbatch.check(x, THREE + 1, model=model).problems
    assert "classes=" in problem
    np.testing.assert_equal(state(), before)
    assert "call" not in vars(model.head)


def test_valid_set_ups_pass():
    x = numbers(12, 5)
    ignoring = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    assert nextbatch.check(x, THREE - 1, model=sequential((5,), softmax(), loss=ignoring)).ok
    assert nextbatch.check(x, THREE / 7, model=sequential((5,), layers.Dense(9), loss=lambda y, out: out)).ok
    scaling = sequential((5,), layers.Rescaling(1e-9), softmax())
    assert nextbatch.check(x * 1e7 + 0.5, THREE, model=scaling).notes == []


def test_only_a_declared_batch_size_binds():
    data = nextbatch.load(numbers(12, 5), THREE)
    with pytest.raises(ShapeError, match="drop_last=True"):
        data.batches(8, model=sequential((5,), softmax(), batch_size=8))
    built_by_a_batch = sequential(None, softmax())
    built_by_a_batch(numbers(2, 5))
    assert len(data.batches(8, model=built_by_a_batch)) == 2


def test_a_subclass_is_unknown_until_it_is_built():
    model = Subclassed()
    model.compile("sgd", SPARSE)
    assert "Spec(" in str(nextbatch.check(numbers(12, 5), THREE, model=model).notes)
    assert not model.built
    assert not model.head.built
    model(numbers(2, 5).astype("float32"))
    assert "takes 5" in refusal(numbers(12, 7), THREE, model=model)
    assert "classes=" in refusal(numbers(12, 5), THREE + 1, model=model)


@pytest.mark.parametrize("form", [dict, list])
def test_several_inputs_and_outputs_train(form):
    size, ids = keras.Input((2,), name="size"), keras.Input((1,), dtype="int32", name="ids")
    joined = layers.Concatenate()([size, layers.Flatten()(layers.Embedding(3, 2)(ids))])
    price, kind = layers.Dense(1, name="price")(joined), layers.Dense(2, "softmax", name="kind")(joined)
    ends = {"size": size, "ids": ids}, {"price": price, "kind": kind}
    model = keras.Model(*(each if form is dict else list(each.values()) for each in ends))
    model.compile("sgd", {"price": "mse", "kind": "categorical_crossentropy"})
    data = nextbatch.load({"ids": THREE, "size": numbers(12, 2) / 24}, {"kind": TWO, "price": THREE})
    assert np.isfinite(model.fit(data.batches(6, model=model).to_keras(), verbose=0).history["loss"][0])


def recording(loader):
    """The loader as Keras's dataset, and the rows that Keras has asked it for."""
    dataset, asked = loader.to_keras(), []

    class Recording(type(dataset)):
        def __getitem__(self, index):
            batch = super().__getitem__(index)
            asked.append(batch[0][:, 0].astype(int).tolist())
            return batch

    dataset.__class__ = Recording
    return dataset, asked


def identity():
    model = sequential((1,), layers.Dense(1, kernel_initializer="ones"), loss="mse")
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


def test_fit_gets_each_row_once_an_epoch_in_a_new_order():
    model, epochs = identity(), []
    loader = numbered_rows().batches(8, model=model)
    dataset, asked = recording(loader)
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: epochs.append(sum(asked[-7:], [])))  # noqa: RUF017
    validation = numbered_rows().batches(8, model=model, shuffle=False).to_keras()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model.fit(dataset, validation_data=validation, epochs=3, callbacks=[note], verbose=0)
    assert_fresh_epochs(epochs)
    assert (len(dataset), loader.epoch, int(model.optimizer.iterations.numpy())) == (7, 3, 21)


def test_predict_keeps_the_order_of_unlabelled_rows():
    model, x = identity(), numbers(50, 1)
    dataset = nextbatch.load(x).batches(8, model=model, shuffle=False).to_keras()
    for each in (dataset, dataset, pickle.loads(pickle.dumps(dataset))):
        np.testing.assert_array_equal(model.predict(each, verbose=0), x)


def test_unlabelled_rows_are_shuffled_only_on_request():
    data = nextbatch.load(numbers(50, 1))
    with pytest.raises(nextbatch.DataError, match=r"shuffle=False.*shuffle=True"):
        data.batches(50, seed=0).to_keras()
    for loader in (data.batches(50, shuffle=True), data.batches(50, transform=lambda x, y: (x, x))):
        rows = loader.to_keras()[0][0][:, 0].tolist()
        assert rows != sorted(rows) == list(range(50))
    served = nextbatch.load(numbers(50, 1), like=data).batches(50).to_keras()
    assert served[0][0][:, 0].tolist() == list(range(50))


def test_any_order_of_requests_is_served_from_the_prefetching_stream():
    seen = []
    loader = numbered_rows().batches(8, seed=0, transform=lambda x, y: (seen.append(len(x)) or x, y))
    dataset = loader.to_keras()
    got = [dataset[index][0] for index in (3, 0, 6, 1, 5, 2, 4)]
    assert len(seen) == 7
    np.testing.assert_equal(got, [x for x, _ in numbered_rows().batches(8, seed=0)])
    np.testing.assert_equal(dataset[3][0], got[0])


def tagger(length, loss):
    embedding = layers.Embedding(10, 4)
    return sequential((length,), embedding, layers.Conv1D(4, 1), softmax(), loss=loss, dtype="int32")


def tagged_tokens():
    """In order, the first two batches of 2 are equally long."""
    rows = [[1, 2], [3], [4], [5, 6], [7, 8, 9, 1], [2], [3, 3, 3], [4]]
    return nextbatch.load(rows, [[token % 3 for token in row] for row in rows], pad=0)


@pytest.mark.parametrize(("length", "lengths"), [(None, [2, 2, 4, 3]), (6, [6] * 4)])
def test_ragged_rows_train_at_a_free_or_a_fixed_length(length, lengths):
    model = tagger(length, keras.losses.SparseCategoricalCrossentropy(ignore_class=-1))
    loader = tagged_tokens().batches(2, shuffle=False, model=model)
    assert [x.shape[1] for x, _ in loader] == lengths
    assert sum((y >= 0).sum() for _, y in loader) == 15
    assert np.isfinite(model.fit(loader.to_keras(), epochs=2, verbose=0).history["loss"]).all()


def test_padding_that_the_embedding_or_the_loss_lacks_is_refused():
    data = nextbatch.load([[1], [2, 3]], [[0], [1, 2]], pad=-1)
    with pytest.raises(ShapeError, match=r"(?s)embedding has rows only.*not one of the model's 3 classes"):
        data.batches(2, model=tagger(None, SPARSE))


@pytest.mark.parametrize("hand_over", ["to_keras", "to_tf"])
def test_weights_reach_the_loss(hand_over):
    x, y, weights = numbers(12, 3), np.arange(12.0), np.arange(12.0) % 3
    model = sequential((3,), layers.Dense(1), loss="mse")
    loader = nextbatch.load(x, y, weight=weights).batches(4, model=model)
    squares = (np.asarray(model.predict(x, verbose=0))[:, 0] - y) ** 2
    assert model.evaluate(getattr(loader, hand_over)(), verbose=0) == pytest.approx(
        (squares * weights).mean(), 1e-4
    )


def test_weights_are_not_passed_off_as_labels():
    loader = nextbatch.load(numbers(12, 3), weight=np.ones(12)).batches(4, shuffle=False)
    with pytest.raises(nextbatch.DataError, match="weights but no labels"):
        loader.to_keras()[0]


@pytest.mark.parametrize("hand_over", ["to_keras", "to_tf"])
@pytest.mark.parametrize(
    ("row", "loss"), [((4,), "mse"), ((4, 1), "mse"), ((4, 4, 2), "mse"), ((4, 2), SPARSE)]
)
def test_a_weight_is_for_a_row_and_never_for_a_step(hand_over, row, loss):
    x = numbers(4, *row)
    y = (
        np.arange(16).reshape(4, 4) // 7 % 2
        if loss == SPARSE
        else x * np.arange(4).reshape(4, *[1] * len(row))
    )
    model = sequential(row, layers.Dense(row[-1], "softmax" if loss == SPARSE else None), loss=loss)
    loader = nextbatch.load(x, y, weight=[0, 4, 0, 0]).batches(4, model=model)
    alone = model.evaluate(x[1:2], y[1:2], verbose=0)
    assert model.evaluate(getattr(loader, hand_over)(), verbose=0) == pytest.approx(alone, 1e-4)


def test_each_output_gets_the_weights():
    given = keras.Input((4, 1))
    model = keras.Model(
        given,
        {
            "steps": layers.Dense(1, name="steps")(given),
            "all": layers.Dense(1, name="all")(layers.Flatten()(given)),
        },
    )
    model.compile("sgd", {"steps": "mse", "all": "mse"})
    x = numbers(4, 4, 1)
    y = {"steps": x * 3, "all": x[:, 0]}
    loader = nextbatch.load(x, y, weight=[0, 4, 0, 0]).batches(4, model=model)
    alone = model.evaluate(x[1:2], {key: labels[1:2] for key, labels in y.items()}, verbose=0)
    assert model.evaluate(loader.to_keras(), verbose=0)[0] == pytest.approx(alone[0], 1e-4)


def test_predicting_on_a_loader_that_is_shuffled_by_default_is_refused():
    data, model = nextbatch.load(numbers(12, 3), np.ones(12)), sequential((3,), layers.Dense(1), loss="mse")
    batches = data.batches(4, model=model).to_keras()
    model.fit(batches, verbose=0)
    with pytest.raises(nextbatch.DataError, match="shuffle=False"):
        model.predict(batches, verbose=0)
    in_order = model.predict(data.batches(4, shuffle=False, model=model).to_keras(), verbose=0)
    np.testing.assert_allclose(in_order, model.predict(data[:][0], verbose=0), rtol=1e-5)


def test_so_is_predicting_through_tf_data_but_not_a_callback_that_predicts_during_training():
    data, model = nextbatch.load(numbers(12, 3), np.ones(12)), sequential((3,), layers.Dense(1), loss="mse")
    batches = data.batches(4, model=model).to_tf()
    predicts = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.predict(data[:][0], verbose=0))
    endless = batches.repeat().prefetch(8)
    model.fit(endless, epochs=3, steps_per_epoch=3, callbacks=[predicts], shuffle=False, verbose=0)
    with pytest.raises(Exception, match="predictions would not line up"):  # in an error of TensorFlow's
        model.predict(batches.prefetch(2), verbose=0)


def test_a_layer_is_no_transform():
    with pytest.raises(nextbatch.DataError, match=r"lambda x, y: \(layer\(x"):
        nextbatch.load(numbers(12, 3), np.ones(12)).batches(4, transform=layers.Dropout(0.5))
