"""What happens to each element of a result. The arguments broadcast to one shape.

`backend/native/` compiles these very functions, so they branch on no number and keep to what `Lanes` offer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kaldi_dbn.backend import bf16
from kaldi_dbn.backend.bf16 import BF16, FP32, Floats
from kaldi_dbn.backend.noise import Bits, Seeds, gaussian, row_seeds, uniform
from kaldi_dbn.backend.numpy.operands import Buffer, load, load_weights, store, store_weights
from kaldi_dbn.backend.operands import Activation, Epilogue, Parameter, Rule

type Formula = Callable[..., None]

BF16_SIGN = 0x8000
NEUTRAL = Rule(momentum=np.nan, step=1.0, l1_overstep=np.nan)  # NaN equals nothing


def apply(x: Buffer, out: Buffer, epilogue: Epilogue, drawn: Floats | Seeds | None) -> None:
    finish(load(x).astype(FP32), out, epilogue, drawn)


def finish(x: Floats, out: Buffer, epilogue: Epilogue, drawn: Floats | Seeds | None = None) -> None:
    """out = epilogue(x), using up x."""
    if epilogue.scale is not None:
        x *= load(epilogue.scale)
    for term in epilogue.bias, epilogue.addend:
        if term is not None:
            x += load(term)
    if epilogue.slope_at is not None:
        y = load(epilogue.slope_at)
        x *= 1 - y
        x *= y if epilogue.activation == Activation.SIGMOID else 1 + y
    elif epilogue.activation == Activation.SIGMOID:
        np.exp(np.negative(x, out=x), out=x)
        x += 1
        np.divide(1, x, out=x)
    elif epilogue.activation == Activation.TANH:
        np.tanh(x, out=x)
    elif epilogue.activation == Activation.LOG:
        x += 1e-20
        np.log(x, out=x)
    store(out, x)
    if drawn is not None:
        samples, is_gaussian, _ = epilogue.sampling
        numbers = _numbers(drawn, is_gaussian)
        store(samples, x + numbers if is_gaussian else (x > numbers).astype(FP32))


def convert(x: Buffer, out: Buffer) -> None:
    out[...] = x if x.dtype == out.dtype else bf16.narrow(x) if out.dtype == BF16 else bf16.widen(x)


def accumulate(
    combine: np.ufunc | None, total: Buffer, x: Buffer, keys: Any = None, wanted: Any = None
) -> None:
    """total = combine(total, x), or just x. Where a key is not the wanted one, x counts as zero."""
    values = load(x) if keys is None else load(x) * (load(keys) == load(wanted))
    store(total, combine(total, values) if combine else values)


def exponentiate(x: Floats, largest: Floats, out: Floats) -> None:
    np.exp(x - largest, out=out)


def softmax_slope(errors: Floats, y: Floats, mean_error: Floats, out: Buffer) -> None:
    store(out, (errors - mean_error) * y)


def scale_by_sign(x: Buffer, signs: Buffer, positive: Any, negative: Any, out: Buffer) -> None:
    plus, minus = (0 if factor is None else load(factor).view(np.int32) for factor in (positive, negative))
    factors: Any = (load(signs) >= 0) * (plus ^ minus) ^ minus  # np.where's branches would mispredict
    store(out, load(x) * factors.view(FP32))


def drop(x: Buffer, rate: Floats, mask: Floats, out: Buffer, drawn: Floats | Seeds) -> None:
    np.multiply(_numbers(drawn) > rate, 1 / (1 - rate), out=mask)
    store(out, load(x) * mask)


def seed_rows(key: Bits, counter: Buffer, ahead: Bits, rows: Bits, out: Bits) -> None:
    out[...] = row_seeds(key, counter.view(np.uint32) + ahead, rows)


def _numbers(drawn: Floats | Seeds, is_gaussian: bool = False) -> Floats:
    return (gaussian if is_gaussian else uniform)(drawn.bits()) if isinstance(drawn, Seeds) else drawn


def negate(x: Buffer, out: Buffer) -> None:
    out[...] = x ^ BF16_SIGN if x.dtype == BF16 else -x


def export_weights(parameter: Parameter, out: Floats) -> None:
    out[...] = load_weights(parameter)


def change_weights(combine: np.ufunc, parameter: Parameter, x: Floats) -> None:
    weights = load_weights(parameter)
    store_weights(parameter, combine(weights, x, out=weights))


def coefficients_of(rule: Floats) -> Any:
    """Return a `Rule` of arrays of one number, with None for those that would change nothing."""
    values = Rule(*rule[0].tolist())
    pairs = enumerate(zip(values._replace(clip=max(values.clip, 0)), NEUTRAL, strict=True))
    return Rule._make(None if value == neutral else rule[:, i : i + 1] for i, (value, neutral) in pairs)


class Dither(NamedTuple):
    """Rounds at random. Four neighbours share 32 random bits."""

    seeds: Seeds
    shifts: Bits

    def narrow(self, values: Floats) -> Buffer:
        return bf16.narrow(values, (self.seeds.bits() >> self.shifts & 0xFF) << 8 | 0x80)


def follow_rule(
    gradient: Floats, parameter: Parameter, rule: Any, keeps_zeros: bool = False, dither: Dither | None = None
) -> None:
    """Update in place by the `coefficients_of` a rule, using up `gradient`."""
    weights, velocity = load_weights(parameter), gradient
    if rule.gain is not None:
        velocity *= rule.gain
    if rule.decay is not None:
        velocity += rule.decay * weights
    if parameter.velocity is not None:
        velocity += rule.momentum * load(parameter.velocity)
    if keeps_zeros:
        velocity *= weights != 0
    if rule.clip is not None:
        np.minimum(np.maximum(velocity, -rule.clip, out=velocity), rule.clip, out=velocity)
    if rule.keep is not None:
        weights *= rule.keep
    if rule.l1 is not None:
        shrunk = weights - rule.l1 * np.sign(weights)
        stepped = shrunk + ((1 if rule.step is None else rule.step) + rule.l1_overstep) * velocity
        survives = ((stepped > 0) == (weights > 0)) | (weights == 0)
        np.multiply(shrunk, survives, out=weights)
        velocity *= survives
    if parameter.velocity is not None:
        parameter.velocity[...] = dither.narrow(velocity) if dither else velocity
    if rule.step is not None:
        velocity *= rule.step
    weights += velocity
    store_weights(parameter, weights)
