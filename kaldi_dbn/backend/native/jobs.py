"""What Python and compiled code agree on. Arguments are integers, in the order of these tuples' fields."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CACHE_LINE = 64
WORD = 4  # bytes: a float, or two bf16 numbers that are neighbours in depth


class Board:
    """Offsets in the memory that the threads share: two semaphores, the job's address, and two counters."""

    START, DONE, JOB, NEXT_TASK, NEXT_SEAT, END = range(0, 6 * CACHE_LINE, CACHE_LINE)


class Job(NamedTuple):
    """Tasks for a kernel. Each thread has `scratch_bytes` of `scratch` to itself."""

    kernel: Any
    tasks: Any
    helpers: Any
    scratch: Any = 0
    scratch_bytes: Any = 0


class Grid(NamedTuple):
    """A matrix of `rows` by `cols`, in blocks that are each one task."""

    rows: Any
    cols: Any
    block_rows: Any
    block_cols: Any


class Factor(NamedTuple):
    """One side of a product, `depth` by `width`. `pitch` leads from one run of neighbours to the next."""

    address: Any
    pitch: Any
    depth: Any
    width: Any
    words: Any  # the lines of its panels


class Layout(NamedTuple):
    """What code for a factor depends on."""

    dtype: np.dtype[Any]
    runs_in_depth: bool
    in_pairs: bool  # whether a word of a panel holds two numbers


class Form(NamedTuple):
    """What code for an operand of a formula depends on. Its address and pitches follow at run time."""

    dtype: np.dtype[Any]
    axes: int
    is_column: bool


def aligned(size: int, alignment: int = CACHE_LINE) -> NDArray[np.uint8]:
    """Return zeroed bytes."""
    memory = np.zeros(size + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


def replace_leaves(tree: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Return nested tuples with each instance of `kind` replaced."""
    if type(tree) is kind:
        return replace(tree)
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [replace_leaves(each, kind, replace) for each in tree])
    return tree
