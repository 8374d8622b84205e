"""Recurrent networks: a training step beside cuDNN's, and whole processes beside Kaldi's."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import click
import numpy as np
from race import print_race
from steps import RNG, fill_microseconds, random  # and this checkout on the path
from torch_steps import record, replay_microseconds
from workloads import (
    FEATURE_DIM,
    LSTM,
    WORKLOADS,
    Workshop,
    benchmark,
    compared,
    layer,
    print_heading,
    print_row,
)

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.data.streams import FILL_FRAMES, ChunkedStreams
from kaldi_dbn.data.targets import FrameTargets
from kaldi_dbn.data.utterances import Utterance
from kaldi_dbn.nnet.model import Nnet, read_nnet
from kaldi_dbn.nnet.objective import Objective
from kaldi_dbn.nnet.sgd import Sgd
from kaldi_dbn.train.multistream import ChunkBackpropagation
from kaldi_dbn.weights.store import WeightStore

CLASSES, STREAMS, CHUNK, MOMENTUM = 1943, 32, 20, 0.9
SMALL_UTTERANCES = 256


def cudnn_microseconds() -> float:
    """Time cuDNN's step in a graph. It has fp16 weights, no peepholes or clips, and its data ready."""
    import torch
    from torch import nn

    kind = {"device": "cuda", "dtype": torch.float16}
    layers, top = nn.LSTM(FEATURE_DIM, 1024, 2, proj_size=512, **kind), nn.Linear(512, CLASSES, **kind)
    optimizer = torch.optim.SGD([*layers.parameters(), *top.parameters()], 1e-5, MOMENTUM, fused=True)
    frames = torch.randn(CHUNK, STREAMS, FEATURE_DIM, **kind)
    labels = torch.randint(CLASSES, (CHUNK * STREAMS,), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(top(layers(frames)[0]).flatten(0, 1), labels).backward()
        optimizer.step()

    return replay_microseconds(record(step))


def step_microseconds(store: WeightStore, nnet: Nnet) -> float:
    """Time the trainer's step, with its loss and its share of the input's preparation."""
    rows = STREAMS * CHUNK
    steps = FILL_FRAMES // rows + 1
    ones = np.ones(steps * CHUNK, np.float32)
    targets = FrameTargets(ones.astype(np.int32), RNG.integers(0, CLASSES, len(ones), np.int32), ones, ones)
    fill = [Utterance(random(len(ones), FEATURE_DIM, size=3), targets) for _ in range(STREAMS)]
    objective, buffer = Objective("xent", CLASSES, rows, 0), ChunkedStreams(STREAMS, CHUNK)
    trainer = ChunkBackpropagation(store, Nnet(), nnet, objective, buffer, Sgd(1e-5, rows, MOMENTUM))
    return fill_microseconds(trainer.run, fill, seconds=0.3) / steps


def print_step(shop: Workshop) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        peer = pool.submit(cudnn_microseconds).result()
    ops, model = start_backend("yes")(), str(shop.folder / shop.model(LSTM))
    ours, exact = (step_microseconds(WeightStore(ops, operand), read_nnet(model)) for operand in (BF16, FP32))
    print_heading("Step", "cuDNN, us", "kaldi_dbn, us", "Ratio", "With `--precision=fp32`, us")
    print_row(f"LSTM 2x1024/512-{CLASSES}, {STREAMS} x {CHUNK}", *compared(peer, ours, 1), f"{exact:.1f}")


def small_workloads(shop: Workshop) -> dict[str, list[str]]:
    """The sizes and options that Kaldi's scripts choose by default, on a few utterances."""

    def model(marker: str, outputs: int) -> str:
        dims = (f"<InputDim> {inputs} <OutputDim> {outputs}" for inputs in (FEATURE_DIM, outputs))
        top = layer(outputs, CLASSES, "<Softmax>")
        return shop.model("".join(f"{marker} {each} <CellDim> 320\n" for each in dims) + top)

    lstm, blstm = model("<LstmProjected>", 200), model("<BlstmProjected>", 400)
    features = shop.some_features(slice(0, SMALL_UTTERANCES))
    training = "--learn-rate=0.00004", "--momentum=0.9", features, shop.targets(CLASSES)
    return {
        "small-lstm": ["nnet-train-multistream", *training, lstm, "out"],
        "small-blstm": ["nnet-train-multistream-perutt", *training, blstm, "out"],
        "small-lstm-forward": ["nnet-forward", lstm, features, "ark:/dev/null"],
    }


@benchmark
@click.argument("parts", nargs=-1, type=click.Choice(["step", "large", "small"]))
def main(shop: Workshop, parts: tuple[str, ...]) -> None:
    """Time the named parts, or all of them. The step needs PyTorch and a GPU."""
    if "step" in parts or (not parts and shop.use_gpu == "yes"):
        print_step(shop)
    if "large" in parts or not parts:
        print_race(shop, {name: WORKLOADS[name](shop) for name in ("lstm", "lstm-forward")})
    if "small" in parts or not parts:
        print_race(shop, small_workloads(shop))


if __name__ == "__main__":
    main()
