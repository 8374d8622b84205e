"""The CPU's compiled code against the NumPy that it was traced from."""

import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pytest
from cases import CASES, RULES, TYPES, multiply, update
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding
from test_operations import assert_matches_numpy, results
from threadpoolctl import threadpool_info, threadpool_limits

from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.cpu import CpuBackend
from kaldi_dbn.backend.native import kernels, launch
from kaldi_dbn.backend.native.jobs import Form, Layout
from kaldi_dbn.backend.native.target import Target, compile_module, host
from kaldi_dbn.backend.numpy import formulas
from kaldi_dbn.backend.operands import Activation, Epilogue, MatrixUpdate, Noise, Product, Sampling

OLDER = {"avx2": Target.of("haswell", "+avx,+avx2,+fma"), "sse2": Target.of("x86-64", "+sse2")}
ARM = Target.of("neoverse-n1", "+neon")


def compiled(threads=1):
    with threadpool_limits(threads):
        ops = CpuBackend()
    ops.isolate_rows()
    return ops


def products(shape):
    def case(ops, make):
        multiply(ops, make, shape, "nt", "sigmoid")
        multiply(ops, make, shape, "nn", "sigmoid_slope")
        update(ops, make, shape, "cd", momentum=True)

    return case


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_numpy(name, dtype):
    assert_matches_numpy(CASES[name], compiled(), TYPES[dtype], margin=3)


@settings(max_examples=20)
@given(st.tuples(*[st.integers(2, 300)] * 3), st.sampled_from([FP32, BF16]))
def test_any_shape_matches_numpy_and_threads_change_no_bit(shape, dtype):
    assert_matches_numpy(products(shape), compiled(3), dtype)
    np.testing.assert_equal(*(results(products(shape), compiled(count), dtype, 8) for count in (1, 3)))


@pytest.mark.skipif("+avx2" not in host().features, reason="this processor cannot run their code")
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", OLDER)
def test_code_for_older_processors_matches_numpy(name, dtype, monkeypatch):
    monkeypatch.setattr(launch, "host", lambda: OLDER[name])
    assert_matches_numpy(products((37, 70, 53)), compiled(), TYPES[dtype])


def test_code_for_arm_compiles():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    forms = Form(FP32, 2, False), Epilogue(activation=Activation.SIGMOID)
    module = kernels.product(ARM, Layout(FP32, True, False), formulas.finish, forms)
    assert compile_module(module, ARM, triple="aarch64-linux-gnu").startswith(b"\x7fELF")


@given(st.integers(1, 110), st.integers(1, 70), st.integers(1, 70))
def test_a_row_of_a_product_is_the_same_whatever_rows_are_beside_it(rows, depth, cols):
    x, weights = (np.random.default_rng(0).random(shape, FP32) for shape in ((rows, depth), (cols, depth)))
    ops, (whole, part) = compiled(), np.zeros((2, rows, cols), FP32)
    assert ops.make_rows_independent()
    ops.multiply(x, weights.T, whole)
    ops.multiply(x[rows // 2 :], weights.T, part[rows // 2 :])
    np.testing.assert_array_equal(whole[rows // 2 :], part[rows // 2 :])


@pytest.mark.parametrize(
    ("activation", "exact", "floor"),
    [
        (Activation.SIGMOID, lambda x: 1 / (1 + np.exp(-x)), 1e-38),
        (Activation.TANH, np.tanh, 2e-7),
        (Activation.LOG, lambda x: np.log(x + np.float32(1e-20)), 1e-7),
    ],
)
def test_functions_are_accurate_everywhere(activation, exact, floor):
    sizes = np.r_[np.geomspace(1e-30, 3e38, 2000), np.linspace(0, 100, 2000), 1e-20, np.inf, np.nan]
    x = np.float32([sizes, -sizes])
    out = np.empty_like(x)
    compiled().apply(x, out, Epilogue(activation=activation))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, exact(x.astype(np.float64)), 4e-7, floor)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_recording_follows_the_counter_the_rules_and_the_data(dtype):
    def steps(ops, make, record):
        x, y, samples = make.random(20, 30), make.random(20, 40), make.random(20, 40)
        weights, tick = make.parameter(40, 30), make.tick(1)
        matrix = MatrixUpdate(weights, make.holding(RULES["cd"]), Noise(1, tick))
        bias = make.vector_update(y, samples)
        units = Epilogue(activation=Activation.SIGMOID, sampling=Sampling(samples, False, Noise(2, tick)))

        def work():
            ops.multiply(x, weights.value.T, y, units)
            ops.update(matrix, Product(y.T, x), Product(samples.T, x), [bias])
            ops.softmax(x, x)
            ops.advance(tick.counter, 1)

        replay = record(work)
        for rule, changed in product(["cd", "cd", "l1", "sgd", "sgd"], [matrix, bias]):
            changed.rule[:] = RULES[rule]
            replay()
        ops.multiply(make.random(900, 700), make.random(700, 9), make.random(900, 9))  # needs a new scratch
        replay()

    ops = compiled(2)
    direct, recorded = (partial(steps, record=record) for record in (lambda work: work, ops.record))
    np.testing.assert_equal(*(results(case, ops, TYPES[dtype], 8) for case in (recorded, direct)))


def test_back_ends_in_several_threads_do_not_disturb_each_other():
    case, backends = products((200, 150, 170)), [compiled(2) for _ in range(4)]
    expected = results(case, compiled(), FP32, 8)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda ops: results(case, ops, FP32, 8), backends):
            np.testing.assert_equal(found, expected)


def test_blas_gets_its_threads_back():
    with threadpool_limits(3):
        results(products((5, 6, 7)), CpuBackend(), FP32, 8)
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {3}


JOB = """
import os, sys, numpy as np
from kaldi_dbn.backend.cpu import CpuBackend
ops, x, y = CpuBackend(), np.ones((512, 512), np.float32), np.ones((512, 512), np.float32)
for _ in range(int(sys.argv[1])):
    ops.multiply(x, x, y)
print(y.min(), "llvmlite" in sys.modules, "numba" in sys.modules, len(os.listdir("/proc/self/task")))
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="threads are counted in /proc")
@pytest.mark.parametrize(("products", "loads_llvm"), [(5, False), (40, True)])
def test_only_a_long_job_loads_llvm_and_one_thread_means_one(products, loads_llvm, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    printed = subprocess.check_output([sys.executable, "-c", JOB, str(products)], text=True)
    assert printed.split() == ["512.0", str(loads_llvm), "False", "1"]


FENCED = """
import ctypes, mmap, numpy as np
from kaldi_dbn.backend.cpu import CpuBackend

def fenced(rows, cols, dtype):
    size = rows * cols * np.dtype(dtype).itemsize
    end = size + -size % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0) == 0
    return memory[end - size : end].view(dtype).reshape(rows, cols)

ops = CpuBackend()
ops.isolate_rows()
for dtype in np.float32, np.uint16:
    for m, k, n in np.random.default_rng(0).integers(1, 70, (50, 3)).tolist():
        ops.multiply(fenced(m, k, dtype), fenced(n, k, dtype).T, fenced(m, n, dtype))
        ops.multiply(fenced(k, m, dtype).T, fenced(k, n, dtype), fenced(m, n, dtype))
        ops.apply(fenced(m, n, dtype), fenced(m, n, dtype))
"""


def test_nothing_is_read_past_the_end_of_an_array():
    subprocess.run([sys.executable, "-c", FENCED], check=True)
