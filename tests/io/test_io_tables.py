"""Tables: every form, against Kaldi and against damage."""

import os
import struct
import time
import tracemalloc
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.tables import INT_VECTOR, MATRIX, POSTERIOR, SCALAR, VECTOR, TableLookup, TableReader
from kaldi_dbn.io.writer import TableWriter

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
FEATS = {f"u{rows:03}": RANDOM.standard_normal((rows, 13), np.float32) for rows in (1, 9, 63, 64, 900)}
SMALL = {"a": np.arange(12, dtype=np.float32).reshape(4, 3), "b": np.ones((1, 2), np.float32)}


@pytest.fixture(scope="module", autouse=True)
def scratch_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tables"))
        yield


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


@pytest.mark.parametrize("flags", ["ark", "ark,t", "ark,f"])
def test_rows_are_written_as_their_matrices_are(flags):
    write(f"{flags}:ark", FEATS)
    with TableWriter(f"{flags}:rows") as writer:
        writer.write_rows(list(FEATS), [*map(len, FEATS.values())], np.concatenate([*FEATS.values()]))
    assert Path("rows").read_bytes() == Path("ark").read_bytes()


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


def test_typed_scripts_with_files_and_pipes(caplog):
    write("ark:my é.ark", SMALL)
    Path("one").write_text("[ 5 ]")
    lines = "\ufeffa\tmy é.ark:2 \r\n\r\n b  cat one |\r\nc cat one |\nd one"
    np.testing.assert_equal(read(saved(lines.encode(), "scp")), {"a": SMALL["a"]} | dict.fromkeys("bcd", 5))
    assert "blank lines, from line 2" in caplog.text


def test_a_script_over_many_archives_in_any_order():
    lines = []
    for number in range(70):
        write(f"ark,scp:{number}.ark,scp", {f"{number}{key}": value + number for key, value in SMALL.items()})
        lines += Path("scp").read_bytes().splitlines(keepends=True)
    table = read(saved(b"".join(lines[1::2] + lines[::2]), "scp"))
    np.testing.assert_equal(
        table, {f"{n}{key}": value + n for n in range(70) for key, value in SMALL.items()}
    )


@pytest.mark.parametrize("ranges", ["1:2", ":", ":,1:1", "0:0,0:2", "2:6"])
def test_ranges_match_kaldi(kaldi, ranges, caplog):
    write("ark:ark", SMALL)
    kaldi("copy-feats", saved(b"a ./ark:2[%s]\n" % ranges.encode(), "scp"), "ark:theirs")
    np.testing.assert_equal(read("scp:table"), read("ark:theirs"))
    assert ("goes beyond" in caplog.text) == (ranges == "2:6")


@pytest.mark.parametrize(
    "place",
    ["gone", "gone:2", "ark:5", "ark:9999", "cat one; exit 3 |"]
    + [f"ark:2[{ranges}]" for ranges in ("2:1", "0:7", "4:5", ":,0:3", "-1:2", "", "1", ":,:,:")],
)
def test_bad_script_entries_fail_unless_permissive(place):
    write("ark:ark", SMALL)
    Path("one").write_text("[ 5 ]")
    with pytest.raises(KaldiError, match="key 'bad' of scp:table"):
        read(saved(b"bad %s\ngood ark:2\n" % place.encode(), "scp"))
    assert list(read("scp,p:table")) == ["good"]
    with TableLookup("scp,p:table", MATRIX) as lookup:
        good, bad = lookup.get_all(["good", "bad"])
        assert (good.shape, bad, lookup.skipped) == ((4, 3), None, 1)


def test_neighbouring_ranges_of_one_object_load_it_once():
    Path("loads").write_text("")
    lines = [
        f"{row} echo >> loads; echo '[ 0 ; 1 ; {last} ]' |[{row}:{row}]\n"
        for row, last in [(0, 2), (1, 2), (2, 3)]
    ]
    np.testing.assert_equal(read(saved("".join(lines).encode(), "scp")), {"0": [[0]], "1": [[1]], "2": [[3]]})
    assert Path("loads").read_text() == "\n\n"


def test_a_script_that_repeats_an_entry_is_read_in_small_batches():
    write("ark:ark", {"a": FEATS["u900"]})
    with TableReader(saved(b"a ark:2\n" * 2000, "scp"), MATRIX) as reader:
        assert max(sum(matrix.nbytes for matrix in matrices) for _, matrices in reader.batches()) < 1 << 20


def test_an_archive_is_no_script():
    with pytest.raises(KaldiError, match="read it with 'ark:'"):
        read(saved(b"a " + SAMPLES[0][1], "scp"))


def test_a_script_line_needs_a_file_name():
    with pytest.raises(KaldiError, match="line 2 has the key 'b' but no file name"):
        read(saved(b"a x\nb\n", "scp"))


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


LETTERS = st.lists(st.sampled_from("abcdefg"), max_size=8)


@settings(max_examples=150)
@given(LETTERS, LETTERS, st.sets(st.sampled_from(["s", "cs", "o"])), st.sampled_from(["ark", "scp"]))
def test_lookup_is_a_dictionary_under_any_true_flags(keys, asked, flags, form):
    table = {key: [ord(key)] for key in (sorted(keys) if "s" in flags else keys)}
    asked = list(dict.fromkeys(asked)) if "o" in flags else asked
    write("ark,scp:ark,scp", {key: np.int32(value) for key, value in table.items()})
    with TableLookup(f"{','.join([form, *flags])}:{form}", INT_VECTOR) as lookup:
        asked = sorted(asked) if "cs" in flags else asked
        np.testing.assert_equal(
            lookup.get_all(asked[:3]) + lookup.get_all(asked[3:]), [*map(table.get, asked)]
        )
        assert lookup.sample_keys() == list(table)[:3]


@pytest.mark.parametrize(
    ("rspecifier", "asked", "message"),
    [
        (r"ark:printf 'a 1\nb 2\na 3' |", "a", "duplicate key 'a'"),
        (r"ark,s:printf 'a 1\na 3' |", "a", "duplicate key 'a'"),
        (r"ark,s,cs:printf 'c 1\na 2' |", "ac", "not sorted: 'a' comes after 'c'"),
        (r"ark,s,cs:printf 'a 1\nb 2' |", "ba", "flag 'cs'"),
        (r"ark,o:printf 'a 1' |", "aa", "flag 'o'"),
        (r"ark:printf 'a 1\nb 2\n'; exit 3 |", "a", "exit status 3"),
    ],
)
def test_lookup_faults(rspecifier, asked, message):
    with pytest.raises(KaldiError, match=message), TableLookup(rspecifier, SCALAR) as lookup:
        lookup.get_all(list(asked))


def test_sorted_lookup_holds_little():
    write("ark:ark", {f"{number:04}": np.zeros(5000, np.float32) for number in range(0, 1200, 3)})
    tracemalloc.start()
    try:
        with TableLookup("ark,s,cs:ark", VECTOR) as lookup:
            assert sum(lookup.get_all([f"{number:04}"])[0] is not None for number in range(0, 1200, 2)) == 200
        assert tracemalloc.get_traced_memory()[1] < 1.5e6
    finally:
        tracemalloc.stop()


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
