"""Script files (scp): lines of a key and the place where its object is, such as `feats.ark:17[0:99]`."""

import itertools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.compressed import expand
from kaldi_dbn.io.file_input import FileInput
from kaldi_dbn.io.inputs import Input, excerpt
from kaldi_dbn.io.streams import open_input, open_seekable
from kaldi_dbn.log import log

type Line = tuple[bytes, bytes]  # a key and a place

_BATCH_BYTES = 256 << 10
_MAX_OPEN_ARCHIVES = 64
_ROW_TOLERANCE = 3  # segment times are rounded, so a range may end a little late
_PLACE_AND_RANGES = re.compile(rb"(.*[^\]])\[([^\[\]]*+)\]")
_ARCHIVE_START = re.compile(rb"\S++ \0B")
_NOT_BLANK = b"".join(bytes(range(256)).split())
_RANGE = re.compile(rb"(\d{1,10}):(\d{1,10})|:")


class Script:
    """Iterates the (key, place) lines of a script file."""

    def __init__(self, stream: Input) -> None:
        self._input = stream
        self._waiting: Iterator[bytes] = iter([])  # keys of the latest batch that iteration has not reached
        self._lines_read = 0

    def __iter__(self) -> Iterator[Line]:
        return itertools.chain.from_iterable(self.batches())

    def ready(self) -> bool:
        return operator.length_hint(self._waiting) > 0 or self._input.ready()

    def share_read(self) -> float | None:
        share = self._input.share_read()
        return share and share * (1 - operator.length_hint(self._waiting) / max(1, self._lines_read))

    def batches(self) -> Iterator[Iterator[Line]]:
        """Yield as many lines at a time as have arrived."""
        self._input.skip_byte_order_mark(warn=True)
        if _ARCHIVE_START.match(self._input.data, self._input.at):
            raise self._input.error("this is an archive, not a script: read it with 'ark:'")
        for text in self._input.text_batches():
            fields = self._split(text)
            self._waiting = iter(fields[::2])
            yield zip(self._waiting, fields[1::2], strict=True)

    def _split(self, text: bytes) -> list[bytes]:
        """Return keys and places in turn. Lines as Kaldi writes them need not be looked at one by one."""
        words, blanks = text.split(), text.translate(None, _NOT_BLANK)
        if len(words) == len(blanks) == 2 * blanks.count(b" \n"):
            self._lines_read += len(words) // 2
            return words
        lines = [line.rstrip().split(None, 1) for line in text.splitlines()]
        if min(map(len, lines)) < 2:
            self._report_short(lines)
        self._lines_read += len(lines)
        return [*itertools.chain.from_iterable(lines)]

    def _report_short(self, lines: list[list[bytes]]) -> None:
        first = self._lines_read + 1
        for number, fields in enumerate(lines, first):
            if len(fields) == 1:
                raise self._input.error(f"line {number} has the key {excerpt(fields[0])} but no file name")
        log.warning("%s: skipping blank lines, from line %d", self._input.name, first + lines.index([]))


class Loader:
    """Cuts objects from the places that a script names, and keeps the latest archives open."""

    def __init__(self, cut: Callable[[Input], Any]) -> None:
        self._cut = cut
        self._archives: dict[bytes, FileInput] = {}
        self._whole: tuple[bytes, Any] | None = None  # the segments of a recording follow one another

    def load(
        self, lines: Iterable[Line], fail: Callable[[bytes, str], None]
    ) -> Iterator[tuple[list[bytes], list[bytes], list[Any]]]:
        """Yield keys, places and pieces, a bounded batch at a time. `fail` may excuse a line."""
        keys, places, pieces, size = list[bytes](), list[bytes](), list[Any](), 0
        for key, place in lines:
            path, _, offset = place.rpartition(b":")
            try:
                if path and offset.isdigit() and len(offset) < 19:
                    archive = self._archives.get(path) or self._open(path)
                    start = int(offset)  # With short utterances, every call made here shows.
                    archive.at = start - archive.origin
                    if not 0 <= archive.at < len(archive.data):
                        archive.seek(start)
                    pieces.append(self._cut(archive))
                    size += archive.origin + archive.at - start
                elif found := _PLACE_AND_RANGES.fullmatch(place):
                    pieces.append(self._load_part(*found.groups()))
                    size += pieces[-1].nbytes
                else:
                    with open_input(os.fsdecode(place)) as stream:
                        piece = self._cut(stream)
                    pieces.append(piece)
                    size += _BATCH_BYTES
            except KaldiError as error:
                fail(key, str(error))
                continue
            keys.append(key)
            places.append(place)
            if size >= _BATCH_BYTES:
                yield keys, places, pieces
                keys, places, pieces, size = [], [], [], 0
        if keys:
            yield keys, places, pieces

    def _load_part(self, place: bytes, ranges: bytes) -> Any:
        if self._whole is None or self._whole[0] != place:
            ((_, _, pieces),) = self.load([(b"", place)], _fail)
            self._whole = place, expand(pieces)[0]
        return _select(self._whole[1], ranges, os.fsdecode(place))

    def close(self) -> None:
        while self._archives:
            self._archives.popitem()[1].close()

    def _open(self, path: bytes) -> FileInput:
        if len(self._archives) == _MAX_OPEN_ARCHIVES:
            self._archives.pop(next(iter(self._archives))).close()
        archive = self._archives[path] = open_seekable(os.fsdecode(path))
        return archive


def _fail(_key: bytes, cause: str) -> None:
    raise KaldiError(cause)


def _select(array: Any, ranges: bytes, name: str) -> Any:
    """Apply inclusive ranges of rows and columns, such as `0:99,13:25`."""
    if not isinstance(array, np.ndarray) or array.dtype != np.float32:
        raise KaldiError(f"{name}: only matrices and vectors take a range")
    shape = " x ".join(map(str, array.shape))
    misfit = KaldiError(f"{name}: the range {excerpt(ranges)} is malformed or outside the size {shape}")
    parts = ranges.split(b",")
    if len(parts) > array.ndim:
        raise misfit
    slices = []
    for part, size, tolerance in zip(parts, array.shape, (_ROW_TOLERANCE, 0), strict=False):
        found = _RANGE.fullmatch(part)
        if not found:
            raise misfit
        first, last = (int(found[1]), int(found[2])) if found[1] else (0, size - 1)
        if first > last or first >= size or last >= size + tolerance:
            raise misfit
        if last >= size:
            log.warning("%s: the range %d:%d goes beyond the %d rows", name, first, last, size)
        slices.append(slice(first, last + 1))
    return array[tuple(slices)].copy()
