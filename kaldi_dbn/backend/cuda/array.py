"""Views of device memory."""

from typing import Any

import numpy as np

SECTOR_BYTES = 32


def row_pitch(cols: int, dtype: np.dtype[Any]) -> int:
    """Return the bytes between rows. Rows of numbers are padded, so that kernels can move whole sectors."""
    width = cols * dtype.itemsize
    return width if dtype.kind == "i" else -(-width // SECTOR_BYTES) * SECTOR_BYTES


class Owner:
    """The views of one allocation share this, and the memory lasts as long as it does."""


class DeviceArray:
    """A rectangle of device memory that slices and transposes like a NumPy array."""

    __slots__ = ("address", "cols", "dtype", "owner", "pitch", "rows", "transposed")

    def __init__(
        self,
        owner: object,
        address: int,
        rows: int,
        cols: int,
        pitch: int,
        dtype: np.dtype[Any],
        transposed: bool = False,
    ) -> None:
        self.owner = owner
        self.address = address
        self.rows, self.cols, self.pitch = rows, cols, pitch  # as stored, whether transposed or not
        self.dtype = dtype
        self.transposed = transposed

    @property
    def shape(self) -> tuple[int, int]:
        return (self.cols, self.rows) if self.transposed else (self.rows, self.cols)

    @property
    def T(self) -> "DeviceArray":
        return DeviceArray(
            self.owner, self.address, self.rows, self.cols, self.pitch, self.dtype, not self.transposed
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "DeviceArray":
        down, across = index if isinstance(index, tuple) else (index, slice(None))
        if self.transposed:
            down, across = across, down
        rows, cols = range(self.rows)[down], range(self.cols)[across]
        address = self.address + rows.start * self.pitch + cols.start * self.dtype.itemsize
        return DeviceArray(self.owner, address, len(rows), len(cols), self.pitch, self.dtype, self.transposed)
