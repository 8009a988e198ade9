"""The peers for pictures and HDF5 do the work that nextbatch does."""

import sys
from pathlib import Path

import numpy as np
from support import joined, same

import nextbatch

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks.suites import kinds


def test_the_peers_pictures_are_ours_but_for_rounding(tmp_path):
    folder = kinds.write_jpegs(kinds.CLASSES, tmp_path)
    x, y = nextbatch.load(folder, shape=(kinds.SIDE, kinds.SIDE, 3))[:]
    their_x, their_y = nextbatch.load(kinds.PictureFolder(folder))[:]
    same(their_y, y)
    assert np.abs(their_x.astype(int) - x).mean() < 2


def test_the_peers_chunks_hold_every_row(tmp_path):
    path = kinds.write_hdf5(600, tmp_path)
    ours, theirs = (
        np.column_stack(pair) for pair in (nextbatch.load(path)[:], joined(kinds.WholeChunks(path)))
    )
    same(np.unique(theirs, axis=0), np.unique(ours, axis=0))
