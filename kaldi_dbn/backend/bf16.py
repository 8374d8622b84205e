"""bfloat16 on NumPy, which lacks it: the high half of a float32, kept in a uint16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BF16: np.dtype[Any] = np.dtype(np.uint16)
FP32: np.dtype[Any] = np.dtype(np.float32)

type Floats = NDArray[np.float32]
type Halves = NDArray[np.uint16]


def widen(halves: Halves) -> Floats:
    return np.left_shift(halves, 16, dtype=np.uint32).view(np.float32)


def narrow(values: Floats, bump: Any = None) -> Halves:
    """Round to nearest even, or drop the low half after adding `bump` to it."""
    bits = values.view(np.uint32)
    if bump is None:
        bump = 0x7FFF + (bits >> 16 & 1)
    halves: Halves = ((bits + bump) >> 16).astype(np.uint16)
    return halves


def split(values: Floats, high: Halves, low: Halves) -> None:
    """Write the nearest bf16 to `high`, and to `low` the signed difference in float32's last places."""
    np.copyto(low, values.view(np.uint32), casting="unsafe")
    np.right_shift(values.view(np.uint32), 16, out=high, casting="unsafe")
    high += low >> 15


def join(high: Halves, low: Halves, values: Floats) -> None:
    """Undo `split`, exactly."""
    bits = values.view(np.int32)
    np.left_shift(high, 16, out=bits, dtype=np.int32)
    bits += low.view(np.int16)
