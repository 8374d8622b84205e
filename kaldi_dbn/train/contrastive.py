"""Training an RBM by contrastive divergence, CD-k."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.operands import Array, Assessment, Epilogue, Noise, Product, Rule, Sampling, Tick
from kaldi_dbn.backend.protocol import Event
from kaldi_dbn.backend.relay import DeviceList, Relay, with_headroom
from kaldi_dbn.data.shuffle import Fill, ShuffleBuffer
from kaldi_dbn.log import log, verbosity
from kaldi_dbn.nnet.components.rbm import Rbm, unit_activation
from kaldi_dbn.nnet.layer import transform_layers
from kaldi_dbn.nnet.losses import FRAMES_PER_HOUR, Mse
from kaldi_dbn.nnet.model import Nnet
from kaldi_dbn.train.feed import Feed, Minibatch
from kaldi_dbn.train.peers import ALONE, Peers
from kaldi_dbn.weights.matrix import Slice
from kaldi_dbn.weights.store import WeightStore
from kaldi_dbn.weights.vector import WeightVector


@dataclass(frozen=True)
class CdOptions:
    """The momentum rises in steps, and the rate falls to match. With the bug, only the rate follows."""

    learn_rate: float = 0.4
    momentum: float = 0.5
    momentum_max: float = 0.9
    momentum_steps: int = 40
    momentum_step_period: int = 500_000
    l2_penalty: float = 0.0002
    with_bug: bool = True
    cd_steps: int = 1

    def schedule(self, frames: int) -> tuple[float, float]:
        """Return the learning rate and momentum to use after so many frames."""
        taken = frames // self.momentum_step_period
        share = taken / self.momentum_steps if taken < self.momentum_steps else 1
        momentum = self.momentum + share * (self.momentum_max - self.momentum) if frames else self.momentum
        return self.learn_rate * (1 - momentum), self.momentum_max if self.with_bug and frames else momentum


class ContrastiveDivergence:
    """Trains `rbm` in place.

    While a slice of hidden units is on the device, it finishes one minibatch and starts the next. So CD-1
    visits each slice once per minibatch, and the update always lags one step behind the reconstruction.
    """

    def __init__(
        self,
        store: WeightStore,
        transform: Nnet,
        rbm: Rbm,
        options: CdOptions,
        buffer: ShuffleBuffer,
        loss: Mse,
        peers: Peers = ALONE,
    ) -> None:
        self._ops, self._rbm, self._options, self._loss = store.ops, rbm, options, loss
        ops, self._minibatch = store.ops, buffer.minibatch
        self._rules = ops.upload(np.array([Rule(gain=0)] * 2, np.float32))  # step 0 has nothing to finish
        self._weights = store.matrix(rbm.weights, self._rules[:1], has_momentum=True)
        self._visible_bias = WeightVector(ops, rbm.visible_bias, self._rules[1:])
        self._hidden_bias = WeightVector(ops, rbm.hidden_bias, self._rules[1:])
        self._sample_keys = [store.new_key() for _ in range(options.cd_steps)]
        self._last_data, self._model_visible, self._data_hidden, self._model_hidden, self._samples = (
            ops.zeros(buffer.minibatch, width, store.operand)
            for width in [rbm.input_dim] * 2 + [rbm.output_dim] * 3
        )
        self._feed = Feed(
            ops,
            transform_layers(transform.components, store, Nnet([rbm]).checksum()),
            buffer,
            rbm.input_dim,
            store.operand,
        )
        store.place()
        self._peers, self._is_settled = peers, False
        trained = self._weights, self._visible_bias, self._hidden_bias
        peers.share(trained, max(options.momentum, options.momentum_max))
        self._schedule, self._next_change = DeviceList(ops, np.float32), 0
        self._log, self._log_relay = ops.zeros(0, 4), Relay(ops)
        self._assessing = ops.new_stream()
        self._assessed: Event = None

    @property
    def frames(self) -> int:
        return self._feed.steps * self._minibatch

    def run(self, fills: Iterable[Fill]) -> None:
        """The host reads and scores one fill while the device works on another."""
        unscored: list[Callable[[], Floats]] = []
        for fill in fills:
            minibatches = self._feed.load(fill)
            if minibatches > len(self._log):
                self._log = self._ops.zeros(with_headroom(minibatches), 4)
            self._run_fill(self._feed.steps + minibatches)
            unscored.append(self._log_relay.fetch(self._log[:minibatches]))
            if len(unscored) > 1:
                self._score(unscored.pop(0)())
        for result in unscored:
            self._score(result())
        self._settle()
        self._peers.finish()
        self._rbm.weights = self._weights.read()
        self._rbm.visible_bias, self._rbm.hidden_bias = self._visible_bias.read(), self._hidden_bias.read()

    def _run_fill(self, end: int) -> None:
        feed = self._feed
        while feed.steps < end:
            if feed.steps == self._next_change:
                self._follow_schedule()
            steps = self._peers.grant(min(end, self._next_change) - feed.steps, self._settle)
            if self._is_settled:
                feed.run_once(partial(self._steps, lagging=False))
                self._is_settled, steps = False, steps - 1
            feed.replay(self._steps, steps, [self._log])

    def _settle(self) -> None:
        """Make the update that lags. Its statistics would not match weights that had changed meanwhile."""
        with self._ops.concurrently():
            for part in self._weights.visit(changing=True):
                self._finish(part, self._last_data, self._feed.next_step())
        self._is_settled = True

    def _follow_schedule(self) -> None:
        """The schedule counts the frames of all workers, who keep about level."""
        per_step, period = self._minibatch * self._peers.workers, self._options.momentum_step_period
        frames = self._feed.steps * per_step
        rate, momentum = self._options.schedule(frames)
        self._schedule.send(np.array([rate, momentum], np.float32))
        self._next_change = -(-(frames // period + 1) * period // per_step) if frames else 1
        if frames:
            settings = f"Setting momentum {momentum:g} and learning rate {rate:g}"
            log.log(verbosity(1), f"{settings} after processing {frames / FRAMES_PER_HOUR:g} h")

    def _steps(self, minibatches: Sequence[Minibatch], lagging: bool = True) -> None:
        previous = self._last_data
        for minibatch in minibatches:
            for part in self._weights.visit(changing=True):
                if lagging:
                    self._finish(part, previous, minibatch.step)
                self._gibbs_step(
                    part, minibatch.frames, self._data_hidden, Noise(self._sample_keys[0], minibatch.step)
                )
            for key in self._sample_keys[1:]:
                for part in self._weights.visit():
                    self._gibbs_step(
                        part, self._model_visible, self._model_hidden, Noise(key, minibatch.step)
                    )
            self._assess(minibatch)
            previous = minibatch.frames
        self._ops.apply(previous, self._last_data)

    def _gibbs_step(self, part: Slice, visible: Array, hidden: Array, noise: Noise) -> None:
        """Sample these hidden units, and add their share of the reconstruction."""
        self._infer_hidden(part, visible, hidden, Sampling(self._samples, self._rbm.gaussian_hidden, noise))
        units = Epilogue(
            bias=self._visible_bias.value, activation=unit_activation(self._rbm.gaussian_visible)
        )
        self._weights.combine(part, self._samples[:, part.rows], self._model_visible, units)

    def _finish(self, part: Slice, data: Array, step: Tick) -> None:
        """Update these hidden units by how the data's statistics differ from the reconstruction's."""
        self._infer_hidden(part, self._model_visible, self._model_hidden, Sampling())
        data_hidden, model_hidden = self._data_hidden[:, part.rows], self._model_hidden[:, part.rows]
        biases = [self._hidden_bias.following(data_hidden, model_hidden, part.rows)]
        if part.rows.start == 0:
            biases.append(self._visible_bias.following(data, self._model_visible))
        self._ops.wait(self._assessed)
        positive, negative = Product(data_hidden.T, data), Product(model_hidden.T, self._model_visible)
        self._weights.update(part, step, positive, negative, biases)

    def _infer_hidden(self, part: Slice, visible: Array, hidden: Array, sampling: Sampling) -> None:
        activation = unit_activation(self._rbm.gaussian_hidden)
        units = Epilogue(bias=self._hidden_bias.value, activation=activation, sampling=sampling)
        self._ops.multiply(
            visible, part.parameter.value.T, hidden[:, part.rows], units.for_columns(part.rows)
        )

    def _assess(self, minibatch: Minibatch) -> None:
        """Runs beside the next product, which needs none of its results."""
        ops, guarded, l2_penalty = self._ops, self._rbm.gaussian_visible, float(self._options.l2_penalty)
        assessment = Assessment(self._schedule.array[:, :2], self._rules, self._log, guarded, l2_penalty)
        reconstructed = ops.mark()
        with ops.on(self._assessing):
            ops.wait(reconstructed)
            ops.assess(minibatch.frames, self._model_visible, assessment, minibatch.position)
            self._assessed = ops.mark()

    def _score(self, steps: Floats) -> None:
        self._loss.add_minibatches(steps[:, 0], np.full(len(steps), self._minibatch))
        for _, data, model, rate in steps[steps[:, 2] > 2 * steps[:, 1]]:
            log.warning(
                f"Danger of weight explosion: the reconstruction's deviation is {model:g}, the data's "
                f"{data:g}. Scaling the weights by {data / model:g} and lowering the rate to {rate:g}"
            )
