"""Bad input ends in one clear error, and leaves the old output as it was."""

import re
from pathlib import Path

import pytest
from toy_job import (
    FILES,
    FORWARD,
    LENGTHS,
    RBM,
    TRAIN,
    classifier,
    command_line,
    features,
    parameters,
    write_net,
    write_rbm,
    write_table,
    write_targets,
)

from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.backend.numpy.backend import NumpyBackend


@pytest.fixture
def refused(run):
    def check(name, message, options="", replacing=("", "")):
        Path("out").write_text("old")
        files = [replacing[1] if file == replacing[0] else file for file in FILES[name]]
        (error,) = re.findall("ERROR.*", run(name, options, files, status=255))
        assert re.search(message, error), error
        assert Path("out").read_text() == "old"

    return check


@pytest.mark.parametrize(
    ("name", "message", "options", "replacing"),
    [
        (RBM, "single <Rbm>", "", ("rbm", "net")),
        (RBM, "smallest budget", "--weight-memory=1/64", ("", "")),
        (FORWARD, "either", "--no-softmax --apply-log", ("", "")),
    ],
)
def test_other_faults(refused, name, message, options, replacing):
    refused(name, message, options, replacing)


@pytest.mark.parametrize("name", [TRAIN, RBM])
def test_the_seed_fixes_the_bytes(run, use_gpu, name):
    def trained(seed):
        run(name, f"--precision=auto --randomizer-seed={seed}", on=start_backend(use_gpu)())
        return Path("out").read_bytes()

    assert trained(1) == trained(1) != trained(2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [RBM, TRAIN])
def test_kernels_that_compile_meanwhile_change_no_bit(job, ours, name, tmp_path):
    def trained():
        line = command_line(name, "--use-gpu=yes --slice-size=8 --verbose=1")
        log = ours(*line, env={"XDG_CACHE_HOME": str(tmp_path)}).stderr
        return "Compiling" in log, Path("out").read_bytes()

    (was_cold, first), (is_cold, second) = trained(), trained()
    assert was_cold and not is_cold and first == second


@pytest.mark.gpu
def test_too_little_gpu_memory(job, ours):
    write_rbm(units=400_000)
    line = command_line(RBM, "--use-gpu=yes --minibatch-size=1000000 --randomizer-size=1000000")
    assert re.search("ERROR.*Out of memory on the GPU.* needs .* are free", ours(*line, status=255).stderr)
    assert not Path("out").exists()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("piece", [1, 1000, 1 << 16])
@pytest.mark.parametrize(("key", "frame"), [("utt00", 0), ("utt04", 0), ("utt07", -1), ("utt11", -1)])
def test_an_output_that_overflows_names_its_utterance(refused, monkeypatch, key, frame, piece):
    monkeypatch.setattr("kaldi_dbn.nnet.inference.CACHED_ITEMS", piece)
    table = features()
    table[key][frame] = 3e38
    write_table("feats", table)
    refused(FORWARD, f"output for the utterance '{key}'", "--feature-transform=", ("net", "transform"))


def test_too_little_host_memory(refused, monkeypatch):
    monkeypatch.setattr(NumpyBackend, "pinned", lambda self, *_: self.zeros(1 << 30, 1 << 30))
    refused(RBM, "Out of memory", "--slice-size=4")


def test_weighted_frames_leave_blocks_without_a_target_alone(result, ops):
    write_net(classifier(last="BlockSoftmax <BlockDims> 4:7"))
    write_targets(lambda rng: f"{rng.integers(4)} 1")
    Path("halves").write_text("".join(f"{key} 0.5\n" for key in LENGTHS))
    changed = result(TRAIN, "--utt-weights=ark:halves", on=ops)["4 weights"] != parameters("net")["4 weights"]
    assert changed.any(axis=1).tolist() == [True] * 4 + [False] * 7
