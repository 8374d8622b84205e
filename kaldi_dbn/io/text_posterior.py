"""Parses posteriors in text, such as `[ 3 0.5 7 0.5 ] [ ]`, many lines at a time."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io import text
from kaldi_dbn.io.inputs import excerpt

type Integers = NDArray[np.int32]

ALIGNMENTS = "expected posteriors, but this looks like an alignment: convert it with ali-to-post"
_BLANK, _MARK, _DIGIT, _OTHER = range(4)
_ROLE_OF = dict.fromkeys(b" \t\r\v\f", _BLANK) | dict.fromkeys(b"[]\n", _MARK)
_ROLES = bytes(_ROLE_OF.get(byte, _DIGIT if byte in b"+-0123456789" else _OTHER) for byte in range(256))
_ONE_ROW = bytes.maketrans(b"[]\r\n" + text.LOADTXT_BLANKS, b"    " + b"?" * len(text.LOADTXT_BLANKS))
_FRAME = re.compile(rb"\[([^\[\]\n]*+)\]")


def parse_lines(lines: list[bytes]) -> tuple[list[int], Integers, Integers, NDArray[np.float32]]:
    """Return each line's number of frames, each frame's number of pairs, the ids and the values."""
    joined = b"".join([b" ", *lines])
    roles = np.frombuffer(joined.translate(_ROLES), np.uint8)
    in_word = roles >= _DIGIT
    words, marks = np.flatnonzero(in_word[1:] > in_word[:-1]), np.flatnonzero(roles == _MARK)
    outline = np.frombuffer(joined, np.uint8).take(marks)
    if outline.tobytes().replace(b"[]", b"").strip(b"\n"):
        raise KaldiError(_describe_fault(joined))
    words_before = words.searchsorted(marks[outline != ord("\n")])
    counts = words_before[1::2] - words_before[::2]
    if counts.sum() != len(words) or (counts & 1).any():
        raise KaldiError(_describe_fault(joined))
    frames = [len(brackets) // 2 for brackets in outline.tobytes().split(b"\n")[: len(lines)]]
    ids_are_digits = not (words.searchsorted(np.flatnonzero(roles == _OTHER)) & 1).any()
    pairs = _parse_pairs(joined.translate(_ONE_ROW), len(words) > 0 and ids_are_digits)
    return frames, (counts // 2).astype(np.int32), *pairs


@np.errstate(all="ignore")
def _parse_pairs(row: bytes, looks_sound: bool) -> tuple[Integers, NDArray[np.float32]]:
    """`loadtxt` is three times as fast as the parsers that can say what is wrong."""
    if looks_sound:
        with suppress(ValueError):
            numbers = np.loadtxt([row], comments=None, encoding="ascii")
            if ((ids := numbers[::2].astype(np.int32)) == numbers[::2]).all():
                return ids, numbers[1::2].astype(np.float32)
    words = row.split()
    return text.parse_integers(KaldiError, words[::2]), text.parse_reals(KaldiError, words[1::2])


def _describe_fault(line: bytes) -> str:
    pieces = _FRAME.split(line)
    if stray := b" ".join(pieces[::2]).split():
        if len(pieces) == 1 and stray[0].isdigit():
            return ALIGNMENTS
        return f"expected posteriors such as '[ 3 0.5 7 0.5 ]', but found {excerpt(stray[0])}"
    frame = next(number for number, frame in enumerate(pieces[1::2]) if len(frame.split()) % 2)
    return f"frame {frame} of a posterior has an id without a weight"
