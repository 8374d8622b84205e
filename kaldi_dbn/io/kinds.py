"""What a table can hold."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.io import compressed, posterior, text
from kaldi_dbn.io.inputs import Input, excerpt
from kaldi_dbn.io.objects import BINARY_HEADER, CELL, ObjectReader

T = TypeVar("T")

_FLOAT = np.dtype(np.float32)
PLAIN_HEADER, PLAIN_OPENING = struct.Struct("<6siBi"), BINARY_HEADER + b"FM \4"  # of a matrix of floats
_HEADER_BYTES, _unpack_header = PLAIN_HEADER.size, PLAIN_HEADER.unpack_from


@dataclass(frozen=True)
class Kind(Generic[T]):
    """Reads values in two steps, since a NumPy call takes as long to start as a short entry should in all.

    `cut` consumes one value, with as little work as finds its end. `finish` makes the values of many such
    pieces. Its errors name no file: the table then tries the pieces one by one, and names the culprit.
    """

    cut: Callable[[Input], Any]
    finish: Callable[[list[Any]], list[T]] = list


def _cut_matrix(stream: Input) -> NDArray[np.float32] | compressed.Compressed:
    """Return a plain matrix as a read-only, maybe unaligned view of the buffer."""
    data, at = stream.data, stream.at
    if (start := at + _HEADER_BYTES) <= len(data):
        opening, rows, column_size, columns = _unpack_header(data, at)
        if opening == PLAIN_OPENING and column_size == 4 and rows > 0 and columns > 0:
            if (end := start + 4 * rows * columns) > len(data):
                stream.require(end - at)
                return _cut_matrix(stream)
            stream.at = end
            return np.ndarray((rows, columns), _FLOAT, data, start)
        if (
            opening.startswith(BINARY_HEADER)
            and (token := opening[2:].partition(b" ")[0]) in compressed.TOKENS
        ):
            stream.at += len(token) + 3
            return compressed.cut(stream, token)
    return ObjectReader(stream).matrix()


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
