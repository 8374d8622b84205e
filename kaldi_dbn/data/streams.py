"""Kaldi's two ways of training on several utterances side by side, as plans for the fills of a buffer.

Row `t * streams + s` of a minibatch is frame t of stream s. A short stream repeats its last frame, with a
weight of zero.
"""

import heapq
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.data.shuffle import Fill, ShuffleBuffer, in_order
from kaldi_dbn.data.targets import FrameTargets, Integers
from kaldi_dbn.data.utterances import Tally, Utterance
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.log import log

FILL_FRAMES = 32768
MOST_ROWS = 1 << 20
SORTED_BYTES = 3 << 30

type Rows = tuple[Integers, NDArray[np.bool_]]


class Piece(NamedTuple):
    """Arrays with an entry for each stream of a minibatch, or a row of them for each of several."""

    starts: Integers  # among the frames of a fill
    frames: Integers
    goes_on: Integers

    def rows(self, height: int) -> Rows:
        """Return the frame that each row holds, and whether that is only padding."""
        times, last = np.arange(height, dtype=np.int32)[:, None], self.frames[..., None, :] - 1
        return (self.starts[..., None, :] + np.minimum(times, last)).ravel(), (times > last).ravel()

    def table(self) -> Integers:
        first_rows = np.broadcast_to(np.arange(self.frames.shape[-1], dtype=np.int32), self.frames.shape)
        return np.stack([first_rows, self.frames, self.goes_on], axis=-1)


def interleaved(utterances: list[Utterance], rows: Iterable[Rows], tables: Sequence[Integers]) -> Fill:
    order, is_padding = (np.concatenate(parts) for parts in zip(*rows, strict=True))
    targets = FrameTargets.joined([each.targets for each in utterances if each.targets]).take(order)
    targets.weights[is_padding] = 0
    return Fill(order[:0], utterances, order, targets, tables)


class Booking(NamedTuple):
    """An utterance keeps a stream busy for these steps."""

    utterance: Utterance
    stream: int
    steps: range


class ChunkedStreams(ShuffleBuffer):
    """Cuts each stream into chunks. One that runs out takes the next utterance, or else ends the pass."""

    def __init__(self, streams: int, chunk: int) -> None:
        if streams * chunk > MOST_ROWS:
            raise KaldiError(
                f"--num-streams={streams} times --batch-size={chunk} is past the limit of {MOST_ROWS} frames"
            )
        super().__init__(max(FILL_FRAMES, streams * chunk), streams * chunk, in_order)
        self._streams, self._chunk = streams, chunk
        self._booked: list[Booking] = []
        self._steps_done = 0

    def fills(self, utterances: Iterable[Utterance]) -> Iterator[Fill]:
        free_from, wanted = [(0, stream) for stream in range(self._streams)], self.size
        for utterance in utterances:
            step, stream = free_from[0]
            steps = range(step, step - -utterance.frames // self._chunk)
            heapq.heapreplace(free_from, (steps.stop, stream))
            self._booked.append(Booking(utterance, stream, steps))
            wanted -= utterance.frames
            if wanted < 0 and free_from[0][0] > self._steps_done:
                yield self._fill_up_to(free_from[0][0])
                # Unfinished utterances are in the next fill too, but never make up most of it.
                wanted = max(self.size, sum(booking.utterance.frames for booking in self._booked))
        if free_from[0][0] > self._steps_done:
            yield self._fill_up_to(free_from[0][0])

    def conclude(self, trained_frames: int, tally: Tally, hint: str = "") -> None:
        if 0 < tally.used < self._streams:
            raise KaldiError(f"--num-streams={self._streams} needs as many utterances. Utterances: {tally}")
        super().conclude(trained_frames, tally, hint)
        done = [(self._steps_done - steps.start) * self._chunk for _, _, steps in self._booked]
        tally.used -= done.count(0)
        log.info("No more data to re-fill one of the streams, end of the training!")
        if dropped := sum(booking.utterance.frames for booking in self._booked) - sum(done):
            log.info(f"The last {dropped} frames, of {len(done)} utterances, were not used")

    def _fill_up_to(self, end: int) -> Fill:
        first, chunk = self._steps_done, self._chunk
        piece, top = Piece(*np.empty((3, end - first, self._streams), np.int32)), 0
        for utterance, stream, steps in self._booked:
            within = np.arange(max(steps.start, first), min(steps.stop, end))
            offsets, place = (within - steps.start) * chunk, (within - first, stream)
            piece.starts[place], piece.goes_on[place] = top + offsets, offsets > 0
            piece.frames[place] = np.minimum(chunk, utterance.frames - offsets)
            top += utterance.frames
        utterances = [booking.utterance for booking in self._booked]
        self._booked, self._steps_done = [each for each in self._booked if each.steps.stop > end], end
        return interleaved(utterances, [piece.rows(chunk)], list(piece.table()))


class LengthBins:
    """Utterances waiting by length. When they take less than half of `capacity`, more are read."""

    def __init__(self, utterances: Iterable[Utterance], capacity: int) -> None:
        self._source, self._capacity, self._bytes = iter(utterances), capacity, 0
        self._bins: dict[int, deque[Utterance]] = {}
        self.lengths: list[int] = []
        self._refill()

    def draw_length(self, random: int) -> int:
        """Choose a length, with a chance that follows the frames in its bin."""
        frames = np.array([length * len(self._bins[length]) for length in self.lengths])
        tickets = (-(-frames // self.lengths[-1])).cumsum()
        return self.lengths[int(tickets.searchsorted(random % tickets[-1], side="right"))]

    def take(self, length: int) -> Utterance:
        """Remove the first of the shortest that are at least so long, or else of the longest."""
        index = min(bisect_left(self.lengths, length), len(self.lengths) - 1)
        waiting = self._bins[self.lengths[index]]
        utterance = waiting.popleft()
        if not waiting:
            del self._bins[self.lengths.pop(index)]
        self._bytes -= utterance.features.nbytes
        if 2 * self._bytes < self._capacity:
            self._refill()
        return utterance

    def _refill(self) -> None:
        while self._bytes <= self._capacity and (utterance := next(self._source, None)):
            if utterance.frames not in self._bins:
                insort(self.lengths, utterance.frames)
            self._bins.setdefault(utterance.frames, deque()).append(utterance)
            self._bytes += utterance.features.nbytes


class UtteranceGroups(ShuffleBuffer):
    """Makes each minibatch of whole utterances of similar length."""

    def __init__(self, streams: int, max_frames: float, rand: Callable[[], int]) -> None:
        super().__init__(FILL_FRAMES, 1, in_order)
        self._streams, self._max_frames, self._rand = streams, max_frames, rand

    def fills(self, utterances: Iterable[Utterance]) -> Iterator[Fill]:
        bins = LengthBins(utterances, SORTED_BYTES)
        while bins.lengths:
            chosen, rows, tables, top = [], [], [], 0
            while bins.lengths and top <= self.size:
                group = self._next_group(bins)
                frames = np.array([utterance.frames for utterance in group], np.int32)
                piece = Piece(top + frames.cumsum(dtype=np.int32) - frames, frames, np.zeros_like(frames))
                chosen += group
                rows.append(piece.rows(int(frames.max())))
                tables.append(piece.table())
                top += int(frames.sum())
            yield interleaved(chosen, rows, tables)

    def _next_group(self, bins: LengthBins) -> list[Utterance]:
        length, longest = bins.draw_length(self._rand()), 0
        group: list[Utterance] = []
        while bins.lengths and len(group) < self._streams and longest * (len(group) + 1) <= self._max_frames:
            group.append(bins.take(length))
            longest = max(longest, group[-1].frames)
        return group
