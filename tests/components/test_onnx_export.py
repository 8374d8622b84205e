"""ONNX Runtime, on what export-onnx writes, against nnet-forward."""

import numpy as np
import onnx
import pytest
from component_cases import Case, line

from kaldi_dbn.asr.matrices import read_matrices
from kaldi_dbn.cli.utilities.export_onnx import command
from kaldi_dbn.export.components import translate
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.markers import _classes
from kaldi_dbn.nnet.model import read_nnet

onnxruntime = pytest.importorskip("onnxruntime")

PROMISED = 1e-3


def export(lab, model, *options):
    """Return a function that runs the exported model on one utterance."""
    path = lab.new_file()
    command.main([*options, str(model), str(path)], "export-onnx", standalone_mode=False)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return lambda features: session.run(["outputs"], {"features": features})[0]


def assert_as_nnet_forward(lab, model, *options, **whose):
    run = export(lab, model, *options)
    utterances = read_matrices(lab.features(model), read_nnet(str(model)).input_dim)
    outputs = np.concatenate([run(features) for _, features in utterances])
    np.testing.assert_allclose(outputs, lab.forward(model, *options, **whose), rtol=1e-6, atol=PROMISED / 10)


def test_each_case(lab, case):
    assert_as_nnet_forward(lab, lab.model(case))


@pytest.mark.parametrize("clip", [0, 0.3, 50])
@pytest.mark.parametrize("marker", ["LstmProjected", "BlstmProjected"])
def test_a_long_recurrence_beside_kaldi(lab, kaldi, marker, clip):
    lab.lengths = (1, 500)
    lstm = line(marker, 8, CellDim=9, ParamRange=0.5, CellClip=clip)
    rnn = line("RecurrentComponent", 8, ParamScale=0.3, GradClip=0, DiffClip=0)
    assert_as_nnet_forward(lab, lab.model(Case([lstm, lstm, rnn])), tools=kaldi)


def test_no_component_lacks_a_translation():
    missing = [
        kind for kind in _classes().values() if translate.dispatch(kind) is translate.dispatch(Component)
    ]
    assert not missing


@pytest.mark.parametrize(
    "options", ["", "--no-softmax", "--apply-log", "--apply-log --class-frame-counts={} --prior-scale=0.8"]
)
@pytest.mark.parametrize(
    "model",
    [
        "<Softmax> 4 4",
        "<BlockSoftmax> 4 4 [ 1 3 ]",
        "<Rescale> 4 4 [ 1 10 20 30 ] <Sigmoid> 4 4",
        "<Rbm> 4 2 gauss bern [ 1 2\n 3 4\n -5 6\n 7 -8 ] [ 1 1 ] [ 1 2 3 4 ]",
    ],
    ids=["softmax", "blocks", "saturated", "rbm"],
)
def test_output_options(lab, model, options):
    counts = lab.new_file("[ 5 0 1 9 ]")
    assert_as_nnet_forward(lab, lab.new_file(model), *options.format(counts).split())


def test_kaldis_log_likelihoods_of_real_speech(lab, speech):
    dnn, stored = speech / "an4/dnn", speech / "an4/expected"
    run = export(
        lab,
        dnn / "final.nnet",
        "--no-softmax=true",
        f"--feature-transform={dnn}/final.feature_transform",
        f"--class-frame-counts={dnn}/ali_train_pdf.counts",
    )
    ((_, features),) = read_matrices(f"ark:{stored}/feats1.ark", 40)
    ((_, expected),) = read_matrices(f"ark:{stored}/feats1.loglikes.ark", 272)
    np.testing.assert_allclose(run(features), expected, rtol=0, atol=PROMISED)
