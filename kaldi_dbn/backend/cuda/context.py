"""Finding a usable card, and making its context the current one."""

import atexit
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pycuda.driver as pycuda
from cuda import bindings

from kaldi_dbn.backend.choose import GpusBusyError, NoUsableGpuError
from kaldi_dbn.errors import KaldiError

OLDEST_GENERATION = 75
OLDEST_DRIVER = 12, 4  # the first that says where a kernel's arguments lie


def check(result: tuple[Any, ...]) -> Any:
    """Return the value of a cuda-bindings call, if it has one."""
    if result[0]:
        raise KaldiError(f"The CUDA driver reported {result[0].name}")
    return result[-1]


@cache
def open_context() -> Any:
    """Make the first visible card that accepts a context the current one, and return it."""
    try:
        pycuda.init()
    except pycuda.Error as error:
        raise NoUsableGpuError(
            f"CUDA finds no card; see nvidia-smi and CUDA_VISIBLE_DEVICES ({error})"
        ) from error
    found = divmod(pycuda.get_driver_version() // 10, 100)
    if found < (needed := max(OLDEST_DRIVER, (int(bindings.__version__.partition(".")[0]), 0))):
        other_way = ", or install the [gpu-cu12] extra" if found >= OLDEST_DRIVER else ""
        versions = "the driver runs CUDA {}.{}, not {}.{} or later".format(*found, *needed)
        raise NoUsableGpuError(f"{versions}: update it{other_way}")
    cards = [pycuda.Device(index) for index in range(pycuda.Device.count())]
    recent = [card for card in cards if generation_of(card) >= OLDEST_GENERATION]
    if not recent:
        raise NoUsableGpuError(f"none of the {len(cards)} visible cards has compute capability 7.5 or more")
    refusals = []
    for card in recent:
        try:
            card.retain_primary_context().push()
        except pycuda.Error as error:
            refusals.append(f"{card.name()}: {error}")
        else:
            atexit.register(pycuda.Context.pop)
            return card
    raise GpusBusyError(f"every card is busy or full ({'; '.join(refusals)})")


@contextmanager
def current(context: Any) -> Iterator[None]:
    """Lend a context to this thread."""
    context.push()
    try:
        yield
    finally:
        context.pop()


def free_with(holder: object, memory: Any) -> None:
    """PyCUDA frees only where its context is current, and the garbage collector may run in any thread."""
    context = pycuda.Context.get_current()

    def free() -> None:
        with current(context):
            memory.free()

    weakref.finalize(holder, free).atexit = False


def generation_of(card: Any) -> int:
    major, minor = card.compute_capability()
    return int(10 * major + minor)
