"""Runs the three tools inside the test's process, in a folder that holds a toy job."""

import pytest
import toy_job

from kaldi_dbn.backend.cpu import CpuBackend
from kaldi_dbn.cli import program
from kaldi_dbn.log import log


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_job.write_table("feats", toy_job.features())
    toy_job.write_targets()
    toy_job.write_transform()
    toy_job.write_net(toy_job.classifier())
    toy_job.write_rbm()


@pytest.fixture
def run(job, monkeypatch, capfd):
    """`run(tool, options)` returns the log. It computes on the back end `on`, by default in fp32."""
    for attribute in "handlers", "propagate":
        monkeypatch.setattr(log, attribute, getattr(log, attribute))
    level = log.level

    def run_tool(name, options="", files=None, on=None, status=0):
        monkeypatch.setattr("kaldi_dbn.cli.device.start_backend", lambda _: lambda: on or CpuBackend())
        actual = program.run(toy_job.command_line(name, f"--precision=fp32 {options}", files))
        text = capfd.readouterr().err
        assert actual == status, text
        return text

    yield run_tool
    log.setLevel(level)


@pytest.fixture
def result(run):
    """Like `run`, but returns the arrays that the tool wrote."""

    def run_and_read(name, *args, **options):
        run(name, *args, **options)
        return toy_job.result_of(name)

    return run_and_read


@pytest.fixture
def run_kaldi(job, kaldi):
    def run_tool(name, options="", files=None, env=None):
        return kaldi(*toy_job.command_line(name, f"--use-gpu=no {options}", files), env=env).stderr

    return run_tool
