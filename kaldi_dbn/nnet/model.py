"""A network, and Kaldi's nnet1 file format."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.objects import ObjectReader, ObjectWriter
from kaldi_dbn.io.streams import open_input, open_output
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.fields import Setting
from kaldi_dbn.nnet.markers import OTHER_FILES, component_class
from kaldi_dbn.nnet.prototype import check_dim

CHECKSUM_SAMPLES = 1024


@dataclass(eq=False)
class Nnet:
    """Components in the order that data passes through them. As in Kaldi, there may be none."""

    components: list[Component] = field(default_factory=list)

    @property
    def input_dim(self) -> int:
        return self._end(0).input_dim

    @property
    def output_dim(self) -> int:
        return self._end(-1).output_dim

    def _end(self, index: int) -> Component:
        if not self.components:
            raise KaldiError("The network has no components")
        return self.components[index]

    def walk(self) -> Iterator[Component]:
        """Yield every component, those of nested networks too."""
        for component in self.components:
            yield from component.walk()

    def checksum(self) -> int:
        """Return a number that changes when the network is trained, from a sample of each parameter."""
        arrays = (array for component in self.walk() for array in component.parameters().values())
        return zlib.crc32(b"".join(a.ravel()[:: 1 + a.size // CHECKSUM_SAMPLES].tobytes() for a in arrays))

    def check(self) -> None:
        """Raise unless each component is sound, finite, and as wide as its neighbours expect."""
        for number, component in enumerate(self.components, 1):
            with blaming(f"component {number} {component.marker}"):
                component.check()
                for name, kind in component.layout().items():
                    if not kind.is_finite(getattr(component, name)):
                        raise KaldiError(f"NaN or infinity in its {name}")
        for number, (before, after) in enumerate(pairwise(self.components), 1):
            if before.output_dim != after.input_dim:
                raise KaldiError(
                    f"component {number} {before.marker} has output-dim {before.output_dim},"
                    f" but component {number + 1} {after.marker} has input-dim {after.input_dim}"
                )


def read_nnet(rxfilename: str) -> Nnet:
    """Read a binary or text model from a file, a pipe or `-`."""
    with open_input(rxfilename) as source:
        reader = ObjectReader(source)
        with blaming(reader.name):
            nnet = read_components(reader)
            nnet.check()
    return nnet


def read_behind_transform(transform_rxfilename: str, model_rxfilename: str) -> tuple[Nnet, Nnet, int]:
    """Return a feature transform (empty if none is named), a model, and the width of their features."""
    transform = read_nnet(transform_rxfilename) if transform_rxfilename else Nnet()
    nnet = read_nnet(model_rxfilename)
    with blaming(model_rxfilename):
        width = nnet.input_dim
    return transform, nnet, width_before(transform, width, transform_rxfilename, model_rxfilename)


def width_before(transform: Nnet, width: int, transform_name: str = "", model_name: str = "") -> int:
    """Return the width of the features that a transform, perhaps empty, turns into a model's `width`."""
    if not transform.components:
        return width
    if transform.output_dim != width:
        first, second = f"The feature transform {transform_name}".strip(), f"the model {model_name}".strip()
        raise KaldiError(
            f"{first} turns {transform.input_dim} columns into {transform.output_dim}, "
            f"but {second} takes {width}"
        )
    return transform.input_dim


def write_nnet(nnet: Nnet, wxfilename: str, binary: bool = True) -> None:
    """Write a model. One that is not sound is refused before anything is written."""
    with blaming(f"Not writing {wxfilename}"):
        nnet.check()
    with open_output(wxfilename) as file:
        write_components(ObjectWriter(file, binary), nnet)


def read_components(reader: ObjectReader) -> Nnet:
    """Read up to `</Nnet>`, or, if no `<Nnet>` opened the model, up to the end of the input."""
    nnet, opened = Nnet(), False
    while reader.peek_token():
        if _skip(reader, "</Nnet>"):
            return nnet
        if _skip(reader, "<Nnet>"):
            opened = True
            continue
        kind = component_class(reader.token())
        with blaming(reader.name, f"component {len(nnet.components) + 1} {kind.marker}"):
            nnet.components.append(_read_component(reader, kind))
        _skip(reader, "<!EndOfComponent>")
    if opened:
        raise KaldiError(f"the model is cut short: no </Nnet> after {len(nnet.components)} components")
    if not nnet.components:
        raise KaldiError("expected a model, but the input is empty")
    return nnet


def write_components(writer: ObjectWriter, nnet: Nnet) -> None:
    writer.token("<Nnet>")
    writer.newline()
    for component in nnet.components:
        writer.token(component.marker)
        writer.integer(component.output_dim)
        writer.integer(component.input_dim)
        writer.newline()
        for name, kind in component.layout().items():
            kind.write(writer, getattr(component, name))
        writer.token("<!EndOfComponent>")
        writer.newline()
    writer.token("</Nnet>")
    writer.newline()


@contextmanager
def blaming(whole: str, *parts: str) -> Iterator[None]:
    """Make the message of an error raised inside start with `whole: part: `, naming the whole once."""
    try:
        yield
    except KaldiError as error:
        error.args = (": ".join([whole, *parts, str(error).removeprefix(f"{whole}: ")]),)
        raise


def _read_component(reader: ObjectReader, kind: type[Component]) -> Component:
    if not reader.binary and reader.peek_token().lower() in ("<inputdim>", "<outputdim>"):
        raise KaldiError(f"this is {OTHER_FILES['<nnetproto>']}, not an nnet1 model")
    values: dict[str, Any] = {name: check_dim(reader.integer()) for name in ("output_dim", "input_dim")}
    layout = kind.layout()
    tags = {name: setting.tags for name, setting in layout.items() if isinstance(setting, Setting)}
    for are_settings, names in groupby(layout, key=tags.__contains__):
        if are_settings:
            by_tag = {tag: name for name in names for tag in tags[name]}
            while name := by_tag.get(reader.peek_token().lower()):
                values[name] = layout[name].read(reader)
        else:
            values |= {name: layout[name].read(reader) for name in names}
    return kind(**values)


def _skip(reader: ObjectReader, token: str) -> bool:
    """Take the next token if it is `token`, in any case."""
    found = reader.peek_token().lower() == token.lower()
    if found:
        reader.token()
    return found
