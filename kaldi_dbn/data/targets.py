"""The sparse targets and the weights of a series of frames."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Integers = NDArray[np.int32]
type Floats = NDArray[np.float32]


class FrameTargets(NamedTuple):
    """Frame f owns the next `counts[f]` entries of `ids` and `values`."""

    counts: Integers
    ids: Integers
    values: Floats
    weights: Floats

    @classmethod
    def joined(cls, parts: Sequence["FrameTargets"]) -> "FrameTargets":
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    @property
    def offsets(self) -> Integers:
        offsets = np.zeros(len(self.counts) + 1, np.int32)
        self.counts.cumsum(out=offsets[1:])
        return offsets

    @property
    def is_one_best(self) -> bool:
        return len(self.ids) == len(self.counts) and bool(self.counts.all())

    def first(self, frames: int) -> "FrameTargets":
        entries = self.counts[:frames].sum()
        return FrameTargets(
            self.counts[:frames], self.ids[:entries], self.values[:entries], self.weights[:frames]
        )

    def take(self, frames: NDArray[Any]) -> "FrameTargets":
        entries = frames = frames.astype(np.intp, copy=False)
        counts = self.counts.take(frames)
        if not self.is_one_best:
            shifts = self.offsets.take(frames) - (counts.cumsum() - counts)
            entries = np.arange(counts.sum()) + shifts.repeat(counts)
        return FrameTargets(
            counts, self.ids.take(entries), self.values.take(entries), self.weights.take(frames)
        )

    def within(self, columns: slice) -> "FrameTargets":
        """Keep the targets in `columns`, counted from its start. A frame with none there weighs nothing."""
        inside = (columns.start <= self.ids) & (self.ids < columns.stop)
        counts = self.sum_by_frame(inside).astype(np.int32)
        return FrameTargets(
            counts, self.ids[inside] - columns.start, self.values[inside], self.weights * (counts > 0)
        )

    def sum_by_frame(self, per_entry: NDArray[Any]) -> NDArray[Any]:
        if self.is_one_best:
            return per_entry
        return np.bincount(self.spread(np.arange(len(self.counts))), per_entry, len(self.counts))

    def spread(self, per_frame: NDArray[Any]) -> NDArray[Any]:
        """Repeat each frame's value for each of its entries."""
        return per_frame if self.is_one_best else per_frame.repeat(self.counts)

    def best_ids(self) -> Integers:
        """Return each frame's lowest id among those with its largest value; 0 if it has none."""
        if self.is_one_best:
            return self.ids
        best, has_any = np.zeros_like(self.counts), self.counts > 0
        starts = self.offsets[:-1][has_any]
        is_largest = self.values == np.maximum.reduceat(self.values, starts).repeat(self.counts[has_any])
        best[has_any] = np.minimum.reduceat(np.where(is_largest, self.ids, np.iinfo(np.int32).max), starts)
        return best
