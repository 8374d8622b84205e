"""Reads and sums the matrices that the recipe takes from other programs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.objects import ObjectWriter
from kaldi_dbn.io.streams import open_output
from kaldi_dbn.io.tables import MATRIX, TableReader

type Matrix = NDArray[np.float32]


def read_matrices(rspecifier: str, columns: int | None = None) -> Iterator[tuple[str, Matrix]]:
    """Yield a table's entries. Each must be finite, under a new key, and of one width."""
    seen = set()
    with TableReader(rspecifier, MATRIX) as table:
        for key, view in table:
            matrix = view.copy()  # The view is unaligned, and would keep the reader's buffer alive.
            columns = columns or matrix.shape[1]
            where = f"{rspecifier}: utterance {key}"
            if key in seen:
                raise KaldiError(f"{where} occurs twice")
            if matrix.shape[1] != columns:
                raise KaldiError(f"{where} has {matrix.shape[1]} columns, not {columns}")
            if not np.isfinite(matrix).all():
                raise KaldiError(f"{where} holds NaN or infinity")
            seen.add(key)
            yield key, matrix
    if not seen:
        raise KaldiError(f"{rspecifier} holds no utterance")


def write_statistics(rspecifier: str, wxfilename: str) -> None:
    """Write Kaldi's CMVN statistics: a row of sums that ends in the frame count, and a row of squares."""
    sums = squares = np.zeros(1)
    frames = 0
    for _, matrix in read_matrices(rspecifier):
        sums = sums + matrix.sum(axis=0)
        squares = squares + np.square(matrix).sum(axis=0)
        frames += len(matrix)
    if not frames:
        raise KaldiError(f"{rspecifier} holds no frame")
    with open_output(wxfilename) as output:
        ObjectWriter(output, binary=True).matrix(np.array([[*sums, frames], [*squares, 0]]))
