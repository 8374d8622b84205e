"""The two multi-stream trainers beside Kaldi's, on each back end."""

import re
from pathlib import Path

import numpy as np
import pytest
from component_cases import CASES, SPLICE, Case, line, parallel

from kaldi_dbn.nnet.model import read_nnet, write_nnet

CHUNKS, GROUPS = "nnet-train-multistream", "nnet-train-multistream-perutt"
SHAPES = {CHUNKS: ("--num-streams=3", "--batch-size=5"), GROUPS: ("--num-streams=3", "--max-frames=60")}
LENGTHS = (13, 2, 37, 20, 5, 10, 21, 3, 20, 8, 16, 30, 9, 4)
LOST = 1  # the utterance that Kaldi's GROUPS leaves out; for us it ends the last group
SLICED = "--slice-size=3", "--num-cuda-streams=2"
CLIPS = {"CellClip": 0.4, "DiffClip": 0.02, "CellDiffClip": 0.1, "GradClip": 0.1}
RATES = {"LearnRateCoef": 2, "BiasLearnRateCoef": 3}


def cells(marker, inputs, outputs, **clips):
    return line(marker, inputs, outputs, CellDim=6, ParamRange=0.7, **RATES, **CLIPS | clips)


def rnn(**clips):
    return line(
        "RecurrentComponent", 7, 9, ParamScale=0.5, **RATES, **{"GradClip": 1, "DiffClip": 0.1} | clips
    )


NETWORKS = {
    "lstms": Case([cells("LstmProjected", 7, 5), cells("LstmProjected", 5, 4), line("Tanh", 4)]),
    "blstms": Case([cells("BlstmProjected", inputs, 6) for inputs in (7, 6, 6)]),
    "rnn": Case([rnn()]),
    "plain": CASES["tanh"],
}

each_tool = pytest.mark.parametrize("tool", SHAPES)


@pytest.fixture
def lab(lab):
    lab.lengths = LENGTHS
    return lab


def weights_option(lab, tool):
    """Some frames weigh nothing, and so do all of the utterance that Kaldi would lose."""

    def entry(rng, frames):
        choices = [0] if (tool, frames) == (GROUPS, LENGTHS[LOST]) else [0, 0.5, 1, 1]
        return f"[ {' '.join(map(str, rng.choice(choices, frames)))} ]"

    return f"--frame-weights={lab.table(entry)}"


def figures(log):
    return [float(number) for number in re.findall(r"(?:AvgLoss:|>>) ([\d.]+)", log)]


@each_tool
@pytest.mark.parametrize("name", NETWORKS)
def test_weights_after_a_pass(lab, kaldi, use_gpu, tool, name):
    model = lab.model(NETWORKS[name].between_layers())
    options = *SHAPES[tool], "--momentum=0.5", weights_option(lab, tool)
    trained = lab.train(model, *options, f"--use-gpu={use_gpu}", "--precision=fp32", tool=tool)
    lab.assert_same_weights(trained, lab.train(model, *options, tool=tool, tools=kaldi), 1e-4)


@each_tool
def test_loss_in_training_and_cross_validation(lab, ours, kaldi, tool):
    model = lab.model(NETWORKS["blstms"].between_layers())
    options = *SHAPES[tool], "--use-gpu=no", "--learn-rate=0.05", weights_option(lab, tool)
    tables = lab.features(model), lab.targets()
    for mode in [model, lab.new_file()], [model]:
        arguments = *options, f"--cross-validate={len(mode) == 1}", *tables, *mode
        expected = figures(kaldi(tool, *arguments).stderr)
        assert len(expected) == 2
        assert figures(ours(tool, "--precision=fp32", *arguments).stderr) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("clip", [*CLIPS, "rnn"])
def test_each_clip_above_is_active(lab, clip):
    def trained(**clips):
        layer = rnn(**clips) if clip == "rnn" else cells("LstmProjected", 7, 5, **clips)
        model = lab.train(lab.model(Case([layer]).between_layers()), *SHAPES[CHUNKS], tool=CHUNKS)
        return read_nnet(str(model)).components[2].w_input

    assert abs(trained() - trained(**{"DiffClip" if clip == "rnn" else clip: 0})).max() > 1e-3


def test_streams_go_on_across_fills_and_behind_a_transform(lab, kaldi, use_gpu, monkeypatch):
    monkeypatch.setattr("kaldi_dbn.data.streams.FILL_FRAMES", 20)
    transform, model = lab.model(SPLICE), lab.model(Case([cells("LstmProjected", 9, 5)]).between_layers())
    setup, options = {"transform": transform, "tool": CHUNKS}, [*SHAPES[CHUNKS], "--objective-function=mse"]
    options += ["--l1-penalty=0.002", "--l2-penalty=0.01"]
    trained = lab.train(model, *options, f"--use-gpu={use_gpu}", "--precision=fp32", **setup)
    lab.assert_same_weights(trained, lab.train(model, *options, **setup, tools=kaldi), 1e-4)


@each_tool
def test_a_nested_layer_trains_as_it_does_outside(lab, tool):
    outside = lab.model(NETWORKS["lstms"].between_layers(below=False))
    nested = lab.model(parallel(NETWORKS["lstms"]).between_layers(below=False))
    trained = read_nnet(str(lab.train(nested, *SHAPES[tool], tool=tool)))
    trained.components[:1] = trained.components[0].nested()[0].components
    write_nnet(trained, str(nested))
    lab.assert_same_weights(nested, lab.train(outside, *SHAPES[tool], tool=tool), 1e-6)


@each_tool
@pytest.mark.parametrize("placement", [(), SLICED], ids=["resident", "sliced"])
def test_no_wait_is_missing(lab, tool, placement, monkeypatch):
    monkeypatch.setattr("kaldi_dbn.data.streams.FILL_FRAMES", 50)
    model = lab.model(NETWORKS["blstms"].between_layers())
    options = *SHAPES[tool], "--momentum=0.5", "--precision=bf16", *placement
    in_order = lab.train(model, *options, tool=tool).read_bytes()

    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "train")
    from unordered_backend import UnorderedBackend

    monkeypatch.setattr("kaldi_dbn.backend.choose._open_cpu", lambda: UnorderedBackend(seed=1))
    assert lab.train(model, *options, tool=tool).read_bytes() == in_order


@each_tool
def test_pruned_weights_stay_zero_in_slices(lab, use_gpu, tool):
    model = lab.model(NETWORKS["lstms"].between_layers())
    nnet = read_nnet(str(model))
    for values in nnet.components[2].parameters().values():
        values[abs(values) < 0.3 * (values.ndim - 1)] = 0
    write_nnet(nnet, str(model))
    options = *SHAPES[tool], "--keep-zeros=true", "--momentum=0.9", f"--use-gpu={use_gpu}", *SLICED
    trained = read_nnet(str(lab.train(model, *options, tool=tool))).components[2]
    for name, before in nnet.components[2].parameters().items():
        np.testing.assert_array_equal(getattr(trained, name) == 0, before == 0)
        assert (getattr(trained, name) != before).any()


@pytest.mark.parametrize("name", ["lstms", "blstms", "rnn"])
def test_the_statistics_are_kaldis(lab, ours, kaldi, name):
    def last_statistics(tools, *options):
        log = tools(
            CHUNKS, *SHAPES[CHUNKS], "--use-gpu=no", "--learn-rate=0", "--momentum=0.5", *options, *files
        ).stderr
        lines = re.findall(
            r"^  (\w\S+) +\( min (\S+), max (\S+), mean (\S+),", log.split("### After")[-1], re.M
        )
        return {label: [*map(float, numbers)] for label, *numbers in lines}

    model = lab.model(NETWORKS[name].between_layers())
    files = lab.features(model), lab.targets(), model, lab.new_file()
    found, expected = last_statistics(ours, "--precision=fp32"), last_statistics(kaldi)
    assert all(re.match("YH|D[CHM]", label) for label in expected.keys() - found.keys())
    for label, numbers in found.items():
        # Kaldi's activations and derivatives include two more rows for each stream.
        if not re.match("[YD]", label):
            assert numbers == pytest.approx(expected[label], rel=1e-3, abs=1e-5), label
        elif label[0] == "D":
            assert numbers[:2] == pytest.approx(expected[label][:2], rel=1e-3), label


@pytest.mark.parametrize(
    ("tool", "case", "options", "message"),
    [
        (CHUNKS, SPLICE, [], "<Splice> in the network would mix the frames of different streams"),
        (GROUPS, SPLICE, [], "<Splice> in the network would mix the frames of different streams"),
        (CHUNKS, CASES["lstm"], ["--batch-size=2000000000"], "past the limit"),
        (GROUPS, CASES["lstm"], ["--max-frames=1.5"], "14 too long"),
    ],
)
def test_a_fault_is_explained_and_nothing_is_written(lab, ours, tool, case, options, message):
    model, out = lab.model(case.between_layers()), lab.new_file()
    done = ours(tool, "--use-gpu=no", *options, lab.features(model), lab.targets(), model, out, status=255)
    assert not out.exists()
    assert message in done.stderr
