"""The operations other than products."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.bf16 import FP32, Floats
from kaldi_dbn.backend.numpy import formulas
from kaldi_dbn.backend.numpy.operands import Buffer, load, now, workspace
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

CACHED_ITEMS = 1 << 15  # several passes over this many numbers stay in a core's own cache


class NumpyBackend(NumpyPacking, NumpyRecurrence):
    def export_weights(self, parameter: Parameter, out: Buffer) -> None:
        self.elementwise(out.shape, formulas.export_weights, parameter, out)

    def shift_weights(self, parameter: Parameter, change: Buffer) -> None:
        self.elementwise(change.shape, formulas.change_weights, np.add, parameter, change)

    @np.errstate(all="ignore")
    def limit_norms(self, parameter: Parameter, limit: float) -> None:
        weights = workspace(parameter.value)
        if parameter.remainder is not None:
            self.export_weights(parameter, weights)
        shrinkage = np.minimum(1, limit / _norms(weights))
        self.elementwise(weights.shape, formulas.change_weights, np.multiply, parameter, shrinkage)

    @np.errstate(all="ignore")
    def softmax(self, x: Buffer, out: Buffer) -> None:
        x, powers = load(x), workspace(out)
        largest = x[np.arange(len(x)), x.argmax(axis=1), None]  # `max` is slow on short rows
        self.elementwise(out.shape, formulas.exponentiate, x, largest, powers)
        self._scale_rows(powers, 1 / np.einsum("ij->i", powers)[:, None], out)

    def discount_by_row_sum(self, x: Buffer, out: Buffer) -> None:
        self._scale_rows(x, 1 - load(x).sum(axis=1, keepdims=True), out)

    @np.errstate(all="ignore")
    def softmax_slope(self, errors: Buffer, y: Buffer, out: Buffer) -> None:
        errors, y = load(errors), load(y)
        self.elementwise(out.shape, formulas.softmax_slope, errors, y, np.vecdot(errors, y)[:, None], out)

    @np.errstate(all="ignore")
    def divide_by_norms(self, x: Buffer, measured: Buffer, out: Buffer) -> None:
        self._scale_rows(x, 1 / _norms(load(measured)), out)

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
        is_copy = len(sources) == 1 and epilogue is PLAIN
        is_direct = out.flags.c_contiguous and (out.dtype == FP32 or is_copy)
        values = out if is_direct else np.empty(out.shape, FP32)
        matching = [] if keys is None else [keys.reshape(shape), wanted.reshape(shape)]
        select(self, x.reshape(shape), selection, values.reshape(shape), *matching)
        if epilogue is not PLAIN or not is_direct:
            self.apply(values, out, epilogue)

    @np.errstate(all="ignore")
    def compare(
        self, outputs: Buffer, are_logits: bool, targets: Targets, tick: Tick, scores: Scores, errors: Any
    ) -> None:
        x = load(outputs)
        first = now(tick) * (targets.frames_per_tick or len(x))
        frames = slice(first, first + len(x))
        offsets = targets.offsets[0, frames.start : frames.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        rows, ids = np.repeat(np.arange(len(x)), np.diff(offsets)), targets.ids[0, entries]
        if scores.best is not None:
            scores.best[0, frames] = x.argmax(axis=1)
        y = np.empty_like(x)
        (self.softmax if are_logits else self.convert)(x, y)
        if scores.energy is not None:
            scores.energy[0, frames] = np.square(y, dtype=np.float64).sum(axis=1)
        scores.at_targets[0, entries] = y[rows, ids]
        if errors is None:
            return
        y[rows, ids] -= targets.values[0, entries]
        if targets.block_edges is not None:
            for left, right in pairwise(targets.block_edges[0]):
                entries_in_block = np.bincount(rows[(left <= ids) & (ids < right)], minlength=len(y))
                y[entries_in_block == 0, left:right] = 0
        self._scale_rows(y, targets.weights[0, frames, None], errors)

    @np.errstate(all="ignore")
    def assess(self, data: Buffer, model: Buffer, assessment: Assessment, tick: Tick) -> None:
        data, model = load(data), load(model)
        rate, momentum = assessment.schedule[0]
        data_deviation, model_deviation = map(_deviation, (data, model)) if assessment.guarded else (0, 0)
        if model_deviation > 2 * data_deviation:
            rate = assessment.schedule[0, 0] = rate * 0.9
            assessment.rules[:] = Rule(gain=0, keep=data_deviation / model_deviation)
        else:
            rule = Rule(momentum=momentum, gain=rate / len(data), step=1)
            assessment.rules[:] = rule._replace(decay=-rate * assessment.l2_penalty), rule
        assessment.log[now(tick)] = _energy(model - data) / 2, data_deviation, model_deviation, rate

    def gather_rows(self, source: Buffer, order: Buffer, tick: Tick, rows_per_tick: int, out: Buffer) -> None:
        source.take(order[0, now(tick) * rows_per_tick :][: len(out)], 0, out, "clip")  # "raise" would copy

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
            values = load(part).astype(np.float64)
            squares = values * values
            higher = np.vecdot(squares, values).sum(), _energy(squares)
            sums.append((values.min(), values.max(), values.sum(), squares.sum(), *higher))
        return np.array(sums)

    def _scale_rows(self, x: Buffer, column: Buffer, out: Buffer) -> None:
        self.apply(x, out, Epilogue(scale=column))


def _norms(x: Floats) -> Floats:
    norms: Floats = np.sqrt(np.vecdot(x, x))[:, None]
    return norms


def _energy(x: Buffer) -> float:
    return float(np.vecdot(x, x).sum())


def _deviation(x: Floats) -> float:
    return math.sqrt(_energy(x - x.mean()) / x.size)
