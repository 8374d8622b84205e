"""The stages of egs/timit/run.sh, on a synthetic corpus of TIMIT's size."""

import os
import re
import signal
import subprocess
import sys
import time
from itertools import cycle, islice, product
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import click
from workloads import compared, print_heading, print_row

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from kaldi_dbn.asr.corpus import CORE_TEST_SPEAKERS, DEV_SPEAKERS  # noqa: E402
from kaldi_dbn.asr.synthetic import write_corpus  # noqa: E402

TRAIN_SPEAKERS = 462
FIRST_RBM_PASSES, RBM_PASSES = 40, 20  # as in conf/kaldi.conf
MOST_EPOCHS = 13  # on speech the schedule usually stops near there; these few voices would let it run on
FINE_TUNING = "2-dnn", "4-dnn"
OWN_STEPS = {"0-data": "Features and labels", "3-realign": "Realignment", "5-decode": "Decoding and plots"}

type Events = dict[str, float]  # when each line of progress was printed


def link_corpus(folder: Path, scale: float) -> None:
    """Give the recordings of a few synthetic speakers to as many as TIMIT has."""
    write_corpus(folder / "voices", fewest_phones=25)
    voices = cycle(sorted(folder.glob("voices/*/*/*")))
    initials = islice(product(ascii_lowercase, repeat=3), round(TRAIN_SPEAKERS * scale))
    train = [f"m{''.join(letters)}9" for letters in initials]
    for part, speakers in {"TRAIN": train, "TEST": [*DEV_SPEAKERS, *CORE_TEST_SPEAKERS]}.items():
        for speaker in speakers:
            (place := folder / "corpus" / part / "DR1" / speaker.upper()).mkdir(parents=True)
            for file in next(voices).iterdir():
                (place / file.name).hardlink_to(file)


def follow(folder: Path, name: str, settings: list[str], options: list[str], until: str = "") -> Events:
    (folder / f"{name}.conf").write_text("\n".join(settings))
    command = [
        ROOT / "egs/timit/run.sh",
        "--timit=corpus",
        f"--config={name}.conf",
        f"--exp={name}",
        *options,
    ]
    events, stage = {"0-data": time.perf_counter()}, ""  # The first stage includes the corpus's checksum.
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, process_group=0) as recipe:
        for line in recipe.stdout or ():
            label = line.partition(":")[0].strip()
            if line.endswith(": running\n"):
                events.setdefault(stage := label, time.perf_counter())
            elif label.startswith("epoch"):
                events[f"{stage} {label}"] = time.perf_counter()
            if stage and stage == until:
                os.killpg(recipe.pid, signal.SIGTERM)
                return events
    if recipe.returncode:
        raise click.ClickException("run.sh failed")
    return events | {"end": time.perf_counter()}


def seconds(events: Events, *wanted: str) -> float:
    stages = [name for name in events if " " not in name]
    return sum(events[stages[stages.index(stage) + 1]] - events[stage] for stage in wanted)


def projected_training(exp: Path, events: Events, epochs: int) -> tuple[float, float]:
    """Scale one pass of each RBM, without its start-up, and the second epoch of the first DNN."""
    pretraining = seconds(events, "1-dbn")
    for log in exp.glob("1-dbn/log/rbm.*.log"):
        loop = 60 * float(re.findall(r"Done .*?([\d.e-]+) ?min", log.read_text(), re.DOTALL)[-1])
        pretraining += loop * ((FIRST_RBM_PASSES if log.stem == "rbm.1" else RBM_PASSES) - 1)
    epoch = events["2-dnn epoch 2"] - events["2-dnn epoch 1"]
    return pretraining, len(FINE_TUNING) * (seconds(events, "2-dnn") - 2 * epoch) + epochs * epoch


@click.command()
@click.option(
    "--kaldi", type=click.Path(resolve_path=True), help="Also train with the binaries in this folder."
)
@click.option("--use-gpu", type=click.Choice(["yes", "no"]), default="yes")
@click.option("--scale", default=1.0, help="Size of the training set; 1 is TIMIT's.")
@click.argument("settings", nargs=-1)
def main(kaldi: str | None, use_gpu: str, scale: float, settings: tuple[str, ...]) -> None:
    """Time the whole recipe, beside a projection for Kaldi. SETTINGS are such as hidden_units=64."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        link_corpus(folder := Path(name), scale)
        device = f"--use-gpu={use_gpu}"
        events = follow(folder, "ours", [f"dnn_max_epochs={MOST_EPOCHS}", *settings], [device])
        ours = seconds(events, "1-dbn"), seconds(events, *FINE_TUNING)
        epochs = sum("epoch" in event for event in events)
        print(*re.findall(r"train: (.*)", (folder / "ours/0-data/log/prepare.log").read_text()))
        print_heading("Step", "kaldi_dbn, s")
        for stage, title in OWN_STEPS.items():
            print_row(title, f"{seconds(events, stage):.1f}")
        print_row("Those three", f"{seconds(events, *OWN_STEPS):.1f}")
        print_row("Training", f"{sum(ours):.1f}")
        if kaldi:
            brief = ["rbm_first_epochs=1", "rbm_epochs=1", "dnn_max_epochs=2", *settings]
            events = follow(folder, "kaldi", brief, [device, f"--tools={kaldi}"], until="3-realign")
            theirs = projected_training(folder / "kaldi", events, epochs)
            print_heading("Stage", "Kaldi, projected, s", "kaldi_dbn, s", "Ratio")
            print_row("Pre-training", *compared(theirs[0], ours[0]))
            print_row(f"Fine-tuning twice, {epochs} epochs in all", *compared(theirs[1], ours[1]))
            print_row("Both", *compared(sum(theirs), sum(ours)))


if __name__ == "__main__":
    main()
