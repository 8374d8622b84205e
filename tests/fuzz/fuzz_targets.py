"""The parsers as functions of bytes, with what must hold for any input, and sound inputs to start from.

An input may name files and commands. Inside `confined()` no command runs, and only `FILES` can be opened.
"""

import io
import struct
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from fuzz_ese import packed_model_seeds, packed_models

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.file_input import FileInput
from kaldi_dbn.io.objects import ObjectWriter
from kaldi_dbn.io.stream_input import StreamInput
from kaldi_dbn.io.tables import INT_VECTOR, MATRIX, POSTERIOR, SCALAR, VECTOR, TableLookup, TableReader
from kaldi_dbn.log import log
from kaldi_dbn.nnet.glibc_random import GlibcRandom
from kaldi_dbn.nnet.info import describe_nnet
from kaldi_dbn.nnet.initialize import initialize_nnet
from kaldi_dbn.nnet.model import read_nnet, write_components

FILES = {
    "a.ark": b"a \0BFM \4\2\0\0\0\4\2\0\0\0" + bytes(16) + b"b [ 1 2 ]\n",
    "a.mat": b"[ 1 2\n 3 4 ]",
    "a.proto": b"<Tanh> <InputDim> 2 <OutputDim> 2",
    "a.nnet": b"<Nnet> <Sigmoid> 2 2 </Nnet>",
}


class Trickle:
    """Stands in for a pipe whose bytes come a few at a time."""

    def __init__(self, data):
        self._data, self._size = io.BytesIO(data), 1 + len(data) % 23

    def ready(self):
        return self._data.tell() % 2 == 0

    def take(self):
        return self._data.read(self._size)

    def stop(self):
        pass


def open_in_memory(path, _read_ahead):
    if path == "pipe":
        return StreamInput(path, Trickle(FILES["file"]))
    if path not in FILES:
        refuse()
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (the Input closes it)
    file.write(FILES[path])
    return FileInput(path, file)


def refuse(*_, **__):
    raise KaldiError("outside the confinement")


@contextmanager
def confined():
    replacements = {
        "kaldi_dbn.io.streams._open_path": open_in_memory,
        "kaldi_dbn.io.streams._standard_input": refuse,
        "kaldi_dbn.io.pipes.Command": refuse,
        "kaldi_dbn.nnet.prototype.MAX_DIM": 300,  # a sound prototype may ask for minutes of work
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        stack.enter_context(patch.object(log, "disabled", True))
        stack.enter_context(warnings.catch_warnings(action="error"))
        yield


def attempt(read, *arguments):
    """Return None for input that is refused in the proper way."""
    try:
        return read(*arguments)
    except KaldiError:
        return None


def from_file_and_pipe(data, read):
    """How the bytes arrive must change nothing."""
    FILES["file"] = data
    result = attempt(read, "file")
    assert result == attempt(read, "pipe")
    return result


def comparable(value):
    parts = value if isinstance(value, tuple) else [value]
    return [(np.shape(part), np.asarray(part).tobytes()) for part in parts]


def entries(rspecifier, kind):
    with TableReader(rspecifier, kind) as reader:
        return [(key, comparable(value)) for key, value in reader]


def looked_up(rspecifier, kind):
    with TableLookup(rspecifier, kind) as table:
        return [None if value is None else comparable(value) for value in table.get_all(list("abc"))]


def tables(data):
    """The first byte chooses the kind of value, the form of the table and the way to read it."""
    choice = data[0] if data else 0
    kind = (MATRIX, VECTOR, INT_VECTOR, SCALAR)[choice & 3]
    form = ("ark", "scp", "ark,s,cs,o", "scp,p")[choice >> 2 & 3]
    read = looked_up if choice & 16 else entries
    return from_file_and_pipe(data[1:], lambda name: read(f"{form}:{name}", kind))


def sound_posteriors(name):
    with TableReader(f"ark:{name}", POSTERIOR) as reader:
        for _, (counts, ids, values) in reader:
            pairs = set(zip(np.arange(len(counts)).repeat(counts).tolist(), ids.tolist(), strict=True))
            assert len(pairs) == len(values)
    return entries(f"ark:{name}", POSTERIOR)


def posteriors(data):
    return from_file_and_pipe(data, sound_posteriors)


def written(nnet, binary=True):
    file = io.BytesIO()
    write_components(ObjectWriter(file, binary), nnet)
    return file.getvalue()


def check_round_trip(model):
    FILES["file"] = model
    nnet = read_nnet("file")
    assert written(nnet) == model
    describe_nnet(nnet)
    FILES["file"] = written(nnet, binary=False)
    assert len(written(read_nnet("file"))) == len(model)


def models(data):
    if model := from_file_and_pipe(data, lambda name: written(read_nnet(name))):
        check_round_trip(model)
    return model


def prototypes(data):
    FILES["file"] = data
    if model := attempt(lambda: written(initialize_nnet("file", GlibcRandom(1)))):
        check_round_trip(model)
    return model


def cells(*numbers):
    return b"".join(struct.pack("<Bf" if isinstance(each, float) else "<Bi", 4, each) for each in numbers)


def table_seeds():
    compressed = struct.pack("<ffii", -1, 2, 3, 2)
    matrices = [b"FM " + cells(1, 2) + bytes(8), b"DM " + cells(1, 1) + bytes(8)]
    matrices += [
        token + compressed + bytes(size) for token, size in [(b"CM ", 22), (b"CM2 ", 12), (b"CM3 ", 6)]
    ]
    seeds = [b"\0a \0B" + matrix + b"b [\n 1 2e3\n -.5 inf ]\n" for matrix in matrices]
    seeds += [
        b"\1a \0BFV " + cells(2) + bytes(8) + b"b [ 1 2 ]\r\n",
        b"\2a \0B" + cells(2, 5, 6) + b"b 1 2 3\n",
        b"\3\xef\xbb\xbfa \0B" + cells(0.5) + b"b\t0.25\n",
        b"\4a a.ark:2\nb a.ark:35[0:0,1:1]\n\nc a.mat[:,0:1]\n",
        b"\14a a.ark:2[0:3]\nb cat a.mat |\n",
    ]
    return seeds + [bytes([seed[0] | 24]) + seed[1:] for seed in seeds]


def posterior_seeds():
    return [
        b"a \0B" + cells(2, 1, 7, 1.0, 1, 8, 1.0) + b"b \0B" + cells(1, 1, 3, 0.5),
        b"a \0B" + cells(3, 2, 7, 0.5, 7, 0.25, 0, 1, 2, 1.0) + b"b \0B" + cells(0),
        b"a [ 1 0.5 2 5e-1 ] [ ] [3 1]\r\nb \nc [ 4 1 4 2 ]",
    ]


def prototype_seeds():
    sizes = "<InputDim> {} <OutputDim> {}".format
    lines = [
        f"<NnetProto>\r\n<AffineTransform> {sizes(2, 3)} <MaxNorm> 1\n<Softmax> {sizes(3, 3)}\n</NnetProto>",
        f"<LinearTransform> {sizes(2, 2)} <ReadMatrix> a.mat\n<Dropout> {sizes(2, 2)} <DropoutRate> 0.2",
        f"<Splice> {sizes(1, 4)} <BuildVector> -2:2:2 5 </BuildVector>\n<Rescale> {sizes(4, 4)}",
        f"<Copy> {sizes(2, 2)} <ReadVector> [ 2 1 ]\n<AddShift> {sizes(2, 2)} <InitParam> 1e-3",
        f"<Rbm> {sizes(2, 2)} <VisibleType> gauss <HiddenType> bern <ParamStddev> 0.1",
        f"<BlockSoftmax> {sizes(3, 3)} <BlockDims> 1:2\n<ParametricRelu> {sizes(3, 3)}",
        f"<ConvolutionalComponent> {sizes(3, 2)} <PatchDim> 2 <PatchStep> 1 <PatchStride> 3",
        f"<MaxPoolingComponent> {sizes(4, 2)} <PoolSize> 2 <PoolStep> 2 <PoolStride> 1",
        f"<ParallelComponent> {sizes(4, 4)} <NestedNnetProto> a.proto <NestedNnetFilename> a.nnet",
        f"<LstmProjected> {sizes(1, 1)} <CellDim> 1\n<RecurrentComponent> {sizes(1, 2)}",
        f"<BlstmProjected> {sizes(1, 2)} <CellDim> 1",
    ]
    return [line.encode() for line in lines]


def model_seeds():
    seeds = []
    for prototype in prototype_seeds():
        FILES["file"] = prototype
        nnet = initialize_nnet("file", GlibcRandom(1))
        seeds += written(nnet), written(nnet, binary=False)
    return seeds


class Target(NamedTuple):
    check: Callable  # returns what was parsed, or None if the input was refused
    seeds: Callable


TARGETS = {
    "tables": Target(tables, table_seeds),
    "posteriors": Target(posteriors, posterior_seeds),
    "models": Target(models, model_seeds),
    "prototypes": Target(prototypes, prototype_seeds),
    "ese": Target(packed_models, packed_model_seeds),
}
