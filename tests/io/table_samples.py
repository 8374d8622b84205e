"""Sample tables, and short ways to read and write them in the current folder."""

import struct
from itertools import pairwise
from pathlib import Path

import numpy as np

from kaldi_dbn.io.tables import INT_VECTOR, MATRIX, POSTERIOR, SCALAR, VECTOR, TableReader
from kaldi_dbn.io.writer import TableWriter

RANDOM = np.random.default_rng(0)
FEATS = {f"u{rows:03}": RANDOM.standard_normal((rows, 13), np.float32) for rows in (1, 9, 63, 64, 900)}
SMALL = {"a": np.arange(12, dtype=np.float32).reshape(4, 3), "b": np.ones((1, 2), np.float32)}


def read(rspecifier, kind=MATRIX):
    with TableReader(rspecifier, kind) as reader:
        return dict(reader)


def write(wspecifier, table):
    with TableWriter(wspecifier) as writer:
        for key, value in table.items():
            writer.write(key, value)


def saved(data, form="ark"):
    Path("table").write_bytes(data)
    return f"{form}:table"


def cell(number):
    return struct.pack("<Bf" if isinstance(number, float) else "<Bi", 4, number)


def posterior_bytes(frames, binary):
    if not binary:
        return b"".join(b"[ " + b"".join(b"%d %r " % pair for pair in f) + b"] " for f in frames) + b"\n"
    body = b"".join(cell(len(f)) + b"".join(cell(i) + cell(value) for i, value in f) for f in frames)
    return b"\0B" + cell(len(frames)) + body


def as_frames(posterior):
    assert [array.dtype for array in posterior] == [np.int32, np.int32, np.float32]
    counts, ids, values = (array.tolist() for array in posterior)
    offsets = [0, *np.cumsum(counts, dtype=int)]
    return [sorted(zip(ids[a:b], values[a:b], strict=True)) for a, b in pairwise(offsets)]


SAMPLES = [
    (MATRIX, b"\0BFM " + cell(2) + cell(1) + bytes(8)),
    (MATRIX, b"\0BDM " + cell(1) + cell(1) + bytes(8)),
    (MATRIX, b"\0BCM " + struct.pack("<ffii", 0, 1, 2, 1) + bytes(10)),
    (MATRIX, b"\0BCM2 " + struct.pack("<ffii", 0, 1, 2, 1) + bytes(4)),
    (MATRIX, b" [\n 1 2\n 3 4 ]"),
    (VECTOR, b"\0BFV " + cell(2) + bytes(8)),
    (SCALAR, b"\0B" + cell(0.5)),
    (INT_VECTOR, b"\0B" + cell(2) + cell(5) + cell(6)),
    (POSTERIOR, posterior_bytes([[(1, 1.0)], [(2, 1.0)]], binary=True)),
    (POSTERIOR, posterior_bytes([[(1, 0.5), (2, 0.5)], []], binary=True)),
    (POSTERIOR, b"[ 1 0.5 2 0.5 ]"),
]
