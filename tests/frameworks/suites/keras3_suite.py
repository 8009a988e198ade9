"""What only Keras 3 has, on each backend."""

import keras
import pytest
from fitting_helpers import numbered_rows, numbers, run_example

import nextbatch
from nextbatch import DataError
from nextbatch.frameworks import load_model


def test_the_example_learns():
    assert run_example("keras_pictures.py")["accuracy"] > 0.9


def test_steps_per_epoch_spreads_one_pass_over_several_of_kerass_epochs():
    # With one weight a row, the weights that have moved are the rows that were seen.
    table = keras.layers.Embedding(48, 1, embeddings_initializer=keras.initializers.Constant(-1))
    model = keras.Sequential([keras.Input((1,)), table, keras.layers.Flatten()])
    model.compile("sgd", "mse")
    model.fit(numbered_rows(48).batches(8, model=model).to_keras(), steps_per_epoch=1, epochs=6, verbose=0)
    assert (table.get_weights()[0] > -1).all()


def test_a_saved_model_keeps_its_loss(tmp_path):
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(2)])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.save(tmp_path / "model.keras")
    report = nextbatch.check(numbers(2, 5), [0, 1], model=load_model(tmp_path / "model.keras"))
    assert "from_logits=True" in report.problems[0].fix


def test_no_code_is_loaded_from_a_file(tmp_path):
    keras.Sequential([keras.Input((5,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    with pytest.raises(DataError, match="safe mode"):
        load_model(tmp_path / "code.keras")
    (tmp_path / "model.h5").touch()
    with pytest.raises(DataError, match=r"not a \.keras file"):
        load_model(tmp_path / "model.h5")


def test_kerass_workers_are_refused_before_any_row_is_trained_on():
    table = keras.layers.Embedding(48, 1, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), table, keras.layers.Flatten()])
    # Each time that a row is seen, its weight goes up by 1.
    model.compile(keras.optimizers.SGD(4.0), lambda y, out: -out)
    dataset = numbered_rows(48).batches(4).to_keras()
    dataset.workers = 2
    for steps in None, 3:
        with pytest.raises(DataError, match="leave `workers` at 1"):
            model.fit(dataset, steps_per_epoch=steps, verbose=0)
    dataset.workers = 1
    model.fit(dataset, epochs=2, verbose=0)
    assert table.get_weights()[0].ravel().tolist() == [2] * 48
