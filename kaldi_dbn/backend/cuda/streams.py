"""The order of work on a GPU: streams, events and graphs.

PyCUDA owns the streams and events. It has no graphs, so those go through cuda-bindings.
"""

import gc
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pycuda.driver as pycuda
from cuda.bindings import driver

from kaldi_dbn.backend.cuda.array import DeviceArray
from kaldi_dbn.backend.cuda.backlog import Backlog
from kaldi_dbn.backend.cuda.context import check

NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING

# On Hopper a kernel starts beside those that it directly follows, and no others: see `await_predecessors`.
# These are the ids of the allocations that they may still be writing, or None for any.
type Unfinished = frozenset[int] | None


class Mark(NamedTuple):
    event: Any
    section: object
    unfinished: Unfinished


class Section:
    """A stretch of work that may use several streams."""

    def __init__(self, start: Any) -> None:
        self.start = start
        self.streams: list[Any] = []
        self.unfinished: dict[int, Unfinished] = {}  # by stream


class CudaStreams:
    def __init__(self) -> None:
        self._stream = self.new_stream()
        self._backlog = Backlog()
        self._section: Section | None = None
        self._recorded_owners: list[object] | None = None  # None outside a recording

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
            self._backlog.call(stream.wait_for_event, self._section.start)
        previous, self._stream = self._stream, stream
        try:
            yield
        finally:
            self._stream = previous

    def mark(self) -> Mark:
        event = pycuda.Event(pycuda.event_flags.DISABLE_TIMING)
        self._backlog.call(event.record, self._stream)
        return Mark(event, self._section, self._unfinished)

    def wait(self, event: Mark | None) -> None:
        # What came before this section has ended, and a graph may not name it.
        if event is not None and event.section is self._section:
            self._backlog.call(self._stream.wait_for_event, event.event)
            own, other = self._unfinished, event.unfinished
            self._unfinished = None if own is None or other is None else own | other

    def synchronize(self, event: Mark | None) -> None:
        if event is not None:
            self._backlog.catch_up()
            event.event.synchronize()

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        self._backlog.catch_up()
        stream = driver.CUstream(self._stream.handle)
        owners = self._recorded_owners = []
        gc.disable()  # freeing an array waits for the device, which a recording may not do
        check(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            with self.concurrently():
                work()
            self._backlog.catch_up()
        finally:
            self._backlog.discard()
            captured = driver.cuStreamEndCapture(stream)
            self._recorded_owners = None
            gc.enable()
        executable = check(driver.cuGraphInstantiate(check(captured), 0))
        check(driver.cuGraphDestroy(captured[1]))

        def replay() -> None:
            self._backlog.catch_up()
            check(driver.cuGraphLaunch(executable, stream))

        weakref.finalize(replay, lambda _: driver.cuGraphExecDestroy(executable), owners).atexit = False
        return replay

    @property
    def _unfinished(self) -> Unfinished:
        return self._section.unfinished.get(self._stream.handle) if self._section else None

    @_unfinished.setter
    def _unfinished(self, unfinished: Unfinished) -> None:
        if self._section:
            self._section.unfinished[self._stream.handle] = unfinished

    def _note_outputs(self, owners: Iterable[object]) -> None:
        self._unfinished = frozenset(map(id, owners))

    def _is_ready_early(self, array: DeviceArray) -> bool:
        """Say if the next kernel may read it as soon as it starts."""
        return self._unfinished is not None and id(array.owner) not in self._unfinished
