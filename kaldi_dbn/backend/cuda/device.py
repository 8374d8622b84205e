"""One GPU: its memory, its transfers and its launches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pycuda.driver as pycuda
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.cuda.arguments import Arguments, pack
from kaldi_dbn.backend.cuda.array import DeviceArray, Owner, row_pitch
from kaldi_dbn.backend.cuda.context import free_with, generation_of, open_context
from kaldi_dbn.backend.cuda.launching import Grid, launch
from kaldi_dbn.backend.cuda.modules import Kernel, find_kernel
from kaldi_dbn.backend.cuda.streams import CudaStreams
from kaldi_dbn.backend.cuda.tiling import Card
from kaldi_dbn.errors import KaldiError

SMALL_TRANSFER_BYTES = 512 << 10
TRANSFER_BLOCKS = 16  # enough to fill the link


def span(array: NDArray[Any]) -> NDArray[Any]:
    """Return a host array's items from the first to the last, padding included."""
    items = (len(array) - 1) * array.strides[0] // array.itemsize + array.shape[1]
    return as_strided(array, (items,), (array.itemsize,))


def transfer(source: Any, target: Any, stream: Any) -> None:
    if isinstance(source, DeviceArray):
        pycuda.memcpy_dtoh_async(span(target), source.address, stream)
    else:
        pycuda.memcpy_htod_async(target.address, span(source), stream)


def padded(allocate: Callable[..., NDArray[Any]], rows: int, cols: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a host array whose rows lie as they do on the device."""
    return allocate((max(rows, 1), row_pitch(cols, dtype) // dtype.itemsize), dtype)[:rows, :cols]


def pinned_zeros(shape: tuple[int, int], dtype: np.dtype[Any]) -> NDArray[Any]:
    array: NDArray[Any] = pycuda.pagelocked_zeros(shape, dtype)
    free_with(array, array.base)
    return array


class CudaDevice(CudaStreams):
    batch_rows = 16384

    def __init__(self, generation: int | None = None) -> None:
        """`generation` asks for the kernels of an older card than the one at hand."""
        card, attribute = open_context(), pycuda.device_attribute
        super().__init__()
        self._architecture = generation_of(card)
        self.card = Card(
            generation or self._architecture,
            card.get_attribute(attribute.MULTIPROCESSOR_COUNT),
            card.get_attribute(attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        )
        self.name = f"the GPU {card.name()}"
        self.has_bf16 = self.card.generation >= 80
        self.fastest_operand = BF16 if self.has_bf16 else FP32
        self._setup_stream = self.new_stream()  # so that arrays can be made while a graph is recorded
        self.kernel = partial(find_kernel, self._architecture, self.card.generation)

    def zeros(self, rows: int, cols: int, dtype: DTypeLike = np.float32) -> DeviceArray:
        array = self._allocate(rows, cols, np.dtype(dtype))
        pycuda.memset_d8_async(array.address, 0, rows * array.pitch, self._setup_stream)
        self._setup_stream.synchronize()
        return array

    def pinned(self, rows: int, cols: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        try:
            return padded(pinned_zeros, rows, cols, np.dtype(dtype))
        except pycuda.MemoryError as error:
            size = rows * row_pitch(cols, np.dtype(dtype))
            raise KaldiError(f"Cannot pin {size / 2**20:.0f} MB more of host memory for the GPU") from error

    def row_bytes(self, cols: int, dtype: DTypeLike) -> int:
        return row_pitch(cols, np.dtype(dtype))

    def free_bytes(self) -> int:
        return int(pycuda.mem_get_info()[0])

    def reshape(self, array: DeviceArray, rows: int, cols: int, dtype: DTypeLike) -> DeviceArray:
        pitch = self.row_bytes(cols, dtype)
        assert rows * pitch <= array.rows * array.pitch, "the array is too small"
        return DeviceArray(array.owner, array.address, rows, cols, pitch, np.dtype(dtype))

    def upload(self, values: NDArray[Any]) -> DeviceArray:
        rows, cols = values.shape
        array = self._allocate(rows, cols, values.dtype)
        if values.strides != (array.pitch, values.itemsize) or array.pitch != cols * values.itemsize:
            values, unpadded = padded(np.zeros, rows, cols, values.dtype), values
            values[...] = unpadded
        pycuda.memset_d8_async(array.address, 0, rows * array.pitch, self._setup_stream)
        pycuda.memcpy_htod_async(array.address, span(values), self._setup_stream)
        self._setup_stream.synchronize()
        return array

    def download(self, array: DeviceArray) -> NDArray[Any]:
        values = padded(np.empty, array.rows, array.cols, array.dtype)
        self.copy(array, values)
        self.synchronize(self.mark())
        return values

    def copy(self, source: Any, target: Any) -> None:
        if self._recorded_owners is not None:
            self._recorded_owners += source, target
        if 0 in source.shape:
            return
        on_device = source if isinstance(source, DeviceArray) else target
        size = on_device.rows * on_device.pitch
        if self.is_small_transfer(on_device):
            blocks = min(TRANSFER_BLOCKS, -(-size // (16 * 256)))
            self.launch(self.kernel("transfer", "transfer"), blocks, 256, source, target, size // 16)
        else:
            self._backlog.call(transfer, source, target, self._stream)
            self._unfinished = None

    def is_small_transfer(self, array: DeviceArray) -> bool:
        """Say if a kernel moves it sooner. Only in a recording does the hand-over to a copy engine show."""
        is_recording = self._recorded_owners is not None
        return is_recording and array.rows * array.pitch < SMALL_TRANSFER_BYTES and array.pitch % 16 == 0

    def _allocate(self, rows: int, cols: int, dtype: np.dtype[Any]) -> DeviceArray:
        pitch = row_pitch(cols, dtype)
        try:
            memory = pycuda.mem_alloc(max(rows, 1) * pitch)
        except pycuda.MemoryError as error:
            raise KaldiError(
                f"Out of memory on {self.name}: a {rows} x {cols} array needs {rows * pitch / 2**20:.0f} MB, "
                f"and {self.free_bytes() / 2**20:.0f} MB are free"
            ) from error
        free_with(owner := Owner(), memory)
        return DeviceArray(owner, int(memory), rows, cols, pitch, dtype)

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, *arguments: Any, together: bool = False
    ) -> None:
        """`together` runs all blocks at once or fails, so that they may wait for each other."""
        owners: list[object] = []
        packed = Arguments([pack([argument], owners) for argument in arguments], owners)
        place = Grid(blocks, threads, together), self._stream.handle, self.card.generation
        self._backlog.call(launch, kernel, packed, *place, is_ready=kernel.function.is_compiled())
        self._note_outputs(owners)
        if self._recorded_owners is not None:
            self._recorded_owners += owners
