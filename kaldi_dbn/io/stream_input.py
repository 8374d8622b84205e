"""Reading a pipe or device, whose bytes come in chunks and only once."""

from typing import TYPE_CHECKING

from kaldi_dbn.io.inputs import Input

if TYPE_CHECKING:
    from kaldi_dbn.io.pipes import Command, ReadAhead


class StreamInput(Input):
    """A pipe or device. If a command feeds it, the command's failure is raised in place of the end."""

    def __init__(self, name: str, chunks: "ReadAhead", command: "Command | None" = None) -> None:
        super().__init__(name)
        self._chunks = chunks
        self._command = command
        self.repeatable = command is not None
        self._chunk, self._used = b"", 0  # the latest chunk, and how much of it `data` reaches

    def has_more(self) -> bool:
        return self._used < len(self._chunk) or self._chunks.ready()

    def _extend(self, size: int) -> None:
        """Parse each chunk in place, and copy only what straddles two."""
        held = len(self.data) - self.at
        if held <= self._used < len(self._chunk):
            self.data, self.at, self._used = self._chunk, self._used - held, len(self._chunk)
            if (held := len(self.data) - self.at) >= size:
                return
        parts = [memoryview(self.data)[self.at :]]
        wanted = max(size, 2 * held)  # growing by what has arrived anyway keeps the copying linear
        while held < size or (held < wanted and self.has_more()):
            if self._used == len(self._chunk):
                self._chunk, self._used = self._chunks.take(), 0
                if not self._chunk:
                    break
            parts.append(memoryview(self._chunk)[self._used : self._used + wanted - held])
            self._used += len(parts[-1])
            held += len(parts[-1])
        self.data, self.at = b"".join(parts), 0
        if held < size and self._command:
            self._command.check()

    def close(self) -> None:
        self._chunks.stop()
        command, self._command = self._command, None
        if command:
            command.check()

    def abort(self) -> None:
        self._chunks.stop()
        command, self._command = self._command, None
        if command:
            command.kill()


class StandardInput(StreamInput):
    """Stays open, because several arguments may read from it in turn."""

    def close(self) -> None:
        pass

    def abort(self) -> None:
        pass
