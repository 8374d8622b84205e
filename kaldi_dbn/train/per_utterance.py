"""Backpropagation with one update for each utterance.

A recording has fixed shapes, so each utterance is padded to one of a few sizes. The padding repeats its last
frame with a weight of zero, and so adds nothing to any gradient or loss.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kaldi_dbn.backend.operands import Array, Tick
from kaldi_dbn.backend.recurrence import Streams
from kaldi_dbn.backend.relay import Relay, with_headroom
from kaldi_dbn.data.shuffle import Fill
from kaldi_dbn.nnet.layer import recurrent_layers, set_streams
from kaldi_dbn.train.backprop import Backpropagation
from kaldi_dbn.train.feed import Feed, Minibatch, Steps

QUEUED_TRANSFERS = 32  # of rules and bounds, which keeps the host some utterances ahead of the device


class UtteranceFeed(Feed):
    """Counts steps in frames, and hands any number of them over as one minibatch."""

    def reserve(self, rows: int) -> None:
        self._gathered = self._ops.zeros(rows, self._width, self._dtype)

    def replay(self, steps: Steps, count: int, arrays: Sequence[Array] = ()) -> None:
        self._lengths = {count: 0}
        super().replay(steps, count, [self._gathered, *arrays])

    def run_once(self, steps: Steps, count: int = 1) -> None:
        self.steps += count
        with self._ops.concurrently():
            self._queue(steps, count)

    def _queue(self, steps: Steps, count: int) -> None:
        counters, frames = self._counters.array[:, :2], self._gathered[:count]
        step, position = Tick(counters[:, :1]), Tick(counters[:, 1:])
        self._ops.gather_rows(self._pool, self._order.array, position, 1, frames)
        steps([Minibatch(frames, step, position)])
        self._ops.advance(counters, count)


class Shape(NamedTuple):
    """The rows of a minibatch, without and with what a recording adds, and how they form sequences."""

    rows: int
    padded_rows: int
    streams: Streams = Streams()


class UtteranceBackpropagation(Backpropagation):
    """Its buffer must keep the frames in order, and have minibatches of one frame."""

    _feed_class = UtteranceFeed
    _feed: UtteranceFeed

    @cached_property
    def _is_recorded(self) -> bool:
        """A recurrent layer's few launches take the host less time than its frames take the device."""
        return not recurrent_layers(self._layers)

    @cached_property
    def _bounds_relay(self) -> Relay:
        return Relay(self._ops, QUEUED_TRANSFERS)

    @cached_property
    def _rules_relay(self) -> Relay:
        return Relay(self._ops, QUEUED_TRANSFERS)

    def _reserve(self, rows: int) -> None:
        super()._reserve(rows)
        self._feed.reserve(rows)
        if any(inner.component.mixes_frames for layer in self._layers for inner in layer.walk()):
            self._bounds = self._ops.zeros(rows, 2, np.int32)

    def _load(self, fill: Fill) -> list[int]:
        assert fill.targets is not None
        lengths = np.array([utterance.frames for utterance in fill.utterances])
        sizes = np.array([*map(self._ops.padded_rows, lengths.tolist())]) if self._is_recorded else lengths
        within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        real = np.minimum(within, (lengths - 1).repeat(sizes))
        order = ((lengths.cumsum() - lengths).repeat(sizes) + real).astype(np.int32)
        targets = fill.targets.take(order)
        targets.weights[within > real] = 0
        shapes = [*map(Shape, lengths.tolist(), sizes.tolist())]
        self._load_shapes(fill._replace(order=order, targets=targets), shapes)
        return [shape.rows for shape in shapes]

    def _load_shapes(self, fill: Fill, shapes: list[Shape]) -> None:
        assert fill.targets is not None
        sizes = np.array([shape.padded_rows for shape in shapes])
        if sizes.max() > len(self._outputs):
            self._reserve(with_headroom(int(sizes.max())))
        self._feed.load(fill)
        for task in self._tasks:
            task.load(fill.targets, sizes.cumsum() - sizes)
        self._shapes = iter(shapes)

    def _replay(self, sizes: list[int]) -> None:
        arrays = self._replaceable_arrays()
        for _ in sizes:
            rows = self._next_shape().padded_rows
            if self._is_recorded:
                self._feed.replay(self._fused_steps, rows, arrays)
            else:
                self._feed.run_once(self._fused_steps, rows)

    def _trace(self, size: int) -> None:
        def unpadded(minibatches: Sequence[Minibatch]) -> None:
            (padded,) = minibatches
            self._step(self._traced, False, padded._replace(frames=padded.frames[:rows]))

        rows, padded_rows, _ = self._next_shape()
        self._feed.run_once(unpadded, padded_rows)

    def _next_shape(self) -> Shape:
        """Queue what depends on the next minibatch's shape, and return that."""
        rows, padded_rows, streams = shape = next(self._shapes)
        set_streams(self._layers, streams)
        if self._bounds is not None:
            bounds = np.tile(np.array([0, rows - 1], np.int32), (padded_rows, 1))
            self._bounds_relay.send([bounds], self._bounds[:padded_rows])
        if self._sgd and (self._sgd.l1_penalty or self._sgd.l2_penalty):
            for layer in self._layers:
                layer.follow(replace(self._sgd, frames=rows), self._rules_relay)
        return shape
