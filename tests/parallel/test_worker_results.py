"""What a job of several processes computes, beside what one process does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toy_job
from toy_job import RBM, TRAIN, assert_close, assert_same_text, average_loss

from kaldi_dbn.nnet.model import read_nnet, write_nnet

SLICED = "--slice-size=5 --num-cuda-streams=2"
HARD_OPTIONS = {TRAIN: "--momentum=0.5 --l2-penalty=1e-3", RBM: "--num-iters=2 --momentum-step-period=200"}


def report(log):
    return log[log.index("Done") :].partition("]")[2].partition("\n")[2]


@pytest.mark.parametrize("tool", [TRAIN, RBM])
def test_one_worker_gives_the_weights_of_one_process(run, tool, sync, use_gpu):
    options = f"--use-gpu={use_gpu} --loss-report-frames=100 {HARD_OPTIONS[tool]}"
    log, expected = run(tool, options), toy_job.parameters()
    os.remove("out")
    pace = "--fetch=1" if "server" in sync else f"--fetch=6 {SLICED}"
    assert_same_text(report(run(tool, f"{options} --num-workers=1 {sync} {pace}")), report(log), atol=1e-4)
    assert_close(toy_job.parameters(), expected)


@pytest.mark.parametrize("objective", ["xent", "multitask,xent,5,1,mse,6,0.5"])
def test_shared_cross_validation_gives_the_loss_of_one_process(run, objective, use_gpu):
    rng = np.random.default_rng(4)
    weights = {key: rng.integers(0, 3, frames).astype("f") for key, frames in toy_job.LENGTHS.items()}
    toy_job.write_table("weights", weights)
    options = (
        f"--use-gpu={use_gpu} --cross-validate --frame-weights=ark:weights --objective-function={objective}"
    )
    alone, shared = run(TRAIN, options), run(TRAIN, f"{options} --num-workers=3")
    assert_same_text(report(shared), report(alone), rtol=1e-5)
    assert re.findall(r"The last \d+ frames", shared) == re.findall(r"The last \d+ frames", alone) != []


def test_three_workers_get_about_as_far_as_one_process(run, result, sync, use_gpu):
    """At a low rate the changes add up, so mere averaging would get a third of the way."""
    lengths = {f"utt{number:03}": 90 for number in range(60)}
    toy_job.write_table("feats", toy_job.features(lengths))
    toy_job.write_targets(lambda _: "3 1", lengths)
    options, start = f"--use-gpu={use_gpu} --learn-rate=1e-6", toy_job.parameters("net")
    alone = result(TRAIN, options)
    log, shared = run(TRAIN, f"{options} --num-workers=3 {sync}"), toy_job.parameters()
    expected, found = (
        np.concatenate([(end[k] - start[k]).ravel() for k in start]) for end in (alone, shared)
    )
    assert 0.7 < found @ expected / (expected @ expected) < 1
    assert found @ expected / np.linalg.norm(found) / np.linalg.norm(expected) > 0.99
    assert log.count("AvgLoss:") == log.count("### After 0 frames") == 1
    assert "Done 60 files" in log


@pytest.mark.parametrize("tool", [TRAIN, RBM])
def test_bmuf_repeats_bit_for_bit(run, tool, use_gpu):
    models = []
    for _ in range(2):
        run(tool, f"--use-gpu={use_gpu} --precision=auto --num-workers=3 --sync=bmuf --fetch=4")
        models.append(Path("out").read_bytes())
    assert models[0] == models[1]


def test_pruned_weights_stay_zero_in_sliced_workers(result, sync, use_gpu):
    nnet = read_nnet("net")
    nnet.components[0].weights[::2, ::3] = 0
    write_nnet(nnet, "net")
    options = f"--use-gpu={use_gpu} --precision=bf16 --momentum=0.5 --keep-zeros {SLICED}"
    before, after = (
        nnet.components[0].weights,
        result(TRAIN, f"{options} --num-workers=2 {sync}")["0 weights"],
    )
    assert np.array_equal(after == 0, before == 0)
    assert (after != before)[before != 0].mean() > 0.9


@pytest.mark.parametrize(("tool", "method"), [(TRAIN, "server"), (RBM, "bmuf")])
def test_idle_workers_neither_hang_nor_dilute(result, tool, method):
    toy_job.write_table("feats", toy_job.features({"only": 200}))
    toy_job.write_targets(lengths={"only": 200})
    assert_close(result(tool, f"--num-workers=3 --sync={method} --fetch=30"), result(tool))


def test_very_uneven_shares_use_every_frame(run, sync):
    lengths = {"long": 900, "short": 9, "tiny": 3}
    toy_job.write_table("feats", toy_job.features(lengths))
    log = run(RBM, f"--num-workers=3 --fetch=2 {sync}")
    assert "frames 909]" in log
    assert "The last 3 frames fill no minibatch" in log


def test_standard_streams_and_inherited_files_are_the_users_own(job, ours, result):
    """MPICH's launcher could not pass on that much input."""
    toy_job.write_table("feats", toy_job.features() | {"unused": np.zeros((300_000, toy_job.WIDTH), "f")})
    expected = result(TRAIN, "--momentum=0.5")
    line = toy_job.command_line(
        TRAIN, "--use-gpu=no --precision=fp32 --num-workers=1", ["ark:-", "ark:/dev/fd/3"]
    )
    script = (
        'cat feats | "$1" --config=<(echo --momentum=0.5) "${@:2}" "cat /dev/fd/7 |" - 3<post 7<net >piped'
    )
    subprocess.run(
        ["bash", "-o", "pipefail", "-c", script, "-", ours.folder / line[0], *line[1:]], check=True
    )
    assert_close(toy_job.parameters("piped"), expected)


def test_one_process_never_loads_mpi(job):
    program = "from kaldi_dbn.cli.program import run, sys; exit(run(sys.argv[1:]) or 'mpi4py' in sys.modules)"
    root = str(Path(__file__).parents[2])
    command = [sys.executable, "-c", program, *toy_job.command_line(TRAIN, "--use-gpu=no")]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": root}, check=True)


@pytest.mark.skipif(not os.environ.get("KALDI_ROOT"), reason="set KALDI_ROOT to a Kaldi checkout")
def test_kaldis_scheduler_trains_with_workers(job, ours, run):
    scripts = Path(os.environ["KALDI_ROOT"]).resolve() / "egs/wsj/s5"
    options = "--use-gpu=no --precision=fp32 --minibatch-size=9 --num-workers=2"
    command = [scripts / "steps/nnet/train_scheduler.sh", "--max-iters", "2", "--train-tool-opts", options]
    command += ["--feature-transform", "transform", "net", *["ark:feats"] * 2, *["ark:post"] * 2, "exp"]
    path = os.pathsep.join([str(ours.folder), str(scripts / "utils"), os.environ["PATH"]])
    output = subprocess.check_output(command, env=os.environ | {"PATH": path}, text=True)
    before, *after = map(float, re.findall(r"CROSSVAL (?:PRERUN )?AVG.LOSS ([\d.]+)", output))
    final = average_loss(run(TRAIN, "--cross-validate", ["ark:feats", "ark:post", "exp/final.nnet"]))
    assert final == pytest.approx(min(after), abs=1e-4)
    assert final < before
    assert "among 2 workers" in Path("exp/log/iter1.tr.log").read_text()
