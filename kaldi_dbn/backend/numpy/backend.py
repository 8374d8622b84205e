"""The operations other than products."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.bf16 import FP32, Floats
from kaldi_dbn.backend.numpy import formulas
from kaldi_dbn.backend.numpy.exchange import NumpyExchange
from kaldi_dbn.backend.numpy.operands import (
    CACHED_ITEMS,
    Buffer,
    load,
    load_weights,
    now,
    store_weights,
    workspace,
)
from kaldi_dbn.backend.numpy.packing import NumpyPacking
from kaldi_dbn.backend.numpy.recurrence import NumpyRecurrence
from kaldi_dbn.backend.numpy.selection import select
from kaldi_dbn.backend.operands import (
    PLAIN,
    Assessment,
    Epilogue,
    Noise,
    Parameter,
    Rule,
    Scores,
    Selection,
    Targets,
    Tick,
)


class NumpyBackend(NumpyExchange, NumpyPacking, NumpyRecurrence):
    def padded_rows(self, rows: int) -> int:
        return rows  # recordings cost nothing here

    @np.errstate(all="ignore")
    def limit_norms(self, parameter: Parameter, limit: float) -> None:
        weights = load_weights(parameter)
        weights *= np.minimum(1, limit / np.sqrt(np.einsum("ij,ij->i", weights, weights)))[:, None]
        store_weights(parameter, weights)

    def softmax(self, x: Buffer, out: Buffer) -> None:
        self.convert(softmax(load(x), workspace(out)), out)

    def discount_by_row_sum(self, x: Buffer, out: Buffer) -> None:
        self.convert(load(x) * (1 - load(x).sum(axis=1, keepdims=True)), out)

    @np.errstate(all="ignore")
    def softmax_slope(self, errors: Buffer, y: Buffer, out: Buffer) -> None:
        errors, y = load(errors), load(y)
        centred = np.subtract(errors, np.vecdot(errors, y)[:, None], out=workspace(out))
        self.convert(np.multiply(centred, y, out=centred), out)

    @np.errstate(all="ignore")
    def divide_by_norms(self, x: Buffer, measured: Buffer, out: Buffer) -> None:
        measured = load(measured)
        scales = 1 / np.sqrt(np.vecdot(measured, measured))
        self.convert(np.multiply(load(x), scales[:, None], out=workspace(out)), out)

    def scale_by_sign(self, x: Buffer, signs: Buffer, positive: Any, negative: Any, out: Buffer) -> None:
        self.elementwise(out.shape, formulas.scale_by_sign, x, signs, positive, negative, out)

    def drop(self, x: Buffer, rate: float, noise: Noise, mask: Buffer, out: Buffer) -> None:
        drawn = self.draw(noise, out.shape, False)
        self.elementwise(out.shape, formulas.drop, x, np.array([[rate]], FP32), mask, out, drawn)

    def select_columns(
        self, x: Buffer, selection: Selection, out: Buffer, epilogue: Epilogue = PLAIN
    ) -> None:
        sources, _, keys, wanted = selection
        frames = min(len(x), len(out))
        shape = frames, -1, out.size // frames // sources.shape[1]
        is_direct = out.flags.c_contiguous and (
            out.dtype == FP32 or (len(sources) == 1 and epilogue is PLAIN)
        )
        values = out if is_direct else np.empty(out.shape, FP32)
        matching = [] if keys is None else [keys.reshape(shape), wanted.reshape(shape)]
        select(self, x.reshape(shape), selection, values.reshape(shape), *matching)
        if epilogue is not PLAIN or not is_direct:
            self.apply(values, out, epilogue)

    @np.errstate(all="ignore")
    def compare(
        self, outputs: Buffer, are_logits: bool, targets: Targets, tick: Tick, scores: Scores, errors: Any
    ) -> None:
        y = load(outputs)
        first = now(tick) * (targets.frames_per_tick or len(y))
        frames = slice(first, first + len(y))
        offsets = targets.offsets[0, frames.start : frames.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        rows, ids = np.repeat(np.arange(len(y)), np.diff(offsets)), targets.ids[0, entries]
        if scores.best is not None:
            scores.best[0, frames] = y.argmax(axis=1)
        y = softmax(y, np.empty_like(y)) if are_logits else y.copy()
        if scores.energy is not None:
            scores.energy[0, frames] = np.square(y, dtype=np.float64).sum(axis=1)
        scores.at_targets[0, entries] = y[rows, ids]
        if errors is None:
            return
        y[rows, ids] -= targets.values[0, entries]
        y *= targets.weights[0, frames, None]
        if targets.block_edges is not None:
            for left, right in pairwise(targets.block_edges[0]):
                entries_in_block = np.bincount(rows[(left <= ids) & (ids < right)], minlength=len(y))
                y[entries_in_block == 0, left:right] = 0
        self.convert(y, errors)

    @np.errstate(all="ignore")
    def assess(self, data: Buffer, model: Buffer, assessment: Assessment, tick: Tick) -> None:
        data, model = load(data), load(model)
        rate, momentum = assessment.schedule[0]
        data_deviation, model_deviation = (
            (deviation(data), deviation(model)) if assessment.guarded else (0, 0)
        )
        if model_deviation > 2 * data_deviation:
            rate = assessment.schedule[0, 0] = rate * 0.9
            assessment.rules[:] = Rule(gain=0, keep=data_deviation / model_deviation)
        else:
            rule = Rule(momentum=momentum, gain=rate / len(data), step=1)
            assessment.rules[:] = rule._replace(decay=-rate * assessment.l2_penalty), rule
        assessment.log[now(tick)] = energy(model - data) / 2, data_deviation, model_deviation, rate

    def gather_rows(self, source: Buffer, order: Buffer, tick: Tick, rows_per_tick: int, out: Buffer) -> None:
        self.convert(source.take(order[0, now(tick) * rows_per_tick :][: len(out)], axis=0), out)

    def splice(self, x: Buffer, offsets: Buffer, bounds: Any, out: Buffer) -> None:
        first, last = (0, len(x) - 1) if bounds is None else (bounds[:, :1], bounds[:, 1:])
        rows = np.clip(np.arange(len(x))[:, None] + offsets, first, last)
        self.convert(x.take(rows, axis=0).reshape(out.shape), out)

    def unsplice(self, errors: Buffer, offsets: Buffer, out: Buffer, bounds: Any = None) -> None:
        total, rows = np.zeros(out.shape, FP32), np.arange(len(out))
        first, last = (0, len(out) - 1) if bounds is None else bounds.T
        for offset, part in zip(offsets[0], np.hsplit(load(errors), offsets.size), strict=True):
            inside = (first <= rows + offset) & (rows + offset <= last)
            total[rows[inside] + offset] += part[inside]
        self.convert(total, out)

    def advance(self, counters: Buffer, steps: int) -> None:
        counters += steps

    @np.errstate(all="ignore")
    def power_sums(self, x: Buffer) -> NDArray[np.float64]:
        sums = []
        for part in np.array_split(x, min(len(x), 1 + x.size // CACHED_ITEMS)):
            values = load(part).astype(np.float64).ravel()
            squares = values * values
            powers = values.sum(), squares.sum(), (squares * values).sum(), np.square(squares).sum()
            sums.append((values.min(), values.max(), *powers))
        return np.array(sums)


@np.errstate(all="ignore")
def softmax(x: Floats, out: Floats) -> Floats:
    np.exp(np.subtract(x, x.max(axis=1, keepdims=True), out=out), out=out)
    out *= 1 / out.sum(axis=1, keepdims=True)
    return out


def energy(x: Floats) -> float:
    return float(np.vecdot(x, x).sum())


def deviation(x: Floats) -> Any:
    return np.float32(np.sqrt(energy(x - x.mean()) / x.size))
