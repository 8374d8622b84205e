"""Finding how large a network's values get, by running it in floating point."""

from collections.abc import Iterator, Sequence

import numpy as np

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.cpu import CpuBackend
from kaldi_dbn.data.checks import checked_utterances
from kaldi_dbn.io.tables import MATRIX, TableReader
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.runner import Runner
from kaldi_dbn.weights.store import WeightStore

BATCH_FRAMES = 8192


def measure_ranges(
    transform: Sequence[Component], layers: Sequence[Component], rspecifier: str, sample_frames: int
) -> list[float]:
    """Return the largest magnitude after the transform, and after each layer.

    The first is that of all the features, since speakers differ. The layers see only the first frames.
    """
    ops, stages = CpuBackend(), [transform, *([layer] for layer in layers)]
    networks = [Runner(WeightStore(ops), components) for components in stages]
    largest = np.zeros(len(networks))
    for utterances in _batches(rspecifier, [*transform, *layers][0].input_dim):
        for index, network in enumerate(networks if sample_frames > 0 else networks[:1]):
            utterances = network(*utterances)
            largest[index] = np.max([largest[index], *(np.abs(values).max() for values in utterances)])
        sample_frames -= sum(map(len, utterances))
    return [*map(float, largest)]


def _batches(rspecifier: str, width: int) -> Iterator[Sequence[Floats]]:
    batch, frames = [], 0
    with TableReader(rspecifier, MATRIX) as reader:
        for _, features in checked_utterances(reader, width):
            batch.append(features)
            frames += len(features)
            if frames >= BATCH_FRAMES:
                yield batch
                batch, frames = [], 0
    if batch:
        yield batch
