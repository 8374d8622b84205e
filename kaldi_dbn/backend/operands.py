"""What operations take besides plain arrays. The kernels have structs with the same fields, in order."""

from enum import IntEnum
from typing import Any, NamedTuple

# A two-dimensional buffer of one back end. Other layers only read `shape` and `dtype`, take `.T`, and
# slice it. A vector is one row.
type Array = Any


class Activation(IntEnum):
    IDENTITY = 0
    SIGMOID = 1
    TANH = 2
    LOG = 3


class Tick(NamedTuple):
    """A step number that stays right when a recording is replayed: `counter[0, 0] + ahead`."""

    counter: Array = None
    ahead: int = 0


class Noise(NamedTuple):
    """Names a matrix of random numbers. A slice says where it starts, so slicing changes no number."""

    key: int = 0
    tick: Tick = Tick()
    first_row: int = 0
    first_col: int = 0


class Sampling(NamedTuple):
    """Draw states from an output: add unit Gaussian noise, or toss a coin with that probability."""

    samples: Array = None
    is_gaussian: bool = False
    noise: Noise = Noise()


class Epilogue(NamedTuple):
    """Turns x into `activation(x * scale + bias + addend)`. An array of one row serves every row.

    With `slope_at`, the sum is instead multiplied by the activation's slope where it gave that output.
    """

    scale: Array = None
    bias: Array = None
    addend: Array = None
    activation: Activation = Activation.IDENTITY
    slope_at: Array = None
    sampling: Sampling = Sampling()

    def for_columns(self, columns: slice) -> "Epilogue":
        """Return the epilogue of a slice of the output."""

        def cut(array: Array) -> Array:
            return None if array is None else array[:, columns]

        samples, is_gaussian, noise = self.sampling
        sampling = Sampling(
            cut(samples), is_gaussian, noise._replace(first_col=noise.first_col + columns.start)
        )
        arrays = cut(self.scale), cut(self.bias), cut(self.addend)
        return Epilogue(*arrays, self.activation, cut(self.slope_at), sampling)


PLAIN = Epilogue()


class Selection(NamedTuple):
    """Makes block j of a frame the sum, or the maximum, of the blocks `sources[:, j]` of another array.

    Blocks are equal runs of columns, as many as `sources` has columns. A sum leaves out negative sources,
    and, with `keys` (shaped like the input), the terms whose key is not the `wanted` one of their output.
    """

    sources: Array
    takes_maximum: bool = False
    keys: Array = None
    wanted: Array = None


class Rule(NamedTuple):
    """The coefficients of an update, general enough for both SGD and contrastive divergence:

        velocity = momentum * velocity + gain * gradient + decay * weights
        weights = keep * weights, moved `l1` towards zero, + step * velocity

    A weight that would change sign under a non-zero `l1`, and a step longer by `l1_overstep`, becomes zero,
    as does its velocity. A positive `clip` bounds the size of each new velocity.
    Operations read a rule from one row of an array, so it can change between replays.
    """

    momentum: float = 0.0
    gain: float = 1.0
    decay: float = 0.0
    keep: float = 1.0
    step: float = 0.0
    l1: float = 0.0
    l1_overstep: float = 0.0
    clip: float = 0.0


class Parameter(NamedTuple):
    """Trainable numbers. A bf16 `value` and its `remainder` together hold them exactly, in fp32."""

    value: Array = None
    remainder: Array = None
    velocity: Array = None

    def select(self, index: Any) -> "Parameter":
        """Return the same slice of each array."""
        return Parameter(*(None if plane is None else plane[index] for plane in self))


class Product(NamedTuple):
    """The matrix product `a @ b`."""

    a: Array = None
    b: Array = None


class MatrixUpdate(NamedTuple):
    """Whole rows of a matrix and their rule. `noise` rounds a bf16 velocity. Pruned weights may stay zero."""

    parameter: Parameter
    rule: Array
    noise: Noise
    keeps_zeros: bool = False


class VectorUpdate(NamedTuple):
    """An fp32 vector whose gradient is the column sums of `plus - minus`."""

    parameter: Parameter = Parameter()
    rule: Array = None
    plus: Array = None
    minus: Array = None


class Targets(NamedTuple):
    """Sparse targets of many minibatches: frame f has the entries `offsets[f]:offsets[f + 1]`.

    Between neighbouring `block_edges`, the errors of a frame with no target there are zero.
    """

    offsets: Array
    ids: Array
    values: Array
    weights: Array
    block_edges: Array = None
    frames_per_tick: int = 0  # if not a whole minibatch


class Scores(NamedTuple):
    """What a loss needs of the outputs: their value at each target, and one of two figures per frame."""

    at_targets: Array
    best: Array = None  # the first column with the largest output
    energy: Array = None  # the sum of squared outputs, in fp64


class Assessment(NamedTuple):
    """The state with which an RBM's reconstruction is judged."""

    schedule: Array  # learning rate and momentum
    rules: Array  # written: the rule for the weights, then that for the biases
    log: Array  # written, a row per step: loss, deviation of data and of reconstruction, learning rate
    guarded: bool
    l2_penalty: float
