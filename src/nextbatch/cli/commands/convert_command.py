"""`nextbatch convert`."""

import math
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from nextbatch.cli.load_flags import load_keywords
from nextbatch.cli.open_data import open_data
from nextbatch.cli.output_files import check_targets, staged
from nextbatch.core.errors import DataError, listed, printable, warn
from nextbatch.core.progress import progress
from nextbatch.core.trees import Array, leaves, named_leaves
from nextbatch.dataset import Dataset, encoder_of
from nextbatch.features.array_encoder import ArrayEncoder
from nextbatch.features.sequence_encoder import SequenceEncoder
from nextbatch.loader.batch_options import Batch
from nextbatch.storage.cache_folder import require_space

_BATCH_BYTES = 4 << 20  # large enough that the work for each batch does not count


def run(arguments: Namespace) -> int:
    out = Path(arguments.out).expanduser()
    keywords = load_keywords(arguments)
    if out.suffix != ".npy":
        fix = "name the output last: nextbatch convert FILE OUT.npy"
        raise DataError.of("the output must be a .npy file", where=arguments.out, fix=fix)
    sources = [*arguments.source, *(keywords[name] for name in ("y", "like") if name in keywords)]
    check_targets([out], sources, arguments.force)
    data = open_data(keywords)
    files = _files(data, out)
    targets = list(files)
    if arguments.recipe:
        targets.append(_beside(out, "recipe.json"))
    check_targets(targets, sources, arguments.force)
    encoders = encoder_of(data).arrays
    row_bytes = sum(array.nbytes for array in _equally_long(encoders, data[:1]))
    size = max(1, _BATCH_BYTES // row_bytes)
    with staged(targets, arguments.force) as parts:
        with closing(data.batches(size, shuffle=False, dtype=arguments.dtype)) as loader:
            batches = (_equally_long(encoders, batch) for batch in loader)
            written = _write(data, batches, parts[: len(files)], out)
        if arguments.recipe:
            data.recipe.save(parts[-1])
            written.append("the recipe, for --like")
    for target, content in zip(targets, written, strict=True):
        print(printable(f"Wrote {target}: {content}"))
    if data.classes is not None:
        print(printable(f"The labels, from 0, stand for {listed(data.classes, 20)}"))
    for other in _left_from_earlier(out, [*targets, *map(Path, sources)]):
        warn(f"{other} is left from earlier, and does not belong to these rows")
    return 0


def _left_from_earlier(out: Path, in_use: Sequence[Path]) -> list[Path]:
    """Files with the names that other options would give."""
    name = re.compile(re.escape(out.stem) + r"((_y|_[xy]_\w+|_weight)?\.npy|_recipe\.json)")
    found = (path for path in sorted(out.parent.iterdir()) if name.fullmatch(path.name))
    known = {path.resolve() for path in in_use}
    return [path for path in found if path.resolve() not in known]


def _equally_long(encoders: Sequence[ArrayEncoder], batch: Batch) -> list[Array]:
    """A file is one array, so ragged rows are padded to the longest of all, and not of their batch."""
    arrays = []
    for array, encoder in zip_longest(chain(*map(leaves, batch)), encoders):  # weights have none
        if isinstance(encoder, SequenceEncoder):
            widths = [(0, 0)] * array.ndim
            widths[1] = (0, max(encoder.sequences.longest - array.shape[1], 0))
            array = np.pad(array, widths, constant_values=encoder.padding.value)
        arrays.append(array)
    return arrays


def _files(data: Dataset, out: Path) -> list[Path]:
    """OUT.npy, OUT_y.npy and OUT_weight.npy; for several inputs, names such as OUT_x_ids.npy."""
    keys = [key for key, _ in chain(*map(named_leaves, data[:1], ("x", "y", "weight")))]
    files = [out if key == "x" else _beside(out, "_".join(re.findall(r"\w+", key)) + ".npy") for key in keys]
    if len({file.name.casefold() for file in files}) < len(files):
        cause = f"the arrays {listed(keys)} would share a file name"
        raise DataError.of(cause, fix="give them names that differ in letters or digits")
    return files


def _beside(out: Path, ending: str) -> Path:
    return out.with_name(f"{out.stem}_{ending}")


def _write(data: Dataset, batches: Iterable[list[Array]], parts: Sequence[Path], out: Path) -> list[str]:
    """Stream each array of the batches into its file, and say what each holds."""
    batches = iter(batches)
    first = next(batches)
    forms = [(array.dtype, (len(data), *array.shape[1:])) for array in first]
    total = sum(dtype.itemsize * math.prod(shape) for dtype, shape in forms)
    require_space(out.parent, total)
    with ExitStack() as stack:
        advance = stack.enter_context(progress(f"Writing {out}", total, encoder_of(data).samples.resources))
        streams = [stack.enter_context(open(part, "wb")) for part in parts]
        for stream, (dtype, shape) in zip(streams, forms, strict=True):
            header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(stream, header)
        for arrays in chain([first], batches):
            for stream, array in zip(streams, arrays, strict=True):
                as_bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
                advance(stream.write(as_bytes.data))
    return [f"{dtype} {shape}" for dtype, shape in forms]
