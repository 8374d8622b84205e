"""A weight matrix, visited a slice of rows at a time. A resident matrix is one slice that never moves."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.bf16 import BF16, Floats
from kaldi_dbn.backend.operands import (
    Array,
    Epilogue,
    MatrixUpdate,
    Noise,
    Parameter,
    Product,
    Rule,
    Tick,
    VectorUpdate,
)
from kaldi_dbn.backend.protocol import Backend, Event, Stream
from kaldi_dbn.weights.placement import ALIGNED_ROWS, Demand, Division
from kaldi_dbn.weights.planes import Planes, decode, encode, pieces
from kaldi_dbn.weights.ring import Slot

GRADIENT_ITEMS = 1 << 21  # how much of a gradient is stored at once, for its statistics
PACKED_STEP_SCALE = 2**13  # a packed velocity then spans steps of the weights from about 2**-30 to 4


class Slice(NamedTuple):
    """Rows of a matrix while they are on the device."""

    rows: slice
    parameter: Parameter


@dataclass
class MovingSlice:
    """Rows at home in pinned memory. The planes lie one below the other, so one transfer moves them."""

    rows: slice
    block: NDArray[Any]
    returned: Event = None


class WeightMatrix:
    """Outputs by inputs. Operations on it belong inside a concurrent section of the back end."""

    def __init__(
        self, ops: Backend, values: Floats, dtype: np.dtype[Any], rule: Array, has_momentum: bool, key: int
    ) -> None:
        self.shape, self.dtype, self.rule = values.shape, dtype, rule
        self.watching = False  # whether updates keep what `gradient_sums` returns
        self.keeps_zeros = False
        self._ops, self._values, self._key = ops, values, key
        self._planes = Planes(rule is not None and dtype == BF16, has_momentum)
        self._last_update = Tick()
        self._resident: list[Slice] = []
        self._moving: list[MovingSlice] = []
        self._partial_sum: Array = None
        self._combined: Event = None
        self._gradient_sums: list[NDArray[np.float64]] = []

    @property
    def demand(self) -> Demand:
        row_bytes = self._planes.depth * self._ops.row_bytes(self.shape[1], self.dtype)
        return Demand(self.shape[0], row_bytes, self.rule is not None)

    @property
    def moving_bytes(self) -> tuple[int, int]:
        """What a visit uploads if it only reads, and what it moves each way if it changes the weights."""
        values = sum(moving.rows.stop - moving.rows.start for moving in self._moving)
        row_bytes = self._ops.row_bytes(self.shape[1], self.dtype)
        return values * row_bytes, sum(len(moving.block) for moving in self._moving) * row_bytes

    @property
    def resident_value(self) -> Array:
        """All the weights if none of them move, else None."""
        return None if self._moving else self._resident[0].parameter.value

    def place(self, division: Division, ring: Iterator[Slot], side_stream: Stream) -> None:
        """Put the initial values where they will live."""
        self._ring, self._side_stream = ring, side_stream
        if division.resident_rows:
            self._place_resident(division.resident_rows)
        if division.resident_rows < self.shape[0]:
            self._place_moving(*division)

    def visit(self, changing: bool = False) -> Iterator[Slice]:
        """Yield each slice in order. The loop's body runs on that slice's stream, between its transfers."""
        ops, computed = self._ops, {}
        depth, packed = (self._planes.depth, self._planes.travel_packed) if changing else (1, False)
        inputs_ready = ops.mark() if self._moving else None
        yield from self._resident
        for moving in self._moving:
            slot, height = next(self._ring), moving.rows.stop - moving.rows.start
            block = ops.reshape(slot.buffer, depth * height, self.shape[1], self.dtype)
            with ops.on(slot.stream):
                ops.wait(moving.returned)
                if packed:
                    ops.unpack(moving.block, block, self._velocity_scale)
                else:
                    ops.copy(moving.block[: len(block)], block)
                ops.wait(inputs_ready)
                yield Slice(moving.rows, self._planes.of(block, height))
                computed[id(slot)] = ops.mark()
                if changing:
                    self._send_home(block, moving)
        for event in computed.values():
            ops.wait(event)

    def project(self, x: Array, y: Array, epilogue: Epilogue) -> None:
        """y = epilogue(x W')"""
        for part in self.visit():
            self._ops.multiply(x, part.parameter.value.T, y[:, part.rows], epilogue.for_columns(part.rows))

    def combine(self, part: Slice, amounts: Array, out: Array, epilogue: Epilogue) -> None:
        """Add one slice's share of `epilogue(amounts W)`.

        `out` is written with the last slice, after all that the other slices did before this call.
        """
        ops, is_first, is_last = self._ops, part.rows.start == 0, part.rows.stop == self.shape[0]
        if is_first and is_last:
            ops.multiply(amounts, part.parameter.value, out, epilogue)
            return
        if self._partial_sum is None or len(self._partial_sum) < len(out):
            self._partial_sum = ops.zeros(*out.shape)
        total = self._partial_sum[: len(out)]
        ops.wait(None if is_first else self._combined)
        target, finish = (out, epilogue) if is_last else (total, Epilogue())
        ops.multiply(
            amounts, part.parameter.value, target, finish._replace(addend=None if is_first else total)
        )
        self._combined = ops.mark()

    @contextmanager
    def aside(self, worthwhile: bool) -> Iterator[None]:
        """Let an update run beside the layers below. The store's `finish_updates` waits for it."""
        if self._moving or not worthwhile:
            yield
            return
        queued = self._ops.mark()
        with self._ops.on(self._side_stream):
            self._ops.wait(queued)
            yield

    def update(
        self, part: Slice, tick: Tick, plus: Product, minus: Product | None, biases: Sequence[VectorUpdate]
    ) -> None:
        """Update a slice by the gradient `plus - minus`, and the biases in the same kernel."""
        self._last_update, noise = tick, Noise(self._key, tick, part.rows.start)
        update = MatrixUpdate(part.parameter, self.rule, noise, self.keeps_zeros)
        if self.watching:
            self._watch_gradient(part, update, plus)
        self._ops.update(update, plus, minus, biases)
        if self.watching and part.parameter.velocity is not None:
            self._gradient_sums.append(self._ops.power_sums(part.parameter.velocity))

    def gradient_sums(self) -> NDArray[np.float64]:
        """Return the power sums of the last watched gradient, momentum included."""
        return np.concatenate(self._gradient_sums)

    def read(self) -> Floats:
        """Wait for all queued work, and return the array that the matrix was made from, updated."""
        self._ops.synchronize(self._ops.mark())
        for rows, resident in self._resident:
            for piece in pieces(rows, self.shape[1]):
                value, remainder, _ = resident.select(piece)
                remainder = None if remainder is None else self._ops.download(remainder)
                decode(self._ops.download(value), remainder, self._values[piece])
        for values, (value, remainder, _) in self._pieces_at_home():
            decode(value, remainder, values, self._planes.travel_packed)
        return self._values

    def _send_home(self, block: Array, moving: MovingSlice) -> None:
        if self._planes.travel_packed:
            noise = Noise(self._key ^ 1, self._last_update, moving.rows.start)
            self._ops.pack(block, moving.block, self._velocity_scale, noise)
        else:
            self._ops.copy(block, moving.block)
        moving.returned = self._ops.mark()

    def _watch_gradient(self, part: Slice, update: MatrixUpdate, gradient: Product) -> None:
        if part.rows.start == 0:
            self._gradient_sums.clear()
        if update.parameter.velocity is not None:
            return
        # Without momentum no gradient is ever stored, so it is computed again, a piece at a time.
        rows, cols = part.parameter.value.shape
        height = min(rows, max(1, GRADIENT_ITEMS // cols // ALIGNED_ROWS) * ALIGNED_ROWS)
        scratch = self._ops.zeros(height, cols)
        for top in range(0, rows, height):
            piece = scratch[: rows - top]
            self._ops.multiply(gradient.a[top : top + height], gradient.b, piece)
            self._gradient_sums.append(self._ops.power_sums(piece))

    def _place_resident(self, height: int) -> None:
        ops, cols = self._ops, self.shape[1]
        resident = self._planes.of(ops.zeros(self._planes.depth * height, cols, self.dtype), height)
        self._resident = [Slice(slice(0, height), resident)]
        parts = list(pieces(slice(0, height), cols))
        staged = np.split(ops.pinned(2 * parts[0].stop, cols, self.dtype), 2)
        for piece in parts:
            value, remainder = (plane[: piece.stop - piece.start] for plane in staged)
            encode(self._values[piece], value, remainder)
            ops.copy(value, resident.value[piece])
            if self._planes.has_remainder:
                ops.copy(remainder, resident.remainder[piece])
            ops.synchronize(ops.mark())

    def _place_moving(self, first: int, height: int) -> None:
        (rows, cols), packed = self.shape, self._planes.travel_packed
        depth = self._planes.depth - packed
        home = self._ops.pinned(depth * (rows - first), cols, self.dtype)
        for top in range(first, rows, height):
            span = slice(top, min(rows, top + height))
            self._moving.append(MovingSlice(span, home[depth * (top - first) : depth * (span.stop - first)]))
        for values, (value, remainder, _) in self._pieces_at_home():
            encode(values, value, remainder, packed)
        if packed:
            step = Rule(*self._ops.download(self.rule)[0].tolist()).step or 1
            self._velocity_scale = math.ldexp(PACKED_STEP_SCALE, math.frexp(step)[1])

    def _pieces_at_home(self) -> Iterator[tuple[Floats, Parameter]]:
        for moving in self._moving:
            values = self._values[moving.rows]
            home = self._planes.of(moving.block, len(values))
            for piece in pieces(slice(0, len(values)), self.shape[1]):
                yield values[piece], home.select(piece)
