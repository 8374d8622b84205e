"""The kinds of field in a component's body. Each knows how it is read, written, checked and shown."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.literals import parse_integer, parse_real
from kaldi_dbn.io.objects import ObjectReader, ObjectWriter
from kaldi_dbn.nnet.moments import Moments

type Floats = NDArray[np.float32]


def expect(reader: ObjectReader, tag: str) -> None:
    """Take the next token, which must be `tag` in any case."""
    if (found := reader.token()).lower() != tag.lower():
        raise KaldiError(f"expected {tag}, found {found[:60]!r}")


class Field(ABC):
    """Annotates an attribute of a component as a part of its file format."""

    @abstractmethod
    def read(self, reader: ObjectReader) -> Any: ...

    @abstractmethod
    def write(self, writer: ObjectWriter, value: Any) -> None: ...

    @abstractmethod
    def accept(self, name: str, value: Any, owner: object) -> Any:
        """Return `value` in the form that `owner` keeps, or raise if it does not fit."""

    def is_finite(self, value: Any) -> bool:
        return True

    def describe(self, value: Any) -> str:
        return str(value)


class Setting(Field):
    """`<Tag> number`. In a file, neighbouring settings come in any order and may be left out.

    Old files may give one minus the number instead, under `complement_tag`.
    """

    def __init__(self, tag: str, *, ends_line: bool = False, complement_tag: str = "") -> None:
        self.tag = tag
        self.tags = {name.lower() for name in (tag, complement_tag) if name}
        self.ends_line = ends_line

    def parse(self, text: str) -> float:
        """Return the value of a prototype's option."""
        return parse_real(text)

    def read(self, reader: ObjectReader) -> float:
        return reader.real() if reader.token().lower() == self.tag.lower() else 1 - reader.real()

    def write(self, writer: ObjectWriter, value: float) -> None:
        writer.token(self.tag)
        if isinstance(value, int):
            writer.integer(value)
        else:
            writer.real(value)
        if self.ends_line:
            writer.newline()

    def accept(self, name: str, value: float, owner: object) -> float:
        return float(value)

    def is_finite(self, value: float) -> bool:
        return math.isfinite(value)

    def describe(self, value: float) -> str:
        return f"{value:g}"


class Size(Setting):
    """A setting that is a positive integer, and so cannot be left at 0."""

    def parse(self, text: str) -> int:
        return parse_integer(text)

    def read(self, reader: ObjectReader) -> int:
        reader.token()
        return reader.integer()

    def accept(self, name: str, value: float, owner: object) -> int:
        if value < 1:
            raise KaldiError(f"it needs a {self.tag} of at least 1")
        return int(value)


class Parameter(Field):
    """A trainable vector or matrix, whose sizes are the named attributes of its component."""

    def __init__(self, *sizes: str, tag: str = "") -> None:
        self.sizes, self.tag = sizes, tag

    def read(self, reader: ObjectReader) -> Floats:
        if self.tag:
            expect(reader, self.tag)
        return reader.vector() if len(self.sizes) == 1 else reader.matrix(np.float32)

    def write(self, writer: ObjectWriter, value: Floats) -> None:
        if self.tag:
            writer.token(self.tag)
            writer.newline()
        (writer.vector if len(self.sizes) == 1 else writer.matrix)(value)

    def accept(self, name: str, value: Floats, owner: object) -> Floats:
        array = np.ascontiguousarray(value, np.float32)
        shape = tuple(getattr(owner, size) for size in self.sizes)
        if array.shape != shape:
            found, needed = ("x".join(map(str, sizes)) for sizes in (array.shape, shape))
            raise KaldiError(f"the size of its {name} is {found}, but its dimensions call for {needed}")
        return array

    def is_finite(self, value: Floats) -> bool:
        return math.isfinite(value.min()) and math.isfinite(value.max())  # Needs no second array.

    def describe(self, value: Floats) -> str:
        return str(Moments.of(value))


class Integers(Field):
    """A list of integers."""

    def read(self, reader: ObjectReader) -> list[int]:
        return reader.integers()

    def write(self, writer: ObjectWriter, value: list[int]) -> None:
        writer.integers(value)

    def accept(self, name: str, value: list[int], owner: object) -> list[int]:
        return list(map(int, value))

    def describe(self, value: list[int]) -> str:
        return " ".join(map(str, value))


class Switch(Field):
    """A truth value, stored as one of two words."""

    def __init__(self, *, false: str, true: str) -> None:
        self.words = (false, true)

    def read(self, reader: ObjectReader) -> bool:
        word = reader.token()
        if word.lower() not in self.words:
            raise KaldiError(f"expected {' or '.join(self.words)}, found {word!r}")
        return word.lower() == self.words[True]

    def write(self, writer: ObjectWriter, value: bool) -> None:
        writer.token(self.words[value])

    def accept(self, name: str, value: bool, owner: object) -> bool:
        return bool(value)
