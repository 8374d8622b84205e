"""`kaldi-dbn link`, and the two programs that scripts ask about CUDA."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kaldi_dbn.backend.choose import has_gpu_extra
from kaldi_dbn.cli.launchers import KALDI_NAMES, write_launchers


def test_the_printed_line_puts_working_launchers_on_path(ours, tmp_path):
    line = ours("kaldi-dbn", "link", 'new/it\'s "$HOME" `é` \\ *\udcff', cwd=tmp_path).stdout
    (tmp_path / "path.sh").write_bytes(line)
    (tmp_path / "click.py").write_text("raise SystemExit('imported from the current directory')")
    (tmp_path / "a model").write_text("<Sigmoid> 2 2\n")
    command = ["sh", "-c", ". ./path.sh && nnet-info 'a model' | head -n 1"]
    assert subprocess.check_output(command, cwd=tmp_path, env={"PATH": os.defpath}) == b"num-components 1\n"


def test_exactly_the_subcommands_that_kaldi_has_are_linked_and_in_bin(ours, kaldi, tmp_path):
    ours("kaldi-dbn", "link", tmp_path)
    listing = ours("kaldi-dbn", "--help").stdout.decode().partition("Commands:\n")[2]
    subcommands = {line.split()[0] for line in listing.splitlines()}
    programs = {path.name for path in kaldi.folder.iterdir()}
    assert set(os.listdir(tmp_path)) & programs == subcommands & programs <= set(os.listdir(ours.folder))
    assert programs >= KALDI_NAMES


def test_linking_again_renews_the_launchers_and_keeps_other_files(ours, tmp_path):
    (tmp_path / "notes").write_text("mine")
    ours("kaldi-dbn", "link", tmp_path)
    fresh = (tmp_path / "nnet-copy").read_text()
    (tmp_path / "nnet-copy").write_text(fresh.replace(sys.executable, "/moved/python"))
    ours("kaldi-dbn", "link", tmp_path)
    assert (tmp_path / "nnet-copy").read_text() == fresh
    assert (tmp_path / "notes").read_text() == "mine"


def fingerprint(path):
    """What replacing or changing a file alters. Its access time is left out, since reading it moves that."""
    status = path.lstat()
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_bytes(b"\x7fELF"),
        lambda path: path.symlink_to("absent"),
        Path.mkdir,
        os.mkfifo,
    ],
    ids=["binary", "dangling", "folder", "fifo"],
)
def test_another_file_in_the_way_stops_everything(ours, tmp_path, make):
    make(tmp_path / "nnet-info")
    before = fingerprint(tmp_path / "nnet-info")
    done = ours("kaldi-dbn", "link", tmp_path, status=255)
    assert "did not write (nnet-info)" in done.stderr
    assert (done.stdout, os.listdir(tmp_path)) == (b"", ["nnet-info"])
    assert fingerprint(tmp_path / "nnet-info") == before


def test_a_folder_that_path_cannot_name_is_refused(ours, tmp_path):
    assert "cannot be put on PATH" in ours("kaldi-dbn", "link", tmp_path / "a:b", status=255).stderr
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("kaldis_answer", [0, 1, None])
def test_cuda_compiled_speaks_for_kaldis_build_if_there_is_one(tmp_path, kaldis_answer):
    for folder in "first", "second":
        write_launchers(tmp_path / folder, ["cuda-compiled"])
    if kaldis_answer is not None:
        (tmp_path / "cuda-compiled").write_text(f"#!/bin/sh\nexit {kaldis_answer}\n")
        (tmp_path / "cuda-compiled").chmod(0o755)
    path = f"{tmp_path}/first:{tmp_path}/second:{tmp_path}/first:{tmp_path}"
    status = subprocess.run(["cuda-compiled"], env=os.environ | {"PATH": path}, timeout=60).returncode
    assert status == (int(not has_gpu_extra()) if kaldis_answer is None else kaldis_answer)


def test_without_a_gpu_the_check_gives_the_reason_and_the_way_on(ours):
    stderr = ours("cuda-gpu-available", env={"CUDA_VISIBLE_DEVICES": ""}, status=1).stderr
    assert ("without its [gpu] extra" in stderr) != has_gpu_extra()
    assert "--skip-cuda-check true" in stderr


@pytest.mark.gpu
def test_with_a_gpu_the_check_passes_and_names_it(ours):
    assert "Using the GPU" in ours("cuda-gpu-available").stderr
