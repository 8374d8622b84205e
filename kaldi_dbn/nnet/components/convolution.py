"""Convolution and pooling along one axis of a frame, usually frequency."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.operands import PLAIN, Array, Epilogue, Rule, Selection
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.components.affine import Dense
from kaldi_dbn.nnet.fields import Floats, Parameter, Setting, Size
from kaldi_dbn.nnet.prototype import MAX_DIM, Prototype
from kaldi_dbn.nnet.sgd import Sgd
from kaldi_dbn.nnet.site import Site

type Indices = NDArray[np.intp]


def divide(whole: int, whole_name: str, part: int, part_name: str) -> int:
    if whole % part:
        raise KaldiError(f"its {whole_name} {whole} is not a multiple of its {part_name} {part}")
    return whole // part


def count_windows(length: int, size: int, step: int, name: str) -> int:
    """Return how many windows fit into `length`. Whatever is left over goes unused."""
    if size > length:
        raise KaldiError(f"its {name} of {size} is longer than the {length} positions that it moves over")
    return 1 + (length - size) // step


def check_reads(count: int) -> None:
    if count > MAX_DIM:
        raise KaldiError(f"its windows read {count} values of each frame, past the limit of {MAX_DIM}")


def readers_of(sources: Indices, columns: int) -> Indices:
    """Return the sources of the opposite selection: for each of the input's columns, those that read it."""
    order = np.argsort(sources, kind="stable")
    read = sources[order]
    turn = np.arange(len(read)) - np.searchsorted(read, read)
    readers = np.full((turn.max() + 1, columns), -1)
    readers[turn, read] = order
    return readers


@dataclass(eq=False, kw_only=True)
class ConvolutionalComponent(Dense):
    """One affine transform of every patch. The output has all filters of one patch, then of the next.

    The input is blocks of `patch_stride` columns, and a patch joins the same `patch_dim` columns of each.
    """

    marker = "<ConvolutionalComponent>"
    summary = (
        "\n  filters{weights}, lr-coef {learn_rate_coef}, max-norm {max_norm}"
        "\n  bias{bias}, lr-coef {bias_learn_rate_coef}"
    )

    patch_dim: Annotated[int, Size("<PatchDim>")] = 0
    patch_step: Annotated[int, Size("<PatchStep>")] = 0
    patch_stride: Annotated[int, Size("<PatchStride>", ends_line=True)] = 0
    learn_rate_coef: Annotated[float, Setting("<LearnRateCoef>")] = 1.0
    bias_learn_rate_coef: Annotated[float, Setting("<BiasLearnRateCoef>")] = 1.0
    max_norm: Annotated[float, Setting("<MaxNorm>", ends_line=True)] = 0.0
    weights: Annotated[Floats, Parameter("filters", "filter_dim", tag="<Filters>")]
    bias: Annotated[Floats, Parameter("filters", tag="<Bias>")]

    @staticmethod
    def filter_shape(input_dim: int, output_dim: int, dim: int, step: int, stride: int) -> tuple[int, int]:
        patches = count_windows(stride, dim, step, "<PatchDim>")
        filter_dim = dim * divide(input_dim, "input-dim", stride, "<PatchStride>")
        check_reads(patches * filter_dim)
        return divide(output_dim, "output-dim", patches, "number of patches"), filter_dim

    @classmethod
    def initial_values(cls, prototype: Prototype) -> dict[str, Any]:
        sizes = map(prototype.size, ("<PatchDim>", "<PatchStep>", "<PatchStride>"))
        shape = cls.filter_shape(prototype.input_dim, prototype.output_dim, *sizes)
        return {
            "weights": prototype.gaussian_weights(shape),
            "bias": prototype.uniform(shape[0], "Bias", mean=-2.0, width=2.0),
        }

    @property
    def filters(self) -> int:
        return self._shape()[0]

    @property
    def filter_dim(self) -> int:
        return self._shape()[1]

    def rules(self, sgd: Sgd) -> dict[str, Rule]:
        return {"weights": sgd.plain(self.learn_rate_coef), "bias": sgd.plain(self.bias_learn_rate_coef)}

    def widest(self) -> int:
        return self.output_dim // self.filters * max(self.filters, self.filter_dim)

    def row_norm_limit(self) -> float:
        return self.max_norm

    def forward(self, at: Site) -> None:
        patches = self._by_patch(at, "x", self.filter_dim, at.x.dtype)
        responses = self._by_patch(at, "y", self.filters)
        at.ops.select_columns(at.x, Selection(at.constant("sources", self.sources)), patches)
        super().forward(replace(at, x=patches, y=responses))
        at.ops.select_columns(responses, self._whole_frame(at), at.y)

    def backward(self, at: Site) -> None:
        patches = self._by_patch(at, "x", self.filter_dim, at.x.dtype)
        dy = self._by_patch(at, "dy", self.filters, at.dy.dtype)
        dx = None if at.dx is None else self._by_patch(at, "dx", self.filter_dim)
        at.ops.select_columns(at.dy, self._whole_frame(at), dy)
        super().backward(replace(at, x=patches, dy=dy, dx=dx, dx_epilogue=PLAIN))
        if dx is not None:
            readers = at.constant("readers", lambda: readers_of(self.sources(), self.input_dim))
            at.ops.select_columns(dx, Selection(readers), at.dx, at.dx_epilogue)

    def _shape(self) -> tuple[int, int]:
        sizes = self.patch_dim, self.patch_step, self.patch_stride
        return self.filter_shape(self.input_dim, self.output_dim, *sizes)

    def sources(self) -> Indices:
        """Return the input's column for each value of each patch."""
        starts = np.arange(0, self.patch_stride - self.patch_dim + 1, self.patch_step)
        patch = np.add.outer(np.arange(0, self.input_dim, self.patch_stride), np.arange(self.patch_dim))
        return np.ravel(np.add.outer(starts, patch))

    def _by_patch(self, at: Site, name: str, cols: int, dtype: Any = np.float32) -> Array:
        return at.scratch(name, cols, dtype, rows_per_frame=self.output_dim // self.filters)

    def _whole_frame(self, at: Site) -> Selection:
        return Selection(at.constant("whole frame", lambda: [0]))


@dataclass(eq=False, kw_only=True)
class Pooling(Component):
    """Combines `pool_size` neighbouring blocks of `pool_stride` columns, moving on by `pool_step` blocks.

    As in Kaldi, a block in several pools gets the mean of their errors, not the sum.
    """

    fuses_slopes = True

    pool_size: Annotated[int, Size("<PoolSize>")] = 0
    pool_step: Annotated[int, Size("<PoolStep>")] = 0
    pool_stride: Annotated[int, Size("<PoolStride>")] = 0

    def check(self) -> None:
        super().check()
        blocks = divide(self.input_dim, "input-dim", self.pool_stride, "<PoolStride>")
        pools = count_windows(blocks, self.pool_size, self.pool_step, "<PoolSize>")
        if (width := pools * self.pool_stride) != self.output_dim:
            raise KaldiError(
                f"its {pools} pools give {width} columns, but its output-dim is {self.output_dim}"
            )
        check_reads(self.pool_size * self.input_dim)

    def members(self) -> Indices:
        """Return the blocks of each pool, down a column."""
        starts = self.pool_step * np.arange(self.output_dim // self.pool_stride)
        return np.arange(self.pool_size)[:, None] + starts

    def spread_errors(self, at: Site, gain: float, maxima: Array = None) -> None:
        """Hand each pool's error to its members; with `maxima`, only to those that equal theirs."""

        def readers() -> Indices:
            pools = np.full((self.pool_size, self.input_dim // self.pool_stride), -1)
            np.put_along_axis(pools, self.members(), np.arange(self.output_dim // self.pool_stride), axis=1)
            return pools

        def shares() -> NDArray[Any]:
            return np.repeat(gain / np.maximum((readers() >= 0).sum(axis=0), 1), self.pool_stride)

        selection = Selection(at.constant("readers", readers), keys=maxima, wanted=at.x)
        epilogue = at.dx_epilogue._replace(scale=at.constant("shares", shares))
        at.ops.select_columns(at.dy, selection, at.dx, epilogue)


@dataclass(eq=False, kw_only=True)
class MaxPoolingComponent(Pooling):
    marker = "<MaxPoolingComponent>"

    def forward(self, at: Site) -> None:
        at.ops.select_columns(at.x, Selection(at.constant("members", self.members), takes_maximum=True), at.y)

    def backward(self, at: Site) -> None:
        maxima = at.y
        if maxima.dtype != at.x.dtype:  # A rounded maximum would equal none of the inputs.
            maxima = at.scratch("maxima", self.output_dim)
            self.forward(replace(at, y=maxima))
        self.spread_errors(at, 1, maxima)


@dataclass(eq=False, kw_only=True)
class AveragePoolingComponent(Pooling):
    marker = "<AveragePoolingComponent>"

    def forward(self, at: Site) -> None:
        mean = Epilogue(scale=at.constant("share", lambda: np.full(self.output_dim, 1 / self.pool_size)))
        at.ops.select_columns(at.x, Selection(at.constant("members", self.members)), at.y, mean)

    def backward(self, at: Site) -> None:
        self.spread_errors(at, 1 / self.pool_size)
