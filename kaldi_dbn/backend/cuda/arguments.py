"""Packing Python values as the structs of `kernels/matrix.cuh`."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kaldi_dbn.backend.cuda.array import DeviceArray

MATRIX = struct.Struct("Qiiihh")
INT = struct.Struct("q")
FLOAT = struct.Struct("f4x")
NO_MATRIX = bytes(MATRIX.size)


class Arguments(NamedTuple):
    """The packed parameters of one launch, and whatever keeps the memory that they name alive."""

    parameters: list[bytes]
    owners: list[object]


def pack(values: Iterable[Any], owners: list[object]) -> bytes:
    """Flatten nested tuples in order, and add to `owners` whatever keeps their memory alive."""
    parts = []
    for value in values:
        if value is None:
            parts.append(NO_MATRIX)
        elif isinstance(value, DeviceArray):
            owners.append(value.owner)
            parts.append(_matrix(value.address, value.rows, value.cols, value.pitch, value.dtype.itemsize))
        elif isinstance(value, tuple):
            parts.append(pack(value, owners))
        elif isinstance(value, bytes):
            parts.append(value)
        elif isinstance(value, np.ndarray):  # pinned memory has the same address on the device
            owners.append(value)
            parts.append(_matrix(value.ctypes.data, len(value), value.shape[1], *value.strides))
        else:
            parts.append((FLOAT if isinstance(value, float) else INT).pack(value))
    return b"".join(parts)


def form_of(array: Any) -> int:
    """Return what a kernel can be specialised on: twice the item size, plus one if the rows are aligned."""
    if array is None:
        return 0
    if isinstance(array, DeviceArray):
        return 2 * array.dtype.itemsize + _is_aligned(array.address, array.pitch)
    return int(2 * array.itemsize + _is_aligned(array.ctypes.data, array.strides[0]))


def _is_aligned(address: int, pitch: int) -> bool:
    return (address | pitch) % 16 == 0


def _matrix(address: int, rows: int, cols: int, pitch: int, item_bytes: int) -> bytes:
    return MATRIX.pack(address, rows, cols, pitch if rows > 1 else 0, item_bytes, _is_aligned(address, pitch))
