"""Opens Kaldi's file names: `-`, `command |`, `| command`, `file:offset` and plain paths.

Nothing here imports NumPy, so a tool can start its pipes first and import while they run.
"""

import functools
import os
import re
import stat
from contextlib import AbstractContextManager
from typing import BinaryIO

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io import outputs
from kaldi_dbn.io.file_input import FileInput
from kaldi_dbn.io.inputs import Input, decode
from kaldi_dbn.io.stream_input import StandardInput, StreamInput

__all__ = ["READ_AHEAD", "Input", "check_writable", "open_input", "open_output", "read_lines"]

READ_AHEAD = 32 << 20  # several shuffle buffers; more would only be more fresh pages to fault in
MAX_TYPED_BYTES = 4 << 20  # of a prototype or a list of phones
_STANDARD = ("", "-")
_TABLE = re.compile(r"(ark|scp)(,\w{1,3})*:")
_OFFSET = re.compile(r"(.+):([0-9]{1,18})", re.DOTALL)


def open_input(rxfilename: str, read_ahead: int = READ_AHEAD) -> Input:
    """Open a name for reading. A pipe starts at once and runs up to `read_ahead` bytes ahead."""
    if rxfilename in _STANDARD:
        return _standard_input()
    if rxfilename.rstrip().endswith("|") and not rxfilename.startswith("|"):
        from kaldi_dbn.io.pipes import Command, ReadAhead

        command = Command(rxfilename.rstrip()[:-1], reads=False)
        return StreamInput(f"'{rxfilename}'", ReadAhead(command.fd, read_ahead), command)
    _check_path(rxfilename, "an input pipe is written 'command |'")
    if found := _OFFSET.fullmatch(rxfilename):
        file = open_seekable(found[1])
        try:
            file.seek(int(found[2]))
        except KaldiError:
            file.abort()
            raise
        return file
    return _open_path(rxfilename, read_ahead)


def open_seekable(path: str) -> FileInput:
    """Open the file that offsets point into."""
    file = _open_path(path, 0)
    if not isinstance(file, FileInput):
        file.abort()
        raise file.error("an offset needs a regular file")
    return file


def read_lines(rxfilename: str) -> list[tuple[int, str]]:
    """Return the stripped lines of a text file that are not blank, each with its number from 1."""
    lines: list[bytes] = []
    with open_input(rxfilename, MAX_TYPED_BYTES) as stream:
        stream.skip_byte_order_mark()
        size = 0
        for batch in map(bytes.splitlines, stream.text_batches()):
            if (size := size + len(batch) + sum(map(len, batch))) > MAX_TYPED_BYTES:
                raise stream.error(f"the text is longer than the limit of {MAX_TYPED_BYTES >> 20} MiB")
            lines += batch
    return [(number, text) for number, line in enumerate(lines, 1) if (text := decode(line).strip())]


def open_output(wxfilename: str) -> AbstractContextManager[BinaryIO]:
    """Open a name for writing. A regular file changes only if the `with` block succeeds."""
    if wxfilename in _STANDARD:
        return outputs.standard_output()
    if wxfilename.startswith("|"):
        return outputs.pipe_output(wxfilename[1:])
    _check_output_path(wxfilename)
    return outputs.file_output(wxfilename)


def check_writable(wxfilename: str) -> None:
    """Fail now, before any long work, if `open_output` would. Creates and runs nothing."""
    if is_output_path(wxfilename):
        _check_output_path(wxfilename)
        outputs.check_file(wxfilename)


def is_output_path(wxfilename: str) -> bool:
    return wxfilename not in _STANDARD and not wxfilename.startswith("|")


def _check_path(path: str, pipe_form: str) -> None:
    if "|" in path:
        raise KaldiError(f"'{path}' has a '|' in the wrong place: {pipe_form}")
    if _TABLE.match(path):
        raise KaldiError(f"'{path}' names a table, but a single file is expected here")
    if path != path.strip(" \t\r\n"):
        raise KaldiError(f"the file name {path!r} starts or ends with a blank")


def _check_output_path(path: str) -> None:
    _check_path(path, "an output pipe is written '| command'")
    if _OFFSET.fullmatch(path):
        raise KaldiError(f"cannot write {path}: a name that ends in ':number' is an offset to read from")


def _open_path(path: str, read_ahead: int) -> Input:
    try:
        file = open(path, "rb", buffering=0)  # noqa: SIM115 (the Input closes it)
    except OSError as error:
        raise KaldiError(f"cannot open {path}: {error.strerror}") from None
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return FileInput(path, file)
    with file:
        return _drained(StreamInput, path, file.fileno(), read_ahead)


@functools.cache
def _standard_input() -> Input:
    return _drained(StandardInput, "standard input", 0, READ_AHEAD)


def _drained(kind: type[StreamInput], name: str, fd: int, read_ahead: int) -> Input:
    from kaldi_dbn.io.pipes import ReadAhead, enlarge_pipe

    enlarge_pipe(fd)
    try:
        return kind(name, ReadAhead(os.dup(fd), read_ahead))
    except OSError as error:
        raise KaldiError(f"cannot open {name}: {error.strerror}") from None
