"""nnet-train-perutt beside Kaldi's, on each back end."""

import re

import pytest
from component_cases import CASES, DROPOUT, SPLICE, Case, line

from kaldi_dbn.backend.numpy.backend import NumpyBackend

TOOL = "nnet-train-perutt"
PENALISED = "--momentum=0.5", "--l1-penalty=0.002", "--l2-penalty=0.01"


def weights(rng, frames):
    return f"[ {' '.join(map(str, rng.choice([0, 0.5, 1], frames)))} ]"


@pytest.fixture
def padded(monkeypatch):
    """Make the CPU pad utterances, as a GPU does."""
    monkeypatch.setattr(NumpyBackend, "padded_rows", lambda self, rows: rows + 8 - rows % 8)


@pytest.mark.parametrize("name", [name for name in CASES if name != "dropout"])
def test_every_component(lab, kaldi, name, padded):
    if name == "rnn":
        lab.lengths = [13, 2, 37]  # On one frame, Kaldi forgets to decay the recurrent weights' momentum.
    model = lab.model(CASES[name].between_layers())
    expected = lab.train(model, *PENALISED, tool=TOOL, tools=kaldi)
    lab.assert_same_weights(lab.train(model, *PENALISED, tool=TOOL), expected, 1e-4)


def test_dropout(lab, kaldi, kaldi_masks):
    kaldi_masks(1)  # Kaldi never calls srand() here.
    model = lab.model(DROPOUT.between_layers())
    lab.assert_same_weights(lab.train(model, tool=TOOL), lab.train(model, tool=TOOL, tools=kaldi), 1e-4)


@pytest.mark.parametrize("placement", [[], ["--slice-size=3"]], ids=["resident", "sliced"])
def test_frames_without_weight_are_still_spliced_and_penalised(lab, kaldi, use_gpu, placement):
    lab.lengths = [13, 1, 70, 20, 64, 130, 5]
    model = lab.model(CASES["parallel-splice"].between_layers())
    options = *PENALISED, "--learn-rate=0.005", f"--frame-weights={lab.table(weights)}"
    expected = lab.train(model, *options, tool=TOOL, tools=kaldi)
    trained = lab.train(model, *options, f"--use-gpu={use_gpu}", "--precision=fp32", *placement, tool=TOOL)
    lab.assert_same_weights(trained, expected, 1e-4)


def test_a_longer_utterance_in_a_later_fill(lab, kaldi, use_gpu):
    lab.lengths = [4100] * 8 + [7, 5200, 30]
    transform, model = lab.model(SPLICE), lab.model(Case([line("Tanh", 9)]).between_layers(below=False))
    setup, options = {"transform": transform, "tool": TOOL}, ["--learn-rate=1e-4", "--l2-penalty=0.01"]
    trained = lab.train(model, *options, f"--use-gpu={use_gpu}", "--precision=fp32", **setup)
    lab.assert_same_weights(trained, lab.train(model, *options, **setup, tools=kaldi), 1e-4)


@pytest.mark.parametrize("objective", ["xent", "mse", "multitask,xent,3,1,mse,2,0.1"])
def test_the_report(lab, ours, kaldi, objective):
    def figures(tools, *more):
        log = lab.cross_validate(model, *options, *more, tool=TOOL, tools=tools).stderr
        found = re.findall(r"(?:Done|AvgLoss:|>>) ([\d.]+)|progress: \[(.*)\]", log)
        return [float(number) for texts in found for number in " ".join(texts).split()]

    model = lab.model(DROPOUT.between_layers())
    options = [f"--objective-function={objective}", f"--frame-weights={lab.table(weights)}"]
    options += ["--max-frames=30", "--loss-report-frames=5", "--randomize=true"]
    expected = figures(kaldi)
    assert len(expected) > 2
    assert figures(ours, "--precision=fp32") == pytest.approx(expected, rel=1e-4)
