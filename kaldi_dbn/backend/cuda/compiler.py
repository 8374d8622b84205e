"""Compiling kernels with NVRTC, which needs no GPU, and keeping the results on disk."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from kaldi_dbn.backend.cache import cached
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.log import log, verbosity

KERNELS = Path(__file__).parent / "kernels"


def compile_module(name: str, architecture: int, constants: Mapping[str, int]) -> bytes:
    """Return the cubin of `kernels/NAME.cu` for `sm_ARCHITECTURE`."""
    from cuda.bindings import nvrtc

    headers = {file: text for file, text in _sources().items() if file.endswith(".cuh")}
    target = "90a" if architecture == 90 else architecture  # with the instructions that later cards lack
    options = [f"--gpu-architecture=sm_{target}", "--std=c++17"]
    options += [f"-D{constant}={value:d}" for constant, value in constants.items()]
    source, names = _sources()[f"{name}.cu"], [header.encode() for header in headers]
    try:
        _, program = nvrtc.nvrtcCreateProgram(source, name.encode(), len(names), [*headers.values()], names)
    except RuntimeError as error:
        raise KaldiError(f"Cannot load NVRTC, which is part of the [gpu] extra: {error}") from error
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            messages = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise KaldiError(f"Cannot compile {name}.cu for sm_{architecture}: {messages[:-1].decode()}")
        return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_module(name: str, architecture: int, constants: Mapping[str, int]) -> bytes:
    """As `compile_module`, through the cache."""

    def build() -> bytes:
        log.log(verbosity(1), f"Compiling {name}.cu with {dict(constants)}")
        return compile_module(name, architecture, constants)

    return cached(f"{name}.cubin", (_build_digest(), architecture, sorted(constants.items())), build)


@cache
def _sources() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(KERNELS.iterdir())}


@cache
def _build_digest() -> bytes:
    """Cover the sources, the flags above and the bindings' release; asking NVRTC would load it."""
    from cuda import bindings

    parts = [*_sources().values(), Path(__file__).read_bytes(), bindings.__version__.encode()]
    return hashlib.sha256(b"\0".join(parts)).digest()


def _read(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    buffer = bytearray(get_size(program)[1])
    get_bytes(program, buffer)
    return bytes(buffer)
