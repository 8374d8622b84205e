"""Sums and maxima of chosen blocks of columns. Arrays here are frames by blocks by columns."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.backend.numpy import formulas
from kaldi_dbn.backend.numpy.operands import Buffer
from kaldi_dbn.backend.numpy.products import NumpyProducts
from kaldi_dbn.backend.operands import Selection


class Term(NamedTuple):
    """One row of a selection's sources. Where its blocks are evenly spaced, it is read without a copy."""

    targets: slice
    sources: slice | NDArray[Any]
    gaps: NDArray[Any]  # the targets that have no source

    @classmethod
    def of(cls, blocks: NDArray[Any]) -> "Term":
        present = np.flatnonzero(blocks >= 0)
        targets, sources = _as_slice(present), _as_slice(blocks[present])
        if targets and sources:
            return cls(targets, sources, present[:0])
        return cls(slice(None), blocks.astype(np.intp), np.flatnonzero(blocks < 0))

    def read(self, x: Buffer) -> Buffer:
        if isinstance(self.sources, slice):
            return x[:, self.sources]
        values = x.take(self.sources, 1, mode="clip")
        values[:, self.gaps] = 0
        return values


@lru_cache(maxsize=256)
def _terms_of(sources: bytes, count: int) -> list[Term]:
    return [Term.of(blocks) for blocks in np.frombuffer(sources, np.int32).reshape(count, -1)]


def select(
    ops: NumpyProducts, x: Buffer, selection: Selection, out: Buffer, keys: Any = None, wanted: Any = None
) -> None:
    """`out` may be bf16 if there is only one term."""
    terms = _terms_of(selection.sources.tobytes(), len(selection.sources))
    if out[:, terms[0].targets].size < out.size:
        out[...] = 0
    for term in terms:
        combine = None if term is terms[0] else np.maximum if selection.takes_maximum else np.add
        arrays = [out[:, term.targets], term.read(x)]
        if keys is not None:
            arrays += term.read(keys), wanted[:, term.targets]
        if all(each.strides[1] == out.shape[2] * each.itemsize for each in arrays):  # the blocks touch
            arrays = [each.reshape(len(out), -1) for each in arrays]
        ops.elementwise(arrays[0].shape, formulas.accumulate, combine, *arrays)


def _as_slice(indices: NDArray[Any]) -> slice | None:
    steps = np.diff(indices)
    step = int(steps[0]) if len(steps) else 1
    is_even = len(indices) and step > 0 and (steps == step).all()
    return slice(int(indices[0]), int(indices[-1]) + 1, step) if is_even else None
