"""Whole processes on shapes and options drawn at random, to find whatever falls off the fast path."""

import math
import random
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import kaldiio
import numpy as np
from components import classifier, cnn
from components import line as component
from floors import Floors
from workloads import OURS, TIMIT_FRAMES, Workshop, compared, layer, print_heading, print_row, ratio, rbm

MOST_STEPS = 8000  # Kaldi would take minutes over a whole pass in small minibatches


class Draw(NamedTuple):
    variant: str
    widths: list[int]  # of the hidden layers, then the outputs
    minibatch: int
    length: int

    @property
    def our_options(self) -> list[list[str]]:
        """For a run in the default precision, and one in fp32."""
        more = ["--cd-steps=3"] if "CD-3" in self.variant else []
        return [more, [*more, "--precision=fp32"]]

    def __str__(self) -> str:
        layers = "cnn1d" if self.variant == "convolution" else "-".join(map(str, self.widths))
        return f"{self.variant}: {layers}, minibatch {self.minibatch}, utterances of {self.length}"


def backprop(shop: Workshop, draw: Draw, *options: str, setting: str = "", between: str = "") -> list[str]:
    *hidden, classes = draw.widths
    prototype = "".join(
        layer(inputs, width).replace("\n", f" {setting}\n", 1) + between.format(width)
        for inputs, width in zip([440, *hidden], hidden, strict=False)
    )
    prototype += layer(hidden[-1], classes, "<Softmax>")
    return shop.dnn_line(
        prototype, classes, "--learn-rate=1e-5", f"--minibatch-size={draw.minibatch}", *options
    )


def weighted(shop: Workshop, draw: Draw) -> list[str]:
    rng = np.random.default_rng(0)
    weights = {f"u{n:07}": rng.integers(0, 4, size).astype("f4") for n, size in enumerate(shop.lengths)}
    kaldiio.save_ark(str(shop.folder / "weights.ark"), weights)
    return backprop(shop, draw, "--frame-weights=ark:weights.ark")


def soft(shop: Workshop, draw: Draw) -> list[str]:
    """Each frame has three targets."""
    line, rng, classes = backprop(shop, draw), np.random.default_rng(0), draw.widths[-1]
    with (shop.folder / "soft.ark").open("wb") as ark:
        for number, frames in enumerate(shop.lengths):
            count = np.array([(4, frames)], "i1,<i4").tobytes()
            rows = np.zeros(frames, [("count", "i1,<i4"), ("pairs", "i1,<i4,i1,<f4", 3)])
            rows["count"], rows["pairs"] = (4, 3), (4, 0, 4, 1 / 3)
            rows["pairs"]["f1"] = rng.integers(classes - 2, size=(frames, 1)) + np.arange(3)
            ark.write(b"u%07d \0B%b%b" % (number, count, rows.tobytes()))
    line[-3] = "ark:soft.ark"
    return line


def multitask(shop: Workshop, draw: Draw) -> list[str]:
    first = draw.widths[-1] // 2
    return backprop(
        shop, draw, f"--objective-function=multitask,xent,{first},1,mse,{draw.widths[-1] - first},1"
    )


def contrastive(shop: Workshop, draw: Draw) -> list[str]:
    options = "--learn-rate=0.001", f"--minibatch-size={draw.minibatch}", "--max-frames=60000"
    return shop.rbm_line(rbm(440, draw.widths[0], 0.01), *options)


VARIANTS: dict[str, Callable[[Workshop, Draw], list[str]]] = {
    "momentum": lambda shop, draw: backprop(shop, draw, "--momentum=0.9", "--l2-penalty=1e-5"),
    "L1": lambda shop, draw: backprop(shop, draw, "--l1-penalty=1e-5"),
    "max-norm": lambda shop, draw: backprop(shop, draw, setting="<MaxNorm> 2"),
    "dropout": lambda shop, draw: backprop(shop, draw, between=component("Dropout", "{0}", "{0}")),
    "weights": weighted,
    "soft targets": soft,
    "mse": lambda shop, draw: backprop(shop, draw, "--objective-function=mse"),
    "multitask": multitask,
    "convolution": lambda shop, draw: shop.dnn_line(
        classifier(cnn(shop)), 183, "--learn-rate=1e-5", f"--minibatch-size={draw.minibatch}"
    ),
    "RBM": contrastive,
    "RBM, CD-3 against Kaldi's CD-1": contrastive,
}


def draws(seed: int) -> list[Draw]:
    """Return one case of each variant. Sizes are uniform in their logarithm."""
    rng = random.Random(seed)

    def size(least: int, most: int) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    def layers(variant: str) -> list[int]:
        return [size(37, 10_000) for _ in range(1 if "RBM" in variant else rng.randint(2, 5))]

    return [Draw(variant, layers(variant), size(16, 4096), size(10, 18_000)) for variant in VARIANTS]


def prepare(draw: Draw, folder: Path, kaldi: Path, use_gpu: str, scale: float) -> tuple[Workshop, list[str]]:
    scale = min(scale, MOST_STEPS * draw.minibatch / TIMIT_FRAMES)
    shop = Workshop(folder, kaldi, use_gpu, scale, draw.length)
    line = VARIANTS[draw.variant](shop, draw)
    for options in draw.our_options:
        shop.warm_up(line, *options)
    return shop, line


def print_case(draw: Draw, floors: Floors, shop: Workshop, line: list[str]) -> None:
    theirs = shop.time(shop.kaldi, line).seconds
    usual, exact = (shop.time(OURS, line, *options).seconds for options in draw.our_options)
    print_row(
        draw, f"{shop.frames:,}", *compared(theirs, usual), ratio(theirs, exact), *floors.cells(shop, line)
    )


@click.command()
@click.option("--kaldi", type=Path, required=True, envvar="KALDI_BIN", help="Folder of Kaldi's binaries.")
@click.option("--use-gpu", type=click.Choice(["yes", "no"]), default="yes")
@click.option("--scale", default=1.0, help="Size of the synthetic corpus; 1 is TIMIT's 1.12M frames.")
@click.option("--seed", default=0)
def main(kaldi: Path, use_gpu: str, scale: float, seed: int) -> None:
    """Time one random case of each variant."""
    floors = Floors(use_gpu)
    print_heading("Case", "Frames", "Kaldi, s", "kaldi_dbn, s", "Ratio", "Ratio in fp32", *Floors.TITLES)
    for draw in draws(seed):
        with TemporaryDirectory() as folder:
            print_case(draw, floors, *prepare(draw, Path(folder), kaldi, use_gpu, scale))


if __name__ == "__main__":
    main()
