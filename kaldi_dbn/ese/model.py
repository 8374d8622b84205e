"""A packed model: layers between vectors of 16-bit integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from kaldi_dbn.ese.columns import PackedMatrix
from kaldi_dbn.ese.fixed_point import GATE_FRACTION, Fixed, Ints, sigmoid_table, tanh_table

GATES = 4  # in Kaldi's order: g, i, f, o
MAX_WIDTH = 1 << 16


@dataclass(frozen=True, eq=False)
class Affine:
    fraction: int  # of the output, in every kind of layer
    bias: Fixed
    weights: PackedMatrix

    @property
    def matrices(self) -> Sequence[PackedMatrix]:
        return [self.weights]


@dataclass(frozen=True, eq=False)
class Lstm:
    fraction: int
    cell_limit: int
    bias: Fixed  # a row for each gate
    peepholes: Fixed  # a row each for i, f and o
    from_input: Sequence[PackedMatrix]  # one for each gate
    from_output: Sequence[PackedMatrix]
    projection: PackedMatrix

    @property
    def matrices(self) -> Sequence[PackedMatrix]:
        return [*self.from_input, *self.from_output, self.projection]


class Activation:
    fraction: ClassVar[int] = GATE_FRACTION
    matrices: ClassVar[Sequence[PackedMatrix]] = ()

    def table(self) -> Ints:
        raise NotImplementedError


class Sigmoid(Activation):
    def table(self) -> Ints:
        return sigmoid_table()


class Tanh(Activation):
    def table(self) -> Ints:
        return tanh_table()


type Layer = Affine | Lstm | Activation


@dataclass(frozen=True, eq=False)
class EseModel:
    input_dim: int
    input_fraction: int
    num_pes: int
    layers: Sequence[Layer]
    ends_in_softmax: bool  # which the host computes, in floating point

    @property
    def widths(self) -> list[int]:
        """Those of each layer's input, and then of the output."""
        widths = [self.input_dim]
        for layer in self.layers:
            widths.append(layer.matrices[-1].rows if layer.matrices else widths[-1])
        return widths

    @property
    def fractions(self) -> list[int]:
        """In the same order as the widths."""
        return [self.input_fraction, *(layer.fraction for layer in self.layers)]
