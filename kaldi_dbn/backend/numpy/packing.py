"""Weights and their velocity in four bytes instead of six, for the way to and from the host.

The first plane is the bf16 value. In the second, six bits continue the weight, and the other ten are the
velocity times a scale, as the start of a float16. Both are rounded at random, so small steps add up.
"""

import numpy as np

from kaldi_dbn.backend import bf16
from kaldi_dbn.backend.bf16 import FP32
from kaldi_dbn.backend.numpy.operands import Buffer
from kaldi_dbn.backend.numpy.products import NumpyProducts
from kaldi_dbn.backend.operands import Noise

VELOCITY_BITS = 0x3FF
LARGEST_VELOCITY = 63488


class NumpyPacking(NumpyProducts):
    @np.errstate(all="ignore")
    def pack(self, planes: Buffer, packed: Buffer, scale: float, noise: Noise) -> None:
        (value, remainder, velocity), (high, low) = np.split(planes, 3), np.split(packed, 2)
        weights, dither = np.empty(value.shape, FP32), self.seeds(noise, *value.shape).bits()
        bf16.join(value, remainder, weights)
        bits = weights.view(np.uint32)
        bits += (dither & VELOCITY_BITS) * np.isfinite(weights)
        bits &= ~np.uint32(VELOCITY_BITS)
        bf16.split(weights, high, low)
        halves = (bf16.widen(velocity) * scale).clip(-LARGEST_VELOCITY, LARGEST_VELOCITY).astype(np.float16)
        low |= (halves.view(np.uint16) + (dither >> 26).astype(np.uint16)) >> 6

    def unpack(self, packed: Buffer, planes: Buffer, scale: float) -> None:
        (value, remainder, velocity), (high, low) = np.split(planes, 3), np.split(packed, 2)
        value[...], remainder[...] = high, low >> 10 << 10
        velocity[...] = bf16.narrow((low << 6).view(np.float16).astype(FP32) / scale)
