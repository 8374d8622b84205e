"""The floating-point work before and after the engine. It is the host's for both, so that they agree."""

from collections.abc import Sequence

import numpy as np

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.ese import model as packed
from kaldi_dbn.ese.fixed_point import LARGEST_VALUE, Fixed, Shorts, quantise
from kaldi_dbn.log import log
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.components.activations import Sigmoid, Softmax
from kaldi_dbn.nnet.inference import OutputOptions, with_output_options
from kaldi_dbn.nnet.model import Nnet, read_nnet, width_before
from kaldi_dbn.nnet.runner import Runner
from kaldi_dbn.weights.store import WeightStore


def _runner(components: Sequence[Component]) -> Runner:
    """Plain NumPy, whose results do not depend on how much it has done before."""
    return Runner(WeightStore(NumpyBackend()), components)


class Entrance:
    """Turns features into the engine's inputs."""

    def __init__(self, model: packed.EseModel, transform_rxfilename: str) -> None:
        self.transform = read_nnet(transform_rxfilename) if transform_rxfilename else Nnet()
        self.width = width_before(self.transform, model.input_dim, transform_rxfilename)
        self._network, self._fraction = _runner(self.transform.components), model.input_fraction
        self._has_warned = False

    def __call__(self, name: str, features: Floats) -> Shorts:
        (inputs,) = self._network(features)
        largest, limit = float(np.abs(inputs).max()), LARGEST_VALUE / 2**self._fraction
        if not np.isfinite(largest):
            raise KaldiError(f"NaN or infinity in the transformed features of {name}")
        if largest > limit and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"The inputs of {name} reach {largest:g}, and saturate at {limit:g}. Are the features and "
                "their transform like those that nnet-to-ese was given? This is reported only once"
            )
        return quantise(inputs, self._fraction)


class PackedLayer(Component):
    marker = "a packed layer"


class Exit:
    """Turns the engine's outputs into what nnet-forward would write."""

    def __init__(self, model: packed.EseModel, options: OutputOptions) -> None:
        self.width = model.widths[-1]
        kinds: list[type[Component]] = [
            Sigmoid if isinstance(model.layers[-1], packed.Sigmoid) else PackedLayer
        ]
        kinds += [Softmax] if model.ends_in_softmax else []
        ending = Nnet([kind(input_dim=self.width, output_dim=self.width) for kind in kinds])
        self._network, self._fraction = _runner(with_output_options(ending, options)[1:]), model.fractions[-1]

    def __call__(self, name: str, outputs: Shorts) -> Floats:
        (reals,) = self._network(Fixed(outputs, self._fraction).reals())
        if not np.isfinite(reals).all():
            raise KaldiError(f"NaN or infinity in the network's output for {name}")
        return reals
