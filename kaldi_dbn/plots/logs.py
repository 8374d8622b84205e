"""What the logs of an experiment say, be they those of egs/timit/run.sh or of Kaldi's steps/nnet."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kaldi_dbn.log import log

_LOG_NAMES = {
    "training": re.compile(r"(?:train\.(\d+)|iter(\d+)\.tr)\.log"),
    "held-out": re.compile(r"(?:cv\.(\d+)|iter(\d+)\.(?:cv|initial))\.log"),
    "rbm": re.compile(r"rbm\.(\d+)\.log"),
}
_NUMBER = r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
_LOSS = re.compile(rf"AvgLoss: ({_NUMBER}) ")
_PROGRESS = re.compile(r"^progress: \[(.*)\]", re.MULTILINE)
_ACCURACY = re.compile(rf"FRAME_ACCURACY >> ({_NUMBER})%")


class Report(NamedTuple):
    """How one run of a trainer ended."""

    loss: float
    accuracy: float | None
    progress: list[float]


type Series = dict[int, Report]  # by epoch, or by layer


@dataclass
class Stage:
    """A folder that has a `log/` with trainers' logs."""

    folder: Path
    series: dict[str, Series] = field(default_factory=dict)


def find_stages(experiment: Path) -> Iterator[Stage]:
    for parent, folders, _ in os.walk(experiment):
        folders[:] = sorted(set(folders) - {"superseded"})
        if "log" in folders and (stage := _read_stage(Path(parent))).series:
            yield stage


def parse_report(text: str) -> Report | None:
    """Return the last loss in a log, as Kaldi's scheduler takes it, and the first task's other figures."""
    losses, accuracy, progress = _LOSS.findall(text), _ACCURACY.search(text), _PROGRESS.search(text)
    if not losses:
        return None
    values = re.findall(_NUMBER, progress[1]) if progress else []
    return Report(float(losses[-1]), float(accuracy[1]) if accuracy else None, [*map(float, values)])


def _read_stage(folder: Path) -> Stage:
    stage = Stage(folder)
    for path in sorted((folder / "log").iterdir()):
        for kind, pattern in _LOG_NAMES.items():
            if not (found := pattern.fullmatch(path.name)):
                continue
            if report := parse_report(path.read_text(errors="replace")):
                stage.series.setdefault(kind, {})[int(found[found.lastindex or 0])] = report
            else:
                log.warning(f"{path} reports no loss: that run has failed, or is still going")
    return stage
