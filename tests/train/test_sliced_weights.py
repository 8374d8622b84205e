"""Slicing changes no result, in any order of transfers, and keeps to its budget."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_job import FORWARD, RBM, TRAIN, assert_close, classifier, layers, write_net, write_rbm
from unordered_backend import UnorderedBackend

from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.weights.placement import Demand, Slicing, parse_memory, plan_placement
from kaldi_dbn.weights.store import RESERVE_BYTES, WeightStore

JOBS = [
    (RBM, ""),
    (RBM, "--cd-steps=2 --with-bug=false --momentum-step-period=100"),
    (RBM, "--cd-steps=5 --learn-rate=0.002"),  # at higher rates, this linear chain amplifies rounding
    (TRAIN, ""),
    (TRAIN, "--momentum=0.5 --l2-penalty=0.01 --l1-penalty=0.001"),
    (FORWARD, ""),
]


@pytest.fixture
def models(job):
    """Rounding cannot flip a Gaussian sample."""
    write_rbm(hidden="gauss")
    write_net(classifier("<MaxNorm> 2 <LearnRateCoef> 0.7"))
    splice = layers("Splice 15 <BuildVector> -1:1 </BuildVector>", width=5)
    write_net(splice + layers("AffineTransform 19", "Sigmoid", "AffineTransform 15"), "transform")


@pytest.mark.parametrize(("name", "options"), JOBS)
def test_sliced_equals_resident_numpy(run, result, models, ops, name, options):
    expected = result(name, options)
    assert_close(result(name, options, on=ops), expected)
    for rows, streams in (7, 1), (8, 3), (2, 16):
        slicing = f"{options} --slice-size={rows} --num-cuda-streams={streams}"
        assert "Slicing" in run(name, slicing)
        assert_close(result(name, slicing, on=ops), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [(RBM, "--with-bug=false"), (TRAIN, "--momentum=0.9 --learn-rate=0.004"), (FORWARD, "")],
)
def test_bf16_stays_near_fp32_under_any_placement(result, models, ops, name, options):
    """Not with L1, or with Gaussian hidden units at a high momentum: both amplify any rounding."""
    if not ops.has_bf16:
        pytest.skip("the card has no bf16")
    exact = result(name, options)
    for slicing in "", "--slice-size=7 --num-cuda-streams=1", "--slice-size=8":
        assert_close(result(name, f"{options} --precision=bf16 {slicing}", on=ops), exact, 3e-2)


@pytest.mark.parametrize(("name", "options"), JOBS)
@pytest.mark.parametrize(
    "slicing", ["", "--slice-size=7 --num-cuda-streams=3", "--weight-memory=2/3 --precision=bf16"]
)
def test_any_allowed_order_gives_the_same_bits(result, models, name, options, slicing):
    expected = result(name, f"{options} {slicing}", on=NumpyBackend())
    for seed in range(2):
        assert_close(result(name, f"{options} {slicing}", on=UnorderedBackend(seed)), expected, 0)


@pytest.mark.parametrize(
    ("name", "options", "caller"),
    [
        *((RBM, "--slice-size=7", caller) for caller in ("visit", "combine", "_finish", "_assess")),
        *((TRAIN, "", caller) for caller in ("aside", "finish_updates")),
    ],
)
def test_a_missing_wait_shows(result, models, name, options, caller):
    expected = result(name, options)
    with pytest.raises((AssertionError, IndexError)):
        for seed in range(3):
            assert_close(result(name, options, on=UnorderedBackend(seed, ignoring=caller)), expected, 0)


def test_a_full_card_slices_by_itself_and_keeps_the_buffer_on_the_host(run, result, ops, monkeypatch):
    write_rbm(hidden="gauss")
    expected, free = result(RBM), iter([0, RESERVE_BYTES + 3000] * 2)  # for the buffer, then the weights
    monkeypatch.setattr(ops, "free_bytes", lambda: next(free))
    assert re.search("do not fit the GPU.*stays on the host", run(RBM, on=ops), re.DOTALL)
    assert_close(result(RBM, on=ops), expected)


@given(
    st.lists(st.builds(Demand, st.integers(1, 5000), st.integers(2, 70000), st.booleans()), min_size=1),
    st.integers(0, 1 << 26) | st.integers(0, 1 << 18),
    st.sampled_from([0, 1, 7, 300]),
    st.integers(0, 16),
)
def test_plans_keep_to_the_budget_and_the_one_that_an_error_names_works(demands, budget, rows, streams):
    try:
        plan = plan_placement(demands, Slicing(budget, rows, streams), 1 << 50)
    except KaldiError as error:
        budget = parse_memory(str(error).rpartition("=")[2])
        plan = plan_placement(demands, Slicing(budget, rows, streams), 1 << 50)
    used = plan.streams * plan.slot_bytes
    for demand, (resident, height) in zip(demands, plan.divisions, strict=True):
        used += resident * demand.row_bytes
        assert resident == demand.rows or 0 < height * demand.row_bytes <= plan.slot_bytes
    assert used <= budget


@pytest.mark.gpu
@pytest.mark.parametrize("use_gpu", ["yes"])
def test_the_cap_holds_by_the_drivers_count(ops):
    """The count covers the whole card, so other tests' allocations can spoil an attempt."""
    cap, granularity = 32 << 20, 2 << 20

    def taken():
        store = WeightStore(ops, slicing=Slicing(cap, streams=2))
        store.matrix(np.zeros((4096, 4096), np.float32), ops.zeros(1, 8), has_momentum=True)
        before = ops.free_bytes()
        store.place()
        return before - ops.free_bytes()

    assert any(cap / 2 < taken() <= cap + 3 * granularity for _ in range(50))  # allocations are rounded up
