"""Describing a matrix to Hopper's copy engine."""

import ctypes
from functools import lru_cache

from cuda.bindings import driver

from kaldi_dbn.backend.cuda.array import DeviceArray
from kaldi_dbn.backend.cuda.context import check

TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64


def tensor_map(array: DeviceArray, box: tuple[int, int]) -> bytes:
    """Return a map for boxes of these rows and columns, whose rows are swizzled over their whole width."""
    return _encode(array.address, array.rows, array.cols, array.pitch, array.dtype.itemsize, box)


@lru_cache(4096)
def _encode(address: int, rows: int, cols: int, pitch: int, item_bytes: int, box: tuple[int, int]) -> bytes:
    wide, narrow = driver.cuuint64_t, driver.cuuint32_t
    encoded = check(
        driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item_bytes}"),
            2,
            address,
            [wide(cols), wide(rows)],
            [wide(pitch)],
            [narrow(box[1]), narrow(box[0])],
            [narrow(1), narrow(1)],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box[1] * item_bytes}B"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES)
