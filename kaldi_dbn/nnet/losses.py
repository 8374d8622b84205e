"""The losses, added up on the host from what the device says of each frame, and reported as Kaldi does."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.data.targets import Floats, FrameTargets
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.log import log
from kaldi_dbn.progress import progress

FRAMES_PER_HOUR = 360_000

type Starts = NDArray[Any] | None  # each minibatch's first frame, unless all have the same size


class Loss(ABC):
    """A running average that also gains a `progress` value after every `report_frames`."""

    name: ClassVar[str]

    def __init__(self, dim: int, minibatch: int, report_frames: int) -> None:
        self.dim, self.minibatch, self._report_frames = dim, minibatch, report_frames
        self.total = self.frames = 0.0
        self.sums = np.zeros(0)  # what the report needs besides; those of several workers add up
        self.deputy: Callable[[list[list[float]]], None] | None = None  # takes the minibatches instead
        self._progress: list[float] = []
        self._recent_total = self._recent_frames = 0.0

    @property
    def average(self) -> float:
        return self.total / self.frames

    def add_minibatches(
        self, totals: NDArray[Any], frames: NDArray[Any], progress_frames: NDArray[Any] | None = None
    ) -> None:
        progress_frames = frames if progress_frames is None else progress_frames
        minibatches = np.column_stack([totals, frames, progress_frames]).tolist()
        if self.deputy:
            self.deputy(minibatches)
            return
        for total, count, counted in minibatches:
            if not math.isfinite(total):
                raise KaldiError(
                    f"The loss became {total} after {self.frames:.0f} frames: the network has diverged. "
                    "Lower the learning rate, or check that the features are normalised"
                )
            self.total += total
            self.frames += count
            self._recent_total += total
            self._recent_frames += counted
            if 0 < self._report_frames < self._recent_frames:
                self._progress.append(self._recent_total / self._recent_frames)
                hours = (
                    f"{self._recent_frames // FRAMES_PER_HOUR:.0f}h of {self.frames // FRAMES_PER_HOUR:.0f}h"
                )
                log.info(f"ProgressLoss[last {hours}]: {self._progress[-1]:g} ({self.name})")
                self._recent_total = self._recent_frames = 0.0
        if self.frames:
            progress.report(self.frames, self.average)

    def gradient_weights(self, targets: FrameTargets) -> NDArray[Any]:
        """Return what each frame's `outputs - targets` is multiplied by."""
        return targets.weights

    @abstractmethod
    def add(
        self, targets: FrameTargets, at_targets: Floats, per_frame: NDArray[Any], starts: Starts = None
    ) -> None:
        """Add whole minibatches, given the outputs at their targets and a figure for each frame."""

    @abstractmethod
    def details(self) -> str: ...

    def report(self) -> str:
        progress = "".join(f"{value:g} " for value in self._progress)
        return f"AvgLoss: {self.average:g} ({self.name}), [{self.details()}]\nprogress: [{progress}]\n"

    def _by_minibatch(self, per_frame: NDArray[Any], starts: Starts) -> NDArray[np.float64]:
        if starts is None:
            starts = np.arange(0, len(per_frame), self.minibatch)
        sums: NDArray[np.float64] = np.add.reduceat(per_frame, starts, dtype=np.float64)
        return sums


class Mse(Loss):
    """Half the squared error. As in Kaldi, the report weighs a frame by the cube of its weight."""

    name = "Mse"

    @np.errstate(all="ignore")
    def add(
        self, targets: FrameTargets, at_targets: Floats, per_frame: NDArray[Any], starts: Starts = None
    ) -> None:
        """`per_frame` is the sum of squared outputs."""
        values, weights = targets.values.astype(np.float64), targets.weights.astype(np.float64)
        squared_error = per_frame + targets.sum_by_frame(values * (values - 2.0 * at_targets))
        frames = np.floor(self._by_minibatch(weights, starts).astype(np.float32))
        self.add_minibatches(self._by_minibatch(weights**3 * squared_error / 2, starts), frames)

    def details(self) -> str:
        return f"RMS {math.sqrt(max(self.average, 0) / self.dim):g}, frames {self.frames:g}"


class Xent(Loss):
    """Cross-entropy less the targets' own entropy. A frame also weighs as much as its targets add up to."""

    name = "Xent"

    def __init__(self, dim: int, minibatch: int, report_frames: int) -> None:
        super().__init__(dim, minibatch, report_frames)
        self.sums = np.zeros(1 + 3 * dim)
        self._entropy = self.sums[:1]
        self._class_frames, self._class_loss, self._class_correct = self.sums[1:].reshape(3, dim)

    def gradient_weights(self, targets: FrameTargets) -> NDArray[Any]:
        weights: NDArray[Any] = targets.weights * targets.sum_by_frame(targets.values)
        return weights

    @np.errstate(all="ignore")
    def add(
        self, targets: FrameTargets, at_targets: Floats, per_frame: NDArray[Any], starts: Starts = None
    ) -> None:
        """`per_frame` is the best class."""
        weights, best = self.gradient_weights(targets), targets.best_ids()
        mass, log_targets = targets.spread(weights) * targets.values, np.log(targets.values + 1e-20)
        loss = mass * (log_targets - np.log(at_targets + 1e-20))
        self._entropy -= (mass * log_targets).sum(dtype=np.float64)
        self._class_frames += np.bincount(targets.ids, mass, self.dim)
        self._class_loss += np.bincount(targets.ids, loss, self.dim)
        self._class_correct += np.bincount(best, weights * (best == per_frame), self.dim)
        # Kaldi's progress counts a frame by the sum of its targets, and its average by the square of that.
        per_frame_terms = targets.sum_by_frame(loss), targets.sum_by_frame(mass), weights
        self.add_minibatches(*(self._by_minibatch(terms, starts) for terms in per_frame_terms))

    def details(self) -> str:
        entropy = self._entropy[0] / self.frames
        return f"AvgXent: {self.average + entropy:g}, AvgTargetEnt: {entropy:g}"

    def report(self) -> str:
        return f"{super().report()}FRAME_ACCURACY >> {100 * self._class_correct.sum() / self.frames:g}% <<\n"

    def report_per_class(self) -> str:
        frames = self._class_frames + 0.5  # Kaldi's way around classes without frames
        tables = {
            "Frames": self._class_frames,
            "Loss": self._class_loss / frames,
            "Frame-accuracy": 100 * self._class_correct / frames,
        }
        rows = (f"@@@ {name} per-class: [ {'%g ' * self.dim % (*table,)}]" for name, table in tables.items())
        return "\n".join(["PER-CLASS PERFORMANCE:", *rows])
