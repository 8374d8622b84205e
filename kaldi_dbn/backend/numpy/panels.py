"""A matrix product for few rows and weights that are used again and again.

BLAS rearranges the weights in every call, and picks its order of summation by a row's place. Here they are
cut once into panels of a few columns, and every sum runs through the depth in order.
"""

# mypy: allow-untyped-calls
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from kaldi_dbn.backend.bf16 import FP32, Floats
from kaldi_dbn.backend.numpy.jit import helper

PANEL = 32 if binding.get_host_cpu_features().get("avx512f") else 16  # two vector registers
CACHE_LINE = 64
BLOCK_ROWS = 96  # stay in the cache while the panels pass by


def in_panels(weights: Floats) -> Floats:
    """Return a matrix of depth by width as panels by depth by PANEL, padded with zeros."""
    depth, width = weights.shape
    shape = -(-width // PANEL), depth, PANEL
    memory = np.empty(np.prod(shape) + CACHE_LINE, FP32)
    panels = memory[-memory.ctypes.data % CACHE_LINE // FP32.itemsize :][: np.prod(shape)].reshape(shape)
    whole = width // PANEL
    panels[:whole] = weights[:, : whole * PANEL].reshape(depth, whole, PANEL).swapaxes(0, 1)
    panels[whole:] = 0
    panels[whole:, :, : width % PANEL] = weights[:, whole * PANEL :]
    return panels


def tile_of(height: int) -> Any:
    """Return code that sets `height` rows of `out` from `top` on, in one panel's columns.

    It is spelled in LLVM's terms, since no Python loop keeps the sums in vector registers.
    """
    vector = ir.VectorType(ir.FloatType(), PANEL)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), PANEL), None)

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        x, panels, out = (context.make_array(signature.args[i])(context, code, values[i]) for i in range(3))
        panel, top = values[3:]
        zero, depth = top.type(0), code.extract_value(panels.shape, 1)
        rows = [code.add(top, top.type(row)) for row in range(height)]

        def address(which: int, array: Any, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, code, signature.args[which], array, index)

        fused = cgutils.get_or_insert_function(
            code.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{PANEL}f32"
        )
        sums = [cgutils.alloca_once_value(code, vector(None)) for _ in rows]
        with cgutils.for_range(code, depth) as loop:
            line = code.bitcast(address(1, panels, panel, loop.index, zero), vector.as_pointer())
            weights = code.load(line, align=FP32.itemsize)
            for row, total in zip(rows, sums, strict=True):
                factor = code.insert_element(vector(None), code.load(address(0, x, row, loop.index)), zero)
                spread = code.shuffle_vector(factor, factor, first_lane)
                code.store(code.call(fused, [spread, weights, code.load(total)]), total)
        for row, total in zip(rows, sums, strict=True):
            place = address(2, out, row, code.mul(panel, panel.type(PANEL)))
            code.store(code.load(total), code.bitcast(place, vector.as_pointer()), align=FP32.itemsize)

    def typed(_: Any, x: Any, panels: Any, out: Any, panel: Any, top: Any) -> Any:
        return numba.void(x, panels, out, numba.intp, numba.intp), generate

    return intrinsic(typed)


six_rows, four_rows, two_rows, one_row = map(tile_of, (6, 4, 2, 1))


@helper
def multiply_rows(x: Floats, panels: Floats, out: Floats) -> None:
    """out = x @ the panels, whose padding `out` has room for."""
    for first in range(0, len(x), BLOCK_ROWS):
        end = min(first + BLOCK_ROWS, len(x))
        for panel in range(len(panels)):
            top = first
            while end - top >= 6 and end - top != 8:
                six_rows(x, panels, out, panel, top)
                top += 6
            while end - top >= 4:
                four_rows(x, panels, out, panel, top)
                top += 4
            if end - top >= 2:
                two_rows(x, panels, out, panel, top)
                top += 2
            if top < end:
                one_row(x, panels, out, panel, top)
