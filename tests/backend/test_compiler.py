"""Compiling and caching kernels, which needs NVRTC but no GPU."""

from itertools import cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaldi_dbn.backend.cache import cache_folder
from kaldi_dbn.backend.cuda import compiler
from kaldi_dbn.backend.cuda.tiling import Card, Layout, choose_tiling, tilings_for
from kaldi_dbn.backend.cuda.walk import Walk

CARDS = [Card(75, 40, 64 << 10), Card(80, 108, 163 << 10), Card(90, 132, 227 << 10)]
MODULES = sorted(path.stem for path in compiler.KERNELS.glob("*.cu"))
ORDERS = {"multiply": [(False, False), (False, True), (True, True)], "update": [(True, True)]}
WALKS = {"lstm_forward", "lstm_backward", "rnn"}
ARRAYS = ["OUT", "SCALE", "BIAS", "ADDEND", "SLOPE_AT", "SAMPLES", "VELOCITY", "PLUS", "MINUS"]


def variants(module, card):
    """Build every tiling for each type, and take the other choices in turn instead of in all combinations."""
    if module in WALKS:
        for size, is_resident in ((2, True), (4, False)) if card.generation >= 80 else ((4, True),):
            sizes = {"ITEM_BYTES": size, "CELLS": 100, "OUTPUTS": 35, "DIRECTIONS": size // 2}
            yield sizes | Walk(8 * size, 3, 1, (is_resident,), 0, 0).constants()
        return
    if module not in ORDERS:
        yield {}
        return
    for size in (2, 4) if card.generation >= 80 else (4,):
        for turn, order in zip(range(6), cycle(ORDERS[module])):
            layout = Layout(size, *order, aligned=turn > 0)
            choices = {"ACTIVATION": turn % 4, "IS_GAUSSIAN": turn % 2, "PRODUCTS": 1 + turn % 2}
            choices["KEEPS_ZEROS"] = turn // 3
            forms = dict.fromkeys(ARRAYS, 2 * size + layout.aligned)
            for tiling in tilings_for(card, layout)[turn:][:1]:
                yield tiling.constants(card, layout) | choices | forms


@pytest.mark.parametrize("card", CARDS, ids=lambda card: f"sm_{card.generation}")
@pytest.mark.parametrize("module", MODULES)
def test_kernels_compile(module, card):
    for constants in variants(module, card):
        cubin = compiler.compile_module(module, card.generation, constants | {"GENERATION": card.generation})
        assert cubin.startswith(b"\x7fELF")


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The modules that have been compiled, with an empty cache."""
    compiled = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "compile_module", lambda *key: compiled.append(key) or repr(key).encode())
    return compiled


def test_cache_builds_each_variant_once(builds):
    keys = [("sums", 90, {"A": 1}), ("sums", 80, {"A": 1}), ("sums", 90, {"A": 2}), ("update", 90, {"A": 1})]
    assert [compiler.cached_module(*key) for key in keys * 2] == [repr(key).encode() for key in keys * 2]
    assert builds == keys


def test_damaged_cache_entry_is_built_again(builds):
    cubin = compiler.cached_module("sums", 90, {})
    (entry,) = cache_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [compiler.cached_module("sums", 90, {}) for _ in range(2)] == [cubin, cubin]
    assert len(builds) == 2


def test_cache_that_cannot_be_written_costs_only_time(builds):
    cache_folder().write_text("a file in the folder's place")
    assert compiler.cached_module("sums", 90, {}) == compiler.cached_module("sums", 90, {})
    assert len(builds) == 2


@given(
    st.sampled_from(CARDS),
    st.builds(Layout, st.sampled_from([2, 4])),
    *[st.integers(1, 10**5)] * 3,
    st.booleans(),
)
def test_every_product_gets_a_tiling_that_fits_the_card(card, layout, rows, cols, depth, may_split_depth):
    tiling = choose_tiling(card, layout, rows, cols, may_split_depth, depth)
    assert tiling.shared_bytes < card.shared_bytes
    assert may_split_depth or tiling.warps_k == tiling.splits == 1
