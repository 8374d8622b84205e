"""kaldi-dbn run-tools."""

import os

import pytest

FORWARD = "nnet-forward\t--use-gpu={}\tmodel\tark:features"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").write_text("<Nnet> <Sigmoid> 2 2 <!EndOfComponent> </Nnet>")
    (tmp_path / "features").write_text("a [ 0 0 ]\n")


def test_each_tool_has_its_log_and_status_and_none_ends_the_others(ours, tmp_path, use_gpu):
    reader, writer = os.pipe()
    os.close(reader)
    forward = FORWARD.format(use_gpu)
    lines = [
        "absent.log\tnnet-copy\tno such file\tcopy",
        "usage.log\tnnet-copy",
        f"closed.log\t{forward}\tark:/dev/fd/{writer}",
        f"good.log\t{forward}\tark,t:it's é",
    ]
    done = ours("kaldi-dbn", "run-tools", input="\n".join(lines).encode(), pass_fds=[writer])
    os.close(writer)
    assert (done.stdout.split(), done.stderr) == ([b"255", b"1", b"141", b"0"], "")
    assert (tmp_path / "it's é").read_text().split() == ["a", "[", "0.5", "0.5", "]"]
    assert "no such file" in (tmp_path / "absent.log").read_text()
    assert "ERROR" not in (tmp_path / "good.log").read_text()
