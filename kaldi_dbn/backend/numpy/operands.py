"""Reading and writing operands, whose numbers may be fp32 or bf16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend import bf16
from kaldi_dbn.backend.bf16 import BF16, FP32, Floats
from kaldi_dbn.backend.operands import Parameter, Tick

type Buffer = NDArray[Any]


def load(array: Buffer) -> Floats:
    """Return the numbers as fp32: the array itself, unless it is bf16."""
    return bf16.widen(array) if array.dtype == BF16 else array


def store(array: Buffer, values: Floats) -> None:
    array[...] = bf16.narrow(values) if array.dtype == BF16 else values


def workspace(out: Buffer) -> Floats:
    """Return where to compute what `store` then puts in `out`."""
    return np.empty_like(out, FP32) if out.dtype == BF16 else out


def load_weights(parameter: Parameter) -> Floats:
    weights = workspace(parameter.value)
    if parameter.remainder is not None:
        bf16.join(parameter.value, parameter.remainder, weights)
    return weights


def store_weights(parameter: Parameter, weights: Floats) -> None:
    if parameter.remainder is not None:
        bf16.split(weights, parameter.value, parameter.remainder)


def now(tick: Tick) -> int:
    return 0 if tick.counter is None else int(tick.counter[0, 0]) + tick.ahead
