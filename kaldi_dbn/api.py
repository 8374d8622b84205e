"""kaldi_dbn from Python: read a model, run it on arrays, get and set its weights, write it.

File names mean what they do on the command line, so `command |` runs a command.
"""

import os
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kaldi_dbn.backend.choose import UseGpu, start_backend
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.glibc_random import GlibcRandom
from kaldi_dbn.nnet.inference import OutputOptions, with_output_options
from kaldi_dbn.nnet.info import describe_nnet
from kaldi_dbn.nnet.initialize import initialize_nnet
from kaldi_dbn.nnet.model import Nnet, blaming, read_nnet, width_before, write_nnet
from kaldi_dbn.nnet.runner import Runner
from kaldi_dbn.weights.store import WeightStore

__all__ = ["Forward", "KaldiError", "Model"]

type FileName = str | os.PathLike[str]


class Model:
    """An nnet1 network. `str(model)` is what nnet-info prints."""

    def __init__(self, nnet: Nnet) -> None:
        self._nnet = nnet

    @classmethod
    def read(cls, name: FileName) -> Self:
        """Read a binary or text model."""
        return cls(read_nnet(os.fspath(name)))

    @classmethod
    def initialize(cls, prototype: FileName, seed: int = 777) -> Self:
        """Make the network that nnet-initialize would."""
        return cls(initialize_nnet(os.fspath(prototype), GlibcRandom(seed)))

    def write(self, name: FileName, binary: bool = True) -> None:
        """Write it for Kaldi or kaldi_dbn. An old file is replaced whole, or not at all."""
        write_nnet(self._nnet, os.fspath(name), binary)

    @property
    def input_dim(self) -> int:
        return self._nnet.input_dim

    @property
    def output_dim(self) -> int:
        return self._nnet.output_dim

    def get_weights(self) -> dict[str, NDArray[np.float32]]:
        """Return a copy of each parameter, under a name such as `1.weights` or `3.bias`."""
        return {name: getattr(owner, field).copy() for name, owner, field in _parameters(self._nnet)}

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace the named parameters by copies of these. If any does not fit, none changes."""
        places = {name: (owner, field) for name, owner, field in _parameters(self._nnet)}
        accepted = {}
        for name, values in weights.items():
            if name not in places:
                raise KaldiError(f"The model has no parameter {name!r}, only {', '.join(places)}")
            owner, field = places[name]
            with blaming(name):
                accepted[name] = owner.layout()[field].accept(field, _finite_floats(values).copy(), owner)
        for name, values in accepted.items():
            setattr(*places[name], values)

    def __str__(self) -> str:
        return describe_nnet(self._nnet)


class Forward:
    """nnet-forward as a function, with its options. It keeps the weights that the models have now."""

    def __init__(
        self,
        model: Model,
        *,
        feature_transform: Model | None = None,
        no_softmax: bool = False,
        apply_log: bool = False,
        class_frame_counts: FileName = "",
        prior_scale: float = 1.0,
        prior_floor: float = 1e-10,
        use_gpu: UseGpu = "no",
    ) -> None:
        transform = feature_transform._nnet if feature_transform else Nnet()
        self.input_dim = width_before(transform, model.input_dim)
        self.output_dim = model.output_dim
        counts = os.fspath(class_frame_counts)
        options = OutputOptions(no_softmax, apply_log, counts, prior_scale, prior_floor)
        components = transform.components + with_output_options(model._nnet, options)
        ops = start_backend(use_gpu)()
        ops.isolate_rows()  # so that no call's last bits depend on the calls before it
        self._runner = Runner(WeightStore(ops), components)

    def __call__(self, features: ArrayLike) -> NDArray[np.float32]:
        """Return a row of outputs for each row of one utterance's features."""
        with blaming("The features"):
            frames = _finite_floats(features)
            if frames.ndim != 2 or not len(frames) or frames.shape[1] != self.input_dim:
                raise KaldiError(f"expected the shape (frames, {self.input_dim}), found {frames.shape}")
        (outputs,) = self._runner(frames)
        with blaming("The network's output"):
            return _finite_floats(outputs)


def _parameters(nnet: Nnet, prefix: str = "") -> Iterator[tuple[str, Component, str]]:
    """Yield each parameter's name, component and field. Numbers count from 1, as in nnet-info."""
    for number, component in enumerate(nnet.components, 1):
        for field in component.parameters():
            yield f"{prefix}{number}.{field}", component, field
        for branch, nested in enumerate(component.nested(), 1):
            yield from _parameters(nested, f"{prefix}{number}.{branch}.")


def _finite_floats(values: ArrayLike) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        array = np.asarray(values, np.float32)
    if not np.isfinite(array).all():
        raise KaldiError("a value is NaN, infinite or too large for a float32")
    return array
