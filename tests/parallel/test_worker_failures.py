"""Jobs that lose a process, or meet a fault in one."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import toy_job
from toy_job import RBM, TRAIN

from kaldi_dbn.parallel.launch import END_SECONDS

TIMEOUT = 4
SLACK = 20  # for a busy machine


def processes(naming=b""):
    """Return the environment of each live process that this test has started, with that in its command."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            lines = (folder / "environ").read_text(errors="replace").split("\0")
            if f"TOY_JOB={os.environ['TOY_JOB']}" in lines and naming in (folder / "cmdline").read_bytes():
                found[int(folder.name)] = dict(line.partition("=")[::2] for line in lines)
    return found


def pid_of(rank):
    """The leader's pipes inherit its variables, but are not Python."""
    (pid,) = (
        pid
        for pid, variables in processes(naming=b"lifeline").items()
        if variables.get("PMI_RANK", variables.get("PMIX_RANK")) == str(rank)
    )
    return pid


@pytest.fixture
def start(job, ours):
    """`start(options)` returns a job over an older model, by default in the middle of an endless pass."""

    def start_job(options, pipe="while cat feats; do :; done", until="ProgressLoss"):
        Path("out").write_text("the old model")
        options = f"--use-gpu=no --num-workers=2 --loss-report-frames=2000 {options}"
        name, *rest = toy_job.command_line(RBM, options, ["rbm", f"ark:{pipe} |", "out"])
        tool = subprocess.Popen(
            [ours.folder / name, *rest],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `make test &` ignores it
        )
        assert any(until in line for line in tool.stderr)
        return tool

    yield start_job
    for pid in processes():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def errors(log):
    return [line.partition(") ")[2] for line in log.splitlines() if line.startswith("ERROR")]


def await_ends(naming=b""):
    deadline = time.monotonic() + SLACK
    while processes(naming) and time.monotonic() < deadline:
        time.sleep(0.05)


def assert_ends_cleanly(tool, status, seconds):
    _, log = tool.communicate(timeout=seconds + END_SECONDS + SLACK)
    await_ends()
    assert not processes()
    assert (tool.returncode, Path("out").read_text()) == (status, "the old model"), log
    assert "Traceback" not in log
    return errors(log)


@pytest.mark.parametrize(
    ("rank", "name", "method"),
    [(0, "The server", "server"), (2, "Worker 2", "server"), (1, "Worker 1", "bmuf")],
)
def test_death_ends_the_job(start, rank, name, method):
    tool = start(f"--sync={method}")
    os.kill(pid := pid_of(rank), signal.SIGKILL)
    (error,) = assert_ends_cleanly(tool, 255, seconds=0)
    assert f"{name} (process {pid})" in error
    assert "died" in error


@pytest.mark.parametrize(("rank", "name", "method"), [(0, "The server", "server"), (2, "Worker 2", "bmuf")])
def test_silence_ends_the_job(start, rank, name, method):
    tool = start(f"--sync={method} --worker-timeout={TIMEOUT}")
    os.kill(pid_of(rank), signal.SIGSTOP)
    found = assert_ends_cleanly(tool, 255, TIMEOUT + END_SECONDS)
    assert set(found) == {f"{name} has not answered for --worker-timeout={TIMEOUT} seconds"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_job_ends_with_the_process_that_the_user_started(start, number):
    tool = start("")
    tool.send_signal(number)
    assert assert_ends_cleanly(tool, -number, seconds=0) == []


def test_a_launcher_that_wakes_late_blames_no_worker_for_the_leaders_fault(start):
    tool = start("", pipe="until [ -e go ]; do sleep 0.05; done; exit 3", until="Sharing the work")
    tool.send_signal(signal.SIGSTOP)
    Path("go").touch()
    await_ends(naming=b"lifeline")
    tool.send_signal(signal.SIGCONT)
    (error,) = assert_ends_cleanly(tool, 255, seconds=0)
    assert "failed with exit status 3" in error


def test_slow_input_is_not_silence(run):
    files = ["rbm", f"ark:sleep {TIMEOUT + 2}; cat feats |", "out"]
    assert "AvgLoss" in run(RBM, f"--num-workers=1 --worker-timeout={TIMEOUT}", files)


@pytest.mark.parametrize(
    ("options", "features", "cause"),
    [
        ("--weight-memory=0.01K", "ark:feats", "--weight-memory is too small"),
        ("--learn-rate=1e38 --fetch=2", "ark:feats", "the network has diverged"),
        ("", "ark:cat feats; exit 3 |", "failed with exit status 3"),
        ("--minibatch-size=999 --randomizer-size=999", "ark:feats", "could be made from 458 frames"),
    ],
    ids=["in a worker", "in the loss", "in a pipe", "no minibatch"],
)
def test_fault_gives_one_error_and_no_model(run, options, features, cause):
    (error,) = errors(
        run(TRAIN, f"--num-workers=2 {options}", [features, "ark:post", "net", "out"], status=255)
    )
    assert cause in error
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--mpi", "needs at least 2 ranks"), ("--num-workers=257", "past the limit of 256")],
)
def test_impossible_job_is_refused(run, options, cause):
    assert cause in run(TRAIN, options, status=255)
