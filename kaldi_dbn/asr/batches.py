"""Log-likelihoods of many utterances side by side, so that one array operation advances all by a frame."""

from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np

from kaldi_dbn.asr.matrices import Matrix

type Loglikes = Iterable[tuple[str, Matrix]]

_SORTED_TOGETHER = 512


def batches_by_length(loglikes: Loglikes, size: int) -> Iterator[dict[str, Matrix]]:
    """Group utterances of similar length, which wastes little work on padding."""
    for window in batched(loglikes, _SORTED_TOGETHER):
        yield from map(dict, batched(sorted(window, key=lambda entry: len(entry[1])), size))


def side_by_side(matrices: list[Matrix]) -> Matrix:
    """Return [frame, utterance, column], padded with zeros."""
    frames, columns = np.max([matrix.shape for matrix in matrices], axis=0)
    padded = np.zeros((frames, len(matrices), columns), np.float32)
    for utterance, matrix in enumerate(matrices):
        padded[: len(matrix), utterance, : matrix.shape[1]] = matrix
    return padded
