"""Running a formula as compiled code: alone, or on the sums of a product while they are in the cache."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kaldi_dbn.backend.cpu.crew import crew
from kaldi_dbn.backend.cpu.jobs import WORD, Factor, Form, Grid, Layout, replace_leaves
from kaldi_dbn.backend.cpu.target import Target, host, load
from kaldi_dbn.backend.numpy.operands import Buffer

BLOCK_BYTES = 256 << 10  # of a right factor: half of a small second-level cache
TASKS_PER_THREAD = 4  # so that they end at about the same time
LEAST_ROWS = 64  # of a task, to make up for packing its block
THREAD_PRODUCTS, THREAD_ITEMS = 1 << 20, 1 << 14  # the least work that is worth a thread
HUGE_PAGE = 2 << 20


class Launcher:
    """No result depends on the number of threads, nor on the rows beside it."""

    def __init__(self, threads: int) -> None:
        self.target, self._threads, self._crew = host(), threads, crew()
        self._reserve(0)

    def elementwise(self, shape: tuple[int, ...], formula: Callable[..., None], *operands: Any) -> None:
        if 0 in shape:
            return
        (rows, cols), (forms, arrays) = shape, _describe(operands, shape)
        grid = Grid(rows, cols, -(-THREAD_ITEMS // cols), cols)
        self._run(("elementwise", formula, forms), grid, arrays, rows * cols // THREAD_ITEMS)

    def product(self, a: Buffer, b: Buffer, formula: Callable[..., None], *operands: Any) -> None:
        """Call `formula(a @ b, *operands)`."""
        (rows, depth), cols, target = a.shape, b.shape[1], self.target
        words, threads = -(-depth * a.itemsize // WORD), rows * depth * cols // THREAD_PRODUCTS
        tasks = TASKS_PER_THREAD * self._threads if self._threads > 1 else 1
        width = _rounded(min(BLOCK_BYTES // (words * WORD), cols // tasks), target.cols)
        height = _rounded(max(LEAST_ROWS, -(-rows // -(-tasks * width // cols))), target.rows)
        block_bytes, strip_bytes = width * words * WORD, target.rows * words * WORD
        if (size := self._threads * block_bytes + -(-rows // target.rows) * strip_bytes) > self._size:
            self._reserve(size)
        strips = [self._scratch + self._threads * block_bytes, words]
        layout, factor = _factor(a.T)
        grid = Grid(rows, 1, _rounded(THREAD_ITEMS // words, 16), 1)
        self._run(("strips", layout), grid, [*factor, *strips], rows * words // THREAD_ITEMS)
        (layout, factor), (forms, arrays) = _factor(b), _describe(operands, (rows, cols))
        grid, arguments = Grid(rows, cols, height, width), [*factor, *strips, *arrays]
        self._run(("product", layout, formula, forms), grid, arguments, threads, block_bytes)

    def _run(
        self, kind: tuple[Any, ...], grid: Grid, arguments: list[int], threads: int, room: int = 0
    ) -> None:
        tasks = -(-grid.rows // grid.block_rows) * -(-grid.cols // grid.block_cols)
        threads = max(1, min(threads, self._threads, tasks))
        self._crew.run(_kernel(self.target, *kind), [*grid, *arguments], tasks, threads, self._scratch, room)

    def _reserve(self, size: int) -> None:
        """NumPy asks for huge pages for so large an array. On those, no two lines of a block collide."""
        self._size = _rounded(size, HUGE_PAGE) + HUGE_PAGE
        self._memory = np.empty(self._size + HUGE_PAGE, np.uint8)
        self._scratch = _rounded(self._memory.ctypes.data, HUGE_PAGE)


@cache
def _kernel(target: Target, name: str, *constants: Any) -> int:
    def write() -> Any:
        from kaldi_dbn.backend.cpu import kernels

        return getattr(kernels, name)(target, *constants)

    return load(target, name, [getattr(each, "__qualname__", each) for each in constants], write)("task")


def _rounded(size: int, multiple: int) -> int:
    return max(1, -(-size // multiple)) * multiple


def _factor(matrix: Buffer) -> tuple[Layout, Factor]:
    (down, across), size = matrix.strides, matrix.itemsize
    runs_in_depth = across != size and matrix.shape[1] > 1
    assert not runs_in_depth or down == size or len(matrix) == 1, "a factor's items must lie side by side"
    pitch = across if runs_in_depth else down
    return Layout(matrix.dtype, runs_in_depth), Factor(matrix.ctypes.data, pitch, *matrix.shape)


def _describe(operands: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[tuple[Any, ...], list[int]]:
    """Return the operands with a form in each array's place, and the arrays' addresses and pitches."""
    arguments: list[int] = []

    def form(array: Buffer) -> Form:
        (rows, cols), (pitch, step) = array.shape, array.strides
        assert rows in (1, shape[0]) and (cols == 1 or (cols, step) == (shape[1], array.itemsize))
        arguments.extend((array.ctypes.data, pitch if rows > 1 else 0))
        return Form(array.dtype, cols < shape[1])

    return replace_leaves(operands, np.ndarray, form), arguments
