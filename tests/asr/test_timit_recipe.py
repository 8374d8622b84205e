"""egs/timit/run.sh, from the outside."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kaldi_dbn.nnet.model import read_nnet

RUN = Path(__file__).parents[2] / "egs/timit/run.sh"
AWKWARD = 'it\'s "$HOME" `é`; *'
TINY = (
    "\ufeffhidden_layers=2\r\n\r\nhidden_units = 48 # enough\r\nrbm_first_epochs=2\r\nrbm_epochs=1\r\n"
    "dnn_minibatch_size=64\r\ndnn_learn_rate=0.02\r\ndnn_max_epochs=2\r\n"
    'rbm_opts="--max-frames=5001 --loss-report-frames=9000"\r\ndnn_opts="--max-frames=5002 --verbose=0"\r\n'
    "forward_opts=--prior-floor=1e-9\r\nlstm_layers=2\r\nlstm_cells=32\r\nlstm_projection_units=24\r\n"
    "lstm_param_range=0.3\r\nlstm_streams=8\r\nlstm_learn_rate=0.002\r\nlstm_max_epochs=2\r\nese_num_pes=4\r\n"
    'prune_sparsities="0.3\t0.5"\r\nprune_max_epochs=1'
)


def command(folder, *options):
    names = {"--timit": "corpus", "--config": "tiny.conf", "--exp": "exp"}
    return [RUN, "--use-gpu=no", *(f"{o}={folder.name}/{name}" for o, name in names.items()), *options]


def run(folder, *options, status=0):
    """Run on the folder's corpus and configuration, named by relative paths. Return what was printed."""
    done = subprocess.run(command(folder, *options), cwd=folder.parent, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def kill_at(sign, folder, *options):
    settings = {"cwd": folder.parent, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command(folder, *options), **settings) as recipe:
        assert any(sign in line for line in recipe.stdout)
        os.killpg(recipe.pid, signal.SIGKILL)


def results(folder):
    return [(folder / "exp" / name).read_bytes() for name in ("RESULTS", "4-dnn/final.nnet")]


def error_rate(folder):
    return float(re.search(rb"^%PER \S+ dev .*\n%PER (\S+) test ", results(folder)[0])[1])


@pytest.fixture(scope="module")
def finished(tmp_path_factory, synthetic):
    folder = tmp_path_factory.mktemp("finished") / AWKWARD
    shutil.copytree(synthetic, folder / "corpus")
    (folder / "tiny.conf").write_text(TINY)
    run(folder)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / AWKWARD)


def test_it_learns_and_passes_the_extra_options_on(finished):
    assert 0 < error_rate(finished) < 70
    logs = {"1-dbn/log/rbm.2": "5001", "4-dnn/log/train.1": "5002", "5-decode/log/forward.test": "1e-9"}
    for log, value in logs.items():
        assert f"={value} " in (finished / f"exp/{log}.log").read_text()


def test_it_leaves_pictures(finished):
    pytest.importorskip("matplotlib")
    names = {path.stem for path in finished.glob("exp/*.png")}
    assert names == {"training", "pretraining", "filters", "confusions"}


def test_the_lstm_stages_continue_after_a_kill_and_score_three_models(finished, copy):
    kill_at("pruning to 0.5", copy, "--lstm=yes")
    assert re.findall(r"(\S+): running", run(copy, "--lstm=yes")) == ["7-prune", "8-ese"]
    text = results(copy)[0].decode()
    rates = {name: float(rate) for rate, name in re.findall(r"%PER (\S+) test lstm-(\S+)", text)}
    sizes = {name: int(size) for size, name in re.findall(r"%SIZE (\d+) bytes lstm-(\S+)", text)}
    assert rates["dense"] < 80 and rates["12-bit"] == pytest.approx(rates["pruned"], abs=1)
    assert sizes["12-bit"] < sizes["dense"] / 2 and text.endswith(
        "utterances: train 128 of 3696, dev 32 of 400, test 32 of 192).\n"
    )
    layers = read_nnet(f"{copy}/exp/7-prune/final.nnet").components
    assert [np.mean(layer.w_recurrent == 0) for layer in layers[:2]] == [0.5, 0.5] and layers[3].weights.all()

    (copy / "tiny.conf").write_text(TINY + "\nprune_sparsities=0.6")
    assert "7-prune made with prune_sparsities=0.6" in run(copy, "--lstm=yes", "--stage=8", status=1)
    run(copy)
    assert results(copy) == results(finished)


def test_the_papers_quarter_and_the_command_line_reach_the_tools(copy):
    small = "hidden_layers=1\nhidden_units=48\nrbm_first_epochs=1\ndnn_max_epochs=1\nslice_size=3"
    (copy / "tiny.conf").write_text((RUN.parent / "conf/paper.conf").read_text() + small)
    run(copy, "--slice-size", "5", "--num-cuda-streams=2", "--cd-steps=2", "--precision", "fp32")
    shared = "--precision=fp32 --weight-memory=1/4 --slice-size=5 --num-cuda-streams=2 "
    for log in "1-dbn/log/rbm.1", "4-dnn/log/train.1", "5-decode/log/forward.test":
        assert shared in (copy / f"exp/{log}.log").read_text()
    assert "--cd-steps=2 " in (copy / "exp/1-dbn/log/rbm.1.log").read_text()


@pytest.mark.parametrize("option", ["--cd-steps=2", "--precision=bf16", "--num-workers=2"])
def test_slicing_keeps_finished_stages_but_other_arithmetic_does_not(copy, option):
    assert run(copy, "--weight-memory=1/2", "--slice-size=8").count("done before") == 6
    assert "needs a complete 1-dbn" in run(copy, option, "--stage=5", status=1)


def test_a_run_that_finds_no_gpu_says_so(copy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "Training on the CPU. No usable GPU: " in run(copy, "--use-gpu=optional", "--stage=5", status=1)


def test_a_rerun_does_nothing_and_a_stage_can_be_redone(finished, copy):
    assert run(copy).count("done before") == 6
    assert re.findall(r"(\S+): running", run(copy, "--stage", "5")) == ["5-decode"]
    assert results(copy) == results(finished)


def test_a_killed_run_continues_to_the_same_result(finished, copy):
    shutil.rmtree(copy / "exp")
    for sign in "RBM 1:", "epoch 1:":
        kill_at(sign, copy)
    kept = [copy / "exp/1-dbn/1.rbm", copy / "exp/2-dnn/1.loss"]
    written = [path.stat().st_mtime_ns for path in kept]
    run(copy)
    assert [path.stat().st_mtime_ns for path in kept] == written
    assert results(copy) == results(finished)


def test_stages_made_with_other_settings_are_not_reused(finished, copy):
    assert "1-dbn made with seed=1;" in run(copy, "--seed=1", "--stage=5", status=1)
    assert results(copy) == results(finished)

    (copy / "tiny.conf").write_text(TINY + "\ndnn_max_epochs=1")
    assert re.findall(r"(\S+): running", run(copy)) == ["2-dnn", "3-realign", "4-dnn", "5-decode"]
    assert results(copy)[1] != results(finished)[1]
    assert (copy / "exp/superseded/4-dnn/final.nnet").read_bytes() == results(finished)[1]


def test_a_changed_corpus_is_read_again_and_a_failure_leaves_no_results(copy):
    (copy / "corpus/TRAIN/DR1/FSYN0/SX1.PHN").write_text("0 100 oops\n")
    assert re.search("SX1.PHN, line 1: 'oops'.*\n.*its log is .*prepare.log", run(copy, status=255))
    assert not (copy / "exp/RESULTS").exists()


def test_kaldis_tools_can_stand_in_and_get_no_extra_options(kaldi, copy):
    with (copy / "tiny.conf").open("a") as config:
        config.writelines(f"\n{tool}_opts=--unknown-to-kaldi" for tool in ("rbm", "dnn", "forward"))
    assert "--cd-steps=2" in run(copy, "--tools", kaldi.folder, "--cd-steps=2", status=255)
    run(copy, "--tools", kaldi.folder, "--weight-memory=1/4")
    assert "nnet-train-frmshuff.cc" in (copy / "exp/4-dnn/log/train.1.log").read_text()
    assert 0 < error_rate(copy) < 70


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        (["--timmit", "x"], "", "unknown option '--timmit'"),
        (["--seed"], "", "--seed needs a value"),
        (["--stage=9"], "", "--stage is 0 to 8"),
        (["--stage=7"], "", "needs --lstm yes"),
        ([], "prune_sparsities=0.5,0.9", "prune_sparsities is a list of shares"),
        (["--cd-steps=0"], "", "--cd-steps: cd_steps is a whole number from 1, not '0'"),
        ([], "precision=fp16", "line 1: precision is auto, fp32 or bf16"),
        (["--feats", "absent"], "", "'absent' is not a folder"),
        (["--tools", "."], "", "has no program nnet-initialize"),
        ([], "\nhiden_units=3", "line 2: unknown setting 'hiden_units'"),
        ([], "dnn_learn_rate=0,008", "dnn_learn_rate is a number, not '0,008'"),
        ([], "hidden_layers 3", "expected name=value"),
    ],
)
def test_mistakes_are_named_before_any_work(tmp_path, options, config, message):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "tiny.conf").write_text(config)
    assert message in run(tmp_path, *options, status=1)
    assert not (tmp_path / "exp").exists()


def test_networks_run_in_one_process_with_the_results_of_many(finished, copy):
    assert " ark:/proc/" in (finished / "exp/5-decode/log/forward.test.log").read_text()
    (copy / "tiny.conf").write_text(re.sub(r"\w+_opts=.*", "", TINY))
    run(copy, "--tools", RUN.parents[2] / "bin")
    assert " ark:- " in (copy / "exp/5-decode/log/forward.test.log").read_text()
    assert results(copy) == results(finished)


def test_the_death_of_that_process_ends_the_run(copy):
    settings = {"cwd": copy.parent, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(copy, "--stage=1"), start_new_session=True, **settings) as recipe:
        assert any("RBM 1:" in line for line in recipe.stdout)
        subprocess.run(["pkill", "-KILL", "--session", str(recipe.pid), "--full", "run-tools"], check=True)
        _, errors = recipe.communicate(timeout=60)
    assert recipe.returncode == 255
    assert re.search(r"The process that ran \S+ has died", errors)
