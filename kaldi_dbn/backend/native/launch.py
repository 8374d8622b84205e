"""Running a formula as compiled code: alone, or on the sums of a product while they are in the cache."""

import math
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.bf16 import BF16, FP32, Floats
from kaldi_dbn.backend.native.crew import crew
from kaldi_dbn.backend.native.jobs import WORD, Factor, Form, Grid, Job, Layout, aligned, replace_leaves
from kaldi_dbn.backend.native.target import Target, host, load

type Buffer = NDArray[Any]

BLOCK_BYTES = 256 << 10  # of a right factor: half of a small second-level cache
TASKS_PER_THREAD = 4  # so that the threads end at about the same time
LEAST_ROWS = 256  # of a task, to make up for packing its block
THREAD_PRODUCTS, THREAD_ITEMS = 1 << 20, 1 << 14  # the least work that is worth a thread
HUGE_PAGE = 2 << 20


class Launcher:
    """No result depends on the number of threads, nor on the rows beside it."""

    def __init__(self, threads: int) -> None:
        self._target, self._threads = host(), threads
        self._scratch = aligned(0)
        self._noted: list[Callable[[], None]] | None = None

    def elementwise(self, shape: tuple[int, ...], formula: Callable[..., None], *operands: Any) -> None:
        """Call `formula(*operands)`, whose arrays broadcast to a shape of two or three axes."""
        if items := math.prod(shape):
            (rows, *blocks, cols), (forms, arrays) = shape, _describe(operands, shape)
            grid = Grid(rows, cols, -(-THREAD_ITEMS * rows // items), cols)
            arguments = [math.prod(blocks), *arrays]
            self._run(("elementwise", formula, forms), grid, arguments, items // THREAD_ITEMS, operands)

    def product(self, a: Buffer, b: Buffer, formula: Callable[..., None], *operands: Any) -> None:
        """Call `formula(a @ b, *operands)`."""
        rows, cols, target = len(a), b.shape[1], self._target
        if not rows * cols:
            return
        layout, factor = _factor(b, in_pairs=b.dtype == BF16 and target.has_pairs)
        threads = max(1, min(self._threads, rows * b.size // THREAD_PRODUCTS))
        area = rows * cols // (TASKS_PER_THREAD * threads if threads > 1 else 1)
        col_bytes = factor.words * WORD
        width = _rounded(min(BLOCK_BYTES // col_bytes, area // min(rows, LEAST_ROWS), cols), target.cols)
        height = _rounded(max(LEAST_ROWS, area // width), target.rows)
        blocks = self._reserve((threads * width + rows + target.rows) * col_bytes)
        packed = blocks + threads * width * col_bytes
        self._pack(a.T, layout.in_pairs, target.rows, packed)
        forms, arrays = _describe(operands, (rows, cols))
        grid, arguments = Grid(rows, cols, height, width), [*factor, packed, *arrays]
        kind, used = ("product", layout, formula, forms), (b, operands, self._scratch)
        self._run(kind, grid, arguments, threads, used, blocks, width * col_bytes)

    def panels(self, matrix: Buffer) -> Floats:
        """Return a right factor as panels by lines by columns."""
        (depth, cols), width = matrix.shape, self._target.cols
        packed = aligned(_rounded(cols, width) * depth * WORD)
        self._pack(matrix, False, width, packed.ctypes.data)
        return packed.view(FP32).reshape(-1, depth, width)

    def launches_of(self, work: Callable[[], None]) -> list[Callable[[], None]]:
        """Do the work, and return its launches, which can be made again."""
        launches: list[Callable[[], None]] = []
        self._noted = launches
        try:
            work()
        finally:
            self._noted = None
        return launches

    def _pack(self, matrix: Buffer, in_pairs: bool, width: int, address: int) -> None:
        layout, factor = _factor(matrix, in_pairs)
        grid = Grid(1, factor.width, 1, _rounded(THREAD_ITEMS // factor.words, 4 * width))
        threads = factor.width * factor.words // THREAD_ITEMS
        self._run(("panels", layout, width), grid, [*factor, address], threads, matrix)

    def _run(self, kind: Any, grid: Grid, arguments: list[int], threads: int, used: Any, *room: int) -> None:
        """The launch keeps alive the `used` arrays, which its arguments point to."""
        tasks = -(-grid.rows // grid.block_rows) * -(-grid.cols // grid.block_cols)
        helpers = max(0, min(threads, self._threads, tasks) - 1)
        job = array("q", [*Job(_kernel(self._target, *kind), tasks, helpers, *room), *grid, *arguments])

        def launch(_: Any = used) -> None:
            crew().run(helpers, job)

        launch()
        if self._noted is not None:
            self._noted.append(launch)

    def _reserve(self, size: int) -> int:
        """NumPy asks for huge pages for so large an array. On those, a block's lines do not collide."""
        if size > len(self._scratch):
            self._scratch = aligned(_rounded(size, HUGE_PAGE), HUGE_PAGE)
        return int(self._scratch.ctypes.data)


@cache
def _kernel(target: Target, name: str, *constants: Any) -> int:
    def write() -> Any:
        from kaldi_dbn.backend.native import kernels

        return getattr(kernels, name)(target, *constants)

    (address,) = load(
        target, name, [getattr(each, "__qualname__", each) for each in constants], write, "task"
    )
    return address


def _rounded(size: int, multiple: int) -> int:
    return max(1, -(-size // multiple)) * multiple


def _factor(matrix: Buffer, in_pairs: bool) -> tuple[Layout, Factor]:
    (depth, width), (down, across) = matrix.shape, matrix.strides
    runs_in_depth = across != matrix.itemsize and width > 1
    assert not runs_in_depth or down == matrix.itemsize or depth == 1, "a factor needs runs of neighbours"
    words = max(1, -(-depth // (1 + in_pairs)))
    factor = Factor(matrix.ctypes.data, across if runs_in_depth else down, depth, width, words)
    return Layout(matrix.dtype, runs_in_depth, in_pairs), factor


def _describe(operands: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[tuple[Any, ...], list[int]]:
    """Return the operands with a form in each array's place, and the arrays' addresses and pitches."""
    arguments: list[int] = []

    def form(operand: Buffer) -> Form:
        (rows, *_, cols), (pitch, *inner, step) = operand.shape, operand.strides
        assert rows in (1, shape[0]) and (cols == 1 or (cols, step) == (shape[-1], operand.itemsize))
        arguments.extend((operand.ctypes.data, pitch if rows > 1 else 0, *inner))
        return Form(operand.dtype, operand.ndim, cols < shape[-1])

    return replace_leaves(operands, np.ndarray, form), arguments
