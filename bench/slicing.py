"""The experiments of the opCD-k paper, beside Kaldi, whose weights always stay on the device."""

import json
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from tempfile import NamedTemporaryFile

import click
import matplotlib.pyplot as plt
import numpy as np
from floors import seconds_of
from steps import Shape, random, step_microseconds
from workloads import (
    OURS,
    SPLICE,
    WORKLOADS,
    Workshop,
    benchmark,
    compared,
    layer,
    print_heading,
    print_row,
    rbm,
)

from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.backend.protocol import Backend
from kaldi_dbn.nnet.components.rbm import Rbm
from kaldi_dbn.nnet.model import Nnet, write_nnet
from kaldi_dbn.weights.placement import Slicing
from kaldi_dbn.weights.store import WeightStore

QUARTER = Slicing(Fraction(1, 4))
HIDDEN_UNITS, MINIBATCH = (512, 1024, 2048, 4096, 8192), 128
SWEPT = Shape((440, 8192), MINIBATCH)
LARGE_SHAPES = [
    SWEPT,
    Shape((2048, 8192), 128),
    Shape((440, 8192, 1943), 256),
    Shape((440, 8192, 8192, 1943), 256),
]
DBN_SEEDS = 777, 778, 779
LANES = {"Uploads": "HtoD", "Kernels": "^(multiply|update|pack|unpack|assess)", "Downloads": "DtoH"}


def step_time(ops: Backend, shape: Shape, slicing: Slicing | None) -> float:
    return step_microseconds(WeightStore(ops, ops.fastest_operand, slicing=slicing), shape, steps_per_fill=32)


def kaldi_step_time(shop: Workshop, hidden: int) -> float:
    """From the speed that Kaldi logs, which leaves out its start-up and the writing of the model."""
    options = "--learn-rate=0.002", f"--minibatch-size={MINIBATCH}", "--binary=true"
    line = shop.rbm_line(rbm(440, hidden, 0.01), *options)
    line[-2] = shop.some_features(slice(0, len(shop.lengths) // 3))
    return (
        MINIBATCH / float(re.findall(r"processing ?(\S+) frames", shop.time(shop.kaldi, line).log)[0]) * 1e6
    )


def plot_sweeps(shop: Workshop, ops: Backend, path: Path) -> None:
    kaldi = {hidden: kaldi_step_time(shop, hidden) for hidden in HIDDEN_UNITS}

    def sweep(slicings: Mapping[object, Slicing]) -> dict[str, dict[object, float]]:
        ours = {label: step_time(ops, SWEPT, slicing) for label, slicing in slicings.items()}
        return {"Kaldi, resident": dict.fromkeys(ours, kaldi[8192]), "kaldi_dbn, sliced": ours}

    def widen(slicing: Slicing | None) -> dict[object, float]:
        return {hidden: step_time(ops, Shape((440, hidden), MINIBATCH), slicing) for hidden in HIDDEN_UNITS}

    panels = {
        "Share of the weights on the device": sweep(
            {f"1/{part}": Slicing(Fraction(1, part)) for part in (64, 32, 16, 8, 4)}
        ),
        "Rows in a slice, at 1/4": sweep(
            {n: Slicing(QUARTER.memory, n) for n in (32, 64, 128, 256, 512, 1024)}
        ),
        "Streams, at 1/4": sweep({n: Slicing(QUARTER.memory, 0, n) for n in (1, 2, 3, 4, 6, 8, 16)}),
        "Hidden units, at 1/4": {
            "Kaldi, resident": kaldi,
            "kaldi_dbn, sliced": widen(QUARTER),
            "kaldi_dbn, resident": widen(None),
        },
    }
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    for plot, (title, curves) in zip(axes.flat, panels.items(), strict=True):
        print_heading(title, *next(iter(curves.values())))
        for name, times in curves.items():
            print_row(f"{name}, us", *(f"{time:.0f}" for time in times.values()))
            plot.plot([*map(str, times)], [*times.values()], "o-", label=name)
        plot.set(xlabel=title, ylabel="us per step", ylim=(0, None))
    axes.flat[-1].legend()
    figure.suptitle(f"{SWEPT}, on {ops.name}")
    figure.savefig(path, dpi=90)


def plot_timeline(ops: Backend, path: Path, span: float = 900) -> None:
    """PyTorch's profiler reports all that the process does on the device."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        step_time(ops, SWEPT, QUARTER)
    with NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    events = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy")]
    start = sorted(event["ts"] for event in events if event["name"] == "gather_rows")[-4] + span
    figure, plot = plt.subplots(figsize=(9, 2.4), layout="constrained")
    for lane, pattern in enumerate(LANES.values()):
        shown = (e for e in events if re.search(pattern, e["name"]) and -span < e["ts"] - start < span)
        bars = [(event["ts"] - start, event["dur"]) for event in shown]
        plot.broken_barh(bars, (-lane - 0.4, 0.8), color=f"C{lane}", edgecolor="white", linewidth=0.3)
    plot.set(xlim=(0, span), xlabel="us", yticks=[0, -1, -2], yticklabels=LANES, title=f"{SWEPT}, at 1/4")
    figure.savefig(path, dpi=90)


def link_rates(ops: Backend, size: int) -> tuple[float, float]:
    """Return the bytes per microsecond of uploads alone, and of each way while both are in use."""
    host, device = ([make(1, size // 4) for _ in range(2)] for make in (ops.pinned, ops.zeros))
    ways = [(ops.new_stream(), host[0], device[0]), (ops.new_stream(), device[1], host[1])]

    def move(used: Iterable[tuple[object, object, object]]) -> None:
        for stream, source, target in used:
            with ops.on(stream):
                for _ in range(8):
                    ops.copy(source, target)

    return tuple(8e-6 * size / seconds_of(ops, lambda used=used: move(used), 4) for used in (ways[:1], ways))


def print_efficiency(ops: Backend) -> None:
    """The link is timed beside each step, since other users of the machine may share it."""
    print(
        f"\nIn pieces of 1 MB, the link moves {link_rates(ops, 1 << 20)[1] / 1e3:.1f} GB/s each way at once."
    )
    print_heading(
        "At 1/4", "Up, down, MB", "Link one way, both, GB/s", "Floor, us", "Step, us", "Floor / step"
    )
    for shape in LARGE_SHAPES:
        store = WeightStore(ops, ops.fastest_operand, slicing=QUARTER)
        step = step_microseconds(store, shape, steps_per_fill=16)
        one_way, both_ways = link_rates(ops, 32 << 20)
        values, everything = map(sum, zip(*(matrix.moving_bytes for matrix in store.matrices), strict=True))
        read_only = values if len(shape.widths) > 2 else 0  # for a DNN's forward pass
        moved = f"{(read_only + everything) / 1e6:.1f}, {everything / 1e6:.1f}"
        floor = read_only / one_way + everything / both_ways
        print_row(shape, moved, f"{one_way / 1e3:.1f}, {both_ways / 1e3:.1f}", *compared(floor, step, 0))


def print_processes(shop: Workshop) -> None:
    print_heading("Whole process", "Share", "Kaldi, s", "kaldi_dbn, s", "Ratio")
    for name, shares in ("rbm-8192", ["1/4"]), ("rbm-gauss", ["1/4", "1/16"]):
        line = WORKLOADS[name](shop)
        theirs = shop.time(shop.kaldi, line).seconds
        for share in shares:
            shop.warm_up(line, option := f"--weight-memory={share}")
            print_row(name, share, *compared(theirs, shop.time(OURS, line, option).seconds))


def print_full_card(shop: Workshop, ops: Backend, units: int = 16384) -> None:
    """Take all but 1 GB of the card, and train an RBM that needs more."""
    weights = np.tile(random(64, units, size=0.002), (units // 64, 1))
    biases = {"visible_bias": random(units), "hidden_bias": random(units)}
    kinds = {"gaussian_visible": False, "gaussian_hidden": False}
    model = Rbm(input_dim=units, output_dim=units, weights=weights, **biases, **kinds)
    write_nnet(Nnet([model]), str(shop.folder / "huge"))
    files = shop.model(SPLICE + layer(440, units)), "huge", shop.some_features(slice(0, 115)), "out"
    line = ["rbm-train-cd1-frmshuff", "--binary=true", f"--feature-transform={files[0]}", *files[1:]]
    taken = ops.zeros((ops.free_bytes() - 2**30) // 2**20, 2**18)
    print(f"\nAn RBM of {units}x{units}, with {ops.free_bytes() / 2**20:.0f} MB of the card free:")
    for tools in shop.kaldi, OURS:
        try:
            seconds, log = shop.time(tools, line)
            print(
                f"{tools} took {seconds:.1f} s",
                *re.findall(r"(?:Slicing|The shuffle|Done|AvgLoss).*", log),
                sep="\n",
            )
        except click.ClickException as error:
            print(f"{tools} failed:", *re.findall(r"ERROR.*", error.message)[:1])
    del taken


def train_dbn(shop: Workshop, tools: Path, *options: str, depth: int = 3) -> tuple[float, float]:
    """Make one pass for each RBM and two to fine-tune. Return their time, and the held-out frame error."""
    cut, seconds, stack = len(shop.lengths) // 4, 0.0, [shop.model(SPLICE)]
    features, held_out = shop.some_features(slice(0, cut)), shop.some_features(slice(cut, cut * 5 // 4))
    for index in range(depth):
        shop.run([str(OURS / ("nnet-concat" if index else "nnet-copy")), *stack, f"below{index}"])
        initial, rate = shop.model(rbm(1024 if index else 440, 1024)), 0.4 if index else 0.01
        line = [
            f"--learn-rate={rate}",
            f"--feature-transform=below{index}",
            "--binary=true",
            initial,
            features,
            "rbm",
        ]
        seconds += shop.time(tools, ["rbm-train-cd1-frmshuff", *line], *options).seconds
        stack.append(f"layer{index}")
        shop.run([str(OURS / "rbm-convert-to-nnet"), "rbm", stack[-1]])
    shop.run([str(OURS / "nnet-concat"), *stack[1:], shop.model(layer(1024, 183, "<Softmax>")), "dbn"])
    trainer, targets = ["nnet-train-frmshuff", f"--feature-transform={stack[0]}"], shop.targets(183)
    for rate, before, after in (0.008, "dbn", "rough"), (0.001, "rough", "dnn"):
        line = [*trainer, f"--learn-rate={rate}", features, targets, before, after]
        seconds += shop.time(tools, line, *options).seconds
    log = shop.time(OURS, [*trainer, "--cross-validate=true", held_out, targets, "dnn"]).log
    return seconds, 100 - float(re.findall(r"FRAME_ACCURACY >> (\S+)%", log)[-1])


def print_dbn(shop: Workshop) -> None:
    """After so few passes the error depends much on the seed, so there are several."""
    print_heading("A whole DBN", "Time, s", "Held-out frame error, %", "For each seed")
    sides = {"Kaldi": [shop.kaldi], "kaldi_dbn": [OURS], "kaldi_dbn at 1/4": [OURS, "--weight-memory=1/4"]}
    for name, side in sides.items():
        runs = [train_dbn(shop, *side, f"--randomizer-seed={seed}") for seed in DBN_SEEDS]
        times, errors = zip(*runs, strict=True)
        print_row(name, f"{min(times):.2f}", f"{np.mean(errors):.1f}", np.round(errors, 1))


@benchmark
@click.option("--plots", type=Path, default=OURS.parent / "docs", help="Folder for the pictures.")
def main(shop: Workshop, plots: Path) -> None:
    """Print the tables of docs/slicing.md, and draw its pictures. The timeline needs PyTorch."""
    ops = start_backend(shop.use_gpu)()
    print_processes(shop)
    print_efficiency(ops)
    plot_sweeps(shop, ops, plots / "slicing-sweeps.png")
    print_dbn(shop)
    print_full_card(shop, ops)
    plot_timeline(ops, plots / "slicing-timeline.png")


if __name__ == "__main__":
    main()
