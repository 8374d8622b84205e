"""Values in registers that pass for NumPy arrays, so that running a formula on them writes its code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from kaldi_dbn.backend.bf16 import FP32

INT32, INT64 = ir.IntType(32), ir.IntType(64)
# LLVM's instruction for floats, signed integers and unsigned ones.
INSTRUCTIONS = {
    np.add: ("fadd", "add", "add"),
    np.subtract: ("fsub", "sub", "sub"),
    np.multiply: ("fmul", "mul", "mul"),
    np.divide: ("fdiv", "", ""),
    np.floor_divide: ("", "sdiv", "udiv"),  # of numbers that are not negative
    np.remainder: ("", "srem", "urem"),
    np.bitwise_and: ("", "and_", "and_"),
    np.bitwise_or: ("", "or_", "or_"),
    np.bitwise_xor: ("", "xor", "xor"),
    np.left_shift: ("", "shl", "shl"),
    np.right_shift: ("", "ashr", "lshr"),
}
COMPARISONS = {np.less: "<", np.greater: ">", np.greater_equal: ">=", np.equal: "==", np.not_equal: "!="}
LN_2_HIGH, LN_2_LOW = 355 / 512, math.log(2) - 355 / 512


def llvm_type(dtype: np.dtype[Any], width: int) -> Any:
    item = ir.FloatType() if dtype == FP32 else ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.VectorType(item, width) if width > 1 else item


def intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call a function of LLVM's or of the C library."""
    signature = ir.FunctionType(result, [each.type for each in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


@dataclass
class Register:
    """What the views of one value share."""

    value: Any


class Lanes(NDArrayOperatorsMixin):
    """`width` numbers of one type, or a scalar. Types mix by NumPy's rules."""

    def __init__(self, builder: Any, value: Any, dtype: DTypeLike) -> None:
        self.builder, self.dtype = builder, np.dtype(dtype)
        self.register = value if isinstance(value, Register) else Register(value)
        self.width: int = getattr(self.register.value.type, "count", 1)

    @property
    def value(self) -> Any:
        return self.builder.bitcast(self.register.value, llvm_type(self.dtype, self.width))

    def view(self, dtype: DTypeLike) -> "Lanes":
        return Lanes(self.builder, self.register, dtype)

    def astype(self, dtype: DTypeLike) -> "Lanes":
        """Convert an integer or a truth value."""
        dtype, is_signed = np.dtype(dtype), self.dtype.kind == "i"
        if dtype == FP32:
            convert = self.builder.sitofp if is_signed else self.builder.uitofp
        elif dtype.itemsize < self.dtype.itemsize:
            convert = self.builder.trunc
        else:
            convert = self.builder.sext if is_signed else self.builder.zext
        return Lanes(self.builder, convert(self.value, llvm_type(dtype, self.width)), dtype)

    def copy(self) -> "Lanes":
        return Lanes(self.builder, self.value, self.dtype)

    def like(self, other: Any, dtype: DTypeLike | None = None) -> "Lanes":
        """Return other lanes, or a constant in as many lanes as these, in the given type or in this one."""
        dtype = np.dtype(dtype or self.dtype)
        if isinstance(other, Lanes):
            return other.astype(dtype)
        return Lanes(self.builder, llvm_type(dtype, self.width)(dtype.type(other).item()), dtype)

    def spread(self, width: int) -> "Lanes":
        """Return a scalar in every lane."""
        vector = self.builder.insert_element(llvm_type(self.dtype, width)(None), self.value, INT32(0))
        first = Lanes(self.builder, vector, self.dtype)
        return first.shuffled(first, [0] * width)

    def shuffled(self, other: "Lanes", picks: list[int]) -> "Lanes":
        """Return the lanes at these places of self followed by other."""
        order = ir.VectorType(INT32, len(picks))(picks)
        return Lanes(self.builder, self.builder.shuffle_vector(self.value, other.value, order), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a compiled formula cannot branch on a number")

    def __setitem__(self, _: Any, values: Any) -> None:
        self.register.value = self.like(values).value

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is np.empty_like:
            return self.like(0, arguments[1])
        if function is np.copyto:
            return arguments[0].__setitem__(..., arguments[1])
        return NotImplemented

    def __array_ufunc__(self, ufunc: Any, _: Any, *inputs: Any, **options: Any) -> "Lanes":
        dtype = options.get("dtype") or np.result_type(*(getattr(each, "dtype", each) for each in inputs))
        operands = [self.like(each, dtype) for each in inputs]
        result = COMPOSITES[ufunc](*operands) if ufunc in COMPOSITES else _instruction(ufunc, *operands)
        (out,) = options.get("out", [result])
        out[...] = result
        return out  # type: ignore[no-any-return]


def _instruction(ufunc: Any, a: Lanes, b: Lanes) -> Lanes:
    builder, kind = a.builder, "fiu".find(a.dtype.kind)
    if ufunc in INSTRUCTIONS:
        return Lanes(builder, getattr(builder, INSTRUCTIONS[ufunc][kind])(a.value, b.value), a.dtype)
    of_floats = builder.fcmp_unordered if ufunc is np.not_equal else builder.fcmp_ordered
    compare = (of_floats, builder.icmp_signed, builder.icmp_unsigned)[kind]
    return Lanes(builder, compare(COMPARISONS[ufunc], a.value, b.value), bool)


def _select(condition: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return Lanes(a.builder, a.builder.select(condition.value, a.value, b.value), a.dtype)


def multiply_add(a: Lanes, b: Any, c: Any) -> Lanes:
    return _of_floats("fmuladd", a, a.like(b), a.like(c))


def _of_floats(name: str, x: Lanes, *others: Lanes) -> Lanes:
    name = f"llvm.{name}.v{x.width}f32" if x.width > 1 else f"llvm.{name}.f32"
    return Lanes(x.builder, intrinsic(x.builder, name, x.value.type, *(y.value for y in (x, *others))), FP32)


def _polynomial(x: Lanes, coefficients: list[float]) -> Any:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _exp(x: Any) -> Any:
    """Within a last place or two. It is zero below -87.7, and infinite from 88.4 on."""
    x = np.minimum(np.maximum(x, -88), 89)
    biased = multiply_add(x, math.log2(math.e), 2**23 + 127)  # rounds the exponent into the lowest bits
    octaves = biased - (2**23 + 127)
    rest = multiply_add(octaves, -LN_2_LOW, multiply_add(octaves, -LN_2_HIGH, x))
    power = _polynomial(rest, [1 / math.factorial(order) for order in range(8)])
    return power * (biased.view(np.int32) << 23).view(FP32)


def _log(x: Any) -> Any:
    """Of a number that is not subnormal."""
    octaves = (x.view(np.int32) - np.float32(0.5**0.5).view(np.int32)) >> 23
    rest = (x.view(np.int32) - (octaves << 23)).view(FP32)
    ratio = (rest - 1) / (rest + 1)
    series = _polynomial(ratio * ratio, [2 / order for order in range(1, 10, 2)])
    usual = multiply_add(octaves.astype(FP32), math.log(2), ratio * series)
    unusual = _select(x < 0, x.like(math.nan), _select(x == 0, x.like(-math.inf), x))
    return _select((x > 0) & (x < math.inf), usual, unusual)


def _cos(x: Any) -> Any:
    """Of an angle from 0 to 2 pi."""
    rest = math.pi / 2 - np.minimum(x, 2 * math.pi - x)
    return rest * _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])


COMPOSITES: dict[Any, Callable[..., Lanes]] = {
    np.negative: lambda x: -0.0 - x,
    np.minimum: lambda x, limit: _select((x > limit) | (limit != limit), limit, x),
    np.maximum: lambda x, limit: _select((x < limit) | (limit != limit), limit, x),
    np.sign: lambda x: x.like(x > 0) - (x < 0),
    np.sqrt: lambda x: _of_floats("sqrt", x),
    np.cos: _cos,
    np.exp: _exp,
    np.log: _log,
    np.tanh: lambda x: 2 / (1 + _exp(-2 * x)) - 1,
}
