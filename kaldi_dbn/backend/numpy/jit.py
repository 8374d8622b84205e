"""Compiling loops with Numba. That takes a moment to load, so import this only where it is needed."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numba
from numba.extending import intrinsic, register_jitable

from kaldi_dbn.backend.bf16 import FP32
from kaldi_dbn.backend.cache import cache_folder, checksum_of_sources
from kaldi_dbn.backend.native.lanes import Lanes
from kaldi_dbn.log import log

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def compiled[**Parameters](function: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Compile for the types of the first call. A cache that is damaged or read-only costs only time."""
    built: list[Any] = []

    def build(types: tuple[Any, ...]) -> Any:
        try:
            numba.config.CACHE_DIR = str(_cache_for(function))  # type: ignore[attr-defined]
            return numba.njit(types, cache=True, nogil=True, **OPTIONS)(function)
        except Exception as error:  # A damaged cache raises whatever unpickling it does.
            log.warning(f"Compiling {function.__name__} again, since its cache cannot be used: {error!r}")
            return numba.njit(types, nogil=True, **OPTIONS)(function)

    @wraps(function)
    def call(*arguments: Parameters.args, **_: Parameters.kwargs) -> None:
        if not built:
            built.append(build(tuple(map(numba.typeof, arguments))))
        built[0](*arguments)

    return call


def _cache_for(function: Callable[..., None]) -> Path:
    """Numba would miss a change to a helper in another file, so the name covers their folders."""
    folders = Path(inspect.getfile(function)).parent, Path(inspect.getfile(Lanes)).parent
    return cache_folder() / "numba" / f"{checksum_of_sources(*folders):08x}"


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled loops call a function."""
    return register_jitable(**OPTIONS)(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """As `helper`, for one that a loop must absorb to become vector instructions. It may not allocate."""
    return register_jitable(forceinline=True, _nrt=False, **OPTIONS)(function)


def traced(function: Callable[[Any], Any]) -> Any:
    """Let compiled loops call a NumPy function of one float, in a form that becomes vector instructions."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return function(Lanes(builder, values[0], FP32)).value

    return intrinsic(lambda _, x: (numba.float32(numba.float32), generate))
