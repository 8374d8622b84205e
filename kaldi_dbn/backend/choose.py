"""Choosing the back end. Nothing here loads NumPy early: the driver starts while that is imported."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, get_args

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.log import log

if TYPE_CHECKING:
    from kaldi_dbn.backend.protocol import Backend

NO_GPU_EXTRA = "kaldi_dbn was installed without its [gpu] extra"
RETRY_SECONDS = 5

UseGpu = Literal["yes", "no", "optional", "wait"]
USE_GPU_CHOICES = get_args(UseGpu)


class NoUsableGpuError(KaldiError):
    """There is no driver or no card that can run the kernels."""


class GpusBusyError(NoUsableGpuError):
    """Every card refused a context, as one in exclusive mode does while another process has it."""


def has_gpu_extra() -> bool:
    return all(find_spec(name) for name in ("pycuda", "cuda", "cuda.bindings"))


def start_backend(use_gpu: str) -> Callable[[], "Backend"]:
    """Begin to open the device for `--use-gpu`, and return a function that finishes that."""
    if use_gpu not in USE_GPU_CHOICES:
        raise KaldiError(f"use_gpu is {use_gpu!r}, but must be one of {USE_GPU_CHOICES}")
    if use_gpu == "no":
        return _open_cpu
    if not has_gpu_extra():
        if use_gpu != "optional":
            log.warning(f"Using the CPU in spite of --use-gpu={use_gpu}: {NO_GPU_EXTRA}")
        return _open_cpu
    # Each further queue to the card, and each BLAS thread, lengthens the start. `putenv` leaves `os.environ`,
    # which pipes get, alone.
    settings = {"CUDA_DEVICE_MAX_CONNECTIONS": "2"}
    if use_gpu != "optional":
        settings["OPENBLAS_NUM_THREADS"] = "1"
    for name in (added := settings.keys() - os.environ.keys()):
        os.putenv(name, settings[name])
    threading.Thread(target=_warm_driver, daemon=True).start()

    def finish() -> "Backend":
        backend = _open_gpu(use_gpu)
        for name in added:  # both have been read, and a calling program's children should not inherit them
            os.unsetenv(name)
        return backend

    return finish


def _warm_driver() -> None:
    """Make the first card's context through ctypes, which frees the GIL. `_open_gpu` reports failures."""
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        if driver.cuInit(0) == 0 and _visible_cards(driver) == 1:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)


def _visible_cards(driver: ctypes.CDLL) -> int:
    count = ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _open_cpu() -> "Backend":
    from kaldi_dbn.backend.cpu import CpuBackend

    return CpuBackend()


def _open_gpu(use_gpu: str) -> "Backend":
    while True:
        try:
            return _open_cuda()
        except NoUsableGpuError as error:
            if use_gpu == "optional":
                log.warning(f"Using the CPU: {error}")
                return _open_cpu()
            if use_gpu != "wait" or not isinstance(error, GpusBusyError):
                raise KaldiError(f"--use-gpu={use_gpu}, but {error}. --use-gpu=no runs on the CPU") from error
            log.warning(f"Trying again in {RETRY_SECONDS} s: {error}")
            time.sleep(RETRY_SECONDS)


def _open_cuda() -> "Backend":
    try:
        from kaldi_dbn.backend.cuda.backend import CudaBackend
    except ImportError as error:
        raise NoUsableGpuError(f"the NVIDIA driver's library cannot be loaded ({error})") from error
    backend = CudaBackend()
    log.info(f"Using {backend.name}")
    return backend
