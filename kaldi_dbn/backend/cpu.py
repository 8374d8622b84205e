"""The CPU's back end: NumPy's definitions, which run as compiled code once a job is long enough to gain."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.backend.numpy.formulas import Formula
from kaldi_dbn.backend.numpy.operands import Buffer

# NumPy's costs, in the multiplications that BLAS does in the same time.
ITEM_COST, CALL_COST = 200, 1 << 20
PATIENCE = 1 << 32  # about what loading LLVM takes


class CpuBackend(NumpyBackend):
    """A short job ends before LLVM is loaded. The turn comes by counted work, not time, so runs repeat."""

    def __init__(self) -> None:
        super().__init__()
        self.fastest_operand = BF16 if _is_faster_in_bf16() else FP32
        self._patience = PATIENCE

    def make_rows_independent(self) -> bool:
        return self._patience <= 0

    def isolate_rows(self) -> None:
        self._patience = 0

    def elementwise(self, shape: tuple[int, ...], formula: Formula, *operands: Any) -> None:
        self._patience -= CALL_COST + ITEM_COST * math.prod(shape)
        run = super().elementwise if self._patience > 0 else self.launcher.elementwise
        run(shape, formula, *operands)

    def product(self, a: Buffer, b: Buffer, formula: Formula, *operands: Any) -> None:
        self._patience -= CALL_COST + len(a) * (b.size + ITEM_COST * b.shape[1])
        run = super().product if self._patience > 0 else self.launcher.product
        run(a, b, formula, *operands)


def _is_faster_in_bf16() -> bool:
    """AMD's instruction for it does twice the work of fp32's in the same time. Intel's is not known to."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first_core = file.read(4096).split()
        return "AuthenticAMD" in first_core and "avx512_bf16" in first_core
    return False
