"""One line of a prototype: `<Marker> <InputDim> 40 <OutputDim> 256 <Option> value ...`."""

import re
from collections.abc import Callable

import numpy as np

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.literals import parse_integer, parse_real
from kaldi_dbn.nnet.fields import Floats
from kaldi_dbn.nnet.glibc_random import GlibcRandom

MAX_DIM = 1 << 24


def check_dim(dim: int) -> int:
    if not 1 <= dim <= MAX_DIM:
        raise KaldiError(f"a dimension must be from 1 to {MAX_DIM}, not {dim}")
    return dim


class Prototype:
    """The options that follow a marker, and the random numbers to make the component from.

    A component asks for the options that it knows, so any that is left over is a mistake.
    """

    def __init__(self, words: list[str], random: GlibcRandom) -> None:
        self.random = random
        self._known: dict[str, str] = {}
        self._options: dict[str, list[str]] = {}
        values: list[str] | None = None
        for word in words:
            if word.startswith("</"):
                values = None
            elif word.startswith("<"):
                values = self._options[word.lower()] = [word]
            elif values is not None:
                values.append(word)
            else:
                raise KaldiError(f"expected an <Option>, found {word!r}")
        self.input_dim, self.output_dim = self.size("<InputDim>"), self.size("<OutputDim>")

    def words(self, tag: str) -> list[str] | None:
        """Return all that follows `tag`, or None if the line lacks it."""
        self._known[tag.lower()] = tag
        given = self._options.get(tag.lower())
        return given and given[1:]

    def value[Value](self, tag: str, parse: Callable[[str], Value], default: Value | None = None) -> Value:
        """Return an option's only value. Without a default, the option is required."""
        words = self.words(tag)
        if words is None:
            if default is None:
                raise KaldiError(f"{tag} is missing")
            return default
        if len(words) != 1:
            raise KaldiError(f"{tag} takes one value, found {' '.join(words)!r}")
        try:
            return parse(words[0])
        except KaldiError as error:
            raise KaldiError(f"{tag}: {error}") from error

    def real(self, tag: str, default: float) -> float:
        return self.value(tag, parse_real, default)

    def size(self, tag: str) -> int:
        return self.value(tag, lambda text: check_dim(parse_integer(text)))

    def integers(self, tag: str) -> list[int]:
        """Return a list written as `3:5:2` or `3,5,2`."""
        return self.value(tag, lambda text: [parse_integer(item) for item in re.split("[:,]", text)])

    def index_vector(self) -> list[int]:
        """Return the list in `<BuildVector> -5:5 8 10:2:20 </BuildVector>` or `<ReadVector> [ 1 2 ]`."""
        items, listed = self.words("<BuildVector>"), self.words("<ReadVector>")
        if items:
            spans = [_span(item) for item in items]
            if sum(map(len, spans)) > self.output_dim:
                raise KaldiError(f"<BuildVector> gives more indices than the output-dim, {self.output_dim}")
            return [index for span in spans for index in span]
        if listed and (match := re.fullmatch(r"\[(.*)\]", " ".join(listed))):
            return [parse_integer(item) for item in match[1].split()]
        raise KaldiError("it needs <BuildVector> -1:1 </BuildVector> or <ReadVector> [ -1 0 1 ]")

    def gaussian_weights(self, shape: tuple[int, int] | None = None) -> Floats:
        """Draw a matrix with the deviation `<ParamStddev>`; by default, output-dim by input-dim."""
        return self.random.gaussian(
            shape or (self.output_dim, self.input_dim), self.real("<ParamStddev>", 0.1)
        )

    def uniform(self, size: int, name: str, mean: float = 0.0, width: float = 0.0) -> Floats:
        """Draw a vector as `<nameMean>` and `<nameRange>` say."""
        return self.random.uniform(size, self.real(f"<{name}Mean>", mean), self.real(f"<{name}Range>", width))

    def filled(self, tag: str, default: float) -> Floats:
        """Return a vector with the option's value for each output."""
        return np.full(self.output_dim, self.real(tag, default), np.float32)

    def refuse_unknown_options(self) -> None:
        for tag, (spelling, *_) in self._options.items():
            if tag not in self._known:
                raise KaldiError(f"unknown option {spelling}; it takes {' '.join(self._known.values())}")


def _span(item: str) -> range:
    numbers = [parse_integer(part) for part in item.split(":")]
    first, last = numbers[0], numbers[-1]
    step = numbers[1] if len(numbers) == 3 else 1
    if len(numbers) > 3 or step < 1 or last < first:
        raise KaldiError(f"<BuildVector>: {item!r} is not a number or a rising first:last or first:step:last")
    return range(first, last + 1, step)
