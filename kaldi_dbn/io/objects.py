"""Kaldi's tokens, scalars, vectors and matrices, in binary and text."""

import re
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.io import compressed, text
from kaldi_dbn.io.inputs import Input, decode, encode, excerpt
from kaldi_dbn.io.streams import open_input

BINARY_HEADER = b"\0B"
CELL = np.dtype([("size", "u1"), ("value", "<i4")])  # a binary int32, after the byte that gives its size

_WORD = re.compile(rb"\s*+(\S{0,256}+)")
_INTEGER = struct.Struct("<Bi")
_SHAPE = struct.Struct("<BiBi")
_REALS = {4: struct.Struct("<f"), 8: struct.Struct("<d")}
_MATRIX_TYPES: dict[bytes, np.dtype[Any]] = {b"FM": np.dtype("<f4"), b"DM": np.dtype("<f8")}
_VECTOR_TYPES: dict[bytes, np.dtype[Any]] = {b"FV": np.dtype("<f4"), b"DV": np.dtype("<f8")}


class ObjectReader:
    """Reads the parts of one object, such as a model or a table's entry, after its optional header."""

    def __init__(self, stream: Input) -> None:
        self.input = stream
        self.name = stream.name
        self.binary = stream.peek() == b"\0"
        if not self.binary:
            stream.skip_byte_order_mark()
        elif (header := stream.read(2)) != BINARY_HEADER:
            raise stream.error(f"expected a Kaldi object, but found {excerpt(header)}")

    def token(self) -> str:
        return decode(self._word("a token"))

    def peek_token(self) -> str:
        """Return what `token` would, without consuming it; "" at the end."""
        return decode(self.input.scan(_WORD)[1])

    def integer(self) -> int:
        if not self.binary:
            return int(text.parse_integers(self.input.error, [self._word("an integer")])[0])
        cell = self.input.read(_INTEGER.size)
        size, value = _INTEGER.unpack(cell)
        if size != 4:
            raise self.input.error(f"expected a binary integer, but found {excerpt(cell)}")
        return int(value)

    def count(self) -> int:
        """Read an integer that is a length."""
        count = self.integer()
        if count < 0:
            raise self.input.error(f"the length {count} is negative")
        return count

    def real(self) -> float:
        if not self.binary:
            return float(text.parse_reals(self.input.error, [self._word("a number")])[0])
        size = self.input.read(1)
        if size[0] not in _REALS:
            raise self.input.error(f"expected a binary number, but found {excerpt(size)}")
        return float(_REALS[size[0]].unpack(self.input.read(size[0]))[0])

    def integers(self) -> list[int]:
        """Read a model's list of integers."""
        if self.binary:
            return [value for (value,) in struct.iter_unpack("<i", self.input.read(4 * self.count()))]
        values: list[int] = []
        text.open_bracket(self.input, "a list of integers")
        closed = False
        while not closed:
            lines, closed = text.read_bracketed_lines(self.input)
            values += text.parse_integers(self.input.error, lines.split()).tolist()
        return values

    def vector(self, dtype: type[np.floating[Any]] = np.float32) -> NDArray[Any]:
        if not self.binary:
            rows = text.read_rows(self.input, dtype, "a vector")
            if len(rows) > 1:
                raise self.input.error(f"expected a vector on one line, but found {len(rows)} lines")
            return rows.ravel()
        token = self._word("a vector")
        if token not in _VECTOR_TYPES:
            raise self.input.error(f"expected a vector, but found {_describe(token)}")
        stored, length = _VECTOR_TYPES[token], self.count()
        return _converted(
            self.input.read_into(length * stored.itemsize, lambda: np.empty(length, stored)), dtype
        )

    def matrix(self, dtype: type[np.floating[Any]] = np.float32) -> NDArray[Any]:
        """Read a matrix in any of its forms into an array of its own."""
        stream = self.input
        if not self.binary:
            return text.read_rows(stream, dtype, "a matrix")
        token = self._word("a matrix")
        if token in compressed.TOKENS:
            return compressed.expand([compressed.cut(stream, token)])[0].astype(dtype, copy=False)
        if token not in _MATRIX_TYPES:
            raise stream.error(f"expected a matrix, but found {_describe(token)}")
        stored = _MATRIX_TYPES[token]
        row_size, rows, column_size, columns = _SHAPE.unpack(stream.read(_SHAPE.size))
        if row_size != 4 or column_size != 4 or rows < 0 or columns < 0:
            raise stream.error(f"a matrix has a damaged header (size {rows} x {columns})")
        shape = rows if columns else 0, columns
        return _converted(
            stream.read_into(rows * columns * stored.itemsize, lambda: np.empty(shape, stored)), dtype
        )

    def _word(self, what: str) -> bytes:
        stream = self.input
        found = stream.scan(_WORD)
        if not found[1]:
            raise stream.error(f"cut short: expected {what}")
        stream.at = found.end()
        if self.binary:
            stream.claim(1)
        return found[1]


def _converted(array: NDArray[Any], dtype: type[np.floating[Any]]) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _describe(token: bytes) -> str:
    if token in _VECTOR_TYPES:
        return "a vector"
    if token in _MATRIX_TYPES or token in compressed.TOKENS:
        return "a matrix"
    return "integers or posteriors" if token.startswith(b"\4") else excerpt(token)


class ObjectWriter:
    """Writes the parts of one object, byte for byte as Kaldi does. Arrays of float64 stay doubles."""

    def __init__(self, file: BinaryIO, binary: bool) -> None:
        self._write = file.write
        self.binary = binary
        if binary:
            file.write(BINARY_HEADER)

    def token(self, token: str) -> None:
        self._write(encode(token) + b" ")

    def newline(self) -> None:
        if not self.binary:
            self._write(b"\n")

    def integer(self, value: int) -> None:
        self._write(_INTEGER.pack(4, value) if self.binary else b"%d " % value)

    def real(self, value: float) -> None:
        single = np.float32(value)
        self._write(b"\4" + single.tobytes() if self.binary else b"%.7g " % float(single))

    def integers(self, values: Sequence[int] | NDArray[Any]) -> None:
        """Write a model's list of integers."""
        if self.binary:
            self.integer(len(values))
            self._write(np.asarray(values, "<i4").tobytes())
        else:
            self._write(b"[ " + b"".join(b"%d " % value for value in values) + b"]\n")

    def vector(self, vector: NDArray[Any]) -> None:
        self._array(as_reals(vector), "V", b" [ ")

    def matrix(self, matrix: NDArray[Any]) -> None:
        self._array(as_reals(matrix), "M", b" [\n  " if matrix.size else b" [ ")

    def _array(self, array: NDArray[Any], letter: str, opening: bytes) -> None:
        if self.binary:
            self.token(("D" if array.dtype == np.float64 else "F") + letter)
            for size in array.shape:
                self.integer(size)
            self._write(array.data)
            return
        from kaldi_dbn.io.formatting import format_rows  # building its tables takes milliseconds

        self._write(opening)
        for piece in format_rows(np.atleast_2d(array)):
            self._write(piece)
        self._write(b"]\n")


def as_reals(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array as Kaldi would hold it: contiguous floats or doubles, and 0 x 0 if empty."""
    array = np.ascontiguousarray(array, np.float64 if array.dtype == np.float64 else np.float32)
    return array if array.size else array.reshape((0,) * array.ndim)


def read_vector(rxfilename: str, dtype: type[np.floating[Any]] = np.float32) -> NDArray[Any]:
    with open_input(rxfilename) as stream:
        return ObjectReader(stream).vector(dtype)


def read_matrix(rxfilename: str, dtype: type[np.floating[Any]] = np.float32) -> NDArray[Any]:
    with open_input(rxfilename) as stream:
        return ObjectReader(stream).matrix(dtype)
