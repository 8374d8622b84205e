"""Kaldi's Posterior: for each frame, a short list of ids with weights.

In binary, every number is a cell that starts with the byte 4: the count of frames, then each frame's count
of pairs and its pairs. No key starts with that byte, so an entry ends where the cells do.
"""

import functools
import re
from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.inputs import Input, excerpt
from kaldi_dbn.io.objects import BINARY_HEADER, CELL, ObjectReader
from kaldi_dbn.io.text_posterior import ALIGNMENTS, parse_lines

_DAMAGED = "expected posteriors in single precision, but the data is damaged or of another kind"
_BINARY_OPENING = BINARY_HEADER + b"\4"
_INT32, _FLOAT = np.dtype(np.int32), np.dtype(np.float32)
_SIZE_BYTES = re.compile(b"\4*+")
_LEAST_WEIGHT_BITS = 1 << 24  # 2e-38 as a float, and more than any id or count
_WORTH_READING_ON = 16 << 20  # to find the end of the cells, before the counts are followed
_TEXT = b" "  # starts a line's piece, as no cell does


class Posterior(NamedTuple):
    """Frame t owns the next `counts[t]` of the `ids`, which all differ, and of their `values`."""

    counts: NDArray[np.int32]
    ids: NDArray[np.int32]
    values: NDArray[np.float32]


@functools.lru_cache(maxsize=8192)
def ones(length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return read-only ones, whose memory the targets of a whole corpus share."""
    if length.bit_count() > 1:
        return ones(1 << length.bit_length(), dtype)[:length]
    array = np.ones(length, dtype)
    array.flags.writeable = False
    return array


def cut(stream: Input) -> bytes:
    """Consume an entry, and return its cells or its line."""
    data, at = stream.data, stream.at
    if data.startswith(_BINARY_OPENING, at):
        stream.at = at = at + 2
        if (end := _end_of_cells(data, at)) < len(data):
            stream.at = end
            return data[at:end]
    elif data.startswith(b"[", at) or not ObjectReader(stream).binary:
        return _TEXT + stream.readline()
    elif stream.peek() not in (b"\4", b""):
        raise stream.error(f"expected posteriors, but found {excerpt(stream.peek(2))}")
    return stream.read(_await_cells(stream))


def _end_of_cells(data: bytes, at: int) -> int:
    reach = 128
    while True:
        found = _SIZE_BYTES.match(data[at : at + 5 * reach : 5])
        assert found
        at += 5 * (cells := found.end())
        if cells < reach:
            return at
        reach = 2048


def _await_cells(stream: Input) -> int:
    """Buffer an entry, and return its size. Its sender may wait, so no byte past its end is waited for."""
    stream.require(CELL.itemsize)
    while True:
        size, held = _end_of_cells(stream.data, stream.at) - stream.at, len(stream.data) - stream.at
        if size < held:
            return size
        if held < _WORTH_READING_ON and stream.has_more() and stream.fill(held + 1):
            continue
        words = np.ndarray(held // 5, CELL, stream.data, stream.at)["value"]
        needed = CELL.itemsize * _least_words(words)
        if needed <= held:
            return max(needed, size)
        if not stream.fill(held + 1) and size == held and words[0] == len(words) - 1:
            raise stream.error(ALIGNMENTS)
        stream.require(needed)


def _least_words(words: NDArray[np.int32]) -> int:
    """Return how long an entry that starts so is at least."""
    frames = max(0, int(words[0]))
    if ((counts := words[1::3][:frames]) == 1).all():
        return 1 + 2 * len(counts) + frames
    ends = _frame_ends(words[1:], frames)
    return 1 + ends[-1] + frames - len(ends)


def _frame_ends(words: NDArray[np.int32], frames: int) -> list[int]:
    """Follow the counts of pairs for that many frames, or until they lead out of `words`."""
    strides, at = (2 * words.astype(np.uint32).astype(np.intp) + 1).data, 0
    ends: list[int] = []
    with suppress(IndexError):
        ends.extend(at := at + strides[at] for _ in range(frames))
    return ends


def parse(pieces: list[bytes]) -> list[Posterior]:
    posteriors: list[Posterior] = []
    for first, alike in groupby(pieces, itemgetter(0)):
        frames, counts, ids, values = (parse_lines if first == _TEXT[0] else _parse_cells)(list(alike))
        posteriors += _split(_without_repeats(Posterior(counts, ids, values)), frames)
    return posteriors


def _parse_cells(
    pieces: list[bytes],
) -> tuple[list[int], NDArray[np.int32], NDArray[np.int32], NDArray[np.float32]]:
    frames = _values([piece[:5] for piece in pieces]).astype(np.intp)
    words = _values([piece[5:] for piece in pieces])
    sizes = np.fromiter(map(len, pieces), np.intp, len(pieces)) // 5 - 1
    if frames.min() < 0:
        raise KaldiError(f"the length {frames.min()} is negative")
    if (sizes == 3 * frames).all() and (words[::3] == 1).all():
        ids, values = words[1::3].copy(), words[2::3].view(_FLOAT)
        values = ones(len(ids), _FLOAT) if (values == 1).all() else values.copy()
        return frames.tolist(), ones(len(ids), _INT32), ids, values
    words = words.copy()
    edges = _frame_edges(words, int(frames.sum()))
    if len(edges) <= frames.sum() or (edges[frames.cumsum()] != sizes.cumsum()).any():
        raise KaldiError(ALIGNMENTS if (sizes == frames).all() else _DAMAGED)
    in_pair = np.ones(len(words), bool)
    in_pair[edges[:-1]] = False
    ids, values = words.compress(in_pair).reshape(-1, 2).T.copy()
    return frames.tolist(), words.take(edges[:-1]), ids, values.view(_FLOAT)


def _frame_edges(words: NDArray[np.int32], frames: int) -> NDArray[np.intp]:
    """Guess that the large words are the weights, and follow the counts only if those disagree."""
    is_weight = np.zeros(len(words) + 2, bool)
    is_weight[:-2] = words.view(np.uint32) >= _LEAST_WEIGHT_BITS
    edges = np.flatnonzero(~(is_weight[:-1] | is_weight[1:]))
    if edges[0] == 0 and (edges[1:] - edges[:-1] == 2 * words.take(edges[:-1]) + 1).all():
        return edges
    return np.array([0, *_frame_ends(words, frames)], np.intp)


def _values(cells: list[bytes]) -> NDArray[np.int32]:
    return np.frombuffer(b"".join(cells), CELL)["value"]


def _split(whole: Posterior, frames: list[int]) -> list[Posterior]:
    counts, ids, values = whole
    edges = np.cumsum([0, *frames])
    offsets = np.concatenate([[0], counts.cumsum()]).take(edges)
    return [
        Posterior(counts[first:last], ids[start:end], values[start:end])
        for (first, last), (start, end) in zip(
            pairwise(edges.tolist()), pairwise(offsets.tolist()), strict=True
        )
    ]


def _without_repeats(posterior: Posterior) -> Posterior:
    """Keep only the last value of an id that a frame repeats."""
    counts, ids, values = posterior
    if not len(ids) or counts[counts.argmax()] == 1:
        return posterior
    frame_of = np.arange(len(counts)).repeat(counts)
    keys = (frame_of << 32) + ids
    ordered = np.sort(keys)
    if not np.count_nonzero(ordered[1:] == ordered[:-1]):
        return posterior
    kept = np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])
    return Posterior(
        np.bincount(frame_of[kept], minlength=len(counts)).astype(np.int32), ids[kept], values[kept]
    )
