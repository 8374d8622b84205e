"""Reading archives: every kind of value, against Kaldi and against damage."""

import os
import struct
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from table_samples import FEATS, SAMPLES, SMALL, as_frames, cell, posterior_bytes, read, saved, write

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.tables import INT_VECTOR, MATRIX, POSTERIOR, SCALAR, VECTOR, TableReader

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("scratch_folder")]


@pytest.mark.parametrize("method", range(1, 8))
def test_compressed_matrices_are_bit_exact(kaldi, method):
    alike = {f"{key}-{times}": times * value + 1 for times in (2, 3) for key, value in FEATS.items()}
    write("ark:in", FEATS | dict(sorted(alike.items())))
    kaldi("copy-feats", "--compress", f"--compression-method={method}", "ark:in", "ark:small")
    write("ark:ours", read("ark:small"))
    assert Path("ours").read_bytes() == kaldi("copy-feats", "ark:small", "ark:-").stdout


def test_empty_compressed_matrix(kaldi):
    kaldi("copy-feats", "--compress", saved(b"a [ ]\nb [ 1 ]\n"), "ark:small")
    assert {key: value.shape for key, value in read("ark:small").items()} == {"a": (0, 0), "b": (1, 1)}


def test_kaldis_posteriors_and_alignments(kaldi):
    frames = [[(i, 0.25) for i in range(t % 4)] for t in range(3000)]
    kaldi("copy-post", saved(b"a " + posterior_bytes(frames, binary=False)), "ark:post")
    assert as_frames(read("ark:post", POSTERIOR)["a"]) == frames
    one_best = read(f"ark:echo a 7 0 7 | {kaldi.folder}/ali-to-post ark:- ark:- |", POSTERIOR)
    assert as_frames(one_best["a"]) == [[(7, 1)], [(0, 1)], [(7, 1)]]


KEYS = st.binary(min_size=1, max_size=5).map(lambda key: b"k" + bytes(byte | 64 for byte in key))
MATRICES = arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=40))


@given(st.dictionaries(KEYS.map(lambda key: key.decode("utf-8", "surrogateescape")), MATRICES, max_size=4))
def test_any_keys_and_matrices_round_trip(table):
    write("ark,scp:ark,scp", table)
    np.testing.assert_equal([read("ark:ark"), read("scp:scp")], [table, table])


PAIRS = st.tuples(st.integers(-1, 4), st.floats(width=32, allow_nan=False))


@given(st.lists(st.lists(PAIRS, max_size=4), max_size=6), st.booleans())
def test_posteriors_keep_the_last_of_a_repeated_id(frames, binary):
    table = read(saved(b"".join(key + posterior_bytes(frames, binary) for key in (b"a ", b"b "))), POSTERIOR)
    assert as_frames(table["a"]) == as_frames(table["b"]) == [sorted(dict(f).items()) for f in frames]


@given(st.lists(st.tuples(st.lists(st.lists(PAIRS, max_size=3), max_size=3), st.booleans()), max_size=8))
def test_posteriors_that_are_parsed_together_stay_apart(entries):
    data = b"".join(b"%d " % key + posterior_bytes(*entry) for key, entry in enumerate(entries))
    expected = [[sorted(dict(frame).items()) for frame in frames] for frames, _ in entries]
    assert [*map(as_frames, read(saved(data), POSTERIOR).values())] == expected


@pytest.mark.parametrize(
    "bad",
    [b"[ 1.0 1 ]\n", b"[ 1 1\n", b"[ 9999999999 1 ]\n", b"\0B" + cell(2) + cell(1) + cell(5) + cell(1.0)],
    ids=range(4),
)
@pytest.mark.parametrize("binary", [False, True])
def test_the_culprit_among_many_posteriors_is_named(bad, binary):
    good = posterior_bytes([[(1, 1.0)]], binary)
    archive = saved(b"a " + good + b"b " + bad + b"c " + good)
    Path("scp").write_text(f"a table:2\nb table:{len(good) + 4}\nc table:{len(good + bad) + 6}\n")
    for rspecifier in archive, "scp:scp":
        with pytest.raises(KaldiError, match=r"^table.*key 'b'"):
            read(rspecifier, POSTERIOR)
    assert list(read("ark,p:table", POSTERIOR)) == ["a"]
    assert list(read("scp,p:scp", POSTERIOR)) == ["a", "c"]


@pytest.mark.parametrize(("kind", "value"), SAMPLES, ids=range(len(SAMPLES)))
def test_every_cut_fails_unless_permissive(kind, value):
    first = b"one " + value + b"\n"
    whole = first + b"two " + value
    assert list(read(saved(whole), kind)) == ["one", "two"]
    for size in range(len(first) + 1, len(whole)):
        with pytest.raises(KaldiError, match=r"table: .*key 't"):
            read(saved(whole[:size]), kind)
        with TableReader("ark,p:table", kind) as reader:
            assert (list(dict(reader)), reader.skipped) == (["one"], 1)


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.sampled_from(SAMPLES), st.integers(0, 40), st.binary(max_size=4))
def test_damage_raises_nothing_but_our_error(sample, other, at, noise):
    data = b"a " + sample[1]
    for kind in sample[0], other[0]:
        with suppress(KaldiError):
            assert len(read(saved(data[:at] + noise + data[at + len(noise) :]), kind)) <= len(data)


@pytest.mark.parametrize("rspecifier", ["ark:table", "ark:cat table |"])
@pytest.mark.parametrize(
    ("kind", "header"),
    [
        (MATRIX, b"FM " + cell(20000) + cell(20000)),
        (MATRIX, b"CM " + struct.pack("<ffii", 0, 1, 2**31 - 1, 2**31 - 1)),
        (VECTOR, b"FV " + cell(4 * 10**8)),
        (INT_VECTOR, cell(4 * 10**8)),
        (POSTERIOR, cell(4 * 10**8)),
        (POSTERIOR, cell(1) + cell(10**8)),
    ],
    ids=range(6),
)
def test_a_false_header_allocates_nothing(kind, header, rspecifier):
    saved(b"a \0B" + header + b"\4" * 99)
    tracemalloc.start()
    try:
        with pytest.raises(KaldiError, match=r"cut short|over the limit"):
            read(rspecifier, kind)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        (MATRIX, SAMPLES[0][1], "bare matrix"),
        (MATRIX, b" [\n 1 2 ]\n", "bare matrix"),
        (VECTOR, b" [ 1 2 ]\n", "bare matrix"),
        (MATRIX, b"a PKL\x80\x04N.", "found 'PKL"),
        (MATRIX, b"a" * 5000 + b" [ ]", "over the limit"),
        (MATRIX, b"a [ ]\n\0\0\0\0", "expected a key"),
        (MATRIX, b"a my feats.ark:2\n", "read it with 'scp:'"),
        (MATRIX, b"\x1f\x8b\x08\0", "gunzip"),
        (POSTERIOR, b"a 1 2 3\n", "ali-to-post.*key 'a'"),
        (POSTERIOR, b"a " + SAMPLES[7][1], "ali-to-post"),
        (POSTERIOR, (b"a " + SAMPLES[7][1]) * 50, "ali-to-post"),
        (POSTERIOR, b"a " + SAMPLES[0][1], "found 'FM'"),
        (POSTERIOR, b"a [ 1 ]\n", "without a weight"),
        (POSTERIOR, b"a [ 1.5 1 ]\n", "expected an integer"),
        (INT_VECTOR, b"a 4294967296\n", "32 bits"),
        (INT_VECTOR, b"1 5\r2 6\r", "carriage return"),
        (SCALAR, b"a 1 2\n", "one number"),
    ],
    ids=range(17),
)
def test_mistakes_are_named(kind, data, message):
    with pytest.raises(KaldiError, match=message):
        read(saved(data), kind)


@pytest.mark.parametrize("flags", ["ark", "ark,p"])
def test_a_failed_pipe_is_blamed_for_the_cut(flags):
    write("ark:ark", SMALL)
    with pytest.raises(KaldiError, match="exit status 3"):
        read(f"{flags}:head -c 30 ark; exit 3 |")


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (MATRIX, b"a\t[\r\n 1\t2\r\n 3 4 ]\r\n\r\n b [ ]", {"a": [[1, 2], [3, 4]], "b": np.zeros((0, 0))}),
        (VECTOR, b"a [ 1 0.5 ]\r\n\n\tb\t[]", {"a": [1, 0.5], "b": []}),
        (INT_VECTOR, b"a\r\nb \n\n c\t1\t2 \r\nd 3", {"a": [], "b": [], "c": [1, 2], "d": [3]}),
        (SCALAR, b"a 1\r\n\r\nb\t0.5", {"a": 1, "b": 0.5}),
        (POSTERIOR, b"a\t[1 0.5]\t[ ] \r\n\r\n", {"a": ([1, 0], [1], [0.5])}),
    ],
    ids=range(5),
)
def test_typed_archives(kind, text, expected, caplog):
    np.testing.assert_equal(read(saved(b"\xef\xbb\xbf" + text), kind), expected)
    assert "byte order mark" in caplog.text


@pytest.mark.parametrize(("kind", "value"), [*SAMPLES[:-1], (INT_VECTOR, b"\n")], ids=range(len(SAMPLES)))
def test_a_waiting_pipe_gets_its_answer(kind, value):
    read_end, write_end = os.pipe()
    with TableReader(f"ark:/dev/fd/{read_end}", kind) as reader, open(write_end, "wb", 0) as sender:
        entries = iter(reader)
        for key in "ab":
            assert not reader.ready()
            sender.write(key.encode() + b" " + value)
            assert next(entries)[0] == key
            sender.write(b"\n")
        sender.close()
        while not reader.ready():
            time.sleep(0.001)
        assert list(entries) == []
    os.close(read_end)


def test_entries_that_span_a_pipes_chunks():
    table = {f"u{number}": FEATS["u900"] + number for number in range(100)}
    write("ark:| cat > ark", table)
    np.testing.assert_equal(read("ark:cat ark |"), table)
