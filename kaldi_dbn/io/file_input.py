"""Reading a regular file, in sequence or at offsets."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

from kaldi_dbn.io.inputs import Input

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FIRST_BLOCK, _LARGEST_BLOCK = 4 << 10, 256 << 10


class FileInput(Input):
    """A regular file. Reads grow while they are sequential, and start small again after a jump."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        super().__init__(name)
        self._file = file
        self.origin = 0  # where `data` starts in the file
        self._block = _FIRST_BLOCK

    def seek(self, offset: int) -> None:
        """Start a new buffer at the offset. To reach one that `data` holds, setting `at` is enough."""
        if not 0 <= offset - self.origin - len(self.data) < _FIRST_BLOCK:  # Skipping a key is no jump.
            self._block = _FIRST_BLOCK
        self.data, self.at, self.origin = b"", 0, offset
        if not self.fill(1) and offset:
            raise self.error(f"the offset {offset} is past the end of the file")

    def tell(self) -> int:
        return self.origin + self.at

    def share_read(self) -> float:
        return min(1, self.tell() / max(1, self._size()))

    def read_into[Array: NDArray[Any]](self, size: int, allocate: Callable[[], Array]) -> Array:
        """A large array skips the buffer, whose fresh pages would cost more than the reading."""
        if size <= _LARGEST_BLOCK:
            return super().read_into(size, allocate)
        self._check_claim(size)
        array = allocate()
        self.data, self.at, self.origin = b"", 0, self.tell()
        rest = array.ravel().view("u1").data
        while rest:
            try:
                count = os.preadv(self._file.fileno(), [rest], self.origin)
            except OSError as error:
                raise self._unreadable(error) from None
            if not count:
                raise self.cut_short(len(rest), 0)
            rest, self.origin = rest[count:], self.origin + count
        return array

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _check_claim(self, size: int) -> None:
        if size > _LARGEST_BLOCK and size > (left := self._size() - self.tell()):
            raise self.cut_short(size, left)
        super()._check_claim(size)

    def _extend(self, size: int) -> None:
        # Reading the unread bytes again is cheaper than joining them to the new ones.
        block = max(size, self._block, 2 * (len(self.data) - self.at))
        self._block = min(2 * block, _LARGEST_BLOCK)
        self.origin += self.at
        self.data, self.at = b"", 0
        while (held := len(self.data)) < size:
            more = os.pread(self._file.fileno(), block - held, self.origin + held)
            if not more:
                break
            self.data += more

    def close(self) -> None:
        self._file.close()

    def abort(self) -> None:
        self._file.close()
