"""The compiled loops. Each module has the function `task(arguments, number, scratch)`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from llvmlite import ir

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.cpu.code import Code
from kaldi_dbn.backend.cpu.jobs import WORD, Factor, Form, Grid, Layout, replace_leaves
from kaldi_dbn.backend.cpu.lanes import Lanes, intrinsic, multiply_add
from kaldi_dbn.backend.cpu.target import Target

CACHE_LINE = 64


class Task(Code):
    """Works on the block from `top` to `bottom` and from `left` to `right`."""

    def __init__(self, target: Target) -> None:
        super().__init__(ir.Module(), "task", 3)
        arguments, number, self.scratch = self.parameters
        self.target, self._arguments = target, (self.load(arguments + 8 * i, np.int64) for i in count())
        rows, cols, height, width = Grid(*self.take(4))
        across = (cols + width - 1) // width
        self.top, self.left = number // across * height, number % across * width
        self.bottom, self.right = np.minimum(self.top + height, rows), np.minimum(self.left + width, cols)

    def take(self, arguments: int) -> list[Lanes]:
        return list(islice(self._arguments, arguments))

    def finish(self) -> Any:
        self.builder.ret_void()
        return self.builder.module


class Formula:
    """A function of `formulas`, whose arrays are the task's next arguments."""

    def __init__(self, task: Task, function: Callable[..., None], forms: tuple[Any, ...]) -> None:
        self._task, self._function, self._forms = task, function, forms
        self._arrays: list[tuple[Any, ...]] = []
        replace_leaves(forms, Form, lambda form: self._arrays.append((*form, *task.take(2))))

    def places(self, row: Any, col: Any) -> Iterator[tuple[np.dtype[Any], bool, Lanes]]:
        for dtype, is_column, address, pitch in self._arrays:
            yield dtype, is_column, address + row * pitch + col * (0 if is_column else dtype.itemsize)

    def apply(self, row: Lanes, col: Lanes, *sums: Lanes) -> None:
        """Load a vector of each array, call the function, and store those that it has changed."""
        task, width = self._task, self._task.target.lanes
        for is_whole in task.cases(task.right - col >= width):
            limit, places = None if is_whole else task.right - col, list(self.places(row, col))
            operands = [
                task.load(place, dtype).spread(width) if is_column else task.load(place, dtype, width, limit)
                for dtype, is_column, place in places
            ]
            loaded = [each.register.value for each in operands]
            arguments = replace_leaves(self._forms, Form, partial(next, iter(operands)))
            self._function(*(each.astype(FP32) for each in sums), *arguments)
            for operand, before, (*_, place) in zip(operands, loaded, places, strict=True):
                if operand.register.value is not before:
                    task.store(place, operand, limit)


def elementwise(target: Target, function: Callable[..., None], forms: tuple[Any, ...]) -> Any:
    task = Task(target)
    formula = Formula(task, function, forms)
    for row in task.range(task.top, task.bottom):
        for col in task.range(task.left, task.right, target.lanes):
            formula.apply(row, col)
    return task.finish()


def strips(target: Target, layout: Layout) -> Any:
    """Packs a product's left factor, transposed, into panels as wide as a tile is high."""
    task = Task(target)
    factor, (packed, words) = Factor(*task.take(4)), task.take(2)
    pack(task, factor, layout, task.top, task.bottom, target.rows, words, packed + task.top * words * WORD)
    return task.finish()


def product(target: Target, layout: Layout, function: Callable[..., None], forms: tuple[Any, ...]) -> Any:
    """Packs a block of the right factor, which stays in the cache while the strips pass by."""
    task = Task(target)
    factor, (packed, words) = Factor(*task.take(4)), task.take(2)
    formula, tile = Formula(task, function, forms), task.room(target.rows * target.cols * WORD)
    pack(task, factor, layout, task.left, task.right, target.cols, words, task.scratch)
    for top in task.range(task.top, task.bottom, target.rows):
        for left in task.range(task.left, task.right, target.cols):
            bottom, right = (
                np.minimum(top + target.rows, task.bottom),
                np.minimum(left + target.cols, task.right),
            )
            for row in task.range(top, bottom):
                for dtype, is_column, place in formula.places(row, left):
                    for offset in range(0, 0 if is_column else target.cols * dtype.itemsize + 1, CACHE_LINE):
                        task.prefetch(place + offset)
            strip, panel = packed + top * words * WORD, task.scratch + (left - task.left) * words * WORD
            rows = [strip + WORD * row for row in range(target.rows)]
            sums = sum_tile(task, target, layout.dtype, rows, target.rows * WORD, panel, words)
            for index, total in enumerate(sums):
                task.store(tile + index * target.lanes * WORD, total)
            for row in task.range(top, bottom):
                for col in task.range(left, right, target.lanes):
                    place = tile + ((row - top) * target.cols + col - left) * WORD
                    formula.apply(row, col, task.load(place, FP32, target.lanes))
    return task.finish()


def sum_tile(
    code: Code,
    target: Target,
    dtype: np.dtype[Any],
    rows: Sequence[Lanes],
    step: int,
    panel: Lanes,
    words: Any,
) -> list[Lanes]:
    """Return, row by row, the products with a panel of the rows at these addresses, summed in order."""
    lanes, add = target.lanes, add_pairs if dtype == BF16 else multiply_add
    sums = [[code.variable(code.number(0.0, FP32, lanes)) for _ in range(target.vectors)] for _ in rows]
    for word in code.range(0, words):
        line = panel + word * (target.cols * WORD)
        weights = [code.load(line + col * WORD, FP32, lanes) for col in range(0, target.cols, lanes)]
        for row, totals in zip(rows, sums, strict=True):
            factor = code.load(row + word * step, FP32).spread(lanes)
            for vector, total in zip(weights, totals, strict=True):
                total.set(add(vector, factor, total.get()))
    return [total.get() for totals in sums for total in totals]


class BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


PAIRS = ir.VectorType(BFloat(), 32)


def add_pairs(a: Lanes, b: Lanes, total: Lanes) -> Lanes:
    pairs = (a.code.bitcast(each.value, PAIRS) for each in (a, b))
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return Lanes(a.code, intrinsic(a.code, name, total.value.type, total.value, *pairs), FP32)


def pack(
    task: Task,
    factor: Factor,
    layout: Layout,
    start: Lanes,
    stop: Lanes,
    width: int,
    words: Lanes,
    out: Lanes,
) -> None:
    """Write a factor's columns from `start` on as panels of `words` by `width`, padded with zeros."""
    lanes, size = min(width, task.target.lanes), layout.dtype.itemsize
    per_word, panels = WORD // size, (stop - start + width - 1) // width

    def run(line: Lanes, lines: Lanes, first: Lanes, length: Lanes, items: int, is_whole: bool) -> Lanes:
        limit = None if is_whole else (length - first) * (line < lines)
        return task.load(factor.address + line * factor.pitch + first * size, f"u{size}", items, limit)

    def place(word: Lanes, panel: Lanes, offset: Lanes) -> Lanes:
        address: Lanes = out + ((panel * words + word) * width + offset) * WORD
        return address

    if layout.runs_in_depth:
        for panel in task.range(0, panels):
            for offset in task.range(0, width, lanes):
                col = start + panel * width + offset
                for word in task.range(0, words, lanes):
                    first, items = word * per_word, lanes * per_word
                    for whole in task.cases((factor.width >= col + lanes) & (factor.depth >= first + items)):
                        runs = [
                            run(col + i, factor.width, first, factor.depth, items, whole)
                            for i in range(lanes)
                        ]
                        for i, line in enumerate(transposed([as_words(each) for each in runs])):
                            task.store(
                                place(word + i, panel, offset),
                                line,
                                None if whole else (word + i < words) * lanes,
                            )
        return
    for word in task.range(0, words):
        for panel in task.range(0, panels):
            for offset in task.range(0, width, lanes):
                col, first = start + panel * width + offset, word * per_word
                for whole in task.cases((factor.width >= col + lanes) & (factor.depth >= first + per_word)):
                    runs = [
                        run(first + i, factor.depth, col, factor.width, lanes, whole) for i in range(per_word)
                    ]
                    line = runs[0] if per_word == 1 else runs[1].astype(np.uint32) << 16 | runs[0]
                    task.store(place(word, panel, offset), line)


def as_words(run: Lanes) -> Lanes:
    words = ir.VectorType(ir.IntType(32), run.width * run.dtype.itemsize // WORD)
    return Lanes(run.code, run.code.bitcast(run.value, words), np.uint32)


def transposed(lines: list[Lanes]) -> list[Lanes]:
    """Each round of interleaving moves one bit of a word's line number into its lane number."""
    half = len(lines) // 2
    picks = [[start + i // 2 + i % 2 * 2 * half for i in range(2 * half)] for start in (0, half)]
    for _ in range(half.bit_length()):
        lines = [lines[i].shuffled(lines[half + i], each) for i in range(half) for each in picks]
    return lines
