"""What pruning and 12 bits cost on real speech, beside the dense model that Kaldi trains.

DATA holds {train,cv,test}/feats.ark, {train,cv}/pdf.ark, test/text, graph/, ali/final.mdl and
dnn/ali_train_pdf.counts.
"""

import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import kaldiio
import numpy as np
from workloads import OURS, print_heading, print_row

DELAY = "<Splice> <InputDim> 40 <OutputDim> 40 <BuildVector> 5 </BuildVector>"
TRANSFORM = "--feature-transform=delay"
# Multiples of the rate, and the passes at each. Being fixed, they are the same on both sides.
type Passes = list[tuple[float, int]]
DENSE_PASSES = [(1, 4), (1 / 3, 1), (1 / 10, 1), (1 / 30, 1)]
PRUNED_PASSES = {
    0.75: [(2, 1)],
    0.9: [(2, 2), (0.6, 1), (0.1, 1), (3, 2), (0.7, 1), (0.1, 1), (3, 1), (0.7, 1), (0.1, 1)],
}
MODELS = "kaldi.nnet", "dense.nnet", "balanced.nnet", "balanced.ese", "unbalanced.ese"

FOLDER = click.Path(path_type=Path, resolve_path=True)
kaldi_option = click.option("--kaldi", type=FOLDER, required=True, envvar="KALDI_BIN")


def run(folder: Path, *command: object, given: str = "") -> str:
    done = subprocess.run([*map(str, command)], cwd=folder, input=given, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(done.stderr[-2000:])
    return done.stdout


@click.group()
def main() -> None:
    pass


@main.command()
@kaldi_option
@click.option("--use-gpu", default="yes")
@click.option("--cells", default=1024, help="The projection is half as wide.")
@click.option("--learn-rate", default=0.0001)
@click.argument("data", type=FOLDER)
@click.argument("folder", type=FOLDER)
def train(kaldi: Path, use_gpu: str, cells: int, learn_rate: float, data: Path, folder: Path) -> None:
    """Leave kaldi.nnet, dense.nnet, balanced.nnet and unbalanced.nnet in FOLDER."""
    folder.mkdir(parents=True, exist_ok=True)
    utterances = [*kaldiio.load_ark(str(data / "train/feats.ark"))]
    random.Random(777).shuffle(utterances)
    kaldiio.save_ark(str(folder / "feats.ark"), dict(utterances))
    run(folder, kaldi / "ali-to-post", f"ark:{data}/train/pdf.ark", "ark:aligned.ark")
    classes, width = len((data / "dnn/ali_train_pdf.counts").read_text().split()) - 2, cells // 2
    prototype = f"""<LstmProjected> <InputDim> 40 <OutputDim> {width} <CellDim> {cells} <ParamRange> 0.05
        <Tanh> <InputDim> {width} <OutputDim> {width}
        <AffineTransform> <InputDim> {width} <OutputDim> {classes} <BiasMean> 0 <BiasRange> 0
        <Softmax> <InputDim> {classes} <OutputDim> {classes}"""
    run(folder, OURS / "nnet-initialize", "-", "init", given=prototype)
    run(folder, OURS / "nnet-initialize", "-", "delay", given=DELAY)

    def epochs(tools: Path, targets: str, start: str, model: str, passes: Passes, *options: str) -> None:
        options += TRANSFORM, f"--use-gpu={use_gpu}", "--num-streams=32", "--momentum=0.9"
        for rate, count in passes:
            features = f"ark:cat {'feats.ark ' * count}|"
            arguments = f"--learn-rate={rate * learn_rate}", features, f"ark:{targets}.ark", start, model
            run(folder, tools / "nnet-train-multistream", *options, *arguments)
            print(f"{model}: {count} x {rate:.2g} done", flush=True)
            start = model

    def prune_in_steps(model: str, balanced: bool) -> None:
        start = "dense.nnet"
        for sparsity, passes in PRUNED_PASSES.items():
            options = f"--sparsity={sparsity}", f"--balanced={balanced}", "--components=1"
            run(folder, OURS / "nnet-prune", *options, start, model)
            epochs(OURS, "taught", start := model, model, passes, "--keep-zeros=true")

    with ThreadPoolExecutor(3) as pool:
        theirs = pool.submit(epochs, kaldi, "aligned", "init", "kaldi.nnet", DENSE_PASSES)
        epochs(OURS, "aligned", "init", "dense.nnet", DENSE_PASSES)
        # More passes over so few alignments would overfit, so pruned models learn the dense one's outputs.
        files = "dense.nnet", "ark:feats.ark", "ark:outputs.ark"
        run(folder, OURS / "nnet-forward", TRANSFORM, f"--use-gpu={use_gpu}", *files)
        run(folder, kaldi / "prob-to-post", "--min-post=0.001", "ark:outputs.ark", "ark:taught.ark")
        [*pool.map(prune_in_steps, ["balanced.nnet", "unbalanced.nnet"], [True, False]), theirs.result()]


@main.command()
@kaldi_option
@click.argument("data", type=FOLDER)
@click.argument("folder", type=FOLDER)
@click.argument("models", nargs=-1, type=click.Choice(MODELS))
def score(kaldi: Path, data: Path, folder: Path, models: tuple[str, ...]) -> None:
    """Score the named models in FOLDER, or all, on the CPU with Kaldi's decoder. An .ese is packed first."""
    models = models or MODELS
    run(folder, OURS / "nnet-initialize", "-", "delay", given=DELAY)
    for name in [name for name in ("balanced", "unbalanced") if f"{name}.ese" in models]:
        run(
            folder,
            OURS / "nnet-to-ese",
            TRANSFORM,
            f"{name}.nnet",
            f"ark:{data}/train/feats.ark",
            f"{name}.ese",
        )
    targets = dict(kaldiio.load_ark(str(data / "cv/pdf.ark")))
    best_states = {}

    def forward(model: str, part: str, *options: str) -> dict[str, np.ndarray]:
        tool = OURS / ("ese-forward" if model.endswith(".ese") else "nnet-forward")
        run(folder, tool, TRANSFORM, *options, model, f"ark:{data}/{part}/feats.ark", "ark:outputs.ark")
        return dict(kaldiio.load_ark(str(folder / "outputs.ark")))

    print_heading("Model", "Bytes", "CV loss", "CV frames right", "WER")
    for model in models:
        outputs = forward(model, "cv", "--apply-log=true")
        logs, states = (np.concatenate([table[key] for key in outputs]) for table in (outputs, targets))
        best_states[model] = logs.argmax(axis=1)
        loss, right = -logs[np.arange(len(logs)), states].mean(), np.mean(best_states[model] == states)
        forward(model, "test", "--no-softmax=true", f"--class-frame-counts={data}/dnn/ali_train_pdf.counts")
        size = (folder / model).stat().st_size
        print_row(model, size, f"{loss:.4f}", f"{right:.2%}", word_error_rate(kaldi, data, folder))
    if {"balanced.nnet", "balanced.ese"} <= {*models}:
        agreement = np.mean(best_states["balanced.ese"] == best_states["balanced.nnet"])
        print(f"\nThe packed model's best state is the float one's on {agreement:.3%} of the CV frames.")


def word_error_rate(kaldi: Path, data: Path, folder: Path) -> str:
    """Decode outputs.ark at a fixed LM weight of 10."""
    search = "--acoustic-scale=0.1", "--beam=13", "--max-active=7000", "--allow-partial=true"
    files = data / "ali/final.mdl", data / "graph/HCLG.fst", "ark:outputs.ark", "ark:/dev/null", "ark,t:-"
    lines = run(folder, kaldi / "latgen-faster-mapped", *search, "--determinize-lattice=false", *files)
    words = dict(line.split()[::-1] for line in (data / "graph/words.txt").read_text().splitlines())
    text = "".join(
        f"{key} {' '.join(map(words.get, ids))}\n" for key, *ids in map(str.split, lines.splitlines())
    )
    report = run(folder, kaldi / "compute-wer", "--text", f"ark:{data}/test/text", "ark:-", given=text)
    return re.findall(r"%WER (\S+)", report)[0] + "%"


if __name__ == "__main__":
    main()
