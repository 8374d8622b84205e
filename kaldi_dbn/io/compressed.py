"""Expands Kaldi's compressed matrices. Each step has Kaldi's precision, so the results are bit-exact."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.io.inputs import Input

type Floats = NDArray[np.float32]
type Bytes = NDArray[np.uint8]
type Form = tuple[bytes, int, int]  # token, rows, columns
type Compressed = tuple[Form, bytes]  # the bytes start with the header

TOKENS = {b"CM": (1, 8), b"CM2": (2, 0), b"CM3": (1, 0)}  # bytes for each value, and for each column
_HEADER_BYTES = 16
_SHAPE = struct.Struct("<8xii").unpack_from  # after the minimum and the span

# A CM byte interpolates between two of its column's four percentiles.
_CODES_PER_SEGMENT = np.array([65, 128, 63])
_STEP = (np.arange(256) - np.repeat([0, 64, 192], _CODES_PER_SEGMENT)).astype(np.float32)
_SEGMENT_STEP_SIZE = 1 / np.array([64, 128, 63])
_STEP_SIZE = _SEGMENT_STEP_SIZE.repeat(_CODES_PER_SEGMENT)
_ROWS_WORTH_A_TABLE = 96


def cut(stream: Input, token: bytes) -> Compressed:
    """Consume what follows one of the `TOKENS`."""
    if stream.at + _HEADER_BYTES > len(stream.data):
        stream.require(_HEADER_BYTES)
    rows, columns = _SHAPE(stream.data, stream.at)
    if rows < 0 or columns < 0:
        raise stream.error(f"a compressed matrix has the impossible size {rows} x {columns}")
    per_value, per_column = TOKENS[token]
    start = stream.claim(_HEADER_BYTES + (rows * per_value + per_column) * columns)
    data = stream.data[start : stream.at]
    if not columns:
        rows = 0
        if stream.peek() == b"\0" and stream.peek(4) == bytes(4):  # Kaldi writes this header too long
            stream.claim(4)
    return (token, rows, columns), data


@np.errstate(all="ignore")  # a damaged header gives NaN, which the matrix's user reports
def expand(entries: Sequence[Compressed | Floats]) -> list[Floats]:
    """Expand all matrices of one form together. Arrays stay as they are."""
    matrices: list[Any] = list(entries)
    if tuple not in set(map(type, entries)):
        return matrices
    places = defaultdict[Form, list[int]](list)
    for place, entry in enumerate(entries):
        if isinstance(entry, tuple):
            places[entry[0]].append(place)
    for form, alike in places.items():
        data = np.frombuffer(b"".join([matrices[place][1] for place in alike]), np.uint8)
        for place, matrix in zip(alike, _expand_alike(data.reshape(len(alike), -1), *form), strict=True):
            matrices[place] = matrix
    return matrices


def _expand_alike(data: Bytes, token: bytes, rows: int, columns: int) -> Floats:
    """Turn each row of `data` into a matrix."""
    minimum, span = data[:, :8].view(np.float32).T[..., None]
    count, body = len(data), data[:, _HEADER_BYTES:]
    if token != b"CM":
        values = body.view(np.uint16 if token == b"CM2" else np.uint8).astype(np.float32)
        values *= (span.astype(np.float64) * (1 / (256 ** TOKENS[token][0] - 1))).astype(np.float32)
        values += minimum
        return values.reshape(count, rows, columns)
    levels = body[:, : 8 * columns].view(np.uint16)
    percentiles = (minimum + span * np.float32(1 / 65535) * levels).reshape(-1, 4)
    codes = body[:, 8 * columns :].reshape(count, columns, rows).transpose(0, 2, 1)
    lookup = _interpolate if rows < _ROWS_WORTH_A_TABLE else _tabulate
    return lookup(percentiles, codes, np.arange(count * columns).reshape(count, 1, columns))


def _interpolate(percentiles: Floats, codes: Bytes, column: NDArray[np.intp]) -> Floats:
    codes = np.ascontiguousarray(codes)
    is_upper = (codes > 192).view(np.uint8)
    segments = (codes > 64).view(np.uint8) + is_upper
    steps = codes - (segments + is_upper) * np.uint8(64)
    places = segments.astype(np.intp)
    values: NDArray[np.float64] = _SEGMENT_STEP_SIZE.take(places, mode="wrap")
    places += 4 * column
    edges = percentiles.ravel()
    values *= (edges[1:] - edges[:-1]).take(places, mode="wrap") * steps
    values += edges.take(places, mode="wrap")
    return values.astype(np.float32)


def _tabulate(percentiles: Floats, codes: Bytes, column: NDArray[np.intp]) -> Floats:
    low = percentiles[:, :3]
    width = percentiles[:, 1:] - low
    table: NDArray[np.float64] = (width.repeat(_CODES_PER_SEGMENT, axis=1) * _STEP).astype(np.float64)
    table *= _STEP_SIZE
    table += low.astype(np.float64).repeat(_CODES_PER_SEGMENT, axis=1)
    places = (256 * column).repeat(codes.shape[1], axis=1)
    places.view(np.uint8)[..., :: places.itemsize] = codes  # the low bytes, which is faster than adding
    return table.astype(np.float32).take(places, mode="wrap")  # the fastest mode; none wraps
