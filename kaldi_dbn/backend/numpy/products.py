"""Matrix products, with the epilogues and updates that are fused to them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kaldi_dbn.backend.bf16 import BF16, Floats
from kaldi_dbn.backend.noise import Seeds, col_seeds, counting
from kaldi_dbn.backend.numpy import formulas
from kaldi_dbn.backend.numpy.device import HostDevice
from kaldi_dbn.backend.numpy.formulas import Dither, Formula, coefficients_of
from kaldi_dbn.backend.numpy.operands import Buffer, load
from kaldi_dbn.backend.numpy.threads import Threads
from kaldi_dbn.backend.operands import PLAIN, Epilogue, MatrixUpdate, Noise, Product, Sampling, VectorUpdate

if TYPE_CHECKING:
    from kaldi_dbn.backend.native.launch import Launcher

BF16_ONE = 0x3F80


class NumpyProducts(HostDevice):
    """Apart from rules, these operations leave all data to `elementwise` and `product`, so they replay."""

    def __init__(self) -> None:
        self.threads = Threads()
        self._stacks: dict[object, Buffer] = {}

    @cached_property
    def launcher(self) -> "Launcher":
        """Runs formulas as compiled code. It loads LLVM."""
        from kaldi_dbn.backend.native.launch import Launcher

        return Launcher(self.threads.count)

    @np.errstate(all="ignore")
    def elementwise(self, shape: tuple[int, ...], formula: Formula, *operands: Any) -> None:
        """Call a formula, whose arrays broadcast to `shape`."""
        formula(*operands)

    @np.errstate(all="ignore")
    def product(self, a: Buffer, b: Buffer, formula: Formula, *operands: Any) -> None:
        """Call a formula with `a @ b` before its other operands."""
        with self.threads.blas_alone():
            formula(load(a) @ load(b), *operands)

    def seeds(self, noise: Noise, rows: int, cols: int) -> Seeds:
        key, (counter, ahead), top, left = noise
        step = (counting(0), counting(0)) if counter is None else (counter[:1, :1], counting(ahead))
        of_rows, numbers = np.empty((1, rows), np.uint32), counting(top, rows)
        self.elementwise(of_rows.shape, formulas.seed_rows, counting(key), *step, numbers, of_rows)
        return Seeds(of_rows.T, col_seeds(counting(left, cols)))

    def draw(self, noise: Noise, shape: tuple[int, ...], is_gaussian: bool) -> Floats | Seeds:
        """Return the numbers that samples are made from, or their seeds."""
        return self.seeds(noise, *shape)

    def make_rows_independent(self) -> bool:
        return False  # BLAS picks its order of summation by a row's position

    def isolate_rows(self) -> None:
        pass

    def apply(self, x: Buffer, out: Buffer, epilogue: Epilogue = PLAIN) -> None:
        self.elementwise(out.shape, formulas.apply, x, out, *self._with_noise_drawn(epilogue))

    def convert(self, x: Buffer, out: Buffer) -> None:
        """out = x, which may be `out` itself."""
        if x is not out:
            self.elementwise(out.shape, formulas.convert, x, out)

    def multiply(self, a: Buffer, b: Buffer, out: Buffer, epilogue: Epilogue = PLAIN) -> None:
        self.product(a, b, formulas.finish, out, *self._with_noise_drawn(epilogue))

    def update(
        self, matrix: MatrixUpdate, plus: Product, minus: Product | None, biases: Sequence[VectorUpdate]
    ) -> None:
        parameter, rule, noise, keeps_zeros = matrix
        operands = parameter, coefficients_of(rule), keeps_zeros, self._dither(noise, parameter.velocity)
        self.product(*self._difference(plus, minus), formulas.follow_rule, *operands)
        for bias in biases:
            self.update_vector(bias)

    def update_vector(self, vector: VectorUpdate) -> None:
        parameter, rule, plus, minus = vector
        ones = np.full((1, len(plus)), BF16_ONE if plus.dtype == BF16 else 1, plus.dtype)
        column_sums = self._difference(Product(ones, plus), None if minus is None else Product(ones, minus))
        self.product(*column_sums, formulas.follow_rule, parameter, coefficients_of(rule))

    def _with_noise_drawn(self, epilogue: Epilogue) -> tuple[Epilogue, Floats | Seeds | None]:
        samples, is_gaussian, noise = epilogue.sampling
        drawn = None if samples is None else self.draw(noise, samples.shape, is_gaussian)
        return epilogue._replace(sampling=Sampling(samples, is_gaussian)), drawn

    def _dither(self, noise: Noise, velocity: Buffer | None) -> Dither | None:
        if velocity is None or velocity.dtype != BF16:
            return None
        rows, cols = velocity.shape
        (of_rows, of_cols), places = self.seeds(noise, rows, cols), counting(0, cols)
        return Dither(Seeds(of_rows, of_cols[:, places[0] // 4]), places % 4 * 8)

    def _difference(self, plus: Product, minus: Product | None) -> Product:
        """Return `plus - minus` as one product of twice the depth."""
        if minus is None:
            return plus
        a = self._stack(plus.a.T, minus.a.T, formulas.negate)
        return Product(a.T, self._stack(plus.b, minus.b, formulas.convert))

    def _stack(self, upper: Buffer, lower: Buffer, formula: Formula) -> Buffer:
        """Return one array above the formula of another, in memory that the next such call uses again."""
        rows, cols = upper.shape
        if (key := (formula, rows, cols, upper.dtype)) not in self._stacks:
            self._stacks[key] = self.zeros(2 * rows, cols, upper.dtype)
        stack = self._stacks[key]
        self.convert(upper, stack[:rows])
        self.elementwise(lower.shape, formula, lower, stack[rows:])
        return stack
