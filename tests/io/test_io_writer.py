"""Writing tables, as Kaldi does and whole or not at all."""

import os
from pathlib import Path

import numpy as np
import pytest
from table_samples import FEATS, SMALL, read, saved, write

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.tables import INT_VECTOR, MATRIX, VECTOR
from kaldi_dbn.io.writer import TableWriter

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("scratch_folder")]


@pytest.mark.parametrize("flags", ["b", "t"])
@pytest.mark.parametrize(
    ("tool", "kind", "table"),
    [
        ("copy-feats", MATRIX, FEATS | {"empty": np.zeros((0, 0), np.float32)}),
        ("copy-vector", VECTOR, {"a": FEATS["u900"][:, 0], "b": np.float32([])}),
        ("copy-int-vector", INT_VECTOR, {"a": np.int32([]), "b": np.arange(-5, 3000), "c": np.int32([1])}),
    ],
)
def test_written_as_kaldi_does(kaldi, tool, kind, table, flags):
    write("ark:in", table)
    kaldi(tool, "ark:in", f"ark,scp,{flags}:ark,scp")
    theirs = Path("ark").read_bytes(), Path("scp").read_bytes()
    write(f"ark,scp,{flags},f:ark,scp", table)
    assert (Path("ark").read_bytes(), Path("scp").read_bytes()) == theirs
    kaldi(tool, "ark:ark", "ark:parsed")
    for rspecifier in "ark:ark", "scp:scp", "ark:cat ark |":
        np.testing.assert_equal(read(rspecifier, kind), table if flags == "b" else read("ark:parsed", kind))


@pytest.mark.parametrize("flags", ["ark", "ark,t", "ark,f"])
def test_rows_are_written_as_their_matrices_are(flags):
    write(f"{flags}:ark", FEATS)
    with TableWriter(f"{flags}:rows") as writer:
        writer.write_rows(list(FEATS), [*map(len, FEATS.values())], np.concatenate([*FEATS.values()]))
    assert Path("rows").read_bytes() == Path("ark").read_bytes()


def test_writing_through_a_script():
    script = saved(b"a a.mat\n", "scp")
    with pytest.raises(KaldiError, match="no file for the key 'b'"):
        write(script, SMALL)
    write("scp,t,p:table", SMALL)
    assert Path("a.mat").read_bytes().startswith(b" [\n  0 1 2 \n")


@pytest.mark.parametrize(
    ("wspecifier", "key", "message"),
    [
        ("ark,scp:new.ark,new.scp", "a b", "holds a blank"),
        ("ark,scp:new.ark,/dev/full", "a", "No space"),
        ("ark,scp:-,new.scp", "a", "regular file"),
        ("scp,ark:new.scp,new.ark", "a", "does not name a table"),
        ("ark,scp:new.ark", "a", "two names"),
    ],
)
def test_a_failed_writer_leaves_nothing(wspecifier, key, message):
    before = set(os.listdir())
    with pytest.raises(KaldiError, match=message):
        write(wspecifier, {"first": SMALL["a"], key: SMALL["b"]})
    assert set(os.listdir()) == before
