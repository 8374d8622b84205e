"""The least time that a workload could take on this machine, for each of four reasons."""

import re
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from workloads import Workshop

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from kaldi_dbn.backend.bf16 import BF16, FP32, narrow
from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.backend.protocol import Backend

BARE_CONTEXT = (
    "import ctypes, os; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0); "
    "cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0); os._exit(0)"
)


class Cost(NamedTuple):
    """Of one weight in one minibatch: its products, and how often the operand or the fp32 value is moved."""

    products: int
    operand_reads: int
    fp32_moves: int
    minibatch: int  # unless the command line gives it


COSTS = {
    "rbm-train-cd1-frmshuff": Cost(5, 3, 4, 100),
    "nnet-train-frmshuff": Cost(3, 2, 2, 256),
    "nnet-train-perutt": Cost(3, 2, 2, 304),
    "nnet-train-multistream": Cost(3, 2, 4, 640),
    "nnet-train-multistream-perutt": Cost(3, 2, 4, 4 * 304),
    "nnet-forward": Cost(1, 1, 0, 4096),
}


def seconds_of(ops: Backend, work: Callable[[], None], repeats: int = 8) -> float:
    """Return the time of one of several replays."""
    replay, times = ops.record(work), []
    for count in 1, repeats, repeats:
        started = time.perf_counter()
        for _ in range(count):
            replay()
        ops.synchronize(ops.mark())
        times.append((time.perf_counter() - started) / count)
    return min(times)


def product_rate(ops: Backend, side: int, operand: np.dtype) -> float:
    values = np.random.default_rng(0).random((side, side), np.float32)
    factor = ops.upload(narrow(values) if operand == BF16 else values)
    product = ops.zeros(side, side, operand)
    return 2 * side**3 / seconds_of(ops, lambda: ops.multiply(factor, factor.T, product))


class Rates:
    """Those of the back end's own largest product, and of a copy too large for any cache."""

    def __init__(self, use_gpu: str) -> None:
        ops, side = start_backend(use_gpu)(), 4096 if use_gpu == "yes" else 1536
        self._device, self.operand = ops.name, ops.fastest_operand
        self._flops = {operand: product_rate(ops, side, operand) for operand in (FP32, self.operand)}
        source, target = (ops.upload(np.ones((8192, 8192), np.float32)) for _ in range(2))
        self._bandwidth = 8 * 8192**2 / seconds_of(ops, lambda: ops.apply(source, target))

    def __str__(self) -> str:
        products = (
            f"{rate / 1e9:,.0f} GFLOP/s in {8 * kind.itemsize} bits" for kind, rate in self._flops.items()
        )
        memory = f"{self._bandwidth / 1e9:,.0f} GB/s"
        return f"{self._device}, where the floors are for {', '.join(products)} and {memory}"

    def seconds(
        self, cost: Cost, operand: np.dtype, frames: int, weights: int, below: int = 0
    ) -> list[float]:
        """Return the floors of arithmetic and of memory. `below` counts a feature transform's weights."""
        moved = weights * (cost.operand_reads * operand.itemsize + 4 * cost.fp32_moves)
        return [
            2 * frames * (cost.products * weights + below) / self._flops[operand],
            frames / cost.minibatch * moved / self._bandwidth,
        ]


class Floors:
    TITLES = "Start-up", "Reading", "Arithmetic", "Memory"

    def __init__(self, use_gpu: str) -> None:
        self.rates = Rates(use_gpu)
        command = [sys.executable, "-c", BARE_CONTEXT if use_gpu == "yes" else "import numpy"]
        self._start_up = min(timeit.repeat(lambda: subprocess.run(command, check=True), number=1, repeat=3))

    def cells(self, shop: Workshop, line: list[str]) -> list[str]:
        options = dict(re.findall(r"--([\w-]+)=(\S+)", " ".join(line)))
        cost = COSTS[line[0]] if "cross-validate" not in options else Cost(1, 1, 0, 256)
        pipes = [word[4:-1] for word in line if word.endswith("|")]
        listed = (shop.folder / re.findall(r"scp:(\S+)", pipes[0])[0]).read_text().count("\n")
        frames = int(shop.lengths[:listed].sum()) * int(options.get("num-iters", 1))
        (model,) = (word for word in line if re.fullmatch(r"\d+\.nnet", word))
        weights, below = (weights_of(shop, name) for name in (model, options.get("feature-transform")))
        operand = FP32 if line[0] == "nnet-forward" else self.rates.operand
        cost = cost._replace(minibatch=int(options.get("minibatch-size", cost.minibatch)))
        reading = max(shop.run(["bash", "-c", f"{pipe} >/dev/null"]).seconds for pipe in pipes)
        floors = self._start_up, reading, *self.rates.seconds(cost, operand, frames, weights, below)
        return [f"{seconds:.2f}" for seconds in floors]


def weights_of(shop: Workshop, model: str | None) -> int:
    return (shop.folder / model).stat().st_size // 4 if model else 0
