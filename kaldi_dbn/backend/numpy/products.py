"""Matrix products, with the epilogues and updates that are fused to them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kaldi_dbn.backend.bf16 import BF16, Floats
from kaldi_dbn.backend.noise import Seeds, gaussian
from kaldi_dbn.backend.numpy import formulas
from kaldi_dbn.backend.numpy.device import HostDevice
from kaldi_dbn.backend.numpy.formulas import Dither, Formula, coefficients_of
from kaldi_dbn.backend.numpy.operands import Buffer, load, seeds_of
from kaldi_dbn.backend.numpy.threads import Threads
from kaldi_dbn.backend.operands import PLAIN, Epilogue, MatrixUpdate, Noise, Product, Sampling, VectorUpdate

if TYPE_CHECKING:
    from kaldi_dbn.backend.native.launch import Launcher

BF16_ONE, BF16_SIGN = 0x3F80, 0x8000


class NumpyProducts(HostDevice):
    def __init__(self) -> None:
        self.threads = Threads()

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

    def draw(self, noise: Noise, shape: tuple[int, ...], is_gaussian: bool) -> Floats | Seeds:
        """Return the numbers that samples are made from. A formula makes uniform ones from their seeds."""
        seeds = seeds_of(noise, *shape)
        return gaussian(seeds.bits()) if is_gaussian else seeds

    def make_rows_independent(self) -> bool:
        return False  # BLAS picks its order of summation by a row's position

    def isolate_rows(self) -> None:
        pass

    def apply(self, x: Buffer, out: Buffer, epilogue: Epilogue = PLAIN) -> None:
        self.elementwise(out.shape, formulas.apply, x, out, *self._with_noise_drawn(epilogue))

    def convert(self, x: Buffer, out: Buffer) -> None:
        """out = x, which may be `out` itself."""
        if x is not out:
            self.elementwise(out.shape, formulas.accumulate, None, out, x)

    def multiply(self, a: Buffer, b: Buffer, out: Buffer, epilogue: Epilogue = PLAIN) -> None:
        self.product(a, b, formulas.finish, out, *self._with_noise_drawn(epilogue))

    def update(
        self, matrix: MatrixUpdate, plus: Product, minus: Product | None, biases: Sequence[VectorUpdate]
    ) -> None:
        parameter, rule, noise, keeps_zeros = matrix
        operands = parameter, coefficients_of(rule), keeps_zeros, Dither.of(noise, parameter)
        self.product(*_difference(plus, minus), formulas.follow_rule, *operands)
        for bias in biases:
            self.update_vector(bias)

    def update_vector(self, vector: VectorUpdate) -> None:
        parameter, rule, plus, minus = vector
        ones = np.full((1, len(plus)), BF16_ONE if plus.dtype == BF16 else 1, plus.dtype)
        column_sums = _difference(Product(ones, plus), None if minus is None else Product(ones, minus))
        self.product(*column_sums, formulas.follow_rule, parameter, coefficients_of(rule))

    def _with_noise_drawn(self, epilogue: Epilogue) -> tuple[Epilogue, Floats | Seeds | None]:
        samples, is_gaussian, noise = epilogue.sampling
        drawn = None if samples is None else self.draw(noise, samples.shape, is_gaussian)
        return epilogue._replace(sampling=Sampling(samples, is_gaussian)), drawn


def _difference(plus: Product, minus: Product | None) -> Product:
    """Return `plus - minus` as one product of twice the depth."""
    if minus is None:
        return plus
    negated = minus.a ^ BF16_SIGN if minus.a.dtype == BF16 else -minus.a
    return Product(np.concatenate([plus.a.T, negated.T]).T, np.concatenate([plus.b, minus.b]))
