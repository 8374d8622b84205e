"""The kernels that walk through time against NumPy, for each way of spreading them over a card."""

from functools import partial

import numpy as np
import pytest
from cases import TYPES, lstm, rnn
from hypothesis import given
from hypothesis import strategies as st
from test_operations import gpu, results

from kaldi_dbn.backend import bf16
from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.cuda.tiling import Card
from kaldi_dbn.backend.cuda.walk import Stage, choose_walk
from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.backend.recurrence import Rnn, Streams

MANY = [1 + number * 5 % 7 % 4 for number in range(27)]
WALKS = {
    "lstm": partial(lstm, sizes=(70, 37), lengths=MANY, directions=1, trains=True),
    "blstm": partial(lstm, sizes=(33, 50), lengths=MANY[:11], directions=2, trains=True),
    "stacked": partial(lstm, sizes=(40, 16), lengths=MANY, directions=2, trains=False),
    "rnn": partial(rnn, size=75, lengths=MANY, trains=True),
    "large": partial(lstm, sizes=(1024, 512), lengths=MANY + MANY[:5], directions=1, trains=True),
    "larger": partial(lstm, sizes=(2100, 650), lengths=[3, 2], directions=2, trains=True),
}
CRAMPED = {"whole": {}, "few": {"multiprocessors": 2}, "no_room": {"shared_bytes": 40 << 10}}


@pytest.mark.gpu
@pytest.mark.parametrize(("generation", "dtype"), [(None, "bf16"), (None, "fp32"), (75, "fp32")])
@pytest.mark.parametrize("card", CRAMPED)
@pytest.mark.parametrize("name", WALKS)
def test_walk_matches_numpy(name, card, generation, dtype):
    ops = gpu.__wrapped__(generation)
    ops.card = ops.card._replace(**CRAMPED[card])
    found, expected = (results(WALKS[name], each, TYPES[dtype], 8) for each in (ops, NumpyBackend()))
    # One value that rounds the other way in bf16 moves all later frames a little.
    tolerance = 1e-2 if dtype == "bf16" else 1e-5
    for number, pair in enumerate(zip(found, expected, strict=True)):
        ours, theirs = (bf16.widen(each) if each.dtype == BF16 else each for each in pair)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * abs(theirs).max(), err_msg=f"array {number}")


@given(
    st.builds(Card, st.just(90), st.integers(2, 200), st.integers(64 << 10, 227 << 10)),
    *[st.integers(1, 10**4)] * 3,
    st.sampled_from([2, 4]),
    st.sampled_from([1, 2]),
)
def test_every_walk_fits_the_card(card, cells, outputs, bundles, item_bytes, directions):
    walk = choose_walk(
        card, (Stage(cells, outputs, 4), Stage(outputs, cells)), item_bytes, directions, bundles
    )
    assert 0 < directions * walk.most_teams * walk.team <= card.multiprocessors
    assert walk.shared_bytes <= card.shared_bytes
    assert walk.team * (walk.shared_bytes + walk.overflow_bytes) >= 5 * cells * outputs * item_bytes


@pytest.mark.parametrize("name", ["lstm", "stacked", "rnn"])
def test_threads_change_no_bit(name, monkeypatch):
    monkeypatch.setattr("kaldi_dbn.backend.numpy.walks.LEAST_PRODUCTS", 1)
    alone, together = NumpyBackend(), NumpyBackend()
    alone.threads.count, together.threads.count = 1, 3
    np.testing.assert_equal(*(results(WALKS[name], ops, FP32, 8) for ops in (alone, together)))


def test_the_compiled_tanh_is_accurate_everywhere():
    x = np.r_[np.linspace(-20, 20, 996), 1e30, -np.inf, np.inf, np.nan].astype(FP32).reshape(100, 10)
    layer, table = (
        Rnn(np.zeros((10, 10), FP32), x, np.zeros((200, 10), FP32)),
        np.c_[:100, [1] * 100, [0] * 100],
    )
    NumpyBackend().rnn_forward(Streams(100, table.reshape(1, -1)), layer)
    np.testing.assert_allclose(layer.outputs[100:], np.tanh(x), 0, 3e-7)
