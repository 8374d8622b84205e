"""What features, targets and weights must satisfy. A batch is searched key by key only if it is faulty."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.data.targets import Floats
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.posterior import Posterior
from kaldi_dbn.io.tables import TableReader


def check_features(rspecifier: str, keys: Sequence[str], matrices: Sequence[Floats], width: int) -> None:
    fit = all(matrix.shape[1] == width and len(matrix) for matrix in matrices)
    if fit and np.isfinite(_flat(matrices)).all():
        return
    for key, matrix in zip(keys, matrices, strict=True):
        if not len(matrix):
            raise KaldiError(f"{rspecifier}: the utterance '{key}' has no frames")
        if matrix.shape[1] != width:
            raise KaldiError(
                f"{rspecifier}: the utterance '{key}' has {matrix.shape[1]} columns, but the network "
                f"(with its feature transform) takes {width}"
            )
        if (frame := first_not_finite(matrix)) is not None:
            raise KaldiError(f"{rspecifier}: NaN or infinity in frame {frame} of the utterance '{key}'")


def checked_utterances(reader: TableReader[Floats], width: int) -> Iterator[tuple[str, Floats]]:
    """Read for a tool that skips nothing."""

    def batches() -> Iterator[tuple[list[str], list[Floats]]]:
        keys = None
        for keys, matrices in reader.batches():
            check_features(reader.rspecifier, keys, matrices, width)
            yield keys, matrices
        if keys is None:
            raise KaldiError(f"{reader.rspecifier} holds no utterance")

    return reader.pairs(batches())


def first_not_finite(matrix: Floats) -> int | None:
    """Return the first row with NaN or infinity."""
    finite = np.isfinite(matrix)
    first = finite.argmin()
    return None if finite.item(first) else int(first) // matrix.shape[1]


def check_targets(
    rspecifier: str,
    keys: Sequence[str],
    posteriors: Sequence[Posterior | None],
    classes: int,
    probability_columns: Sequence[slice],
) -> None:
    """A negative target is an error only in the `probability_columns`."""
    if _find_fault([each for each in posteriors if each], classes, probability_columns):
        for key, posterior in zip(keys, posteriors, strict=True):
            if posterior and (fault := _find_fault([posterior], classes, probability_columns)):
                raise KaldiError(f"{rspecifier}: the utterance '{key}' has {fault}")


def _find_fault(
    posteriors: list[Posterior], classes: int, probability_columns: Sequence[slice]
) -> str | None:
    ids = _flat([each.ids for each in posteriors], np.int32)
    values = _flat([each.values for each in posteriors])
    if (lowest := ids.min(initial=0)) < 0:
        return f"the negative target id {lowest}"
    if (highest := int(ids.max(initial=0))) >= classes:
        return f"the target id {highest}, which needs {highest + 1} outputs, but the network has {classes}"
    if not np.isfinite(values).all():
        return "a target weight that is NaN or infinite"
    negative = ids[values < 0]
    if len(negative) and any(
        ((part.start <= negative) & (negative < part.stop)).any() for part in probability_columns
    ):
        return "a negative target weight, which a cross-entropy cannot use"
    return None


def check_weights(rspecifier: str, keys: Sequence[str], weights: Sequence[Floats | float | None]) -> None:
    if not _are_weights(weights):
        key = next(key for key, each in zip(keys, weights, strict=True) if not _are_weights([each]))
        raise KaldiError(f"{rspecifier}: a weight of '{key}' is negative or not finite")


def _are_weights(weights: Sequence[Floats | float | None]) -> bool:
    values = np.concatenate([0, *(each for each in weights if each is not None)], axis=None)
    return bool(0 <= values.min() <= values.max() < math.inf)


def _flat(arrays: Sequence[Any], dtype: type[np.generic] = np.float32) -> NDArray[Any]:
    """Join contiguous arrays. If they are short, `concatenate` takes several times as long."""
    return np.frombuffer(b"".join(arrays), dtype)
