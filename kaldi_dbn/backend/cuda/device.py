"""One GPU: its memory, streams and graphs.

PyCUDA owns the context, memory, streams and events. It has no graphs and no launch attributes, so
those, and the modules that are launched, go through cuda-bindings.
"""

import ctypes
import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pycuda.driver as pycuda
from cuda.bindings import driver
from numpy.typing import DTypeLike, NDArray

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.cuda.arguments import pack
from kaldi_dbn.backend.cuda.array import DeviceArray, row_pitch
from kaldi_dbn.backend.cuda.compiler import cached_module
from kaldi_dbn.backend.cuda.context import check, generation_of, open_context
from kaldi_dbn.backend.cuda.launching import Grid, Kernel, find_kernel, launch
from kaldi_dbn.backend.cuda.tiling import Card
from kaldi_dbn.errors import KaldiError

SMALL_TRANSFER_BYTES = 512 << 10
TRANSFER_BLOCKS = 16  # enough to fill the link
NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING


def span(array: NDArray[Any]) -> Any:
    """Return the bytes from a host array's first item to its last, padding included."""
    size = (len(array) - 1) * array.strides[0] + array.shape[1] * array.itemsize
    return (ctypes.c_char * size).from_address(array.ctypes.data)


def padded(allocate: Callable[..., NDArray[Any]], rows: int, cols: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a host array whose rows lie as they do on the device."""
    return allocate((max(rows, 1), row_pitch(cols, dtype) // dtype.itemsize), dtype)[:rows, :cols]


class Mark(NamedTuple):
    event: Any
    section: object


class Section:
    """A stretch of work that may use several streams."""

    def __init__(self, start: Any) -> None:
        self.start = start
        self.streams: list[Any] = []


class CudaDevice:
    batch_rows = 16384
    transposes_constants = False

    def __init__(self, generation: int | None = None) -> None:
        """`generation` asks for the kernels of an older card than the one at hand."""
        card, attribute = open_context(), pycuda.device_attribute
        self._architecture = generation_of(card)
        self.card = Card(
            generation or self._architecture,
            card.get_attribute(attribute.MULTIPROCESSOR_COUNT),
            card.get_attribute(attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        )
        self.name = f"the GPU {card.name()}"
        self.has_bf16 = self.card.generation >= 80
        self.fastest_operand = BF16 if self.has_bf16 else FP32
        self._stream = self.new_stream()
        self._setup_stream = self.new_stream()  # so that arrays can be made while a graph is recorded
        self._section: Section | None = None
        self._recorded_owners: list[object] | None = None
        self._modules: dict[object, Any] = {}
        self.kernel = cache(self._load_kernel)

    def zeros(self, rows: int, cols: int, dtype: DTypeLike = np.float32) -> DeviceArray:
        array = self._allocate(rows, cols, np.dtype(dtype))
        pycuda.memset_d8_async(array.address, 0, rows * array.pitch, self._setup_stream)
        self._setup_stream.synchronize()
        return array

    def pinned(self, rows: int, cols: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        try:
            return padded(pycuda.pagelocked_zeros, rows, cols, np.dtype(dtype))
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
        self._stream.synchronize()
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
        elif on_device is source:
            pycuda.memcpy_dtoh_async(span(target), source.address, self._stream)
        else:
            pycuda.memcpy_htod_async(target.address, span(source), self._stream)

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
        return DeviceArray(memory, int(memory), rows, cols, pitch, dtype)

    @contextmanager
    def concurrently(self) -> Iterator[None]:
        if self._section is not None:
            yield
            return
        self._section = Section(self.mark().event)
        try:
            yield
            self.join()
        finally:
            self._section = None

    def join(self) -> None:
        """Hold the current stream until the others of this section are done."""
        for stream in self._section.streams if self._section else ():
            with self.on(stream):
                done = self.mark()
            self.wait(done)

    def new_stream(self) -> Any:
        return pycuda.Stream(NON_BLOCKING)

    @contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        assert self._section is not None, "other streams are for concurrent sections"
        if not any(stream is known for known in self._section.streams):
            self._section.streams.append(stream)
            stream.wait_for_event(self._section.start)
        previous, self._stream = self._stream, stream
        try:
            yield
        finally:
            self._stream = previous

    def mark(self) -> Mark:
        event = pycuda.Event(pycuda.event_flags.DISABLE_TIMING)
        event.record(self._stream)
        return Mark(event, self._section)

    def wait(self, event: Mark | None) -> None:
        # What came before this section has ended, and a graph may not name it.
        if event is not None and event.section is self._section:
            self._stream.wait_for_event(event.event)

    def synchronize(self, event: Mark | None) -> None:
        if event is not None:
            event.event.synchronize()

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        stream = driver.CUstream(self._stream.handle)
        owners = self._recorded_owners = []
        gc.disable()  # freeing an array waits for the device, which a recording may not do
        check(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            with self.concurrently():
                work()
        finally:
            captured = driver.cuStreamEndCapture(stream)
            self._recorded_owners = None
            gc.enable()
        executable = check(driver.cuGraphInstantiate(check(captured), 0))
        check(driver.cuGraphDestroy(captured[1]))

        def replay() -> None:
            check(driver.cuGraphLaunch(executable, stream))

        weakref.finalize(replay, lambda _: driver.cuGraphExecDestroy(executable), owners).atexit = False
        return replay

    def _load_kernel(self, module: str, name: str, shared_bytes: int = 0, **constants: int) -> Kernel:
        """Return the function `name` of `kernels/MODULE.cu`, built with these constants."""
        key = (module, *constants.values())
        if key not in self._modules:
            constants["GENERATION"] = self.card.generation
            cubin = cached_module(module, self._architecture, constants)
            self._modules[key] = check(driver.cuModuleLoadData(cubin))
        return find_kernel(self._modules[key], name, shared_bytes)

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, *arguments: Any, together: bool = False
    ) -> None:
        """`together` runs all blocks at once or fails, so that they may wait for each other."""
        owners = [] if self._recorded_owners is None else self._recorded_owners
        parameters = [pack([argument], owners) for argument in arguments]
        launch(kernel, Grid(blocks, threads, together), parameters, self._stream.handle, self.card.generation)
