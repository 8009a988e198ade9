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
