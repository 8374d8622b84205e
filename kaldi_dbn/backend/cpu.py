"""The CPU's back end: NumPy's definitions, which run as compiled code once a job is long enough to gain."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.backend.numpy.formulas import Formula
from kaldi_dbn.backend.numpy.operands import Buffer
from kaldi_dbn.backend.operands import MatrixUpdate, VectorUpdate
from kaldi_dbn.backend.protocol import Backend

# NumPy's costs, in the multiplications that BLAS does in the same time.
ITEM_COST, CALL_COST = 200, 1 << 21
PATIENCE = 1 << 32  # about what loading LLVM takes

ANSWERED_AT_ONCE = {"make_rows_independent", "power_sums"}
QUEUED = {name for name in vars(Backend) if name[0] != "_"} - ANSWERED_AT_ONCE | {"copy"}
ONLY_LAUNCHING = {"apply", "multiply", "update", "update_vector", "scale_by_sign", "drop"}


class CpuBackend(NumpyBackend):
    """A short job ends before LLVM is loaded. The turn comes by counted work, not time, so runs repeat."""

    def __init__(self) -> None:
        super().__init__()
        self.fastest_operand = BF16 if _is_faster_in_bf16() else FP32
        self._patience = PATIENCE

    @property
    def is_compiled(self) -> bool:
        return self._patience <= 0

    def make_rows_independent(self) -> bool:
        return self.is_compiled

    def isolate_rows(self) -> None:
        self._patience = 0

    def elementwise(self, shape: tuple[int, ...], formula: Formula, *operands: Any) -> None:
        self._patience -= CALL_COST + ITEM_COST * math.prod(shape)
        run = self.launcher.elementwise if self.is_compiled else super().elementwise
        run(shape, formula, *operands)

    def product(self, a: Buffer, b: Buffer, formula: Formula, *operands: Any) -> None:
        self._patience -= CALL_COST + len(a) * (b.size + ITEM_COST * b.shape[1])
        run = self.launcher.product if self.is_compiled else super().product
        run(a, b, formula, *operands)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        steps: list[Callable[[], None]] = []

        def note(name: str, *arguments: Any, **options: Any) -> None:
            call = partial(getattr(type(self), name), self, *arguments, **options)
            steps.append(Shortcut(self, call) if name in ONLY_LAUNCHING else call)

        def replay() -> None:
            for step in steps:
                step()

        vars(self).update({name: partial(note, name) for name in QUEUED})
        try:
            work()
        finally:
            for name in QUEUED:
                delattr(self, name)
        return replay


class Shortcut:
    """Repeats an operation's launches without the Python that made them, while its rules stay the same."""

    def __init__(self, ops: CpuBackend, call: partial[None]) -> None:
        self._ops, self._call, self._rules = ops, call, list(_rules_in(call.args))
        self._launches: list[Callable[[], None]] = []
        self._followed: list[bytes] | None = None

    def __call__(self) -> None:
        rules = [rule.tobytes() for rule in self._rules]
        if rules == self._followed:
            for launch in self._launches:
                launch()
        elif self._ops.is_compiled:
            self._launches, self._followed = self._ops.launcher.launches_of(self._call), rules
        else:
            self._call()


def _rules_in(arguments: Iterable[Any]) -> Iterator[Buffer]:
    for each in arguments:
        if isinstance(each, MatrixUpdate | VectorUpdate):
            yield each.rule
        elif isinstance(each, list | tuple):
            yield from _rules_in(each)


def _is_faster_in_bf16() -> bool:
    """AMD's instruction for it does twice the work of fp32's in the same time. Intel's does less."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first_core = file.read(4096).split()
        return "AuthenticAMD" in first_core and "avx512_bf16" in first_core
    return False
