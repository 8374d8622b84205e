"""What the whole-process benchmarks share: a synthetic corpus, models, command lines and a stopwatch."""

import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import kaldiio
import numpy as np

OURS = Path(__file__).resolve().parent.parent / "bin"
TIMIT_FRAMES, FEATURE_DIM, FRAMES_PER_STATE = 1_123_584, 40, 4
SPLICE = "<Splice> <InputDim> 40 <OutputDim> 440 <BuildVector> -5:5 </BuildVector>\n"


class Timing(NamedTuple):
    seconds: float
    log: str

    @property
    def loss(self) -> float:
        return float(["nan", *re.findall(r"AvgLoss: (\S+)", self.log)][-1])


class Workshop:
    """A folder with a corpus of `scale` times TIMIT's size, in which command lines are timed."""

    def __init__(
        self, folder: Path, kaldi: Path, use_gpu: str, scale: float, usual_length: int = 304
    ) -> None:
        self.folder, self.kaldi, self.use_gpu = folder, kaldi.resolve(), use_gpu
        rng = np.random.default_rng(1)
        count = max(1, round(TIMIT_FRAMES * scale / usual_length))
        self.lengths = lengths = rng.integers(usual_length // 3, usual_length * 5 // 3 + 2, count)
        self._states = {
            f"u{number:07}": rng.integers(0, 183, length, np.int32).repeat(FRAMES_PER_STATE)[:length]
            for number, length in enumerate(lengths)
        }
        means = 0.6 * rng.standard_normal((183, FEATURE_DIM), np.float32)
        features = {
            key: means[states] + 0.8 * rng.standard_normal((len(states), FEATURE_DIM), np.float32)
            for key, states in self._states.items()
        }
        kaldiio.save_ark(str(folder / "feats.ark"), features, scp=str(folder / "feats.scp"))
        self._kaldi_timings: dict[tuple[str, ...], Timing] = {}
        self.frames = int(lengths.sum())
        self.features = self._pipe("copy-feats", "scp:feats.scp")

    def some_features(self, part: slice) -> str:
        """Return the rspecifier of these utterances alone."""
        name = f"{part.start}-{part.stop}.scp"
        lines = (self.folder / "feats.scp").read_text().splitlines(True)
        (self.folder / name).write_text("".join(lines[part]))
        return self._pipe("copy-feats", f"scp:{name}")

    def targets(self, classes: int) -> str:
        """Return the rspecifier of one-best posteriors that the features partly predict."""
        rng, variants = np.random.default_rng(2), -(-classes // 183)
        alignments = {
            key: (states + 183 * rng.integers(0, variants, len(states), np.int32)) % classes
            for key, states in self._states.items()
        }
        kaldiio.save_ark(str(self.folder / f"{classes}.ali"), alignments)
        return self._pipe("ali-to-post", f"ark:{classes}.ali")

    def model(self, prototype: str) -> str:
        """Initialise a model, and return its file name."""
        name = f"{abs(hash(prototype))}.nnet"
        if not (self.folder / name).exists():
            (self.folder / "proto").write_text(prototype)
            self.run([str(OURS / "nnet-initialize"), "proto", name])
        return name

    def run(self, command: list[str]) -> Timing:
        started = time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise click.ClickException(f"{shlex.join(command)} failed:\n{done.stderr[-4000:]}")
        return Timing(time.perf_counter() - started, done.stderr)

    def time(self, tools: Path, line: list[str], *options: str, runs: int = 1) -> Timing:
        """Return the best of `runs` of `line`: a tool's name, then its arguments. Kaldi's runs once."""
        command = [str(tools / line[0]), f"--use-gpu={self.use_gpu}", *options, *line[1:]]
        if tools != self.kaldi:
            return min(self.run(command) for _ in range(runs))
        if (key := tuple(command)) not in self._kaldi_timings:
            self._kaldi_timings[key] = self.run(command)
        return self._kaldi_timings[key]

    def warm_up(self, line: list[str], *options: str) -> None:
        """Run our tool on about one shuffle buffer, so that its kernels are compiled."""
        few = self.some_features(slice(0, int(self.lengths.cumsum().searchsorted(40_000)) + 1))
        self.time(OURS, [few if word == self.features else word for word in line], *options)

    def rbm_line(self, prototype: str, *options: str, transform: str = SPLICE) -> list[str]:
        files = f"--feature-transform={self.model(transform)}", self.model(prototype), self.features, "out"
        return ["rbm-train-cd1-frmshuff", *options, *files]

    def dnn_line(self, prototype: str, classes: int, *options: str) -> list[str]:
        out = [] if "--cross-validate=true" in options else ["out"]
        files = self.features, self.targets(classes), self.model(prototype), *out
        return ["nnet-train-frmshuff", *options, f"--feature-transform={self.model(SPLICE)}", *files]

    def _pipe(self, tool: str, rspecifier: str) -> str:
        return f"ark:{shlex.quote(str(self.kaldi / tool))} --print-args=false {rspecifier} ark:- |"


def ratio(peer_seconds: float, seconds: float) -> str:
    return f"{peer_seconds / seconds * 100 // 1 / 100:.2f}"  # never rounded up


def compared(peer_time: float, time: float, digits: int = 2) -> list[str]:
    return [f"{peer_time:.{digits}f}", f"{time:.{digits}f}", ratio(peer_time, time)]


def print_heading(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def layer(inputs: int, outputs: int, activation: str = "<Sigmoid>") -> str:
    dims = f"<InputDim> {inputs} <OutputDim> {outputs}"
    return (
        f"<AffineTransform> {dims} <ParamStddev> 0.1 <BiasMean> -2 <BiasRange> 4\n"
        f"{activation} <InputDim> {outputs} <OutputDim> {outputs}\n"
    )


def hidden_layers(count: int, width: int) -> str:
    return layer(440, width) + (count - 1) * layer(width, width)


def dnn(width: int, classes: int) -> str:
    return hidden_layers(6, width) + layer(width, classes, "<Softmax>")


def rbm(visible: int, hidden: int, deviation: float = 0.1) -> str:
    """On spliced features, the visible units are Gaussian."""
    units = f"<VisibleType> {'gauss' if visible == 440 else 'bern'} <HiddenType> bern"
    return f"<Rbm> <InputDim> {visible} <OutputDim> {hidden} {units} <ParamStddev> {deviation}\n"


LSTM = "".join(
    f"<LstmProjected> <InputDim> {inputs} <OutputDim> 512 <CellDim> 1024\n" for inputs in (FEATURE_DIM, 512)
) + layer(512, 1943, "<Softmax>").replace("0.1", "0.04")

WORKLOADS: dict[str, Callable[[Workshop], list[str]]] = {
    "rbm-gauss": lambda shop: shop.rbm_line(rbm(440, 1024), "--learn-rate=0.01", "--num-iters=3"),
    "rbm-layer6": lambda shop: shop.rbm_line(
        rbm(1024, 1024), "--num-iters=3", transform=SPLICE + hidden_layers(5, 1024)
    ),
    "rbm-8192": lambda shop: shop.rbm_line(
        rbm(440, 8192, 0.01), "--learn-rate=0.002", "--minibatch-size=128"
    ),
    "dnn-paper": lambda shop: shop.dnn_line(dnn(1024, 183), 183, "--minibatch-size=128"),
    "dnn-timit": lambda shop: shop.dnn_line(dnn(1024, 1943), 1943),
    "dnn-large": lambda shop: shop.dnn_line(dnn(2048, 8876), 8876),
    "dnn-cv": lambda shop: shop.dnn_line(dnn(1024, 1943), 1943, "--cross-validate=true", "--randomize=false"),
    "forward": lambda shop: [
        "nnet-forward",
        "--apply-log=true",
        f"--feature-transform={shop.model(SPLICE)}",
        shop.model(dnn(1024, 183)),
        shop.features,
        "ark:/dev/null",
    ],
    "lstm": lambda shop: [
        "nnet-train-multistream",
        *["--learn-rate=0.00004", "--momentum=0.9", "--num-streams=32", "--batch-size=20"],
        *[shop.features, shop.targets(1943), shop.model(LSTM), "out"],
    ],
    "lstm-forward": lambda shop: [
        "nnet-forward",
        *[shop.model(LSTM), shop.some_features(slice(0, 192)), "ark:/dev/null"],
    ],
}


@contextmanager
def workshop(kaldi: Path, use_gpu: str, scale: float) -> Iterator[Workshop]:
    with TemporaryDirectory() as folder:
        shop = Workshop(Path(folder), kaldi, use_gpu, scale)
        if use_gpu == "yes":  # so that Kaldi's first timed run finds its libraries in the page cache
            warm_up = ["nnet-forward", shop.model(layer(40, 8)), "scp:head -n 1 feats.scp |", "ark:/dev/null"]
            shop.time(shop.kaldi, warm_up)
        yield shop


def benchmark(function: Callable[..., None]) -> click.Command:
    """Make a command of a function whose first argument is a `Workshop`."""

    @click.command()
    @click.option("--kaldi", type=Path, required=True, envvar="KALDI_BIN", help="Folder of Kaldi's binaries.")
    @click.option("--use-gpu", type=click.Choice(["yes", "no"]), default="yes")
    @click.option("--scale", default=1.0, help="Size of the synthetic corpus; 1 is TIMIT's 1.12M frames.")
    @wraps(function)
    def command(kaldi: Path, use_gpu: str, scale: float, **others: Any) -> None:
        with workshop(kaldi, use_gpu, scale) as shop:
            function(shop, **others)

    return command
