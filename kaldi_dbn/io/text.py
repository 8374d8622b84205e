"""Parses the numbers of Kaldi's text format."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.io.inputs import Blame, Input, excerpt

_OPENING = re.compile(rb"\s*+(\[?)")
_PLACE = re.compile(rb".{1,4096}:\d")
LOADTXT_BLANKS = b"\x1c\x1d\x1e\x1f"  # that are none to Kaldi


def open_bracket(stream: Input, what: str) -> None:
    found = stream.scan(_OPENING)
    stream.at = found.end()
    if not found[1]:
        rest = stream.data[stream.at : stream.at + 41].split()
        if not rest:
            raise stream.error(f"cut short: expected {what}")
        hint = "; if this is a script, read it with 'scp:'" if _PLACE.match(stream.data, stream.at) else ""
        raise stream.error(f"expected {what}, starting with '[', but found {excerpt(rest[0])}{hint}")


def read_bracketed_lines(stream: Input) -> tuple[bytes, bool]:
    """Return the next lines before a `]`, and whether the `]` was reached."""
    text = stream.read_lines(until=b"]")
    if not text.endswith((b"]", b"\n")):
        raise stream.error("cut short: a '[' is never closed")
    return text.removesuffix(b"]"), text.endswith(b"]")


def read_rows[Real: np.floating[Any]](stream: Input, dtype: type[Real], what: str) -> NDArray[Real]:
    """Read `[ ... ]` as a matrix. A line or a `;` ends a row."""
    open_bracket(stream, what)
    blocks: list[NDArray[Real]] = []
    closed = False
    while not closed:
        text, closed = read_bracketed_lines(stream)
        if any(control in text for control in LOADTXT_BLANKS):
            raise stream.error(f"{what} holds a control character")
        lines = [line for line in text.replace(b";", b"\n").splitlines() if line and not line.isspace()]
        if lines:
            blocks.append(_parse_rows(stream, lines, dtype))
            if blocks[-1].shape[1] != blocks[0].shape[1]:
                raise stream.error(_ragged(blocks[0].shape[1], blocks[-1].shape[1]))
    return np.concatenate(blocks) if blocks else np.zeros((0, 0), dtype)


def _parse_rows[Real: np.floating[Any]](
    stream: Input, lines: list[bytes], dtype: type[Real]
) -> NDArray[Real]:
    try:
        return np.loadtxt(lines, dtype, comments=None, ndmin=2, encoding="ascii")
    except ValueError:
        widths = [len(parse_reals(stream.error, line.split())) for line in lines]
        other = next((width for width in widths if width != widths[0]), None)
        raise stream.error(_ragged(widths[0], other) if other else "a number is malformed") from None


def _ragged(first: int, other: int) -> str:
    return f"the rows of a matrix differ in length: {first} and {other} numbers"


@np.errstate(over="ignore")  # too large a number is infinite, which its user then reports
def parse_reals(blame: Blame, words: list[bytes]) -> NDArray[np.float32]:
    return _convert(blame, words, np.float32, "a number")


def parse_integers(blame: Blame, words: list[bytes]) -> NDArray[np.int32]:
    return _convert(blame, words, np.int32, "an integer")


def _convert(blame: Blame, words: list[bytes], dtype: type[Any], what: str) -> NDArray[Any]:
    try:
        if b"_" in b"".join(words):  # Python would read 1_000
            raise ValueError
        return np.array(words, dtype)
    except OverflowError:
        cause = "the integer {} does not fit in 32 bits"
    except ValueError:
        cause = f"expected {what}, but found {{}}"
    if len(words) > 1:  # find the culprit
        for half in words[: len(words) // 2], words[len(words) // 2 :]:
            _convert(blame, half, dtype, what)
    raise blame(cause.format(excerpt(words[0])))
