"""Picture files: their pixels, their labels, and what is refused."""

import io
import re
import shutil
import struct
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import PIL
import pytest
from fitting_helpers import run_example
from PIL import Image, ImageOps
from support import same

import nextbatch
from nextbatch import DataError, load
from nextbatch.core.resources import Resources
from nextbatch.sources import pictures
from nextbatch.storage.cache import Cache

RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, image=RED, size=(6, 4), **options):
    """`image` is a picture, or the colour of a plain one."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.new("RGB", size, image)).save(path, **options)
    return path


def pets(folder="pets"):
    for name, colour in (("cat", RED), ("dog", BLUE)):
        for number in (1, 2):
            save(f"{folder}/{name}/{number}.png", colour)
    return folder


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def refusal(match, *arguments, **options):
    with pytest.raises(DataError, match=match) as caught:
        load(*arguments, **options)
    return caught.value


def path_in(fix):
    return re.search(r"load\('(.*?)'", fix)[1]


# Pixels


@pytest.mark.parametrize("kind", ["png", "JPG", "Jpeg", "gif", "bmp", "tiff", "webp", "ppm"])
def test_each_format_gives_the_pixels_that_pillow_reads(kind):
    path = save(f"a.{kind}", Image.fromarray(noise(4, 6, 3)))
    expected = np.asarray(Image.open(path).convert("RGB"))
    same(load(path)[0][0], expected)
    same(load(shutil.copy(path, "misnamed.csv"))[0][0], expected)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize(("channels", "target"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_each_mode_is_converted_to_the_channels_asked_for(mode, channels, target):
    image = Image.fromarray(noise(4, 6, 4)).convert("RGBA" if "A" in mode else "RGB").convert(mode)
    x, _ = load(save("a.tiff", image), shape=(4, 6, channels))[0]
    same(x, np.asarray(image.convert(target)).reshape(4, 6, channels))


@pytest.mark.parametrize("kind", ["png", "tiff", "pgm"])
def test_16_bits_become_8_without_turning_white(kind):
    values = np.array([[0, 255, 32896, 65535]], np.uint16)
    if kind == "pgm":  # which an older Pillow cannot write
        Path("a.pgm").write_bytes(b"P5\n4 1\n65535\n" + values.astype(">u2").tobytes())
    else:
        save(f"a.{kind}", Image.fromarray(values))
    x, _ = load(f"a.{kind}")[0]
    assert (x.dtype, x.tolist()) == (np.uint8, [[[0], [0], [128], [255]]])


@pytest.mark.parametrize("brightest", [3, 1023, 4095])
def test_pictures_that_use_few_of_their_16_bits_are_not_made_black(brightest):
    values = np.array([[0, brightest]], np.uint16)
    paths = [save(f"{number}.png", Image.fromarray(values)) for number in range(2)]
    with pytest.raises(DataError, match=f"reach only {brightest:,} of") as refusal:
        load(paths)
    with pytest.raises(DataError, match="reach only"):
        load(paths, read=Image.open)
    names = {"load": load, "paths": paths, "y": None, "np": np, "PIL": PIL}
    assert eval(refusal.value.fix.partition(": ")[2], names)[0][0].tolist() == values.tolist()

    with_a_bright_one = load([*paths, save("bright.png", Image.fromarray(values | 0xFF00))])
    assert with_a_bright_one[:][0].ravel().tolist() == [0, brightest >> 8] * 2 + [255, 255]
    assert load(paths, like=with_a_bright_one)[0][0].ravel().tolist() == [0, brightest >> 8]


def test_floats_are_refused_with_a_fix_that_keeps_them():
    import PIL

    paths = [save("a.tiff", Image.fromarray(np.array([[0.25, 7000]], np.float32)))]
    fix = refusal("8 bits cannot hold", paths).fix
    data = eval(fix.partition(": ")[2], {"load": load, "paths": paths, "y": None, "np": np, "PIL": PIL})
    assert data[0][0].tolist() == [[0.25, 7000]]


def test_a_stack_of_pages_is_not_cut_to_its_first():
    save("a.tiff", save_all=True, append_images=[Image.new("RGB", (6, 4))])
    refusal("holds 2 pictures", "a.tiff")


@pytest.mark.parametrize(("ink", "expected"), [(0, [255, 0]), (255, [0, 255])])
def test_a_drawing_on_a_clear_ground_stays_visible(ink, expected):
    save("a.png", Image.fromarray(np.array([[[ink] * 3 + [0], [ink] * 3 + [255]]], np.uint8)))
    assert load("a.png", shape=(1, 2))[0][0].tolist() == [expected]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpg", "png", "tiff"])
def test_pictures_are_put_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(f"a.{kind}", Image.fromarray(noise(4, 6, 3)), exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    same(load(path)[0][0], upright)
    same(load(path, shape=upright.shape)[0][0], upright)


def test_a_large_jpeg_is_resized_much_as_if_it_were_decoded_whole():
    smooth = Image.fromarray(noise(6, 8, 3)).resize((400, 300), Image.Resampling.BICUBIC)
    x, _ = load(save("a.jpg", smooth), shape=(48, 64, 3))[0]
    whole = np.asarray(Image.open("a.jpg").resize((64, 48), Image.Resampling.BILINEAR))
    assert np.abs(x.astype(int) - whole).mean() < 2


def test_grey_pictures_keep_one_channel_unless_one_has_colour():
    save("a/1.png", Image.new("L", (6, 4), 9))
    assert load("a")[:][0].shape == (1, 4, 6, 1)
    save("a/2.png")
    assert load("a")[:][0][:, 0, 0].tolist() == [[9, 9, 9], list(RED)]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((8, 12), (8, 12)), ((3, 8, 12), (3, 8, 12)), ((8, 12, -1), (8, 12, 3)), (-1, (72,))],
)
def test_other_forms_of_shape(shape, expected):
    data = load(pets(), shape=shape)
    assert data[0][0].shape == expected
    same(load("pets/cat/1.png", like=data)[0][0], data[0][0])


def test_channels_first_moves_the_axis():
    assert load(pets(), shape=(3, 8, 12))[0][0][:, 5, 7].tolist() == list(RED)


def test_unequal_sizes_need_a_shape():
    save(f"{pets()}/dog/3.png", size=(9, 9))
    error = refusal("9 x 9 pixels, but .* has 4 x 6", "pets")
    assert error.where.endswith("3.png")
    assert load("pets", **error.fix.options[0])[:][0].shape == (5, 96, 96, 3)


@pytest.mark.parametrize("memory", ["1GB", 0])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda _: b"<html>", lambda content: content[:-200]])
def test_a_broken_picture_is_named_at_load(damage, memory):
    path = Path(save(f"{pets()}/dog/3.jpg", Image.fromarray(noise(40, 60, 3))))
    path.write_bytes(damage(path.read_bytes()))
    assert refusal("picture", "pets", shape=(4, 6, 3), memory=memory).where == str(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_decompression_bomb_is_refused_before_it_is_decoded(side):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "png")
    content = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    Path("a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    assert refusal("decompression bomb", "a.png", shape=(8, 8, 1)).where == "a.png"


# Folders and labels


def test_stray_files_are_left_out_and_named():
    for name in (".DS_Store", "cat/._1.png", "cat/Thumbs.db", "cat/notes.txt", "labels.csv"):
        Path(pets(), name).write_text("a,b\n")
    data = load("pets")
    assert (data.classes, data[:][1].tolist()) == (["cat", "dog"], [0, 0, 1, 1])
    assert "without 2 other files ('notes.txt', 'labels.csv')" in repr(data)


def test_a_plot_beside_a_table_does_not_make_it_pictures():
    save("results/plot.png")
    Path("results/a.csv").write_text("a,b\n1,2\n")
    assert len(load(path_in(refusal("its format is picture", "results").fix))) == 1


@pytest.mark.parametrize(
    "source",
    ["pets", "pets/", Path("pets"), "outer", "pets/*/*.png", "pets/*", ["pets/cat", "pets/dog"], "pets.zip"],
)
def test_ways_to_name_the_class_folders(source):
    pets("outer/pets")
    shutil.make_archive("pets", "zip", ".", pets())
    data = load(source)
    x, y = data[:]
    assert (data.classes, y.tolist(), x[:, 0, 0, 0].tolist()) == (
        ["cat", "dog"],
        [0, 0, 1, 1],
        [255, 255, 0, 0],
    )


def test_pictures_without_suffixes_have_classes_too():
    for name in ("cat", "dog"):
        save(f"pets/{name}/1", format="png")
    assert load("pets").classes == ["cat", "dog"]


def test_folders_of_numbers_are_in_numeric_order():
    for number in range(12):
        save(f"signs/{number}/a.png", (number, 0, 0))
    x, y = load("signs")[:]
    assert x[:, 0, 0, 0].tolist() == y.tolist() == list(range(12))


def test_classes_puts_the_folders_in_another_order():
    assert load(pets(), classes=["dog", "cat"])[:][1].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("parts", [("train", "test"), ("seg_train", "seg_test"), ("Training", "val")])
@pytest.mark.parametrize("source", ["data", "data.zip"])
def test_the_parts_of_a_split_are_no_classes(source, parts):
    for part in parts:
        pets(f"data/{part}")
    shutil.make_archive("data", "zip", ".", "data")
    train, test = re.findall(r"load\('(.*?)'", refusal("parts of a split", source).fix)
    assert parts[0] in train
    assert load(test, like=load(train))[:][1].tolist() == [0, 0, 1, 1]


def test_a_train_may_be_a_class_beside_a_bus():
    for name in ("bus", "train"):
        save(f"vehicles/{name}/1.png")
    assert load("vehicles").classes == ["bus", "train"]


def test_two_levels_of_folders():
    save("breeds/cat/siamese/1.png")
    save("breeds/dog/collie/1.png")
    assert load("breeds").classes == ["cat", "dog"]
    pets("sites/north")
    pets("sites/south")
    call = re.search(r"load\(\[.*\]\)", refusal("which level", "sites").fix)[0]
    assert eval(call)[:][1].tolist() == [0, 0, 1, 1] * 2


def test_images_and_masks_are_no_classes():
    save("data/images/1.png")
    assert load("data").classes is None
    save("data/masks/1.png")
    assert len(load(path_in(refusal("kinds of files", "data").fix))) == 1


def test_a_tar_archive_of_pictures_is_not_taken_for_one_of_tables():
    assert (
        "folder of pictures" in refusal("tar archive", shutil.make_archive("pets", "gztar", ".", pets())).fix
    )


def test_a_picture_in_no_class_folder_is_refused():
    save(f"{pets()}/loose.png")
    refusal("'loose.png' is in none", "pets")


@pytest.mark.parametrize(
    "y",
    [
        [1, 2, 10],
        {"10.png": 10, "1.png": 1, "2.png": 2, "gone.png": 0},
        {10: 10, 2: 2, 1: 1},
        {Path("flat/10.png"): 10, Path("flat/1.png"): 1, Path("flat/2.png"): 2},
        pandas.Series([10, 1, 2], ["10", "1", "2"]),
        pandas.Series([2, 10, 1], pandas.Index([2, 10, 1], name="id")),
        pandas.DataFrame({"label": [10, 1, 2]}, ["10.png", "1.png", "2.png"]),
    ],
)
def test_a_flat_folder_with_y(y):
    for number in (1, 2, 10):
        save(f"flat/{number}.png", (number, 0, 0))
    x, labels = load("flat", y)[:]
    assert x[:, 0, 0, 0].tolist() == labels.tolist() == [1, 2, 10]
    assert load("flat")[:][1] is None


def test_an_id_finds_its_file_without_the_leading_zeros():
    for name in ("000", "007"):
        save(f"flat/{name}.png")
    assert load("flat", {7: 1, 0: 5})[:][1].tolist() == [5, 1]


def test_a_recipe_prepares_one_picture_from_a_file_or_from_memory():
    recipe = load(pets(), shape=(4, 4, 1), scale=255).recipe
    picture = Image.new("RGB", (9, 7), (255, 255, 255))
    for given in (save("new.png", picture), picture, [picture], np.full((4, 4), 255, np.uint8)):
        same(recipe.transform(given), np.ones((1, 4, 4, 1)), np.float32)


def test_a_factor_in_place_of_the_divisor_is_refused():
    error = refusal("divides", pets(), shape=(4, 4, 3), scale=1 / 255)
    assert "255" in error.fix
    assert load([[0.001], [0.004]], scale=1 / 250)[1][0] == 1


def test_labels_that_do_not_suit_the_files():
    paths = [save(f"flat/{name}.png") for name in "ab"]
    refusal("no label for 'b.png'", "flat", {"a": 1})
    refusal("2 rows but y has 3", "flat", [1, 2, 3])
    for y in ("labels.csv", paths, pandas.DataFrame({"file": ["a.png", "b.png"], "label": [1, 2]})):
        refusal("y names files", "flat", y)
    for y in (pandas.Series([1, 2]), pandas.DataFrame({"label": [1, 2]})):
        refusal("which of its rows", "flat", y)
        assert load(paths, y)[:][1].ravel().tolist() == [1, 2]
    refusal("name none of the files", "flat", {"c": 1, "d": 2})
    refusal("pictures have none", "flat", label="kind")
    refusal("sep= has no effect", "flat", sep=",")


@pytest.mark.parametrize("form", [list, np.array, pandas.Series])
def test_paths_keep_their_order(form):
    paths = form([f"{pets()}/dog/1.png", "pets/cat/1.png"])
    data = load(paths, ["big", "small"])
    assert (data[:][0][:, 0, 0, 0].tolist(), data.classes) == ([0, 255], ["big", "small"])
    assert load(paths)[:][1] is None


def test_the_file_of_each_row_is_a_column():
    _, test = load(pets()).split(2, 2)
    assert [Path(name).parent.name for name in test.column("file")] == [test.classes[y] for y in test[:][1]]


# Other data like it


def test_like_gives_the_size_the_channels_and_the_classes():
    load(pets(), shape=(8, 12, 3), scale=255).recipe.save("recipe.json")
    x, y = load(save("new.png", Image.new("L", (30, 20), 255)), like="recipe.json")[:]
    assert (x.shape, x.min(), y) == ((1, 8, 12, 3), 1, None)
    save("test/dog/1.png", size=(3, 3))
    assert load("test", like="recipe.json")[:][1].tolist() == [1]
    save("test/eel/1.png")
    assert refusal("'eel' are not among the classes", "test", like="recipe.json").where.endswith("1.png")


def test_own_pictures_for_a_model_that_was_trained_on_arrays():
    train = load(noise(20, 28, 28), np.arange(20) % 10, scale=255)
    save("digits/7/a.png", (255, 255, 255))
    x, y = load("digits", like=train)[:]
    assert (x.shape, x.min(), y.tolist()) == ((1, 28, 28), 1, [7])


@pytest.mark.parametrize(("shape", "axes"), [((4, 6, 3), (0, 1, 2)), ((3, 4, 6), (0, 2, 3)), ((4, 6), None)])
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_scaling_is_by_channel_and_from_the_training_part(scale, shape, axes):
    for number in range(8):
        save(f"flat/{number}.png", Image.fromarray(noise(4, 6, 3, seed=number) // np.uint8([1, 2, 9])))
    raw = load("flat", shape=shape)[:][0].astype(float)
    _, test = load("flat", shape=shape, scale=scale).split(5, 3, shuffle=False)
    if scale == "standard":
        shift, divisor = raw[:5].mean(axes, keepdims=True), raw[:5].std(axes, keepdims=True)
    else:
        shift, divisor = raw[:5].min(axes, keepdims=True), np.ptp(raw[:5], axes, keepdims=True)
    np.testing.assert_allclose(test[:][0], (raw[5:] - shift) / divisor, atol=1e-5)


# Decoding once


def test_pictures_beyond_memory_are_decoded_once_and_again_when_one_changes(monkeypatch):
    decoded, pixels_of = [], pictures.pixels_of
    monkeypatch.setattr(pictures, "pixels_of", lambda *given: decoded.append(1) or pixels_of(*given))
    pets()
    for _ in range(2):
        data = nextbatch.load("pets", shape=(4, 6, 3), memory=100)
        assert [len(x) for x, _ in data.batches(3)] == [3, 1]
    assert len(decoded) == 4
    save("pets/cat/1.png", BLUE)
    assert load("pets", shape=(4, 6, 3), memory=100)[0][0][0, 0].tolist() == list(BLUE)
    assert data[0][0][0, 0].tolist() == list(RED)


def test_the_example_learns_from_a_folder():
    example = run_example("torch_picture_folder.py")
    assert example["accuracy"] > 0.9
    assert example["prediction"] == "ring"


@pytest.mark.parametrize("other", ["test", "Validation", "all/cat all/dog"])
def test_a_folder_beside_the_classes_that_is_none_is_refused(other):
    for folder in other.split():
        save(f"{pets()}/{folder}/1.png")
    with pytest.raises(DataError, match="does not seem to be one") as refusal:
        load("pets")
    assert eval(re.search(r"load\(.*\)", refusal.value.fix)[0]).classes == ["cat", "dog"]


def test_what_went_through_read_is_not_served_without_it():
    def read(path):
        return np.asarray(Image.open(path), "float32") / 255

    recipe, path = load(pets(), read=read).recipe, "pets/cat/1.png"
    recipe.save("recipe.json")
    for serve in partial(load, like="recipe.json"), recipe.transform:
        with pytest.raises(DataError, match="went through a read= function"):
            serve(path)
    with pytest.raises(DataError, match="went through a read= function"):
        recipe.transform(Image.open(path))
    assert load([path], like=recipe, read=read)[:][0].max() == recipe.transform(read(path)).max() == 1


@pytest.mark.parametrize("depth", ["palette", "grey", "16 bits"])
def test_a_mask_keeps_its_numbers(depth):
    numbers = np.array([[0, 1, 2, 0]], np.uint16 if depth == "16 bits" else np.uint8)
    mask = Image.fromarray(numbers)
    if depth == "palette":
        mask.putpalette([0, 0, 0, *RED, *BLUE])
    items = [(save("a.png"), save("mask.png", mask))]
    _, y = load(items, read=lambda paths: tuple(map(Image.open, paths)))[0]
    assert y.tolist() == numbers[..., None].tolist()


def test_serving_takes_an_upload_and_leaves_an_image_as_it_is(tmp_path):
    path = tmp_path / "photo.jpg"
    Image.linear_gradient("L").convert("RGB").save(path)
    data = load([path], shape=(16, 16, 3))
    with Image.open(path) as image:
        same(data.recipe.transform(image), data[:][0])
        assert np.asarray(image).shape == (256, 256, 3)
    same(data.recipe.transform(io.BytesIO(path.read_bytes())), data[:][0])


def test_quartiles_lie_between_levels_as_in_numpy():
    levels = [0, 100, 200, 250]
    data = load([Image.new("L", (4, 4), level) for level in levels], shape=(4, 4, 1), scale="robust")
    lower, median, upper = np.percentile(np.repeat(levels, 16), [25, 50, 75])
    np.testing.assert_allclose(data[:][0][:, 0, 0, 0], (levels - median) / (upper - lower), rtol=1e-6)


def test_a_broken_link_that_a_pattern_matches_is_not_left_out(tmp_path):
    Image.new("L", (2, 2)).save(tmp_path / "0.png")
    (tmp_path / "1.png").symlink_to(tmp_path / "gone")
    with pytest.raises(DataError, match=r"1\.png"):
        load(str(tmp_path / "*.png"))


def test_the_pixels_of_a_folder_that_grows_are_cached_once(tmp_path):
    for number in range(4):
        Image.new("RGB", (200, 200)).save(tmp_path / f"{number}.png")
        assert len(load(tmp_path, memory="50KB")) == number + 1
    assert len(Cache(Resources()).entries()) == 1


@pytest.mark.parametrize(("row", "shape"), [((8, 6, 3), (3, 8, 6)), ((3, 8, 6), (8, 6, 3))])
def test_shape_does_not_jumble_the_colours_of_an_array(row, shape):
    with pytest.raises(DataError, match="jumble"):
        load(np.zeros((2, *row)), shape=shape)
