"""The loops over frames of the recurrent operations, on fp32 arrays. Weights come in panels.

Each inner loop writes one array, since only such loops become vector instructions.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.numpy.jit import compiled, helper, inlined, traced
from kaldi_dbn.backend.numpy.panels import PANEL, multiply_rows
from kaldi_dbn.backend.recurrence import Lstm, LstmErrors, Rnn, RnnErrors

ONE = np.float32(1)


class Walk(NamedTuple):
    """Some of a batch's streams, longest first. Each step adds `stride` to a stream's row."""

    streams: NDArray[np.intp]
    first_rows: NDArray[np.intp]
    frames: NDArray[np.intp]
    stride: int
    top_rows: int  # of a history
    is_narrow: bool  # whether the operands of products are rounded to bf16


@inlined
def clip(x: np.float32, limit: np.float32) -> np.float32:
    return limit if x > limit else -limit if x < -limit else x


sigmoid, tanh = traced(lambda x: 1 / (1 + np.exp(-x))), traced(np.tanh)


@helper
def copy(source: Floats, target: Floats) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@helper
def keep(walk: Walk, values: Floats, row: Floats) -> None:
    """Store the operand of a product, rounded as its array will hold it."""
    for j in range(len(row) if walk.is_narrow else 0):
        bits = np.float32(values[j]).view(np.uint32)
        values[j] = np.uint32(bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view(np.float32)
    copy(values, row)


@helper
def running(walk: Walk, step: int) -> int:
    count = 0
    while count < len(walk.frames) and step < walk.frames[count]:
        count += 1
    return count


@helper
def by_gate(row: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    cells = len(row) // 4
    return row[:cells], row[cells : 2 * cells], row[2 * cells : 3 * cells], row[3 * cells :]


@helper
def open_gate(gate: Floats, cell: Floats, peephole: Floats) -> None:
    for j in range(len(gate)):
        gate[j] = sigmoid(gate[j] + cell[j] * peephole[j])


@helper
def add_product(total: Floats, a: Floats, b: Floats) -> None:
    for j in range(len(total)):
        total[j] += a[j] * b[j]


@helper
def cell_forward(lstm: Lstm, gates: Floats, z: Floats, before: Floats, c: Floats, m: Floats) -> None:
    g, i, f, o = by_gate(gates)
    for j in range(len(gates)):
        gates[j] += z[j]
    for j in range(len(c)):
        g[j] = tanh(g[j])
    open_gate(i, before, lstm.peephole_i[0])
    open_gate(f, before, lstm.peephole_f[0])
    for j in range(len(c)):
        c[j] = clip(g[j] * i[j] + before[j] * f[j], np.float32(lstm.cell_clip))
    open_gate(o, c, lstm.peephole_o[0])
    for j in range(len(c)):
        m[j] = o[j] * tanh(c[j])


@compiled
def lstm_forward(walk: Walk, lstm: Lstm) -> None:
    z = np.empty((len(walk.streams), len(lstm.recurrent) * PANEL), np.float32)
    m = np.empty((len(walk.streams), lstm.cells.shape[1]), np.float32)
    r = np.empty((len(walk.streams), len(lstm.projection) * PANEL), np.float32)
    for n, stream in enumerate(walk.streams):
        copy(lstm.outputs[stream], r[n, : lstm.outputs.shape[1]])
    for step in range(walk.frames[0]):
        count = running(walk, step)
        multiply_rows(r[:count], lstm.recurrent, z)
        for n in range(count):
            row = walk.first_rows[n] + step * walk.stride
            before = lstm.cells[walk.top_rows + row - walk.stride if step else walk.streams[n]]
            cell_forward(lstm, lstm.gates[row], z[n], before, lstm.cells[walk.top_rows + row], m[n])
            keep(walk, m[n], lstm.hidden[row])
        multiply_rows(m[:count], lstm.projection, r)
        for n in range(count):
            keep(walk, r[n], lstm.outputs[walk.top_rows + walk.first_rows[n] + step * walk.stride])


@helper
def cell_backward(
    lstm: Lstm, errors: LstmErrors, row: int, c: Floats, dm: Floats, dc: Floats, d_gates: Floats
) -> None:
    """`dc` holds the cell's error from the frame after, and then that for the frame before."""
    g, i, f, o = by_gate(lstm.gates[row])
    dg, di, df, do = by_gate(d_gates)
    above, to_i, to_f, to_o = lstm.cells[row], lstm.peephole_i[0], lstm.peephole_f[0], lstm.peephole_o[0]
    h = dg  # until it is set
    for j in range(len(c)):
        h[j] = tanh(c[j])
    for j in range(len(c)):
        do[j] = dm[j] * h[j] * o[j] * (ONE - o[j])
    for j in range(len(c)):
        total = dc[j] + dm[j] * o[j] * (ONE - h[j] * h[j]) + do[j] * to_o[j]
        dc[j] = clip(total, np.float32(errors.cell_clip))
    for j in range(len(c)):
        dg[j] = dc[j] * i[j] * (ONE - g[j] * g[j])
    for j in range(len(c)):
        di[j] = dc[j] * g[j] * i[j] * (ONE - i[j])
    for j in range(len(c)):
        df[j] = dc[j] * above[j] * f[j] * (ONE - f[j])
    for j in range(len(d_gates)):
        d_gates[j] = clip(d_gates[j], np.float32(errors.gate_clip))
    for j in range(len(c)):
        dc[j] = dc[j] * f[j] + di[j] * to_i[j] + df[j] * to_f[j]


@compiled
def lstm_backward(walk: Walk, lstm: Lstm, errors: LstmErrors) -> None:
    cells = lstm.cells.shape[1]
    d_gates = np.zeros((len(walk.streams), 4 * cells), np.float32)
    dm = np.empty((len(walk.streams), len(lstm.projection) * PANEL), np.float32)
    dr = np.zeros((len(walk.streams), len(lstm.recurrent) * PANEL), np.float32)
    for step in range(walk.frames[0]):
        count = running(walk, step)
        multiply_rows(d_gates[: count if step else 0], lstm.recurrent, dr)
        for n in range(count):
            row = walk.first_rows[n] + step * walk.stride
            for j in range(errors.given.shape[1]):
                dr[n, j] += errors.given[row, j]
            keep(walk, dr[n], errors.outputs[row])
        multiply_rows(dr[:count], lstm.projection, dm)
        for n in range(count):
            stream, row = walk.streams[n], walk.first_rows[n] + step * walk.stride
            c, totals = lstm.cells[walk.top_rows + row], errors.peepholes[stream]
            before = lstm.cells[walk.top_rows + row + walk.stride if step + 1 < walk.frames[n] else stream]
            cell_backward(lstm, errors, row, c, dm[n], errors.cells[stream], d_gates[n])
            _, di, df, do = by_gate(d_gates[n])
            add_product(totals[:cells], di, before)
            add_product(totals[cells : 2 * cells], df, before)
            add_product(totals[2 * cells :], do, c)
            keep(walk, d_gates[n], errors.gates[row])


@compiled
def rnn_forward(walk: Walk, rnn: Rnn) -> None:
    y, z = np.zeros((2, len(walk.streams), len(rnn.recurrent) * PANEL), np.float32)
    for step in range(walk.frames[0]):
        count = running(walk, step)
        multiply_rows(y[:count], rnn.recurrent, z)
        for n in range(count):
            row = walk.first_rows[n] + step * walk.stride
            for j in range(rnn.sums.shape[1]):
                y[n, j] = tanh(rnn.sums[row, j] + z[n, j])
            keep(walk, y[n], rnn.outputs[walk.top_rows + row])


@compiled
def rnn_backward(walk: Walk, rnn: Rnn, errors: RnnErrors) -> None:
    d_sums, dy = np.zeros((2, len(walk.streams), len(rnn.recurrent) * PANEL), np.float32)
    for step in range(walk.frames[0]):
        count = running(walk, step)
        multiply_rows(d_sums[:count], rnn.recurrent, dy)
        for n in range(count):
            row = walk.first_rows[n] + step * walk.stride
            y = rnn.outputs[walk.top_rows + row]
            limit = np.float32(errors.clip if walk.top_rows + row < len(rnn.sums) else np.inf)
            for j in range(len(y)):
                d_sums[n, j] = clip(dy[n, j] + errors.given[row, j], limit) * (ONE - y[j] * y[j])
            keep(walk, d_sums[n], errors.sums[row])
