"""Reads Kaldi's tables, in order or by key."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, starmap
from typing import Any

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.archives import cut_archive
from kaldi_dbn.io.file_input import FileInput
from kaldi_dbn.io.inputs import Closing, decode, encode
from kaldi_dbn.io.kinds import INT_VECTOR, MATRIX, POSTERIOR, SCALAR, VECTOR, Kind
from kaldi_dbn.io.scripts import Line, Loader, Script
from kaldi_dbn.io.specifiers import TableSource
from kaldi_dbn.log import log

__all__ = ["INT_VECTOR", "MATRIX", "POSTERIOR", "SCALAR", "VECTOR", "Kind", "TableLookup", "TableReader"]

type Entries[T] = tuple[list[bytes], list[T]]  # keys and values; never empty

_SAMPLE_KEYS = 3


class _Table[T](Closing):
    """An archive or script, read in batches."""

    def __init__(self, source: TableSource | str, kind: Kind[T]) -> None:
        self._source = TableSource(source) if isinstance(source, str) else source
        self.rspecifier = self._source.rspecifier
        self.skipped = 0  # unreadable entries that the flag `p` let pass
        self._kind = kind
        self._script = Script(self._source.input)
        self._loader = Loader(kind.cut)

    def close(self) -> None:
        self._loader.close()
        self._source.close()

    def abort(self) -> None:
        self._loader.close()
        self._source.abort()

    def _read_archive(self) -> Iterator[Entries[T]]:
        stream = self._source.input

        def fail(index: int, error: KaldiError) -> None:
            raise stream.error(f"{error} (key '{decode(keys[index])}')") from None

        try:
            for keys, pieces in cut_archive(stream, self._kind.cut):
                yield from self._finish(keys, pieces, fail)
        except KaldiError as error:
            if not self._source.permissive:
                raise
            self._source.close()  # no flag excuses a failed pipe
            self._count_skipped(str(error), "the rest of the archive")

    def _load(self, lines: Iterable[Line]) -> Iterator[Entries[T]]:
        def fail(places: list[bytes], index: int, error: KaldiError) -> None:
            self._skip_or_fail(keys[index], f"{decode(places[index])}: {error}")

        for keys, places, pieces in self._loader.load(lines, self._skip_or_fail):
            yield from self._finish(keys, pieces, partial(fail, places))

    def _finish(
        self, keys: list[bytes], pieces: list[Any], fail: Callable[[int, KaldiError], None]
    ) -> Iterator[Entries[T]]:
        try:
            yield keys, self._kind.finish(pieces)
        except KaldiError:
            for index, piece in enumerate(pieces):
                try:
                    yield [keys[index]], self._kind.finish([piece])
                except KaldiError as error:
                    fail(index, error)

    def _skip_or_fail(self, key: bytes, cause: str) -> None:
        """Handle a script's entry that could not be loaded."""
        message = f"{cause} (key '{decode(key)}' of {self.rspecifier})"
        if not self._source.permissive:
            raise KaldiError(message) from None
        self._count_skipped(message, "the entry")

    def _count_skipped(self, message: str, what: str) -> None:
        self.skipped += 1
        log.warning("%s; skipping %s, as the flag 'p' allows", message, what)


class TableReader[T](_Table[T]):
    """Iterates a table's (key, value) pairs, once. It closes the source that it is given."""

    _waiting: Iterator[str] = iter(())  # keys of the latest batch that iteration has not reached

    def __iter__(self) -> Iterator[tuple[str, T]]:
        return self.pairs(self.batches())

    def pairs(self, batches: Iterable[tuple[list[str], list[T]]]) -> Iterator[tuple[str, T]]:
        """Take `batches` apart, once they have been checked, so that `ready` knows what is left of one."""
        return chain.from_iterable(starmap(self._pairs, batches))

    def _pairs(self, keys: list[str], values: list[T]) -> Iterator[tuple[str, T]]:
        self._waiting = iter(keys)
        return zip(self._waiting, values, strict=True)

    def batches(self) -> Iterator[tuple[list[str], list[T]]]:
        """Yield the keys and values of entries that have arrived together, up to about a megabyte."""
        is_script = self._source.is_script
        batches = (
            chain.from_iterable(map(self._load, self._script.batches()))
            if is_script
            else self._read_archive()
        )
        for keys, values in batches:
            yield decode(b" ".join(keys)).split(" "), values

    @property
    def may_stall(self) -> bool:
        """Whether `ready` can ever be false."""
        return not isinstance(self._source.input, FileInput)

    def share_read(self) -> float | None:
        """Return the part of a regular file that has been handed out; None for a pipe."""
        return self._script.share_read() if self._source.is_script else self._source.input.share_read()

    def ready(self) -> bool:
        """Say, without waiting, whether the next entry has begun to arrive or the table has ended."""
        if operator.length_hint(self._waiting):
            return True
        return self._script.ready() if self._source.is_script else self._source.input.ready()


class TableLookup[T](_Table[T]):
    """Finds values by key. It reads only as far as it must, and holds what may still be asked for."""

    def __init__(self, source: TableSource | str, kind: Kind[T]) -> None:
        super().__init__(source, kind)
        self._entries: Iterator[Sequence[Any]] = (
            iter(self._script)
            if self._source.is_script
            else chain.from_iterable(starmap(zip, self._read_archive()))
        )
        self._held: dict[bytes, Any] = {}
        self._seen: set[bytes] = set()  # stays empty if the keys are sorted: a duplicate is then adjacent
        self._spent: set[bytes] = set()
        self._samples: list[str] = []
        self._last_read = self._last_asked = b""

    def get_all(self, keys: list[str]) -> list[T | None]:
        """Return each key's value, or None if the table lacks it."""
        wanted = [*map(encode, keys)]
        found = [*map(self._find, wanted)]
        if not self._source.is_script:
            return found
        lines = [(key, place) for key, place in zip(wanted, found, strict=True) if place]
        return [*map(dict(chain.from_iterable(starmap(zip, self._load(lines)))).get, wanted)]

    def sample_keys(self) -> list[str]:
        """Return the first few keys, for a message about keys that do not match."""
        while len(self._samples) < _SAMPLE_KEYS and self._read_next():
            pass
        return list(self._samples)

    def close(self) -> None:
        """Read to the end, to check the order, the uniqueness of the keys and the pipe's status."""
        try:
            while self._read_next():
                self._held.clear()
        except BaseException:
            self.abort()
            raise
        super().close()

    def _find(self, key: bytes) -> Any:
        """Return the value, or its place if the table is a script."""
        source = self._source
        if source.called_sorted:
            self._advance_to(key)
        if key in self._spent:
            raise self._error(f"the key '{decode(key)}' is asked for twice, against the flag 'o'")
        while key not in self._held:
            if (source.sorted and self._last_read > key) or not self._read_next():
                return None
        if source.once:
            self._spent.add(key)
            return self._held.pop(key)
        return self._held[key]

    def _advance_to(self, wanted: bytes) -> None:
        """Let go of what sorted requests have passed."""
        if wanted < self._last_asked:
            order = f"'{decode(wanted)}' is asked for after '{decode(self._last_asked)}'"
            raise self._error(f"{order}, against the flag 'cs'")
        if wanted == self._last_asked:
            return
        self._spent.clear()
        self._held.pop(self._last_asked, None)
        if self._last_read < wanted:  # it was read in search of a missing key
            self._held.pop(self._last_read, None)
        self._last_asked = wanted

    def _read_next(self) -> bool:
        entry = next(self._entries, None)
        if entry is None:
            return False
        key, value = entry
        if key == self._last_read or key in self._seen:
            raise self._error(f"duplicate key '{decode(key)}'")
        if not self._source.sorted:
            self._seen.add(key)
        elif key < self._last_read:
            order = f"'{decode(key)}' comes after '{decode(self._last_read)}'"
            raise self._error(f"not sorted: {order}; sort it with LC_ALL=C, or drop the flag 's'")
        self._last_read = key
        if key >= self._last_asked:
            self._held[key] = value
        if len(self._samples) < _SAMPLE_KEYS:
            self._samples.append(decode(key))
        return True

    def _error(self, cause: str) -> KaldiError:
        return KaldiError(f"{self.rspecifier}: {cause}")
