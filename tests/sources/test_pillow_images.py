"""Lists of Pillow's images."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import same

from nextbatch import DataError, ShapeError, Spec, load

RED = [Image.new("RGB", (8 + row, 8), (255, 0, 0)) for row in range(3)]


def test_they_are_converted_and_resized():
    data = load([*RED, RED[0].quantize(4)], [0, 1, 0, 1], shape=(3, 5, 5))
    same(data.arrays()[0][:, :, 1, 2], [[255, 0, 0]] * 4)
    same(data.recipe.transform(RED[1]), data[1:2][0])
    same(load([RED[0].quantize(4)])[0][0][0, 0], [255, 0, 0])
    with pytest.raises(DataError, match=r"row 1: it has shape \(8, 9, 3\)"):
        load(RED)


def test_those_that_are_alike_stay_plain_arrays():
    depths = np.arange(0, 48_000, 1000, np.uint16).reshape(3, 4, 4)
    images = list(map(Image.fromarray, depths))
    data = load(images)
    same(data.arrays()[0], depths, np.uint16)
    same(load(images, like=data).arrays()[0], depths)
    same(data.recipe.transform(images[1]), depths[1:2])


def test_pairs_with_labels_and_with_masks():
    assert load(list(zip(RED, "aba", strict=True)), shape=(2, 2, 3)).classes == ["a", "b"]
    masks = [Image.new("L", image.size, 7) for image in RED]
    same(load(list(zip(RED, masks, strict=True)), shape=(2, 2, 3)).arrays()[1], np.full((3, 2, 2, 1), 7))


def test_their_files_may_be_closed_after_load(tmp_path):
    RED[0].save(tmp_path / "red.jpg")
    with Image.open(tmp_path / "red.jpg") as image:
        data = load([image] * 9, shape=(2, 2, 3))
    assert (next(iter(data.batches(9)))[0][..., 0] > 250).all()


def test_a_model_for_other_pictures_names_their_shape():
    with pytest.raises(ShapeError, match=r"shape=\(4, 4, 1\)"):
        load(RED, shape=(2, 2, 3)).batches(1, model=Spec((None, 4, 4, 1)))
    assert load(RED, shape=(4, 4, 1)).arrays(model=Spec((None, 4, 4, 1)))[0].shape == (3, 4, 4, 1)


def test_a_palette_is_never_read_as_its_indices():
    white = Image.new("L", (4, 4), 255)
    palette = white.convert("RGB").quantize()
    for given in (palette, palette), pd.Series([palette, palette]):
        assert (load(given, [0, 1])[:][0] == 255).all()
    with pytest.raises(DataError, match="mode 'P'"):
        load({"a": [palette, palette]}, [0, 1])
    for trained in [white, white], np.full((2, 4, 4), 255, np.uint8):
        recipe = load(trained, [0, 1]).recipe
        for image in palette, white.convert("1"):
            with pytest.raises(DataError, match=f"mode '{image.mode}'.*\n.*image.convert"):
                recipe.transform(image)
            assert (recipe.transform(image.convert("L")) == 255).all()
