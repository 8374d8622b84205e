"""Buffered inputs. Parsers work in place on the buffer, so a small object costs no system call or copy."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.log import log

if TYPE_CHECKING:
    from numpy.typing import NDArray

type Blame = Callable[[str], KaldiError]  # makes the error for a cause, as `Input.error` does

MAX_OBJECT_BYTES = 8 << 30
MAX_LINE_BYTES = 64 << 20
_MAX_SCAN_BYTES = 1 << 20
_BLANKS = re.compile(rb"\s*")


def decode(text: bytes) -> str:
    """Turn a key or token into a string from which `encode` recovers the same bytes."""
    return text.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def excerpt(text: bytes) -> str:
    """Quote the start of some input for an error message."""
    return repr(text[:40].decode(errors="replace")) + ("..." if len(text) > 40 else "")


class Closing(ABC):
    """A context manager that finishes its work on success, and only lets go after an exception."""

    @abstractmethod
    def close(self) -> None:
        """Finish, and raise if anything turns out to have failed."""

    @abstractmethod
    def abort(self) -> None:
        """Release files and processes without checking them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.abort()


class Input(Closing):
    """Bytes to parse: `data[at:]` has arrived and is unread. No method waits for more than it needs."""

    repeatable = True  # whether opening the same name again gives the data again

    def __init__(self, name: str) -> None:
        self.name = name
        self.data = b""
        self.at = 0

    @abstractmethod
    def _extend(self, size: int) -> None:
        """Make `size` unread bytes available, or all that are left. May replace `data` and move `at`."""

    def has_more(self) -> bool:
        """Say whether one byte more than the buffer holds could be had without waiting."""
        return True

    def share_read(self) -> float | None:
        """Return how much of the input has been consumed, if its size is known."""
        return None

    def error(self, cause: str) -> KaldiError:
        return KaldiError(f"{self.name}: {cause}")

    def _unreadable(self, error: OSError) -> KaldiError:
        return self.error(f"cannot read: {error.strerror}")

    def fill(self, size: int) -> bool:
        """Try to buffer `size` unread bytes, and say whether there were that many."""
        if len(self.data) - self.at >= size:
            return True
        try:
            self._extend(size)
        except OSError as error:
            raise self._unreadable(error) from None
        return len(self.data) - self.at >= size

    def require(self, size: int) -> None:
        """Buffer `size` unread bytes, or fail."""
        self._check_claim(size)
        if not self.fill(size):
            raise self.cut_short(size, len(self.data) - self.at)

    def _check_claim(self, size: int) -> None:
        if size > MAX_OBJECT_BYTES:
            raise self.error(f"a header claims {size} bytes, over the limit of {MAX_OBJECT_BYTES >> 30} GiB")

    def cut_short(self, needed: int, left: int) -> KaldiError:
        return self.error(f"cut short: {needed} more bytes are needed, but only {left} are left")

    def claim(self, size: int) -> int:
        """Consume `size` bytes and return where they start in `data`, which must be fetched afterwards."""
        if self.at + size > len(self.data):
            self.require(size)
        self.at += size
        return self.at - size

    def read(self, size: int) -> bytes:
        """Return exactly `size` bytes, or fail."""
        start = self.claim(size)
        return self.data[start : self.at]

    def read_into[Array: NDArray[Any]](self, size: int, allocate: Callable[[], Array]) -> Array:
        """Fill a new array of `size` bytes, which is allocated only once they are known to exist."""
        start = self.claim(size)
        array = allocate()
        array.ravel().view("u1").data[:] = memoryview(self.data)[start : self.at]
        return array

    def peek(self, size: int = 1) -> bytes:
        """Return the next `size` bytes, or fewer at the end, without consuming them."""
        self.fill(size)
        return self.data[self.at : self.at + size]

    def scan(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        """Match, without consuming it, a pattern that cannot fail and is complete once a byte follows it."""
        while True:
            found = pattern.match(self.data, self.at)
            assert found
            if found.end() < len(self.data):
                return found
            size = len(self.data) - self.at
            if size > _MAX_SCAN_BYTES:
                raise self.error(f"over {_MAX_SCAN_BYTES >> 20} MiB of blank space")
            if not self.fill(size + 1):
                return pattern.match(self.data, self.at) or found

    def readline(self) -> bytes:
        """Return a line with its newline; empty at the end."""
        line = self.read_lines(until=b"\n")
        if b"\r" in line.rstrip():
            raise self.error("lines end in a bare carriage return: save the file with LF or CRLF")
        return line

    def read_lines(self, until: bytes | None = None) -> bytes:
        """Return the whole lines that have arrived, one at least, but stop after the byte `until`."""
        searched = 0
        while True:
            start = self.at + searched
            end = self.data.find(until, start) + 1 if until else 0
            end = end or self.data.rfind(b"\n", start) + 1
            if end:
                return self.read(end - self.at)
            searched = len(self.data) - self.at
            if searched > MAX_LINE_BYTES:
                raise self.error(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
            if not self.fill(searched + 1):
                return self.read(searched)

    def text_batches(self) -> Iterator[bytes]:
        """Yield a text file, as many whole lines at a time as have arrived."""
        while text := self.read_lines():
            if b"\0" in text:
                raise self.error("expected plain text, but found binary data (or UTF-16: save it as UTF-8)")
            yield text

    def skip_byte_order_mark(self, warn: bool = False) -> None:
        """Skip the mark that some editors put before UTF-8 text."""
        if self.peek() < b"\xef":
            return
        if self.peek(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise self.error("the text is in UTF-16: save it as UTF-8")
        if self.peek(3) == codecs.BOM_UTF8:
            self.claim(3)
            if warn:
                log.warning("%s: ignoring a byte order mark", self.name)

    def ready(self) -> bool:
        """Say, without waiting, whether something other than blanks has arrived, or the end."""
        while _BLANKS.fullmatch(self.data, self.at):
            size = len(self.data) - self.at
            if not self.has_more():
                return False
            if size > _MAX_SCAN_BYTES or not self.fill(size + 1):
                break
        return True
