"""Rearranging a factor into the panels that tiles read from one end to the other."""

from typing import Any

import numpy as np
from llvmlite import ir

from kaldi_dbn.backend import bf16
from kaldi_dbn.backend.native.code import Code
from kaldi_dbn.backend.native.jobs import WORD, Factor, Layout
from kaldi_dbn.backend.native.lanes import INT32, Lanes

RUNS_AHEAD = 16  # how far loads are prefetched


class Packer:
    """A panel is `factor.words` lines of `width` words. Past the factor's edges, it holds zeros."""

    def __init__(self, code: Code, factor: Factor, layout: Layout, width: int, most_lanes: int) -> None:
        self._code, self._factor, self._layout = code, factor, layout
        self._width, self._lanes, self._per_word = width, min(width, most_lanes), 1 + layout.in_pairs

    def pack(self, start: Lanes, stop: Lanes, out: Lanes) -> None:
        """Write the panels of these columns. The loops follow the order in which the factor lies."""
        code, lanes, width, words = self._code, self._lanes, self._width, self._factor.words
        padded = (stop - start + width - 1) // width * width

        def place(word: Lanes, col: Lanes) -> Any:
            return out + ((col // width * words + word) * width + col % width) * WORD

        if self._layout.runs_in_depth:
            for col in code.range(0, padded, lanes):
                for word in code.range(0, words, lanes):
                    self._transpose_square(word, start + col, place(word, col))
        else:
            for word in code.range(0, words):
                for col in code.range(0, padded, lanes):
                    self._copy_line(word, start + col, place(word, col))

    def _transpose_square(self, word: Lanes, col: Lanes, out: Lanes) -> None:
        factor, lanes, first = self._factor, self._lanes, word * self._per_word
        items, words = lanes * self._per_word, ir.VectorType(INT32, lanes)
        for is_whole in self._code.cases((factor.width >= col + lanes) & (factor.depth >= first + items)):
            counts = [(factor.depth - first) * (col + i < factor.width) for i in range(lanes)]
            runs = [self._run(col + i, first, items, None if is_whole else counts[i]) for i in range(lanes)]
            lines = [Lanes(run.builder, run.builder.bitcast(run.value, words), np.uint32) for run in runs]
            for i, line in enumerate(_transposed(lines)):
                count = None if is_whole else lanes * (word + i < factor.words)
                self._code.store(out + i * self._width * WORD, line, count)

    def _copy_line(self, word: Lanes, col: Lanes, out: Lanes) -> None:
        factor, lanes, rows = self._factor, self._lanes, range(self._per_word)
        first = word * self._per_word
        for is_whole in self._code.cases((factor.width >= col + lanes) & (factor.depth > first + rows[-1])):
            counts = [(factor.width - col) * (first + i < factor.depth) for i in rows]
            low, *high = (self._run(first + i, col, lanes, None if is_whole else counts[i]) for i in rows)
            self._code.store(out, high[0].astype(np.uint32) << 16 | low if high else low)

    def _run(self, number: Lanes, first: Lanes, items: int, count: Lanes | None) -> Any:
        """Load neighbours. Unless they stay in pairs, bf16 numbers are widened."""
        dtype, pitch = self._layout.dtype, self._factor.pitch
        address = self._factor.address + number * pitch + first * dtype.itemsize
        self._code.prefetch(address + RUNS_AHEAD * pitch)
        run: Any = self._code.load(address, dtype, items, count)
        return bf16.widen(run) if dtype == bf16.BF16 and not self._layout.in_pairs else run


def _transposed(lines: list[Lanes]) -> list[Lanes]:
    """Each round of interleaving moves one bit of a word's line number into its lane number."""
    half = len(lines) // 2
    picks = [[start + i // 2 + i % 2 * 2 * half for i in range(2 * half)] for start in (0, half)]
    for _ in range(half.bit_length()):
        lines = [lines[i].shuffled(lines[half + i], each) for i in range(half) for each in picks]
    return lines
