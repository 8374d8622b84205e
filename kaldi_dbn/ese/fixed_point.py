"""The numbers of the engine. An integer n with `fraction` f stands for n / 2^f."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.errors import KaldiError

type Shorts = NDArray[np.int16]
type Ints = NDArray[np.int32]
type Longs = NDArray[np.int64]

LARGEST_WEIGHT = 2**11 - 1
LARGEST_VALUE = 2**15 - 1
LARGEST_CELL = 2**31 - 1
MAX_FRACTION = 20  # with at most 2^16 columns, no rescaled sum then passes 63 bits
GATE_FRACTION = 15  # of everything inside a cell, and of the tables

# A table has 2048 straight pieces between -16 and 16.
PIECE_BITS = 9
TABLE_REACH = 16 << GATE_FRACTION
RISE_BITS = 10


class Fixed(NamedTuple):
    values: Shorts
    fraction: int

    @classmethod
    def fitted(cls, reals: Floats, largest: int = LARGEST_VALUE) -> "Fixed":
        """Round with as many fractional bits as keep every magnitude within `largest`."""
        fraction = fraction_for(float(np.abs(reals).max()), largest)
        return cls(quantise(reals, fraction), fraction)

    def reals(self) -> Floats:
        return self.values * np.float32(2.0**-self.fraction)

    def with_fraction(self, fraction: int) -> Ints:
        wide = rescale(self.values.astype(np.int64), self.fraction - fraction)
        return wide.clip(-LARGEST_CELL, LARGEST_CELL).astype(np.int32)


def fraction_for(magnitude: float, largest: int) -> int:
    if not magnitude <= largest:
        raise KaldiError(f"the magnitude {magnitude:g} is past the {largest} that fixed point can hold")
    return min(MAX_FRACTION, math.floor(math.log2(largest / magnitude))) if magnitude else MAX_FRACTION


def quantise(reals: Floats, fraction: int) -> Shorts:
    """Round to the nearest integer, ties to even, and saturate."""
    limit = LARGEST_VALUE * 2.0**-fraction
    integers: Shorts = np.rint(reals.clip(-limit, limit) * np.float32(2.0**fraction)).astype(np.int16)
    return integers


def rescale[Wide: (int, Longs)](values: Wide, dropped_bits: int) -> Wide:
    """Round to the nearest integer, ties upwards. A negative count appends bits."""
    up, down = max(-dropped_bits, 0), max(dropped_bits, 0)
    return ((values << up) + (1 << down >> 1)) >> down


def saturate(values: Any, largest: int) -> Any:
    return np.minimum(np.maximum(values, -largest), largest)


def look_up(table: Ints, values: Any) -> Any:
    places = saturate(values, TABLE_REACH - 1) + TABLE_REACH
    pieces = table[np.uint32(places >> PIECE_BITS)]
    rises = (pieces & (1 << RISE_BITS) - 1) * (places & (1 << PIECE_BITS) - 1)
    return (pieces >> RISE_BITS) + rescale(rises, PIECE_BITS)


@cache
def sigmoid_table() -> Ints:
    return _table(lambda x: 1 / (1 + np.exp(-x)))


@cache
def tanh_table() -> Ints:
    return _table(np.tanh)


def _table(function: Callable[[NDArray[np.float64]], NDArray[Any]]) -> Ints:
    """Hold each piece's first value above its rise, so that one look-up fetches both."""
    knots = np.arange(-TABLE_REACH, TABLE_REACH + 1, 1 << PIECE_BITS) / 2**GATE_FRACTION
    values = np.rint(function(knots) * 2**GATE_FRACTION).astype(np.int32)
    pieces: Ints = (values[:-1] << RISE_BITS) + np.diff(values)
    return pieces
