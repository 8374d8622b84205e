"""The libraries and hardware at hand. Each function returns a line for people, and starts no device."""

import ctypes
import os
import platform
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

import kaldi_dbn
from kaldi_dbn.backend.cache import cache_folder
from kaldi_dbn.backend.choose import has_gpu_extra
from kaldi_dbn.backend.cuda.compiler import compile_module
from kaldi_dbn.errors import KaldiError, how_to_install
from kaldi_dbn.parallel.launch import find_mpiexec

NO_DRIVER = "libcuda.so.1 cannot be loaded: install NVIDIA's driver, or give the container --gpus all"
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def installation() -> str:
    return f"{kaldi_dbn.__version__} in {Path(kaldi_dbn.__file__).parent}, Python {platform.python_version()}"


def blas() -> str:
    found = [
        f"{pool['internal_api']} {pool['version']}, threads: {pool['num_threads']}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    cores = len(os.sched_getaffinity(0))
    return f"{'; '.join(found) or 'none, so products are slow'} (cores: {cores}, NumPy {np.__version__})"


def driver() -> str:
    release = _driver_release()
    return f"runs CUDA {release // 1000}.{release % 1000 // 10} and older" if release else NO_DRIVER


def cards() -> str:
    """Asks the driver itself, so that a card shows before the [gpu] extra is installed."""
    if not _driver_release():
        return "unknown without a driver"
    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return f"none (CUDA error {status}): see nvidia-smi and CUDA_VISIBLE_DEVICES"
    return "; ".join(_describe_card(cuda, ordinal) for ordinal in range(count.value))


def gpu_extra() -> str:
    if has_gpu_extra():
        return "installed"
    extra = "gpu-cu12" if _driver_release() // 1000 == 12 else "gpu"
    return f"not installed, so the tools use the CPU. {how_to_install(extra)} (PyCUDA needs nvcc to build)"


def compiler() -> str:
    if not (find_spec("cuda") and find_spec("cuda.bindings")):
        return "no NVRTC; it comes with the GPU extra"
    from cuda.bindings import nvrtc

    try:
        compile_module("transfer", 80, {"GENERATION": 80})
    except KaldiError as error:
        return str(error)
    _, major, minor = nvrtc.nvrtcVersion()
    too_new = 0 < _driver_release() // 1000 < major
    advice = f". The driver is too old for it: update that. {how_to_install('gpu-cu12')}" if too_new else ""
    return f"NVRTC {major}.{minor} compiles a kernel; the cache is {cache_folder()}{advice}"


def mpi() -> str:
    if not find_spec("mpi4py"):
        return f"no mpi4py, which --num-workers needs. {how_to_install('mpi')}"
    import mpi4py

    mpi4py.rc.initialize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return "mpi4py finds no MPI library. Load your cluster's, or run: pip install mpich"
    vendor, release = MPI.get_vendor()
    try:
        launcher = find_mpiexec()
    except KaldiError as error:
        launcher = f"but {error}"
    return f"{vendor} {'.'.join(map(str, release))} through mpi4py {mpi4py.__version__}, {launcher}"


def library(module: str, extra: str) -> str:
    return f"{module} is installed" if find_spec(module) else f"no {module}. {how_to_install(extra)}"


def _driver_release() -> int:
    """Return the newest CUDA that the driver runs, as 1000 * major + 10 * minor; 0 without a driver."""
    release = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(release))
    except OSError:
        return 0
    return release.value


def _describe_card(cuda: ctypes.CDLL, ordinal: int) -> str:
    card, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    cuda.cuDeviceGet(ctypes.byref(card), ordinal)
    cuda.cuDeviceGetName(name, len(name), card)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), card)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, card)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, card)
    return f"{name.value.decode()}, compute capability {major.value}.{minor.value}, {memory.value >> 20} MiB"
