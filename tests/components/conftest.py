"""Synthetic data, and ways to run the tools on the table of components."""

import ctypes
from importlib import import_module

import numpy as np
import pytest
from component_cases import CASES, CLASSES

from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.io.tables import MATRIX, TableReader
from kaldi_dbn.nnet.glibc_random import GlibcRandom
from kaldi_dbn.nnet.initialize import initialize_nnet
from kaldi_dbn.nnet.model import read_nnet, write_nnet

LENGTHS = (13, 1, 37, 20)


def in_process(name, *args):
    """Run one of our tools without starting a process, which takes a second on a GPU."""
    import_module(f"kaldi_dbn.cli.tools.{name.replace('-', '_')}").command.main(
        [*map(str, args)], name, standalone_mode=False
    )


class Lab:
    """A folder of models and data. Its methods run our tools, or Kaldi's if given as `tools`."""

    def __init__(self, folder):
        self.folder, self._files = folder, 0
        self.lengths = LENGTHS

    def new_file(self, text=None):
        self._files += 1
        path = self.folder / str(self._files)
        if text is not None:
            path.write_text(text)
        return path

    def model(self, case):
        path = self.new_file()
        write_nnet(initialize_nnet(str(case.write(self.new_file())), GlibcRandom(1)), str(path))
        return path

    def table(self, entry):
        """Return the rspecifier of a text archive with `entry(rng, frames)` for each utterance."""
        rng = np.random.default_rng(0)
        entries = (f"u{number} {entry(rng, frames)}\n" for number, frames in enumerate(self.lengths))
        return f"ark:{self.new_file(''.join(entries))}"

    def features(self, model):
        width = read_nnet(str(model)).input_dim

        def matrix(rng, frames):
            rows = rng.standard_normal((frames, width)).round(4)
            return "[\n" + "\n".join(" ".join(map(str, row)) for row in rows) + " ]"

        return self.table(matrix)

    def targets(self):
        return self.table(
            lambda rng, frames: " ".join(f"[ {k} 1 ]" for k in rng.integers(0, CLASSES, frames))
        )

    def forward(self, model, *options, tools=in_process):
        out = self.new_file()
        tools("nnet-forward", *options, model, self.features(model), f"ark:{out}")
        with TableReader(f"ark:{out}", MATRIX) as reader:
            return np.concatenate([matrix for _, matrix in reader])

    def train(self, model, *options, **setup):
        """Return the model after one pass in the data's order, on the CPU unless an option says otherwise."""
        out = self.new_file()
        self._run_pass([model, out], options, **setup)
        return out

    def cross_validate(self, model, *options, **setup):
        return self._run_pass([model], ["--cross-validate=true", *options], **setup)

    def _run_pass(self, models, options, transform=None, tool="nnet-train-frmshuff", tools=in_process):
        settings = ["--use-gpu=no", "--randomize=false", "--learn-rate=0.02"]
        settings += ["--precision=fp32"] * (tools is in_process)
        settings += ["--minibatch-size=16"] * (tool == "nnet-train-frmshuff")
        settings += [f"--feature-transform={transform}"] * bool(transform)
        return tools(
            tool, *settings, *options, self.features(transform or models[0]), self.targets(), *models
        )

    def train_rbm(self, rbm, features, *options):
        out = self.new_file()
        settings = "--use-gpu=no", "--minibatch-size=16", "--learn-rate=0.05", "--binary=true"
        in_process("rbm-train-cd1-frmshuff", *settings, "--precision=fp32", *options, rbm, features, out)
        return out

    @staticmethod
    def assert_close(actual, expected, tolerance):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())

    def assert_same_weights(self, actual, expected, tolerance):
        for ours, theirs in zip(read_nnet(str(actual)).walk(), read_nnet(str(expected)).walk(), strict=True):
            for name, values in theirs.parameters().items():
                self.assert_close(ours.parameters()[name], values, tolerance)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    return request.param


@pytest.fixture
def kaldi_masks(monkeypatch):
    """Return a function that gives Dropout the numbers that Kaldi draws after `srand(seed)`."""
    libc = ctypes.CDLL(None)

    def seed_with(seed):
        random = GlibcRandom(seed)

        def draw(self, noise, shape, is_gaussian):
            state = ctypes.c_uint(int(random.integers(1)[0]) + 27437)
            numbers = np.array([libc.rand_r(ctypes.byref(state)) for _ in range(np.prod(shape))])
            return ((numbers + 1) / (2**31 + 1)).astype(np.float32).reshape(shape)

        monkeypatch.setattr(NumpyBackend, "draw", draw)

    return seed_with
