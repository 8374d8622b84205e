"""kaldi_dbn.api against the tools, and the examples of its manual."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from component_cases import CASES

from kaldi_dbn.api import Forward, KaldiError, Model
from kaldi_dbn.asr.matrices import read_matrices

ROOT = Path(__file__).parents[2]


@pytest.fixture
def model(lab):
    return Model.read(lab.model(CASES["parallel"].between_layers()))


def test_outputs_are_those_of_nnet_forward(lab, case, use_gpu):
    path = lab.model(case)
    forward = Forward(Model.read(path), use_gpu=use_gpu)
    outputs = [forward(features) for _, features in read_matrices(lab.features(path), forward.input_dim)]
    lab.assert_close(np.concatenate(outputs), lab.forward(path), 1e-4)


def test_weights_that_were_set_reach_kaldi(lab, kaldi, case):
    model, path = Model.initialize(case.between_layers().write(lab.new_file())), lab.new_file()
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, old.shape) for name, old in model.get_weights().items()}
    model.set_weights(weights)
    model.write(path)
    for name, values in Model.read(path).get_weights().items():
        np.testing.assert_array_equal(values, weights[name].astype(np.float32))
    outputs = [Forward(model)(features) for _, features in read_matrices(lab.features(path), model.input_dim)]
    lab.assert_close(np.concatenate(outputs), lab.forward(path, tools=kaldi), 1e-5)


def test_names_follow_the_numbers_of_nnet_info(model):
    assert {"1.weights", "3.1.1.bias", "3.3.1.1.1.alpha", "4.weights"} <= model.get_weights().keys()
    assert "component 4 : <AffineTransform>" in str(model)


def test_no_array_is_shared(model):
    features, forward = np.ones((2, model.input_dim)), Forward(model)
    before, bias = forward(features), np.arange(5, dtype=np.float32)
    model.set_weights({"4.bias": bias})
    bias[0] = model.get_weights()["4.bias"][1] = 9
    assert model.get_weights()["4.bias"].tolist() == [0, 1, 2, 3, 4]
    forward(2 * features)
    np.testing.assert_array_equal(forward(features), before)
    assert not np.allclose(Forward(model)(features), before)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("2.bias", [0], r"no parameter '2\.bias', only 1\.weights"),
        ("4.bias", [0], r"4\.bias.* is 1, but .* 5"),
        ("4.bias", [0, 0, 0, 0, 1e39], r"4\.bias.*too large"),
    ],
)
def test_one_misfit_changes_nothing(model, name, values, message):
    before = model.get_weights()["1.bias"]
    with pytest.raises(KaldiError, match=message):
        model.set_weights({"1.bias": before + 1, name: values})
    np.testing.assert_array_equal(model.get_weights()["1.bias"], before)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([1, 2], r"\(frames, 2\), found \(2,\)"),
        ([[1, 2, 3]], r"found \(1, 3\)"),
        (np.zeros((0, 2)), r"found \(0, 2\)"),
        ([[1, np.nan]], "features.*NaN"),
        ([[0, 0]], "output.*NaN"),
    ],
)
def test_bad_features(lab, features, message):
    with pytest.raises(KaldiError, match=message):
        Forward(Model.read(lab.new_file("<LengthNormComponent> 2 2")))(features)


@pytest.mark.parametrize("use_gpu", [False, "No", "cpu"])
def test_an_unknown_device_is_not_taken_for_yes(model, use_gpu):
    with pytest.raises(KaldiError, match="use_gpu"):
        Forward(model, use_gpu=use_gpu)


def test_a_transform_of_another_width(model):
    with pytest.raises(KaldiError, match="turns 30 columns into 5, but the model takes 30"):
        Forward(model, feature_transform=model)


def test_the_examples_of_the_manual(speech, tmp_path, monkeypatch):
    shutil.copytree(speech / "an4/dnn", tmp_path / "dnn")
    monkeypatch.chdir(tmp_path)
    ((_, features),) = read_matrices(f"ark:{speech}/an4/expected/feats1.ark", 40)
    ((_, expected),) = read_matrices(f"ark:{speech}/an4/expected/feats1.loglikes.ark", 272)
    names = {"features": features}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(example, names)
    np.testing.assert_allclose(names["loglikes"], expected, rtol=0, atol=1e-3)
    assert Model.read("imported.nnet").output_dim == 272


def test_importing_the_package_loads_nothing_else():
    code = "import sys; old = {*sys.modules}; import kaldi_dbn; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split() == ["kaldi_dbn"]
