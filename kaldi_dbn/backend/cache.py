"""Keeping compiled kernels on disk."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.streams import open_output
from kaldi_dbn.log import log

DIGEST_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kaldi_dbn"


def checksum_of_sources(*folders: Path) -> int:
    """Return a number that changes with any Python file directly in these folders."""
    sources = sorted(source for folder in folders for source in folder.glob("*.py"))
    return zlib.crc32(b"".join(map(Path.read_bytes, sources)))


def cached(name: str, key: object, build: Callable[[], bytes]) -> bytes:
    """Return what `build` gave for this `repr(key)`. A cache that is damaged or read-only costs only time."""
    stem, suffix = os.path.splitext(name)
    entry = f"{stem}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}{suffix}"
    with suppress(OSError, RuntimeError):  # the latter for a user without a home folder
        stored = (cache_folder() / entry).read_bytes()
        if hashlib.sha256(stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
            return stored[DIGEST_BYTES:]
    binary = build()
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with open_output(str(cache_folder() / entry)) as file:
            file.write(hashlib.sha256(binary).digest() + binary)
    except (OSError, RuntimeError, KaldiError) as error:
        log.warning(f"The next run will have to compile {name} again: {error}")
    return binary
