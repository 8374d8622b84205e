"""The operations that walk through time. Threads share the streams, and never wait for each other."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.numpy import frames
from kaldi_dbn.backend.numpy.operands import Buffer, now
from kaldi_dbn.backend.numpy.products import NumpyProducts
from kaldi_dbn.backend.recurrence import Lstm, LstmErrors, Rnn, RnnErrors, Streams

LEAST_STREAMS = 4  # for a thread: with fewer, it only waits for the weights
LEAST_PRODUCTS = 1 << 24  # for a thread: about 0.2 ms, which is what starting it can take


class Batch:
    """The streams of a batch, whose outputs have this `history`."""

    def __init__(self, streams: Streams, history: Buffer, ops: NumpyProducts) -> None:
        self.number = number = streams.number
        self.rows = rows = len(history) - number
        self._is_narrow, self._ops = history.dtype == BF16, ops
        table = np.array([[0, rows, 0]]) if streams.table is None else streams.table
        entries = table[0, 3 * number * now(streams.tick) :][: 3 * number]
        columns: Buffer = entries.reshape(-1, 3).T.astype(np.intp)
        self.first_rows, self.frames, self._goes_on = columns[0], columns[1], columns[2]
        self._are_interleaved = streams.are_interleaved
        self.stride = number if streams.are_interleaved else 1

    def widened[Operands: Lstm | LstmErrors | Rnn | RnnErrors](
        self, operands: Operands, **weights: Buffer
    ) -> Operands:
        """Return operands in contiguous fp32, as most arrays already are, with `weights` in panels."""
        fields: dict[str, Any] = operands._asdict()
        for name, field in fields.items():
            if name in weights:
                fields[name] = self._ops.launcher.panels(weights[name])
            elif isinstance(field, np.ndarray) and not (field.dtype == FP32 and field.flags.c_contiguous):
                fields[name] = np.empty(field.shape, FP32)
                self._ops.convert(field, fields[name])
        return type(operands)(**fields)

    def start(self, history: Buffer, may_go_on: bool) -> None:
        """Set the top rows of a history."""
        history[: self.number] = np.where(may_go_on * self._goes_on[:, None], history[self.rows :], 0)

    def walk(self, loop: Callable[..., None], backwards: bool, layer: Lstm | Rnn, *errors: Any) -> None:
        stride = -self.stride if backwards else self.stride
        first_rows = self.first_rows + backwards * (self.frames - 1) * self.stride
        longest_first = np.argsort(-self.frames, kind="stable")
        worthwhile = min(self.number // LEAST_STREAMS, self.rows * layer.recurrent.size // LEAST_PRODUCTS)
        hands = max(1, min(self._ops.threads.count, worthwhile))

        def work(own: Buffer) -> None:
            walk = frames.Walk(own, first_rows[own], self.frames[own], stride, self.number, self._is_narrow)
            loop(walk, layer, *errors)

        self._ops.threads.share(work, [longest_first[hand::hands].copy() for hand in range(hands)])

    def finish[Operands: Lstm | LstmErrors | Rnn | RnnErrors](
        self, operands: Operands, computed: Operands, *names: str
    ) -> None:
        """Store the arrays of these names, with zeros in the rows of padding."""
        for name in names:
            array, values = getattr(operands, name), getattr(computed, name)
            if self._are_interleaved:
                by_time = values[-self.rows :].reshape(-1, self.number, values.shape[1])
                by_time[np.arange(len(by_time))[:, None] >= self.frames] = 0
            self._ops.convert(values, array)


def lstm_forward(batch: Batch, lstm: Lstm, may_go_on: bool) -> None:
    batch.start(lstm.cells, may_go_on)
    batch.start(lstm.outputs, may_go_on)
    wide = batch.widened(lstm, recurrent=lstm.recurrent.T, projection=lstm.projection.T)
    batch.walk(frames.lstm_forward, lstm.is_reversed, wide)
    batch.finish(lstm, wide, "gates", "cells", "hidden", "outputs")


def lstm_backward(batch: Batch, lstm: Lstm, errors: LstmErrors) -> None:
    errors.cells[...] = errors.peepholes[...] = 0
    wide = batch.widened(lstm, recurrent=lstm.recurrent, projection=lstm.projection)
    wide_errors = batch.widened(errors)
    batch.walk(frames.lstm_backward, not lstm.is_reversed, wide, wide_errors)
    batch.finish(errors, wide_errors, "outputs", "gates")


def rnn_forward(batch: Batch, rnn: Rnn) -> None:
    batch.start(rnn.outputs, may_go_on=False)
    wide = batch.widened(rnn, recurrent=rnn.recurrent.T)
    batch.walk(frames.rnn_forward, False, wide)
    batch.finish(rnn, wide, "outputs")


def rnn_backward(batch: Batch, rnn: Rnn, errors: RnnErrors) -> None:
    wide_errors = batch.widened(errors)
    batch.walk(frames.rnn_backward, True, batch.widened(rnn, recurrent=rnn.recurrent), wide_errors)
    batch.finish(errors, wide_errors, "sums")
