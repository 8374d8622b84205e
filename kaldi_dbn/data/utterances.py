"""Reading the utterances to train on: checking them, pairing them with targets, counting those left out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from kaldi_dbn.backend.bf16 import FP32
from kaldi_dbn.data.checks import check_features, check_targets, check_weights
from kaldi_dbn.data.targets import Floats, FrameTargets
from kaldi_dbn.io.posterior import Posterior, ones
from kaldi_dbn.io.specifiers import TableSource
from kaldi_dbn.io.tables import MATRIX, TableLookup, TableReader
from kaldi_dbn.log import log, verbosity
from kaldi_dbn.progress import progress

type Features = tuple[list[str], list[Floats]]  # keys, and their matrices

MISSING_TARGETS = "missing targets"
ALARMING_SHARE = 0.1


class Utterance(NamedTuple):
    """`targets` covers only the frames in `kept`; None keeps them all."""

    features: Floats
    targets: FrameTargets | None = None
    kept: np.ndarray | None = None

    @property
    def frames(self) -> int:
        return len(self.features if self.kept is None else self.kept)


@dataclass
class Tally:
    """How many utterances were used, and why others were not."""

    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_keys: list[str] = field(default_factory=list)

    def skip(self, key: str, reason: str, detail: str = "") -> None:
        log.warning(f"{key}, {reason}{detail}")
        self.skipped[reason] += 1

    def warn_if_many_skipped(self) -> None:
        share = self.skipped.total() / (self.used + self.skipped.total())
        if share > ALARMING_SHARE:
            log.warning(f"*** {share:.0%} OF THE UTTERANCES WERE SKIPPED: {self} ***")

    def __str__(self) -> str:
        return ", ".join(
            [f"{self.used} used", *(f"{count} {reason}" for reason, count in self.skipped.items())]
        )


def usable_features(
    reader: TableReader[Floats], width: int, max_frames: int, tally: Tally
) -> Iterator[Features]:
    progress.follow(reader.share_read)
    for keys, matrices in reader.batches():
        if log.isEnabledFor(verbosity(3)):
            for key in keys:
                log.log(verbosity(3), "Reading %s", key)
        tally.first_keys += keys[: 3 - len(tally.first_keys)]
        lengths = [*map(len, matrices)]
        if not 0 < min(lengths) <= max(lengths) <= max_frames:
            fits = [_fits(key, length, max_frames, tally) for key, length in zip(keys, lengths, strict=True)]
            keys, matrices = [*compress(keys, fits)], [*compress(matrices, fits)]
        check_features(reader.rspecifier, keys, matrices, width)
        yield keys, matrices
    if reader.skipped:
        tally.skipped["unreadable"] += reader.skipped


def _fits(key: str, frames: int, max_frames: int, tally: Tally) -> bool:
    if not frames:
        tally.skip(key, "empty")
    elif frames > max_frames:
        tally.skip(key, "too long", f" ({frames} frames, --max-frames={max_frames})")
    return 0 < frames <= max_frames


def unlabelled(source: TableSource, width: int, max_frames: int, tally: Tally) -> Iterator[Utterance]:
    with TableReader(source, MATRIX) as reader:
        for _, matrices in usable_features(reader, width, max_frames, tally):
            tally.used += len(matrices)
            yield from map(Utterance, matrices)


@dataclass
class Labels:
    """The tables that give an utterance its targets and weights."""

    targets: TableLookup[Posterior]
    classes: int
    probability_columns: list[slice]  # where a negative target is an error
    length_tolerance: int
    frame_weights: TableLookup[Floats] | None = None
    utterance_weights: TableLookup[float] | None = None
    keeps_weightless_frames: bool = False

    def pair(self, batches: Iterable[Features], tally: Tally) -> Iterator[Utterance]:
        for keys, matrices in batches:
            posteriors = self.targets.get_all(keys)
            check_targets(self.targets.rspecifier, keys, posteriors, self.classes, self.probability_columns)
            weights = _weights(self.frame_weights, keys) or [ones(len(each), FP32) for each in matrices]
            scales = _weights(self.utterance_weights, keys) or [1.0] * len(keys)
            for utterance in map(self._label, keys, matrices, posteriors, weights, scales, repeat(tally)):
                if utterance:
                    tally.used += 1
                    yield utterance

    def _label(
        self,
        key: str,
        features: Floats,
        posterior: Posterior | None,
        weights: Floats | None,
        scale: float | None,
        tally: Tally,
    ) -> Utterance | None:
        if posterior is None:
            tally.skip(key, MISSING_TARGETS)
        elif weights is None:
            tally.skip(key, "missing per-frame weights")
        elif scale is None:
            tally.skip(key, "missing per-utterance weight")
        elif scale:
            targets = FrameTargets(*posterior, weights if scale == 1 else weights * np.float32(scale))
            if len(features) == len(targets.counts) == len(weights) and self.length_tolerance > 0:
                return self._weighted(features, targets)
            lengths = len(features), len(targets.counts), len(weights)
            if max(lengths) - (frames := min(lengths)) >= self.length_tolerance:
                tally.skip(key, "length mismatch", " (features {}, targets {}, weights {})".format(*lengths))
            elif frames:
                return self._weighted(features[:frames], targets.first(frames))
        return None

    def _weighted(self, features: Floats, targets: FrameTargets) -> Utterance | None:
        """Leave out the frames that weigh nothing."""
        weights = targets.weights
        if (
            self.keeps_weightless_frames
            or not (self.frame_weights or self.utterance_weights)
            or weights[weights.argmin()] > 0
        ):
            return Utterance(features, targets)
        kept = np.flatnonzero(weights)
        return Utterance(features, targets.take(kept), kept) if len(kept) else None


def _weights[Weight: (Floats, float)](
    table: TableLookup[Weight] | None, keys: list[str]
) -> Sequence[Weight | None]:
    if not table:
        return []
    weights = table.get_all(keys)
    check_weights(table.rspecifier, keys, weights)
    return weights
