"""Writing a function in LLVM's terms with Python's statements. The body of a `for` runs once, and emits."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from kaldi_dbn.backend.native.jobs import CACHE_LINE
from kaldi_dbn.backend.native.lanes import INT32, INT64, Lanes, intrinsic, llvm_type


class Code:
    """Integers and addresses are 64 bits wide."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    @staticmethod
    def start_function(module: Any, name: str, parameters: int) -> Any:
        """Return the builder of a new function, which takes integers and returns nothing."""
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT64] * parameters), name)
        return ir.IRBuilder(function.append_basic_block())

    def parameters(self) -> list[Lanes]:
        return [Lanes(self.builder, each, np.int64) for each in self.builder.function.args]

    def number(self, value: Any, dtype: DTypeLike = np.int64, width: int = 1) -> Lanes:
        if isinstance(value, Lanes):
            return value
        return Lanes(self.builder, llvm_type(np.dtype(dtype), width)(value), dtype)

    def variable(self, initial: Lanes) -> "Variable":
        kind = initial.value.type
        with self.builder.goto_entry_block():
            place = self.builder.alloca(kind)
        return Variable(place, initial)

    def room(self, size: int) -> Lanes:
        """Return the address of that many bytes on the stack. Call this outside loops."""
        place = self.builder.alloca(ir.IntType(8), size)
        place.align = CACHE_LINE
        return Lanes(self.builder, self.builder.ptrtoint(place, INT64), np.int64)

    def pointer(self, address: Lanes) -> Any:
        return self.builder.inttoptr(address.value, ir.PointerType())

    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Lanes]:
        index = self.variable(self.number(start))
        for _ in self.repeat(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def repeat(self, condition: Callable[[], Lanes]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().value, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def cases(self, condition: Lanes) -> Iterator[bool]:
        """Emit a body for when the condition holds, and then for when it does not."""
        with self.builder.if_else(condition.value) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

    def load(self, address: Lanes, dtype: DTypeLike, width: int = 1, count: Lanes | None = None) -> Lanes:
        """With a `count`, the lanes from there on touch no memory, and are zero."""
        kind, pointer = llvm_type(np.dtype(dtype), width), self.pointer(address)
        if count is None:
            return Lanes(self.builder, self.builder.load(pointer, align=1, typ=kind), dtype)
        name, mask = _masked("load", np.dtype(dtype), width), self._first(count, width)
        loaded = intrinsic(self.builder, name, kind, pointer, INT32(1), mask, kind(None))
        return Lanes(self.builder, loaded, dtype)

    def store(self, address: Lanes, lanes: Lanes, count: Lanes | None = None) -> None:
        if count is None:
            self.builder.store(lanes.value, self.pointer(address), align=1)
            return
        name, mask = _masked("store", lanes.dtype, lanes.width), self._first(count, lanes.width)
        intrinsic(self.builder, name, ir.VoidType(), lanes.value, self.pointer(address), INT32(1), mask)

    def prefetch(self, address: Lanes) -> None:
        """Have a line fetched into the second-level cache. Any address will do."""
        hints = INT32(0), INT32(2), INT32(1)
        intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), self.pointer(address), *hints)

    def _first(self, count: Lanes, width: int) -> Any:
        return (self.number([*range(width)], np.int32, width) < count.astype(np.int32).spread(width)).value


class Variable:
    """A value that may differ from one turn of a loop to the next."""

    def __init__(self, place: Any, initial: Lanes) -> None:
        self._place, self._builder, self._dtype = place, initial.builder, initial.dtype
        self.set(initial)

    def get(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._place), self._dtype)

    def set(self, lanes: Lanes) -> None:
        self._builder.store(lanes.value, self._place)


def _masked(verb: str, dtype: np.dtype[Any], width: int) -> str:
    return f"llvm.masked.{verb}.v{width}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}.p0"
