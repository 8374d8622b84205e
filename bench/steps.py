"""The time of one training step, with its share of the input's preparation but without start-up."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from floors import COSTS, Rates
from torch_steps import peer_microseconds
from workloads import compared, print_heading, print_row, ratio

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from kaldi_dbn.backend.bf16 import BF16, FP32, Floats
from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.data.shuffle import ShuffleBuffer, seeded_shuffle
from kaldi_dbn.data.targets import FrameTargets
from kaldi_dbn.data.utterances import Utterance
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.components.activations import Sigmoid, Softmax
from kaldi_dbn.nnet.components.affine import AffineTransform
from kaldi_dbn.nnet.components.rbm import Rbm
from kaldi_dbn.nnet.components.transforms import Splice
from kaldi_dbn.nnet.losses import Mse
from kaldi_dbn.nnet.model import Nnet
from kaldi_dbn.nnet.objective import Objective
from kaldi_dbn.nnet.sgd import Sgd
from kaldi_dbn.train.backprop import Backpropagation
from kaldi_dbn.train.contrastive import CdOptions, ContrastiveDivergence
from kaldi_dbn.weights.store import WeightStore

RNG = np.random.default_rng(0)
WARM_UP_FILLS = 4


class Shape(NamedTuple):
    """Two widths are an RBM; more are a DNN."""

    widths: tuple[int, ...]
    minibatch: int

    def __str__(self) -> str:
        first, *hidden, last = self.widths
        name = f"DNN {len(hidden)}x{hidden[0]}-{last}" if hidden else f"RBM {first}x{last}"
        return f"{name}, minibatch {self.minibatch}"

    def floors(self, rates: Rates) -> list[float]:
        cost = COSTS["nnet-train-frmshuff" if len(self.widths) > 2 else "rbm-train-cd1-frmshuff"]
        weights = sum(map(math.prod, pairwise(self.widths)))
        return rates.seconds(cost._replace(minibatch=self.minibatch), rates.operand, self.minibatch, weights)


SHAPES = [
    Shape((440, 1024), 100),
    Shape((1024, 1024), 100),
    Shape((440, 8192), 128),
    Shape((440, *[1024] * 6, 183), 128),
    Shape((440, *[1024] * 6, 1943), 256),
    Shape((440, *[2048] * 6, 8876), 256),
]


def random(*shape: int, size: float = 0.02) -> Floats:
    return size * (RNG.random(shape, np.float32) - 0.5)


def trainer(store: WeightStore, shape: Shape, steps_per_fill: int) -> Callable[[Iterator[Utterance]], None]:
    widths, minibatch = shape
    buffer = ShuffleBuffer(steps_per_fill * minibatch - 1, minibatch, seeded_shuffle(0))
    transform = Nnet([Splice(input_dim=widths[0] // 8, output_dim=widths[0], offsets=list(range(8)))])
    if len(widths) == 2:
        visible, hidden = widths
        values = {
            "weights": random(hidden, visible),
            "visible_bias": random(visible),
            "hidden_bias": random(hidden),
        }
        rbm = Rbm(
            input_dim=visible,
            output_dim=hidden,
            gaussian_visible=visible == 440,
            gaussian_hidden=False,
            **values,
        )
        loss = Mse(visible, minibatch, 0)
        cd = ContrastiveDivergence(store, transform, rbm, CdOptions(learn_rate=0.002), buffer, loss)
        return lambda utterances: cd.run(buffer.fills(utterances))
    layers: list[Component] = []
    for inputs, outputs in pairwise(widths):
        layers += [
            AffineTransform(
                input_dim=inputs, output_dim=outputs, weights=random(outputs, inputs), bias=random(outputs)
            ),
            Sigmoid(input_dim=outputs, output_dim=outputs),
        ]
    layers[-1] = Softmax(input_dim=widths[-1], output_dim=widths[-1])
    objective = Objective("xent", widths[-1], minibatch, 0)
    return Backpropagation(store, transform, Nnet(layers), objective, buffer, Sgd(1e-4, minibatch)).run


def fill_microseconds(
    run: Callable[[Iterator[Utterance]], None], fill: list[Utterance], seconds: float
) -> float:
    """Train on one fill again and again, and time that once everything is recorded and the queue is full."""
    stamps: list[float] = []

    def utterances() -> Iterator[Utterance]:
        while len(stamps) < WARM_UP_FILLS + 6 or stamps[-1] - stamps[WARM_UP_FILLS] < seconds:
            stamps.append(time.perf_counter())
            yield from fill

    run(utterances())
    return float(np.median(np.diff(stamps[WARM_UP_FILLS:]))) * 1e6


def step_microseconds(
    store: WeightStore, shape: Shape, steps_per_fill: int = 128, seconds: float = 0.15
) -> float:
    frames = steps_per_fill * shape.minibatch
    ones = np.ones(frames, np.float32)
    labels = RNG.integers(0, shape.widths[-1], frames, np.int32)
    targets = FrameTargets(ones.astype(np.int32), labels, ones, ones) if len(shape.widths) > 2 else None
    fill = Utterance(random(frames, shape.widths[0] // 8, size=3), targets)
    return fill_microseconds(trainer(store, shape, steps_per_fill), [fill], seconds) / steps_per_fill


def print_steps(use_gpu: str, with_peer: bool) -> None:
    peers = peer_microseconds(SHAPES) if with_peer else [math.nan] * len(SHAPES)
    ops, rates, ratios = start_backend(use_gpu)(), Rates(use_gpu), []
    print(f"\nOn {rates}.")
    print_heading(
        "Step", "PyTorch, us", "kaldi_dbn, us", "Ratio", "In fp32, us", "Arithmetic, us", "Memory, us"
    )
    for shape, peer in zip(SHAPES, peers, strict=True):
        ours, exact = (step_microseconds(WeightStore(ops, operand), shape) for operand in (BF16, FP32))
        floors = (f"{seconds * 1e6:.1f}" for seconds in shape.floors(rates))
        print_row(shape, *compared(peer, ours, digits=1), f"{exact:.1f}", *floors)
        ratios.append(peer / ours)
    print_row("Geometric mean", "", "", ratio(math.prod(ratios) ** (1 / len(ratios)), 1), *[""] * 3)


@click.command()
@click.option("--use-gpu", type=click.Choice(["yes", "no"]), default="yes")
@click.option("--peer/--no-peer", default=True, help="Time PyTorch too, which needs it and a GPU.")
def main(use_gpu: str, peer: bool) -> None:
    """Print the step times of the shapes that TIMIT recipes use, on random data."""
    print_steps(use_gpu, peer)


if __name__ == "__main__":
    main()
