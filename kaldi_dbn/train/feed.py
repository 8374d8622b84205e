"""The shuffle buffer on the device, and the replay of training steps over its minibatches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kaldi_dbn.backend.operands import Array, Tick
from kaldi_dbn.backend.protocol import Backend
from kaldi_dbn.backend.relay import DeviceList, with_headroom
from kaldi_dbn.data.shuffle import Fill, ShuffleBuffer
from kaldi_dbn.data.utterances import Utterance
from kaldi_dbn.log import log
from kaldi_dbn.nnet.batches import BatchRunner, batch_rows
from kaldi_dbn.nnet.layer import Layer

# A longer recording saves launches, but is slow to make. So each length waits for this many steps of the run.
RECORDED_STEPS = {64: 50_000, 16: 500, 4: 0, 1: 0}
GATHERED_BYTES = 16 << 20
LARGEST_SHARE_OF_FREE_MEMORY = 1 / 2


class Minibatch(NamedTuple):
    frames: Array
    step: Tick  # counted over the whole run
    position: Tick  # counted within this fill


type Steps = Callable[[Sequence[Minibatch]], None]


class Feed:
    """Holds transformed frames where they arrived. Each replay gathers its own in shuffled order."""

    def __init__(
        self,
        ops: Backend,
        transform: Sequence[Layer],
        buffer: ShuffleBuffer,
        width: int,
        dtype: np.dtype[Any],
    ) -> None:
        self._ops, self._width, self._dtype = ops, width, dtype
        self._minibatch = buffer.minibatch
        self._runner = BatchRunner(ops, transform)
        self._batch_rows = batch_rows(
            ops, transform, transform[0].component.input_dim if transform else width
        )
        most_steps = max(1, GATHERED_BYTES // (buffer.minibatch * ops.row_bytes(width, dtype)))
        self._lengths = {length: after for length, after in RECORDED_STEPS.items() if length <= most_steps}
        self._gathered = ops.zeros(max(self._lengths) * buffer.minibatch, width, dtype)
        self._pool = self._unfiltered = ops.zeros(0, width, dtype)
        self._free_bytes = ops.free_bytes()
        self._order, self._picked, self._counters = (DeviceList(ops, np.int32) for _ in range(3))
        self._counters.resize(2)
        self._recordings: dict[int, Callable[[], None]] = {}
        self._recorded_arrays: Sequence[Array] = ()
        self.steps = 0

    def load(self, fill: Fill) -> int:
        """Queue the upload and transform of a fill, and return its number of minibatches."""
        ops, top = self._ops, len(fill.carried)
        if top:
            self._pick(self._pool, fill.carried, self._gathered[:top])
        rows = top + sum(utterance.frames for utterance in fill.utterances)
        if rows > len(self._pool):
            self._pool = self._new_pool(with_headroom(rows))
        if top:
            ops.apply(self._gathered[:top], self._pool[:top])
        for batch in self._batches(fill.utterances):
            rows = sum(utterance.frames for utterance in batch)
            self._transform(batch, self._pool[top : top + rows])
            top += rows
        self._order.send(fill.order)
        self._counters.send(np.array([self.steps % 2**31, 0], np.int32))
        return len(fill.order) // self._minibatch

    def replay(self, steps: Steps, count: int, arrays: Sequence[Array] = ()) -> None:
        """Run the next `count` minibatches. `arrays` are those that `steps` uses and that may be replaced."""
        arrays = [self._pool, self._order.array, *arrays]
        if [*map(id, arrays)] != [*map(id, self._recorded_arrays)]:
            self._ops.synchronize(self._ops.mark())  # the old recordings keep their arrays alive
            self._recordings, self._recorded_arrays = {}, arrays
        self.steps += count
        for length, after in self._lengths.items():
            while count >= length and self.steps >= after:
                if length not in self._recordings:
                    self._recordings[length] = self._ops.record(partial(self._queue, steps, length))
                self._recordings[length]()
                count -= length

    def run_once(self, steps: Steps) -> None:
        """Run the next minibatch without recording it, so that `steps` may wait for results."""
        self.steps += 1
        with self._ops.concurrently():
            self._queue(steps, 1)

    def next_step(self) -> Tick:
        return Tick(self._counters.array)

    def _queue(self, steps: Steps, count: int) -> None:
        size, counters = self._minibatch, self._counters.array[:, :2]
        step, position = counters[:, :1], counters[:, 1:]
        self._ops.gather_rows(
            self._pool, self._order.array, Tick(position), size, self._gathered[: count * size]
        )
        frames = (self._gathered[index * size : (index + 1) * size] for index in range(count))
        steps([Minibatch(x, Tick(step, index), Tick(position, index)) for index, x in enumerate(frames)])
        self._ops.advance(counters, count)

    def _new_pool(self, rows: int) -> Array:
        if (
            rows * self._ops.row_bytes(self._width, self._dtype)
            < LARGEST_SHARE_OF_FREE_MEMORY * self._free_bytes
        ):
            return self._ops.zeros(rows, self._width, self._dtype)
        log.info(f"The shuffle buffer of {rows} x {self._width} does not fit the GPU, and stays on the host")
        self._ops.synchronize(self._ops.mark())  # queued work may still read the old one
        return self._ops.pinned(rows, self._width, self._dtype)

    def _batches(self, utterances: Sequence[Utterance]) -> Iterator[Sequence[Utterance]]:
        first = rows = 0
        for index, utterance in enumerate(utterances):
            if rows and rows + len(utterance.features) > self._batch_rows:
                yield utterances[first:index]
                first, rows = index, 0
            rows += len(utterance.features)
        yield utterances[first:]

    def _transform(self, batch: Sequence[Utterance], out: Array) -> None:
        """Frames without weight are dropped only after the transform, which splices them."""
        features = [utterance.features for utterance in batch]
        starts = np.cumsum([0, *map(len, features)])
        if starts[-1] == len(out):
            self._runner.run(features, out)
            return
        if starts[-1] > len(self._unfiltered):
            self._unfiltered = self._ops.zeros(with_headroom(int(starts[-1])), self._width, self._dtype)
        self._runner.run(features, self._unfiltered[: starts[-1]])
        kept = [np.arange(each.frames) if each.kept is None else each.kept for each in batch]
        self._pick(self._unfiltered, np.concatenate([*map(np.add, kept, starts)]), out)

    def _pick(self, source: Array, rows: np.ndarray, out: Array) -> None:
        self._picked.send(rows)
        self._ops.gather_rows(source, self._picked.array, Tick(), 0, out)
