"""Host memory as a device."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kaldi_dbn.backend.bf16 import FP32
from kaldi_dbn.backend.native.jobs import aligned
from kaldi_dbn.backend.numpy.operands import Buffer


class HostDevice:
    """Does all work at once, which is an order that any streams and events allow."""

    name = "the CPU"
    has_bf16 = True  # with the GPU's results, also where the processor has to widen the numbers
    fastest_operand = FP32
    batch_rows = 1024

    def zeros(self, rows: int, cols: int, dtype: DTypeLike = np.float32) -> Buffer:
        return self.reshape(aligned(rows * self.row_bytes(cols, dtype)), rows, cols, dtype)

    pinned = zeros

    def row_bytes(self, cols: int, dtype: DTypeLike) -> int:
        return cols * np.dtype(dtype).itemsize

    def free_bytes(self) -> int:
        return sys.maxsize  # slicing would only move the weights from one part of this memory to another

    def reshape(self, array: Buffer, rows: int, cols: int, dtype: DTypeLike) -> Buffer:
        return np.ndarray((rows, cols), dtype, array)

    def upload(self, values: Buffer) -> Buffer:
        return values.copy()

    def download(self, array: Buffer) -> Buffer:
        return array.copy()

    def copy(self, source: Buffer, target: Buffer) -> None:
        target[...] = source

    def concurrently(self) -> AbstractContextManager[None]:
        return nullcontext()

    def new_stream(self) -> Any:
        return None

    def on(self, stream: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def mark(self) -> Any:
        return None

    def wait(self, event: Any) -> None:
        pass

    def synchronize(self, event: Any) -> None:
        pass

    def padded_rows(self, rows: int) -> int:
        return -(-rows // 8) * 8  # as products do anyway

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        return work
