"""Cutting an archive into its entries: each is a key, a space and a value."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.inputs import Input, decode, excerpt
from kaldi_dbn.io.objects import BINARY_HEADER

MAX_KEY_BYTES = 4096
_GZIP = b"\x1f\x8b"
_KEY = re.compile(rb"\s*+([^\x00-\x20]{0,%d}+)([ \t]?)" % MAX_KEY_BYTES)
_SOUND_KEY = re.compile(rb"\s*+([^\x00-\x20\[]{1,%d}+) (?!\Z)" % MAX_KEY_BYTES)


def cut_archive(stream: Input, cut: Callable[[Input], Any]) -> Iterator[tuple[list[bytes], list[Any]]]:
    """Yield the keys and pieces of as many entries at a time as the buffer holds."""
    stream.skip_byte_order_mark(warn=True)
    next_key = _SOUND_KEY.match
    while key := _read_key(stream):
        keys, pieces, data = [key], [], stream.data
        try:
            pieces.append(cut(stream))
            while stream.data is data and (found := next_key(data, stream.at)):
                keys.append(found[1])
                stream.at = found.end()
                pieces.append(cut(stream))
        except KaldiError as error:
            culprit = keys.pop()
            if keys:
                yield keys, pieces
            raise KaldiError(f"{error} (key '{decode(culprit)}')") from None
        yield keys, pieces


def _read_key(stream: Input) -> bytes:
    """Return a key that a value follows, or nothing at the end. A line's end may stand for the space."""
    found = stream.scan(_KEY)
    key, separator = found.groups()
    stream.at = found.end()
    following = stream.peek()
    if key == b"[" or (not separator and (key == b"[]" or (not key and stream.peek(2) == BINARY_HEADER))):
        raise stream.error("this is a bare matrix or other single object, not an archive with keys")
    if not key and stream.peek(2) == _GZIP:
        raise stream.error("this is compressed with gzip: read it as 'ark:gunzip -c FILE |'")
    if key and not following:
        raise stream.error(f"cut short {'after' if separator else 'in'} the key {excerpt(key)}")
    if not separator and len(key) == MAX_KEY_BYTES:
        raise stream.error(f"the key {excerpt(key)} is over the limit of {MAX_KEY_BYTES} bytes")
    if not separator and following not in b"\r\n":
        raise stream.error(f"expected a key and a space, but found {excerpt(key + following)}")
    return key
