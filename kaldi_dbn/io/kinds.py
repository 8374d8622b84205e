"""What a table can hold."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.io import compressed, posterior, text
from kaldi_dbn.io.inputs import Input, excerpt
from kaldi_dbn.io.objects import BINARY_HEADER, CELL, ObjectReader

_FLOAT = np.dtype(np.float32)
_HEADER_BYTES, _MOST_LAYOUTS = 15, 1 << 15
_LAYOUTS: dict[bytes, tuple[tuple[int, ...], int]] = {}  # the shape and bytes after each plain header so far
_PLAIN_HEADER = re.compile(BINARY_HEADER + b"FM .{10}", re.DOTALL)
_COMPRESSED_OPENING = re.compile(BINARY_HEADER + b"(%s) " % b"|".join(compressed.TOKENS))


@dataclass(frozen=True)
class Kind[T]:
    """Reads values in two steps, since a NumPy call takes as long to start as a short entry should in all.

    `cut` consumes one value, with as little work as finds its end. `finish` makes the values of many such
    pieces. Its errors name no file: the table then tries the pieces one by one, and names the culprit.
    """

    cut: Callable[[Input], Any]
    finish: Callable[[list[Any]], list[T]] = list


def _cut_matrix(stream: Input) -> NDArray[np.float32] | compressed.Compressed:
    """Return a plain matrix as a read-only, maybe unaligned view of the buffer."""
    data, at = stream.data, stream.at
    header = data[at : at + _HEADER_BYTES]
    if layout := _LAYOUTS.get(header):
        shape, size = layout
        if at + size > len(data):  # `claim`, without the call: for short utterances that shows
            stream.require(size)
            data, at = stream.data, stream.at
        stream.at = at + size
        return np.ndarray(shape, _FLOAT, data, at + _HEADER_BYTES)
    if found := _COMPRESSED_OPENING.match(header):
        stream.at += found.end()
        return compressed.cut(stream, found[1])
    matrix = ObjectReader(stream).matrix()
    if matrix.size and _PLAIN_HEADER.fullmatch(header) and len(_LAYOUTS) < _MOST_LAYOUTS:
        _LAYOUTS[header] = matrix.shape, _HEADER_BYTES + matrix.nbytes
    return matrix


def _read_vector(stream: Input) -> NDArray[np.float32]:
    return ObjectReader(stream).vector()


def _read_scalar(stream: Input) -> float:
    reader = ObjectReader(stream)
    if reader.binary:
        return reader.real()
    words = stream.readline().split()
    if len(words) != 1:
        raise stream.error(f"expected one number, but found {excerpt(b' '.join(words))}")
    return float(text.parse_reals(stream.error, words)[0])


def _read_int_vector(stream: Input) -> NDArray[np.int32]:
    reader = ObjectReader(stream)
    if not reader.binary:
        return text.parse_integers(stream.error, stream.readline().split())
    cells = np.frombuffer(stream.read(CELL.itemsize * reader.count()), CELL)
    if cells["size"].tobytes() != b"\4" * len(cells):
        raise stream.error("a vector of integers is damaged")
    return cells["value"].copy()


MATRIX = Kind(_cut_matrix, compressed.expand)
VECTOR = Kind[NDArray[np.float32]](_read_vector)
SCALAR = Kind[float](_read_scalar)
INT_VECTOR = Kind[NDArray[np.int32]](_read_int_vector)
POSTERIOR = Kind(posterior.cut, posterior.parse)
