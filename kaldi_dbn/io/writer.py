"""Writes Kaldi's tables. This is the only module that uses kaldiio."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from typing import Any, BinaryIO, Self

import kaldiio.matio
import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.inputs import encode
from kaldi_dbn.io.objects import CELL, ObjectWriter, as_reals
from kaldi_dbn.io.outputs import is_replaceable
from kaldi_dbn.io.scripts import Script
from kaldi_dbn.io.specifiers import parse_wspecifier
from kaldi_dbn.io.streams import is_output_path, open_input, open_output

type Write = Callable[[BinaryIO, NDArray[Any]], None]

_VALID_KEY = re.compile(rb"[^\x00-\x20]+")


class TableWriter:
    """Writes float matrices, float vectors and int vectors. Files appear when the `with` block succeeds."""

    def __init__(self, wspecifier: str) -> None:
        self.wspecifier = wspecifier
        self._target = parse_wspecifier(wspecifier)
        self._archive: BinaryIO | None = None
        self._script: BinaryIO | None = None
        self._places: dict[bytes, str] = {}
        self._outputs = ExitStack()

    def __enter__(self) -> Self:
        archive, script = self._target.archive, self._target.script
        if archive is None:
            self._read_places(script or "-")
            return self
        with ExitStack() as outputs:
            # Closing goes in reverse, so a script never appears before the archive that it points into.
            if script is not None:
                if not (is_output_path(archive) and is_replaceable(archive)):
                    raise KaldiError(f"{self.wspecifier}: a script can only point into a regular file")
                self._script = outputs.enter_context(open_output(script))
            self._archive = outputs.enter_context(open_output(archive))
            outputs.push(self._flush_on_success)
            self._outputs = outputs.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._outputs.__exit__(*exception)

    def write(self, key: str, array: NDArray[Any]) -> None:
        if not _VALID_KEY.fullmatch(encode(key)):
            raise KaldiError(f"{self.wspecifier}: the key {key!r} is empty or holds a blank")
        self._write_entries([(key, array)], functools.partial(_write_object, binary=self._target.binary))

    def write_rows(self, keys: Sequence[str], lengths: Sequence[int], matrix: NDArray[np.float32]) -> None:
        """Give each key, which was read from a table, that many of the next rows: one at least."""
        spans = pairwise([0, *accumulate(lengths)])
        parts = (matrix[first:last] for first, last in spans)
        write = kaldiio.matio.write_array if self._target.binary else _write_text
        self._write_entries(zip(keys, parts, strict=True), write)

    def _write_entries(self, entries: Iterable[tuple[str, NDArray[Any]]], write: Write) -> None:
        archive, script, flushes = self._archive, self._script, self._target.flush
        for key, array in entries:
            if archive is None:
                self._write_to_own_file(key, array, write)
                continue
            archive.write(name := encode(key) + b" ")
            if script:
                script.write(b"%s%s:%d\n" % (name, os.fsencode(archive.name), archive.tell()))
            write(archive, array)
            if flushes:
                self.flush()

    def flush(self) -> None:
        for file in self._archive, self._script:
            if file:
                file.flush()

    def _flush_on_success(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Meet a full disk before either file is renamed."""
        if error_type is None:
            self.flush()

    def _read_places(self, rxfilename: str) -> None:
        with open_input(rxfilename) as stream:
            for key, place in Script(stream):
                if key in self._places:
                    raise stream.error(f"duplicate key '{os.fsdecode(key)}'")
                self._places[key] = os.fsdecode(place)

    def _write_to_own_file(self, key: str, array: NDArray[Any], write: Write) -> None:
        if place := self._places.get(encode(key)):
            with open_output(place) as file:
                write(file, array)
        elif not self._target.permissive:
            raise KaldiError(f"{self.wspecifier}: the script names no file for the key '{key}'")


def _write_object(file: BinaryIO, array: NDArray[Any], binary: bool) -> None:
    if array.ndim == 1 and array.dtype.kind in "iu":
        _write_int_vector(file, array, binary)
    elif binary:
        kaldiio.matio.write_array(file, as_reals(array))
    else:
        _write_text(file, array)


def _write_text(file: BinaryIO, array: NDArray[Any]) -> None:
    writer = ObjectWriter(file, binary=False)
    (writer.vector if array.ndim == 1 else writer.matrix)(array)


def _write_int_vector(file: BinaryIO, values: NDArray[Any], binary: bool) -> None:
    if not binary:
        file.write(b"%d " * len(values) % tuple(values.tolist()) + b"\n")
        return
    cells = np.empty(len(values), CELL)  # kaldiio would make two calls for each element
    cells["size"], cells["value"] = 4, values
    ObjectWriter(file, binary).integer(len(values))
    file.write(cells.tobytes())
