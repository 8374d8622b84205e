"""What Python hands to compiled code: integers, in the order of these tuples, and then the operands'."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

WORD = 4  # bytes: a float, or two bf16 numbers that are neighbours in depth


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


def replace_leaves(tree: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Return nested tuples with each instance of `kind` replaced."""
    if type(tree) is kind:
        return replace(tree)
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [replace_leaves(each, kind, replace) for each in tree])
    return tree
