"""A network that is not trained, as a function of utterances."""

from collections.abc import Sequence

import numpy as np

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.operands import Array
from kaldi_dbn.backend.relay import with_headroom
from kaldi_dbn.nnet.batches import BatchRunner
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.layer import transform_layers
from kaldi_dbn.weights.store import WeightStore


class Runner:
    """Places the components' weights, as they are now, in a store that holds no others."""

    def __init__(self, store: WeightStore, components: Sequence[Component]) -> None:
        self.layers = transform_layers(components, store)
        store.place()
        self._ops, self._batches = store.ops, BatchRunner(store.ops, self.layers)
        self._outputs = store.ops.zeros(0, 1)

    def queue(self, utterances: Sequence[Floats]) -> Array:
        """Return where the device puts the outputs, one utterance below the other, until the next call."""
        rows = sum(map(len, utterances))
        if rows > len(self._outputs):
            width = self.layers[-1].component.output_dim if self.layers else utterances[0].shape[1]
            self._outputs = self._ops.zeros(with_headroom(rows), width)
        self._batches.run(utterances, self._outputs[:rows])
        return self._outputs[:rows]

    def __call__(self, *utterances: Floats) -> Sequence[Floats]:
        if not self.layers:
            return utterances
        outputs = np.ascontiguousarray(self._ops.download(self.queue(utterances)))
        return np.split(outputs, np.cumsum([*map(len, utterances)])[:-1])
