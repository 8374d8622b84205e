"""Reading scripts: places, ranges and their faults."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from table_samples import FEATS, SAMPLES, SMALL, read, saved, write

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.scripts import Script
from kaldi_dbn.io.streams import open_input
from kaldi_dbn.io.tables import MATRIX, POSTERIOR, TableLookup, TableReader

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("scratch_folder")]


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
    with (
        open_input("yes 'a x' | head -n 50000; echo b |") as stream,
        pytest.raises(KaldiError, match="50001"),
    ):
        list(Script(stream))


@given(st.lists(st.sampled_from([b"a b\n", b"c", b"\xa0", b" ", b"\t", b"\n", b"\r\n"])).map(b"".join))
@example(b"a b c\nd\n")
@example(b"a \nb c\n")
@example(b"a \nb")
def test_a_script_is_split_as_if_line_by_line(text):
    Path("scp").write_bytes(text)
    lines = [tuple(line.strip().split(None, 1)) for line in text.splitlines() if line.strip()]
    with open_input("scp") as stream:
        if all(len(line) == 2 for line in lines):
            assert list(Script(stream)) == lines
        else:
            with pytest.raises(KaldiError, match="but no file name"):
                list(Script(stream))


def test_a_fault_found_in_a_batch_names_its_own_place():
    Path("ark").write_text("a [ 1 1 ]\nb [ 1 x ]\nc [ 2 1 ]\n")
    with pytest.raises(KaldiError, match=r"ark:12: .*key 'b'"):
        read(saved(b"a ark:2\nb ark:12\nc ark:22\n", "scp"), POSTERIOR)
