"""Every kernel against the NumPy operation that defines it."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from cases import CASES, RULES, TYPES, Arrays, multiply, update
from hypothesis import given, settings
from hypothesis import strategies as st

from kaldi_dbn.backend import bf16
from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.cuda import tiling
from kaldi_dbn.backend.numpy.backend import NumpyBackend
from kaldi_dbn.backend.operands import Activation, Epilogue, MatrixUpdate, Noise, Product
from kaldi_dbn.backend.protocol import Backend, Device

TILINGS = [*tiling.DEEP, *tiling.SHALLOW, *tiling.BY_WARPS, *tiling.FOR_OUTPUTS, tiling.FOR_UPDATES[0]]


@cache
def gpu(generation=None):
    from kaldi_dbn.backend.cuda.backend import CudaBackend

    return CudaBackend(generation)


def results(case, ops, dtype, margin):
    make = Arrays(ops, dtype, margin)
    case(ops, make)
    return make.read()


def assert_matches_numpy(case, ops, dtype, margin=8):
    found, expected = (results(case, each, dtype, margin) for each in (ops, NumpyBackend()))
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        last_place = 2**-7 if theirs.dtype == BF16 else 0  # sums that differ a little may round apart
        ours, theirs = (bf16.widen(each) if last_place else each for each in (ours, theirs))
        margin_of_error = 5e-6 * max(1, np.abs(theirs).max())
        np.testing.assert_allclose(ours, theirs, last_place, margin_of_error, err_msg=f"array {number}")


@pytest.mark.gpu
@pytest.mark.parametrize("margin", [8, 3], ids=["aligned", "unaligned"])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_numpy(name, dtype, margin):
    assert_matches_numpy(CASES[name], gpu(), TYPES[dtype], margin)


@pytest.mark.gpu
@pytest.mark.parametrize(("generation", "dtype"), [(75, "fp32"), (80, "bf16")])
@pytest.mark.parametrize("name", [name for name in CASES if "(1," not in name])
def test_kernel_for_older_cards_matches_numpy(name, generation, dtype):
    assert_matches_numpy(CASES[name], gpu(generation), TYPES[dtype])


@pytest.mark.gpu
@pytest.mark.parametrize(("generation", "dtype"), [(None, "bf16"), (None, "fp32"), (80, "bf16")])
@pytest.mark.parametrize("chosen", TILINGS, ids=lambda each: "-".join(map(str, each)))
def test_every_tiling_matches_numpy(chosen, generation, dtype, monkeypatch):
    def products(ops, make):
        shape = chosen.rows + 3, (chosen.stages + 1) * chosen.depth_bytes // 2 + 5, chosen.cols + 5
        multiply(ops, make, shape, "nt", "sigmoid")
        multiply(ops, make, shape, "nn", "sigmoid_slope")
        update(ops, make, shape, "cd", momentum=True)

    monkeypatch.setattr("kaldi_dbn.backend.cuda.products.choose_tiling", lambda *_: chosen)
    assert_matches_numpy(products, gpu(generation), TYPES[dtype])


@pytest.mark.gpu
@pytest.mark.parametrize("chosen", tiling.BY_CLUSTERS, ids=lambda each: f"{each.rows}-{each.splits}")
@pytest.mark.parametrize("depth", [70, 2700], ids=["idle_blocks", "deep"])
def test_every_cluster_matches_numpy(chosen, depth, monkeypatch):
    def products(ops, make):
        multiply(ops, make, (chosen.rows + 3, depth, chosen.cols + 5), "nt", "coins")
        multiply(ops, make, (chosen.rows + 3, depth, chosen.cols + 5), "nn", "sigmoid_slope")

    if gpu().card.generation != 90:
        pytest.skip("only Hopper gets clusters")
    monkeypatch.setattr("kaldi_dbn.backend.cuda.products.choose_tiling", lambda *_: chosen)
    assert_matches_numpy(products, gpu(), BF16)


@pytest.mark.gpu
@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 700)] * 3), st.sampled_from(["nt", "nn"]), st.sampled_from([FP32, BF16]))
def test_any_shape_matches_numpy(shape, layout, dtype):
    def products(ops, make):
        multiply(ops, make, shape, layout, "plain")
        update(ops, make, shape, "sgd", momentum=True)

    assert_matches_numpy(products, gpu(), dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TYPES)
def test_reading_weights_early_changes_no_bit(dtype):
    """A recorded product reads them while the kernel before runs, unless that is an update."""

    def train(run):
        def case(ops, make):
            matrix = MatrixUpdate(
                make.parameter(300, 200), make.holding(RULES["sgd"]), Noise(5, make.tick(2))
            )
            x, y = make.random(64, 200), make.random(64, 300)

            def steps():
                for _ in range(8):
                    ops.multiply(x, matrix.parameter.value.T, y, Epilogue(activation=Activation.SIGMOID))
                    ops.update(matrix, Product(y.T, x), None, [])
                    ops.update(matrix, Product(y.T, x), None, [])

            run(steps)

        return results(case, gpu(), TYPES[dtype], 8)

    for early, late in zip(
        train(lambda steps: gpu().record(steps)()), train(lambda steps: steps()), strict=True
    ):
        assert np.array_equal(early, late)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["zeros", "pinned"])
def test_memory_lasts_as_long_as_a_view_and_any_thread_can_free_it(kind):
    from cuda.bindings import driver

    views = [getattr(gpu(), kind)(2048, 2048)[1:]]
    address = views[0].address if kind == "zeros" else views[0].ctypes.data

    def is_allocated():
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        return not driver.cuPointerGetAttribute(attribute, address)[0]

    assert is_allocated()
    with ThreadPoolExecutor() as pool:
        pool.submit(views.clear).result()
    assert not is_allocated()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", CASES)
def test_case_changes_something_and_stays_finite(name, dtype):
    """A case in which nothing happens would let any kernel pass."""

    class Idle(NumpyBackend):
        def power_sums(self, x):
            return np.zeros((1, 6))

    for operation in operations() - {"power_sums"}:
        setattr(Idle, operation, lambda *_, **__: None)
    before, after = (results(CASES[name], ops, TYPES[dtype], 8) for ops in (Idle(), NumpyBackend()))
    assert not all(map(np.array_equal, before, after))
    assert all(np.isfinite(array).all() for array in after)


def test_every_operation_has_a_case():
    used = set()

    class Watched(NumpyBackend):
        def __getattribute__(self, name):
            used.add(name)
            return super().__getattribute__(name)

    for case in CASES.values():
        results(case, Watched(), FP32, 8)
    assert operations() <= used


def operations():
    names = {name for name in dir(Backend) if not name.startswith("_")}
    return names - set(dir(Device)) - {"make_rows_independent"}
