"""What no GPU speeds up: start-up, models as text, reading tables, and a decoding job's forward pass."""

import os
import sys
import time
import timeit
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import numpy as np
from threadpoolctl import threadpool_limits
from workloads import (
    OURS,
    SPLICE,
    TIMIT_FRAMES,
    WORKLOADS,
    Workshop,
    benchmark,
    compared,
    dnn,
    layer,
    print_heading,
    print_row,
    rbm,
)

sys.path.insert(0, str(OURS.parent))

from kaldi_dbn.io.tables import MATRIX, POSTERIOR, TableReader

SHORT_UTTERANCES, SHORT_LENGTH = 100_000, 10
SOFT_CLASSES, MOST_PAIRS = 32, 6
DECODED_UTTERANCES = 100
# A child's peak starts at its parent's, so a small process stands between.
PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"""


def fastest(shop: Workshop, *commands: list[str], runs: int = 3) -> list[float]:
    """Run the commands in turn, so that a busy moment slows them alike."""
    return np.min([[shop.run(command).seconds for command in commands] for _ in range(runs)], axis=0).tolist()


def on_both(shop: Workshop, tool: str, *arguments: str, runs: int = 3) -> list[float]:
    return fastest(shop, *([str(tools / tool), *arguments] for tools in (shop.kaldi, OURS)), runs=runs)


def run_kaldi(shop: Workshop, tool: str, *arguments: str) -> None:
    shop.run([str(shop.kaldi / tool), *arguments])


def report_start_up(shop: Workshop) -> None:
    small = shop.model(layer(440, 64) + layer(64, 10, "<Softmax>"))
    (shop.folder / "small.proto").write_text(layer(440, 64))
    run_kaldi(shop, "compute-cmvn-stats", "scp:feats.scp", "stats")
    lines = [
        ["nnet-info", small],
        ["nnet-copy", small, "out"],
        ["nnet-concat", shop.model(SPLICE), small, "out"],
        ["nnet-initialize", "small.proto", "out"],
        ["nnet-set-learnrate", "--components=1", small, "out"],
        ["rbm-convert-to-nnet", shop.model(rbm(440, 64)), "out"],
        ["cmvn-to-nnet", "stats", "out"],
        ["transf-to-nnet", "stats", "out"],
    ]
    print_heading("Tool, on a small model", "Kaldi, ms", "`import numpy`, ms", "kaldi_dbn, ms", "More, ms")
    for tool, *arguments in lines:
        commands = [[str(tools / tool), *arguments] for tools in (shop.kaldi, OURS)]
        times = fastest(shop, *commands, [sys.executable, "-c", "import numpy"], runs=15)
        theirs, ours, floor = (1000 * seconds for seconds in times)
        print_row(tool, f"{theirs:.0f}", f"{floor:.0f}", f"{ours:.0f}", f"{np.ceil(ours - floor):.0f}")


def report_models(shop: Workshop) -> None:
    binary = shop.model(dnn(2048, 1943))
    run_kaldi(shop, "nnet-copy", "--binary=false", binary, "text.nnet")
    (floor,) = fastest(shop, [str(OURS / "nnet-copy"), binary, "/dev/null"])
    print_heading("6x2048-1943 as text", "Kaldi, s", "kaldi_dbn, s", "Ratio", "Floor: the same in binary, s")
    for name, arguments in {"Reading": ["text.nnet"], "Writing": ["--binary=false", binary]}.items():
        times = on_both(shop, "nnet-copy", *arguments, "/dev/null", runs=2)
        print_row(name, *compared(*times), f"{floor:.2f}")


def report_decoding_job(shop: Workshop) -> None:
    *line, _, output = WORKLOADS["forward"](shop)
    with patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
        times = on_both(shop, *line, shop.some_features(slice(DECODED_UTTERANCES)), output, runs=2)
    square = np.ones((1024, 1024), np.float32)
    with threadpool_limits(1):
        seconds_per_product = min(timeit.repeat(lambda: square @ square, number=1, repeat=20)) / 1024**3
    frames, weights = shop.lengths[:DECODED_UTTERANCES].sum(), (shop.folder / line[-1]).stat().st_size / 4
    print_heading("One CPU thread", "Kaldi, s", "kaldi_dbn, s", "Ratio", "Floor: the products, s")
    floor = frames * weights * seconds_per_product
    print_row(f"nnet-forward, {frames:,} frames", *compared(*times), f"{floor:.2f}")


def write_soft_posteriors(shop: Workshop, path: Path) -> None:
    rng = np.random.default_rng(3)
    frames = []
    for pairs in rng.integers(1, MOST_PAIRS + 1, 1000):
        ids, weights = rng.choice(SOFT_CLASSES, pairs, replace=False), rng.dirichlet(np.ones(pairs))
        frames.append("[ " + "".join(map("{} {:.7g} ".format, ids, weights)) + "] ")
    keys = (line.split()[0] for line in (shop.folder / "feats.scp").read_text().splitlines())
    with path.open("w") as file:
        for key, length in zip(keys, shop.lengths, strict=True):
            print(key, "".join(frames[index] for index in rng.integers(len(frames), size=length)), file=file)


def seconds_to_read(rspecifier: str, are_posteriors: bool) -> float:
    started = time.perf_counter()
    with TableReader(rspecifier, POSTERIOR if are_posteriors else MATRIX) as reader:
        for _ in reader:
            pass
    return time.perf_counter() - started


def report_table(shop: Workshop, name: str, features: str, posteriors: str = "") -> None:
    """Time our reader alone beside a Kaldi program that only reads, then one tool with a tiny network."""
    tiny = shop.model(layer(40, SOFT_CLASSES, "<Softmax>"))
    if posteriors:
        reading = [str(shop.kaldi / "post-to-weights"), posteriors, "ark:/dev/null"]
        tool = "nnet-train-frmshuff", "--use-gpu=no", "--cross-validate=true", features, posteriors, tiny
    else:
        reading = [str(shop.kaldi / "feat-to-len"), features]
        tool = "nnet-forward", tiny, features, "ark:/dev/null"
    table = posteriors or features
    with chdir(shop.folder):
        turns = [(shop.run(reading).seconds, seconds_to_read(table, bool(posteriors))) for _ in range(5)]
    theirs, ours = np.min(turns, axis=0)
    (floor,) = fastest(shop, ["cp", table.partition(":")[2].replace(".scp", ".ark"), "/dev/null"])
    print_row(name, *compared(theirs, ours, 3), f"{floor:.3f}", *compared(*on_both(shop, *tool, runs=2)))


def report_tables(shop: Workshop, scale: float) -> None:
    reading = "Only reading: Kaldi, s", "kaldi_dbn, s", "Ratio", "Floor: copying the file, s"
    print_heading("Table", *reading, "Whole tool: Kaldi, s", "kaldi_dbn, s", "Ratio")
    with TemporaryDirectory() as usual_folder, TemporaryDirectory() as short_folder:
        usual = Workshop(Path(usual_folder), shop.kaldi, "no", scale)
        short_scale = scale * SHORT_UTTERANCES * SHORT_LENGTH / TIMIT_FRAMES
        short = Workshop(Path(short_folder), shop.kaldi, "no", short_scale, SHORT_LENGTH)
        for corpus in usual, short:
            run_kaldi(corpus, "copy-feats", "--compress", "ark:feats.ark", "ark:compressed.ark")
            write_soft_posteriors(corpus, corpus.folder / "soft.txt")
            run_kaldi(corpus, "copy-post", "ark:soft.txt", "ark:soft.ark")
            size = f"{len(corpus.lengths):,} utterances"
            report_table(corpus, f"Archive, {size}", "ark:feats.ark")
            report_table(corpus, f"Script, {size}", "scp:feats.scp")
            report_table(corpus, f"Compressed, {size}", "ark:compressed.ark")
            report_table(corpus, f"Soft posteriors, {size}", "ark:feats.ark", "ark:soft.ark")
            report_table(corpus, f"The same as text, {size}", "ark:feats.ark", "ark:soft.txt")
        report_growth(usual)


def report_growth(shop: Workshop) -> None:
    """List the corpus once and ten times over, under new keys, and pipe it in as Kaldi's scripts do."""
    tiny, alignments = shop.model(layer(40, SOFT_CLASSES, "<Softmax>")), shop.targets(SOFT_CLASSES)
    run_kaldi(shop, "copy-post", alignments, "ark,scp:post.ark,post.scp")
    print_heading("Tool, on a tiny network", "Frames", "Seconds", "Peak memory, MB")
    for times in 1, 10:
        for name in "feats", "post":
            lines = (shop.folder / f"{name}.scp").read_text().splitlines(True)
            (shop.folder / f"all-{name}.scp").write_text(
                "".join(f"{n}{line}" for n in range(times) for line in lines)
            )
        features, targets = (
            f"{shop.kaldi}/copy-{name} scp:all-{name}.scp ark:- |" for name in ("feats", "post")
        )
        runs = {
            "nnet-train-frmshuff": [f"ark:{features}", f"ark:{targets}", tiny, "out"],
            "nnet-train-frmshuff, targets with s,cs": [f"ark:{features}", f"ark,s,cs:{targets}", tiny, "out"],
            "rbm-train-cd1-frmshuff": [
                "--learn-rate=0.001",
                shop.model(rbm(40, 32)),
                f"ark:{features}",
                "out",
            ],
            "nnet-forward": [tiny, f"ark:{features}", "ark:/dev/null"],
        }
        for name, arguments in runs.items():
            tool = str(OURS / name.partition(",")[0])
            seconds, log = shop.run([sys.executable, "-c", PEAK_MEMORY, tool, "--use-gpu=no", *arguments])
            print_row(name, f"{times * shop.frames:,}", f"{seconds:.1f}", int(log.split()[-1]) >> 10)


def report_host(shop: Workshop, table_scale: float = 1) -> None:
    """Print five Markdown tables. The last two make corpora of their own, whatever the shop's size."""
    report_start_up(shop)
    report_models(shop)
    report_decoding_job(shop)
    report_tables(shop, table_scale)


@benchmark
@click.option("--table-scale", default=1.0, help="1 is 1.12M frames, and 100,000 short utterances.")
def main(shop: Workshop, table_scale: float) -> None:
    """Time the host's work beside Kaldi's."""
    report_host(shop, table_scale)


if __name__ == "__main__":
    main()
