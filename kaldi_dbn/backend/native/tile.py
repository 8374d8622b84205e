"""The heart of every product: a tile of sums that stay in registers."""

from collections.abc import Sequence

from llvmlite import ir

from kaldi_dbn.backend.bf16 import FP32
from kaldi_dbn.backend.native.code import Code
from kaldi_dbn.backend.native.jobs import WORD
from kaldi_dbn.backend.native.lanes import Lanes, intrinsic, multiply_add
from kaldi_dbn.backend.native.target import Target


class BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


PAIRS = ir.VectorType(BFloat(), 32)


class Tile:
    """`height` rows of sums, as wide as a panel. They start at zero."""

    def __init__(self, code: Code, target: Target, height: int, in_pairs: bool = False) -> None:
        self._code, self._lanes, self._add = code, target.lanes, _add_pairs if in_pairs else multiply_add
        self._offsets = range(0, target.cols * WORD, target.lanes * WORD)
        zero = code.number(0.0, FP32, target.lanes)
        self._sums = [[code.variable(zero) for _ in self._offsets] for _ in range(height)]

    def add(self, factors: Sequence[Lanes], line: Lanes) -> None:
        """Add to each row its factor times a line of a panel, both given by address."""
        vectors = [self._code.load(line + offset, FP32, self._lanes) for offset in self._offsets]
        for address, totals in zip(factors, self._sums, strict=True):
            factor = self._code.load(address, FP32).spread(self._lanes)
            for vector, total in zip(vectors, totals, strict=True):
                total.set(self._add(vector, factor, total.get()))

    def store(self, address: Lanes, pitch: Lanes | int) -> None:
        for row, totals in enumerate(self._sums):
            for offset, total in zip(self._offsets, totals, strict=True):
                self._code.store(address + row * pitch + offset, total.get())


def _add_pairs(a: Lanes, b: Lanes, total: Lanes) -> Lanes:
    pairs = (a.builder.bitcast(each.value, PAIRS) for each in (a, b))
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return Lanes(a.builder, intrinsic(a.builder, name, total.value.type, total.value, *pairs), FP32)
