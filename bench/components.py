"""Whole processes: a training pass of a network that one kind of component dominates, beside Kaldi."""

from collections.abc import Callable

import click
from race import print_race
from workloads import Workshop, benchmark, hidden_layers, layer

WIDTH, CLASSES, COPIES = 1024, 183, 6
SMALL = "<ParamStddev> 0.02"
type Builder = Callable[[Workshop], str]


def line(marker: str, inputs: int, outputs: int, options: str = "") -> str:
    return f"<{marker}> <InputDim> {inputs} <OutputDim> {outputs} {options}\n"


def classifier(body: str) -> str:
    return body + layer(int(body.splitlines()[-1].split()[4]), CLASSES, "<Softmax>")


def stack(marker: str, options: str = "") -> Builder:
    return lambda _: layer(440, WIDTH) + COPIES * line(marker, WIDTH, WIDTH, options)


def pools(kind: str) -> Builder:
    """Overlapping pools, each layer of which has two blocks fewer than the one before."""
    options = "<PoolSize> 3 <PoolStep> 1 <PoolStride> 32"
    widths = range(WIDTH, WIDTH - 64 * COPIES, -64)
    body = "".join(line(f"{kind}PoolingComponent", width, width - 64, options) for width in widths)
    return lambda _: layer(440, WIDTH) + body


def cnn(_: Workshop) -> str:
    """The two convolutions of Kaldi's cnn1d prototype, at its default sizes."""
    patches = "<PatchDim> {} <PatchStep> 1 <PatchStride> {} " + SMALL
    return (
        line("ConvolutionalComponent", 440, 33 * 128, patches.format(8, 40))
        + line("MaxPoolingComponent", 33 * 128, 11 * 128, "<PoolSize> 3 <PoolStep> 3 <PoolStride> 128")
        + line("Sigmoid", 11 * 128, 11 * 128)
        + line("ConvolutionalComponent", 11 * 128, 8 * 256, patches.format(4, 11))
        + line("Sigmoid", 8 * 256, 8 * 256)
    )


def parallel(shop: Workshop) -> str:
    nested = 4 * f"{shop.model(layer(110, 256) + layer(256, 256))} "
    return line("ParallelComponent", 440, WIDTH, f"<NestedNnetFilename> {nested} </NestedNnetFilename>")


NETWORKS: dict[str, Builder] = {
    "linear": stack("LinearTransform", SMALL),
    "tanh": stack("Tanh"),
    "hidden-softmax": stack("HiddenSoftmax"),
    "dropout": stack("Dropout", "<DropoutRate> 0.1"),
    "relu": stack("ParametricRelu", "<AlphaLearnRateCoef> 0.1 <BetaLearnRateCoef> 0.1"),
    "copy": stack("Copy", f"<BuildVector> 2:2:{WIDTH} 1:2:{WIDTH} </BuildVector>"),
    "length-norm": stack("LengthNormComponent"),
    "max-pooling": pools("Max"),
    "average-pooling": pools("Average"),
    "convolution": cnn,
    "parallel": parallel,
    "per-utterance": lambda _: hidden_layers(COPIES, WIDTH),
}


def command_lines(shop: Workshop, names: tuple[str, ...]) -> dict[str, list[str]]:
    prototypes = {name: classifier(NETWORKS[name](shop)) for name in names or NETWORKS}
    lines = {name: shop.dnn_line(text, CLASSES, "--learn-rate=0.0001") for name, text in prototypes.items()}
    if "per-utterance" in lines:
        lines["per-utterance"][0] = "nnet-train-perutt"
    return lines


@benchmark
@click.argument("names", nargs=-1, type=click.Choice(list(NETWORKS)))
def main(shop: Workshop, names: tuple[str, ...]) -> None:
    """Time the named networks, or all of them."""
    print_race(shop, command_lines(shop, names))


if __name__ == "__main__":
    main()
