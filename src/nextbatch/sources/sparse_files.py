"""Files of sparse rows: SciPy's .npz, Matrix Market and libsvm. Each is read whole by its own library."""

from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

from nextbatch.core.errors import DataError, NextbatchError
from nextbatch.core.extras import extra
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT32_EXACT, Ranges
from nextbatch.core.trees import Array
from nextbatch.sources.source import Source
from nextbatch.sources.sparse import open_sparse
from nextbatch.storage.local import LocalFile, name_of_all

_LONGEST_QUOTE = 200  # characters of a library's error, which may repeat a whole line
_MOST_COLUMNS = 1 << 27  # a dense float32 row of them takes half a gigabyte


def open_scipy_npz(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    sparse = extra("scipy.sparse", "sparse", files[0].name)
    matrices = [_read(file, sparse.load_npz, "a sparse matrix of SciPy") for file in files]
    return _named(open_sparse(_stacked(matrices, files), y, options), files, "a sparse matrix")


def open_matrix_market(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    scipy_io = extra("scipy.io", "sparse", files[0].name)
    matrices = [_read(file, scipy_io.mmread, "a Matrix Market file") for file in files]
    return _named(open_sparse(_stacked(matrices, files), y, options), files, "Matrix Market")


def open_libsvm(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    """A file says neither how many columns it has nor whether they count from 0, so `like=` settles both."""
    datasets = extra("sklearn.datasets", "sparse", files[0].name)

    def read(stream: BinaryIO) -> tuple[Any, Array]:
        matrix, labels = datasets.load_svmlight_file(stream, zero_based=True)
        return matrix, labels

    parts = [_read(file, read, "a libsvm file with one label a line") for file in files]
    matrices = [matrix for matrix, _ in parts]
    uses_index_0 = any(matrix.nnz and matrix.indices.min() == 0 for matrix in matrices)
    first = options.trained.get("first_index", 0 if uses_index_0 else 1)
    width = max(max(matrix.shape[1] for matrix in matrices) - first, 1)
    if options.follows_recipe and options.shape is not None:
        width = int(np.prod(options.shape))
        reaches_the_end = any(matrix.shape[1] > width for matrix in matrices)
        if "first_index" not in options.trained and not uses_index_0 and not reaches_the_end:
            raise DataError.of(
                "its indices may count from 0 or from 1, and the training data was no libsvm file",
                where=files[0].name,
                fix="say which, and load the matrix: "
                f"x, y = sklearn.datasets.load_svmlight_file(path, n_features={width}, zero_based=True)",
            )
    for file, matrix in zip(files, matrices, strict=True):
        _refuse_other_indices(file, matrix, first, width)
    _refuse_too_wide(width, files[0])
    sparse = extra("scipy.sparse", "sparse", files[0].name)
    shifted = [
        sparse.csr_array(
            (_narrowed(matrix.data), matrix.indices - first, matrix.indptr), (matrix.shape[0], width)
        )
        for matrix in matrices
    ]
    labels = np.concatenate([labels for _, labels in parts])
    labels = labels.astype(np.int64) if (labels % 1 == 0).all() else _narrowed(labels)
    source = open_sparse(_stacked(shifted, files), labels, options)
    source.inferred = {"first_index": first}
    return _named(source, files, f"libsvm with indices from {first}")


def _read(file: LocalFile, read: Callable[[BinaryIO], Any], what: str) -> Any:
    with file.stream() as stream:
        try:
            return read(stream)
        except (NextbatchError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            said = " ".join(str(error).split())[:_LONGEST_QUOTE]
            cause = f"it cannot be read as {what}: {said}"
            raise DataError.of(cause, where=file.name, fix="check the step that wrote it") from error


def _stacked(matrices: Sequence[Any], files: Sequence[LocalFile]) -> Any:
    for file, matrix in zip(files, matrices, strict=True):
        _refuse_too_wide(matrix.shape[-1], file)
        if matrix.shape[1:] != matrices[0].shape[1:]:
            cause = f"it has {matrix.shape[-1]:,} columns, but {files[0].name} has {matrices[0].shape[-1]:,}"
            raise DataError.of(cause, where=file.name, fix="load files with the same columns together")
    sparse = extra("scipy.sparse", "sparse", files[0].name)
    return sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")


def _refuse_too_wide(width: int, file: LocalFile) -> None:
    if width > _MOST_COLUMNS:
        raise DataError.of(
            f"it has {width:,} columns, which is too many for a dense batch",
            where=file.name,
            fix="hash the features into fewer columns, as scikit-learn's FeatureHasher does",
        )


def _refuse_other_indices(file: LocalFile, matrix: Any, first: int, width: int) -> None:
    is_outside = (matrix.indices < first) | (matrix.indices >= first + width)
    if is_outside.any():
        place = int(is_outside.argmax())
        row = int(matrix.indptr.searchsorted(place, side="right")) - 1
        raise DataError.of(
            f"it has the index {matrix.indices[place]}, but those of the training data run from {first} to "
            f"{first + width - 1}",
            where=f"{file.name}, row {row}",
            fix="read both with the same columns, and load the matrices: "
            "x, y, x_test, y_test = sklearn.datasets.load_svmlight_files([train_path, test_path])",
        )


def _narrowed(values: Array) -> Array:
    """float32, as for a CSV file, unless that would change a whole number."""
    if not len(values):
        return values.astype(np.float32)
    return values if Ranges.of(values[:, None]).largest[0] > FLOAT32_EXACT else values.astype(np.float32)


def _named(source: Source, files: Sequence[LocalFile], understood: str) -> Source:
    source.name, source.understood = name_of_all(files), [understood]
    return source
