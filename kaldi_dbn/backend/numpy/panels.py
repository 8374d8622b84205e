"""A matrix product inside Numba's loops, for few rows and weights that were packed once."""

# mypy: allow-untyped-calls
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.native.code import Code
from kaldi_dbn.backend.native.jobs import WORD
from kaldi_dbn.backend.native.lanes import Lanes
from kaldi_dbn.backend.native.target import host
from kaldi_dbn.backend.native.tile import Tile
from kaldi_dbn.backend.numpy.jit import helper

PANEL, TILE_ROWS = host().cols, host().rows
BLOCK_ROWS = 96  # stay in the cache while the panels pass by


def tile_of(height: int) -> Any:
    """Return code that sets `height` rows of one panel's columns. It takes addresses, pitches and a depth."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        code = Code(builder)
        x, x_pitch, panel, out, out_pitch, depth = (Lanes(builder, each, np.int64) for each in values)
        tile, rows = Tile(code, host(), height), [x + i * x_pitch for i in range(height)]
        for line in code.range(0, depth):
            tile.add([row + line * WORD for row in rows], panel + line * PANEL * WORD)
        tile.store(out, out_pitch)

    def typed(_: Any, x: Any, x_pitch: Any, panel: Any, out: Any, out_pitch: Any, depth: Any) -> Any:
        return numba.void(*[numba.int64] * 6), generate

    return intrinsic(typed)


whole_tile, four_rows, two_rows, one_row = map(tile_of, (TILE_ROWS, 4, 2, 1))


@helper
def multiply_rows(x: Floats, panels: Floats, out: Floats) -> None:
    """out = x @ the panels, whose padding `out` has room for."""
    depth = panels.shape[1]
    for first in range(0, len(x), BLOCK_ROWS):
        for panel in range(len(panels)):
            top, end = first, min(first + BLOCK_ROWS, len(x))
            while top < end:
                rows, sums = x[top].ctypes.data, out[top, panel * PANEL :].ctypes.data
                places = rows, x.strides[0], panels[panel].ctypes.data, sums, out.strides[0], depth
                if end - top >= TILE_ROWS:
                    whole_tile(*places)
                    top += TILE_ROWS
                elif end - top >= 4:
                    four_rows(*places)
                    top += 4
                elif end - top >= 2:
                    two_rows(*places)
                    top += 2
                else:
                    one_row(*places)
                    top += 1
