"""Launching a compiled kernel with packed arguments."""

import ctypes
from functools import cache, lru_cache
from itertools import compress
from typing import Any, NamedTuple

from cuda.bindings import driver

from kaldi_dbn.backend.cuda.arguments import Arguments
from kaldi_dbn.backend.cuda.context import check
from kaldi_dbn.backend.cuda.modules import Kernel

BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 0  # CU_LAUNCH_PARAM_*


class Grid(NamedTuple):
    blocks: int
    threads: int
    together: bool  # all blocks must be resident at once


def launch(kernel: Kernel, arguments: Arguments, grid: Grid, stream: int, generation: int) -> None:
    parameters = arguments.parameters
    config = _config(grid, kernel.shared_bytes, kernel.cluster, stream, generation)
    if grid.together:  # A graph takes such a launch only with a pointer to each parameter.
        pointers = (ctypes.c_char_p * len(parameters))(*parameters)
        check(driver.cuLaunchKernelEx(config, kernel.function.handle, ctypes.addressof(pointers), 0))
        return
    packed = b"".join([kernel.function.padding, *parameters])
    buffer, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
    extra = (ctypes.c_void_p * 5)(
        BUFFER_POINTER, ctypes.addressof(buffer), BUFFER_SIZE, ctypes.addressof(size), END
    )
    check(driver.cuLaunchKernelEx(config, kernel.function.handle, 0, ctypes.addressof(extra)))


@lru_cache(1024)
def _config(grid: Grid, shared_bytes: int, cluster: int, stream: int, generation: int) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = grid.threads, 1, 1
    config.sharedMemBytes, config.hStream = shared_bytes, stream
    if attributes := _attributes(generation, cluster, grid.together):
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config


@cache  # nnet-forward has new grids in most batches
def _attributes(generation: int, cluster: int, together: bool) -> list[Any]:
    """On Hopper, a kernel may start while the one before runs, unless its blocks must all be resident."""
    early, grouped, cooperative = (driver.CUlaunchAttribute() for _ in range(3))
    names = driver.CUlaunchAttributeID
    early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    grouped.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    grouped.value.clusterDim.x, grouped.value.clusterDim.y, grouped.value.clusterDim.z = cluster, 1, 1
    cooperative.id = names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    cooperative.value.cooperative = 1
    wanted = generation >= 90 and not together, cluster > 1, together
    return [*compress((early, grouped, cooperative), wanted)]
