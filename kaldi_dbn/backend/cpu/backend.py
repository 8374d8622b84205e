"""When the CPU turns from NumPy to compiled code."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.backend.numpy.formulas import Formula
from kaldi_dbn.backend.numpy.operands import Buffer, load

if TYPE_CHECKING:
    from kaldi_dbn.backend.cpu.launch import Launcher

# NumPy's costs, in the multiplications that BLAS does in the same time.
ITEM_COST, CALL_COST = 100, 1 << 20
PATIENCE = 1 << 32  # about what loading LLVM takes


class CpuBackend(NumpyBackend):
    """A short job ends before LLVM is loaded. The turn comes by counted work, not time, so runs repeat."""

    transposes_constants = False

    def __init__(self) -> None:
        super().__init__()
        self.fastest_operand = BF16 if _is_faster_in_bf16() else FP32
        self._launcher: Launcher | None = None
        self._spent = 0

    def make_rows_independent(self) -> bool:
        return self._launcher is not None

    def isolate_rows(self) -> None:
        from kaldi_dbn.backend.cpu.launch import Launcher

        self._launcher = self._launcher or Launcher(self._threads.count)

    def elementwise(self, shape: tuple[int, ...], formula: Formula, *operands: Any) -> None:
        launcher = self._launcher_for(ITEM_COST * math.prod(shape))
        (launcher.elementwise if launcher else super().elementwise)(shape, formula, *operands)

    def product(self, a: Buffer, b: Buffer, formula: Formula, *operands: Any) -> None:
        launcher = self._launcher_for(len(a) * b.size + ITEM_COST * len(a) * b.shape[1])
        if launcher and not launcher.target.has_pairs:
            a, b = load(a), load(b)
        (launcher.product if launcher else super().product)(a, b, formula, *operands)

    def _launcher_for(self, cost: int) -> "Launcher | None":
        self._spent += CALL_COST + cost
        if self._spent > PATIENCE and not self._launcher:
            self.isolate_rows()
        return self._launcher


def _is_faster_in_bf16() -> bool:
    """AMD's instruction for it does twice the work of fp32's in the same time. Intel's is not known to."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first_core = file.read(4096).split()
        return "AuthenticAMD" in first_core and "avx512_bf16" in first_core
    return False
