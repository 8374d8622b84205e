"""Looking keys up under each flag."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_samples import write

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.tables import INT_VECTOR, SCALAR, VECTOR, TableLookup

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("scratch_folder")]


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
