"""Kernels on their way from source to the device. Those that the cache lacks compile side by side."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, cached_property
from typing import Any, NamedTuple

import pycuda.driver as pycuda
from cuda.bindings import driver

from kaldi_dbn.backend.cuda.compiler import cached_module
from kaldi_dbn.backend.cuda.context import check, current

CACHE_READ_SECONDS = 0.02  # a module that takes longer is being compiled
_compilers = ThreadPoolExecutor(len(os.sched_getaffinity(0)))


def _build(context: Any, name: str, architecture: int, constants: dict[str, int]) -> bytes:
    with current(context):  # for the streams and events that the garbage collector finds meanwhile
        return cached_module(name, architecture, constants)


class Module:
    """`kernels/NAME.cu`, built with these constants."""

    def __init__(self, name: str, architecture: int, **constants: int) -> None:
        self.cubin = _compilers.submit(_build, pycuda.Context.get_current(), name, architecture, constants)
        wait([self.cubin], CACHE_READ_SECONDS)

    @cached_property
    def handle(self) -> Any:
        return check(driver.cuModuleLoadData(self.cubin.result()))


class Function:
    """A kernel's code. Its properties wait for the compiler."""

    def __init__(self, module: Module, name: str, most_shared_bytes: int) -> None:
        self._module, self._name, self._most_shared_bytes = module, name, most_shared_bytes
        self.is_compiled = module.cubin.done

    @cached_property
    def handle(self) -> Any:
        handle = check(driver.cuModuleGetFunction(self._module.handle, self._name.encode()))
        if self._most_shared_bytes:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(driver.cuFuncSetAttribute(handle, limit, self._most_shared_bytes))
        return handle

    @cached_property
    def padding(self) -> bytes:
        """What aligns the first argument."""
        error, offset, _ = driver.cuFuncGetParamInfo(self.handle, 0)
        return bytes(check((error, offset)))


class Kernel(NamedTuple):
    function: Function
    shared_bytes: int
    cluster: int = 1  # blocks that run together and can read each other's shared memory


@cache
def find_kernel(
    architecture: int, generation: int, module: str, name: str, shared_bytes: int = 0, **constants: int
) -> Kernel:
    """Return the function `name` of `kernels/MODULE.cu`, built with these constants."""
    built = _find_module(module, architecture, GENERATION=generation, **constants)
    return Kernel(Function(built, name, shared_bytes), shared_bytes)


_find_module = cache(Module)
