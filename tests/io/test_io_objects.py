"""Single objects, in binary and text."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.formatting import format_rows
from kaldi_dbn.io.objects import ObjectReader, ObjectWriter, read_matrix, read_vector
from kaldi_dbn.io.streams import open_input, open_output

PARTS = [
    ("token", "<A>"),
    ("integer", -7),
    ("real", float(np.float32(0.1))),
    ("token", "<B>"),
    ("integers", [-1, 0, 2**31 - 1]),
    ("vector", np.float32([1, 0.5])),
    ("matrix", np.float32([[1, 2], [3, -4e-9]])),
]


def written(binary):
    file = io.BytesIO()
    writer = ObjectWriter(file, binary)
    for kind, value in PARTS:
        getattr(writer, kind)(value)
    return file.getvalue()


def read_parts(path):
    with open_input(str(path)) as stream:
        reader = ObjectReader(stream)
        reader.peek_token()
        return [getattr(reader, kind)() for kind, _ in PARTS], reader.peek_token()


def assert_formatted_like_c(matrix):
    expected = b"\n  ".join(b"".join(b"%.7g " % number for number in row) for row in matrix.tolist())
    assert b"".join(format_rows(matrix)).replace(b"-nan", b"nan") == expected


@given(arrays(st.sampled_from([np.float32, np.float64]), array_shapes(min_dims=2, max_dims=2)))
def test_formatting_any_numbers(matrix):
    assert_formatted_like_c(matrix)


def test_formatting_bit_patterns_powers_and_ties():
    random = np.random.default_rng(0)
    assert_formatted_like_c(random.integers(0, 2**32, (300, 333), np.uint32).view(np.float32))
    for dtype, exponents in (np.float32, range(-45, 39)), (np.float64, range(-60, 60)):
        powers = np.array([float(f"1e{exponent}") for exponent in exponents], dtype)
        assert_formatted_like_c(np.stack([powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf)]))
    assert_formatted_like_c(np.float32([np.arange(999990, 1000010, 0.5), np.arange(9999980, 10000020)]))
    assert_formatted_like_c(np.float32([np.arange(-2000, 2000) / 8, np.arange(4000) * 500]))


@pytest.mark.parametrize("binary", [True, False])
def test_parts_round_trip_and_every_cut_fails(tmp_path, binary):
    path, whole = tmp_path / "object", written(binary)
    path.write_bytes(whole)
    values, rest = read_parts(path)
    np.testing.assert_equal(values, [value for _, value in PARTS])
    assert rest == ""
    assert values[-1].flags.writeable
    assert values[-1].flags.aligned
    for size in range(len(whole if binary else whole.rstrip())):
        path.write_bytes(whole[:size])
        with pytest.raises(KaldiError, match=str(path)):
            read_parts(path)


def test_text_layout():
    assert written(False) == b"<A> -7 0.1 <B> [ -1 0 2147483647 ]\n [ 1 0.5 ]\n [\n  1 2 \n  3 -4e-09 ]\n"


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (700, 100), (2, 40000), (0,), (9000,)])
def test_text_is_written_and_read_as_kaldi_does(kaldi, tmp_path, shape):
    random = np.random.default_rng(1)
    array = np.float32(random.standard_normal(shape) * 10.0 ** random.integers(-9, 9, shape))
    kind, read = ("matrix", read_matrix) if len(shape) == 2 else ("vector", read_vector)
    for binary in True, False:
        with open_output(f"{tmp_path}/{binary}") as file:
            getattr(ObjectWriter(file, binary), kind)(array)
    for binary in True, False:
        theirs = kaldi(f"copy-{kind}", f"--binary={binary}", tmp_path / "True", "-").stdout
        assert theirs == (tmp_path / str(binary)).read_bytes()
    parsed_by_kaldi = read(f"{kaldi.folder}/copy-{kind} {tmp_path}/False - |")
    for name in f"{tmp_path}/False", f"cat {tmp_path}/False |":
        np.testing.assert_array_equal(read(name), parsed_by_kaldi, strict=True)


@pytest.mark.parametrize(
    "text", [b"[1 2;3 4]", b"\xef\xbb\xbf [\r\n\t1\t2 \r\n\r\n +3 4e0\r\n]\r\n", b"\n[ 1. 2\n3 4 ]"]
)
def test_typed_matrices(tmp_path, text):
    (tmp_path / "m").write_bytes(text)
    assert read_matrix(str(tmp_path / "m"), np.float64).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (read_matrix, b"[ 1 2\n3 ]", "differ in length: 2 and 1"),
        (read_matrix, b"[" + b"1 2\n" * 1023 + b"\n\n\n3 ]", "differ in length: 2 and 1"),
        (read_matrix, b"[ 1,5 ]", "found '1,5'"),
        (read_matrix, b"1 2", r"starting with '\['"),
        (read_matrix, b"\0BFV \4\0\0\0\0", "expected a matrix, but found a vector"),
        (read_matrix, b"\0BFM \4\xff\xff\xff\xff\4\1\0\0\0", "damaged header"),
        (read_vector, b"[ 1 2\n3 4 ]", "on one line"),
    ],
    ids=range(7),
)
def test_malformed_objects(tmp_path, read, data, message):
    (tmp_path / "m").write_bytes(data)
    with pytest.raises(KaldiError, match=message):
        read(str(tmp_path / "m"))
