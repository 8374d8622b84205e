"""The compiled loops. Each is a module with the function `task(arguments, number, scratch)`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from operator import mul
from typing import Any

import numpy as np
from llvmlite import ir

from kaldi_dbn.backend.bf16 import FP32
from kaldi_dbn.backend.native.code import Code
from kaldi_dbn.backend.native.jobs import CACHE_LINE, WORD, Factor, Form, Grid, Layout, replace_leaves
from kaldi_dbn.backend.native.lanes import Lanes
from kaldi_dbn.backend.native.packer import Packer
from kaldi_dbn.backend.native.target import Target
from kaldi_dbn.backend.native.tile import Tile

LEFT_BYTES_AHEAD = 4096  # for a left factor that has dropped out of the caches


class Task(Code):
    """Works on the block of a `Grid` from `top` to `bottom` and from `left` to `right`."""

    def __init__(self, target: Target) -> None:
        super().__init__(Code.start_function(ir.Module(), "task", 3))
        arguments, number, self.scratch = self.parameters()
        self.target, self._arguments = target, (self.load(arguments + 8 * i, np.int64) for i in count())
        rows, cols, height, width = Grid(*self.take(len(Grid._fields)))
        across = (cols + width - 1) // width
        self.top, self.left = number // across * height, number % across * width
        self.bottom, self.right = np.minimum(self.top + height, rows), np.minimum(self.left + width, cols)

    def take(self, arguments: int) -> list[Lanes]:
        return list(islice(self._arguments, arguments))

    def finish(self) -> Any:
        self.builder.ret_void()
        return self.builder.module


class Formula:
    """A function of NumPy arrays, whose addresses and pitches are the task's next arguments."""

    def __init__(self, task: Task, function: Callable[..., None], forms: tuple[Any, ...]) -> None:
        self._task, self._function, self._forms = task, function, forms
        self._arrays: list[tuple[Form, list[Lanes]]] = []
        replace_leaves(forms, Form, lambda form: self._arrays.append((form, task.take(form.axes))))

    def apply(self, index: Sequence[Lanes], col: Lanes, *sums: Lanes) -> None:
        """Load a vector of each array, call the function, and store those that it has changed."""
        task, width = self._task, self._task.target.lanes
        for is_whole in task.cases(task.right - col >= width):
            limit, places = None if is_whole else task.right - col, list(self._places(index, col))
            operands = [
                task.load(place, dtype).spread(width) if is_column else task.load(place, dtype, width, limit)
                for (dtype, _, is_column), place in places
            ]
            loaded = [each.register.value for each in operands]
            arguments = replace_leaves(self._forms, Form, partial(next, iter(operands)))
            self._function(*(each.astype(FP32) for each in sums), *arguments)
            for operand, before, (_, place) in zip(operands, loaded, places, strict=True):
                if operand.register.value is not before:
                    task.store(place, operand, limit)

    def prefetch(self, row: Lanes, left: Lanes, cols: int) -> None:
        for (dtype, _, is_column), place in self._places([row], left):
            for offset in range(0, 0 if is_column else cols * dtype.itemsize + 1, CACHE_LINE):
                self._task.prefetch(place + offset)

    def _places(self, index: Sequence[Lanes], col: Lanes) -> Iterator[tuple[Form, Lanes]]:
        for form, (address, *pitches) in self._arrays:
            start = sum(map(mul, index, pitches), address)
            yield form, start if form.is_column else start + col * form.dtype.itemsize


def elementwise(target: Target, function: Callable[..., None], forms: tuple[Any, ...]) -> Any:
    """For arrays of rows by columns, or of rows by blocks by columns."""
    task = Task(target)
    (blocks,), formula = task.take(1), Formula(task, function, forms)
    for row in task.range(task.top, task.bottom):
        for block in task.range(0, blocks):
            for col in task.range(task.left, task.right, target.lanes):
                formula.apply([row, block], col)
    return task.finish()


def panels(target: Target, layout: Layout, width: int) -> Any:
    """Packs a whole factor."""
    task = Task(target)
    factor, (packed,) = Factor(*task.take(len(Factor._fields))), task.take(1)
    packer = Packer(task, factor, layout, width, target.lanes)
    packer.pack(task.left, task.right, packed + task.left * factor.words * WORD)
    return task.finish()


def product(target: Target, layout: Layout, function: Callable[..., None], forms: tuple[Any, ...]) -> Any:
    """Packs a block of the right factor, which stays in the cache while the left one's panels pass by."""
    task, height, width = Task(target), target.rows, target.cols
    factor, (packed,) = Factor(*task.take(len(Factor._fields))), task.take(1)
    formula, sums, words = Formula(task, function, forms), task.room(height * width * WORD), factor.words
    Packer(task, factor, layout, width, target.lanes).pack(task.left, task.right, task.scratch)
    for top in task.range(task.top, task.bottom, height):
        for left in task.range(task.left, task.right, width):
            bottom, right = np.minimum(top + height, task.bottom), np.minimum(left + width, task.right)
            for row in task.range(top, bottom):
                formula.prefetch(row, left, width)
            a, b = packed + top * words * WORD, task.scratch + (left - task.left) * words * WORD
            tile = Tile(task, target, height, layout.in_pairs)
            for word in task.range(0, words):
                factors = [a + (word * height + i) * WORD for i in range(height)]
                task.prefetch(factors[0] + LEFT_BYTES_AHEAD)
                tile.add(factors, b + word * width * WORD)
            tile.store(sums, width * WORD)
            for row in task.range(top, bottom):
                for col in task.range(left, right, target.lanes):
                    place = sums + ((row - top) * width + col - left) * WORD
                    formula.apply([row], col, task.load(place, FP32, target.lanes))
    return task.finish()
