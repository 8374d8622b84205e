"""Kaldi's shuffle buffer, as a plan: which utterances each fill adds, and in which order it is used."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.noise import derive_key, random_bits
from kaldi_dbn.data.targets import FrameTargets
from kaldi_dbn.data.utterances import Tally, Utterance
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.log import log

type Shuffle = Callable[[int], NDArray[Any]]  # gives an order for that many frames


class Fill(NamedTuple):
    """The buffer holds the rows `carried` over from the last fill, then the frames of `utterances`."""

    carried: NDArray[np.int32]
    utterances: list[Utterance]
    order: NDArray[np.int32]  # the rows of its whole minibatches
    targets: FrameTargets | None  # in that order
    streams: Sequence[NDArray[np.int32]] = ()  # in multi-stream training, each minibatch's table of `Streams`


def in_order(frames: int) -> NDArray[Any]:
    return np.arange(frames)


def seeded_shuffle(seed: int) -> Shuffle:
    key, fills = derive_key(seed, 0), count()

    def shuffle(frames: int) -> NDArray[Any]:
        """Return the `argsort` of a row of noise. Sorting it with the indices attached is much faster."""
        pairs = random_bits(key, next(fills), range(1), range(frames)).ravel().astype(np.uint64)
        pairs <<= 32
        pairs |= np.arange(frames, dtype=np.uint64)
        pairs.sort()
        return pairs.astype(np.int32)

    return shuffle


class ShuffleBuffer:
    """Takes utterances until it has more than `size` frames. What fills no minibatch stays for next time."""

    def __init__(self, size: int, minibatch: int, shuffle: Shuffle) -> None:
        if size < minibatch:
            raise KaldiError(f"--randomizer-size={size} is less than --minibatch-size={minibatch}")
        self.size, self.minibatch, self._shuffle = size, minibatch, shuffle
        self.left_over = np.empty(0, np.int32)
        self._left_over_targets: list[FrameTargets] = []

    def fills(self, utterances: Iterable[Utterance]) -> Iterator[Fill]:
        """Plan one pass over the data."""
        added, frames = [], len(self.left_over)
        for utterance in utterances:
            added.append(utterance)
            frames += utterance.frames
            if frames > self.size:
                yield self._fill(added, frames)
                added, frames = [], len(self.left_over)
        if added:
            yield self._fill(added, frames)

    def conclude(self, trained_frames: int, tally: Tally, hint: str = "") -> None:
        """Say what was left out, and raise if that was everything."""
        if not trained_frames:
            size = f" of {self.minibatch} frames" if self.minibatch > 1 else ""
            raise KaldiError(
                f"No minibatch{size} could be made from {len(self.left_over)} frames. "
                f"Utterances: {tally}. The first keys of the features are {tally.first_keys}{hint}"
            )
        tally.warn_if_many_skipped()
        if len(self.left_over):
            log.info(f"The last {len(self.left_over)} frames fill no minibatch, and were not used")

    def _fill(self, utterances: list[Utterance], frames: int) -> Fill:
        carried, used = self.left_over, frames - frames % self.minibatch
        order, self.left_over = np.split(self._shuffle(frames).astype(np.int32), [used])
        parts = [utterance.targets for utterance in utterances if utterance.targets is not None]
        if not parts:
            return Fill(carried, utterances, order, None)
        targets = FrameTargets.joined(self._left_over_targets + parts)
        self._left_over_targets = [targets.take(self.left_over)]
        return Fill(carried, utterances, order, targets.take(order))
