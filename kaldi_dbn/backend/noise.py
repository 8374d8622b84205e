"""Random numbers as a function of key, step and position: equal on every device and under any slicing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Bits = NDArray[np.uint32]

GOLDEN = 0x9E3779B9
MASK = 0xFFFFFFFF


def mix(bits: Bits) -> Bits:
    """Scramble in place, with the constants of Chris Wellons's lowbias32 hash."""
    bits ^= bits >> 16
    bits *= np.uint32(0x7FEB352D)
    bits ^= bits >> 15
    bits *= np.uint32(0x846CA68B)
    bits ^= bits >> 16
    return bits


def derive_key(seed: int, purpose: int) -> int:
    """Return a key that shares nothing with those of other seeds and purposes."""
    return int(mix(mix(np.array([seed & MASK], np.uint32)) + np.uint32(purpose))[0])


def row_seeds(key: Bits, step: Bits, rows: Bits) -> Bits:
    return mix(mix(key + step * np.uint32(GOLDEN)) + rows)


def col_seeds(cols: Bits) -> Bits:
    return cols * np.uint32(GOLDEN)


def counting(first: int, count: int = 1) -> Bits:
    """Return a row of consecutive numbers, which wrap around."""
    return np.arange(count, dtype=np.uint32)[None] + np.uint32(first & MASK)


class Seeds(NamedTuple):
    """A column and a row, which span a matrix of random bits."""

    of_rows: Bits
    of_cols: Bits

    def bits(self) -> Bits:
        return mix(self.of_rows + self.of_cols)


def random_bits(key: int, step: int, rows: range, cols: range) -> Bits:
    of_rows = row_seeds(counting(key), counting(step), counting(rows.start, len(rows)))
    return Seeds(of_rows.T, col_seeds(counting(cols.start, len(cols)))).bits()


def uniform(bits: Bits) -> NDArray[np.float32]:
    """Map to the open interval from 0 to 1."""
    values = (bits >> 9).view(np.int32).astype(np.float32)
    values += 0.5
    values *= 2.0**-23
    return values


def gaussian(bits: Bits) -> NDArray[np.float32]:
    radius = np.sqrt(-2 * np.log(uniform(bits)))
    values: NDArray[np.float32] = radius * np.cos(np.float32(2 * np.pi) * uniform(mix(bits.copy())))
    return values
