"""The table of operation cases. Each makes its arrays through `Arrays` and calls the back end."""

from functools import partial
from itertools import product

import numpy as np

from kaldi_dbn.backend import bf16
from kaldi_dbn.backend.bf16 import BF16, FP32
from kaldi_dbn.backend.operands import (
    Activation,
    Assessment,
    Epilogue,
    MatrixUpdate,
    Noise,
    Parameter,
    Product,
    Rule,
    Sampling,
    Scores,
    Selection,
    Targets,
    Tick,
    VectorUpdate,
)
from kaldi_dbn.backend.recurrence import Lstm, LstmErrors, Rnn, RnnErrors, Streams

CASES = {}
TYPES = {"fp32": FP32, "bf16": BF16}


class Arrays:
    """Makes seeded arrays inside larger ones, so that a write past an edge shows."""

    def __init__(self, ops, dtype, margin=8):
        self.ops, self.dtype, self.margin = ops, dtype, margin
        self.rng = np.random.default_rng(0)
        self._readers = []

    def holding(self, values, dtype=None):
        values = np.atleast_2d(values).astype(dtype or f"{np.asarray(values).dtype.kind}4")
        array = self.ops.upload(values)
        self._readers.append(partial(self.ops.download, array))
        return array

    def random(self, rows, cols, dtype=None, low=-1.0):
        values = self.rng.uniform(low, 1, (rows + 2, cols + 2 * self.margin)).astype(FP32)
        whole = (
            self.holding(bf16.narrow(values), BF16) if (dtype or self.dtype) == BF16 else self.holding(values)
        )
        return whole[1:-1, self.margin : self.margin + cols]

    def whole(self, rows, cols, dtype=None, scale=1.0):
        """For an operation that relies on the zeros with which a back end pads rows."""
        values = self.rng.uniform(-scale, scale, (rows, cols)).astype(FP32)
        is_narrow = (dtype or self.dtype) == BF16
        return self.holding(bf16.narrow(values), BF16) if is_narrow else self.holding(values)

    def streams(self, lengths, are_interleaved):
        """Return streams, of which every other one goes on, and the rows of their batch."""
        numbers = np.arange(len(lengths))
        firsts = numbers if are_interleaved else np.cumsum(lengths) - lengths
        table = np.array([firsts, lengths, numbers % 2 * are_interleaved]).T.ravel()
        streams = Streams(len(lengths), self.holding(np.r_[0 * table, table]), are_interleaved, self.tick(1))
        return streams, len(lengths) * max(lengths) if are_interleaved else sum(lengths)

    def parameter(self, rows, cols, momentum=True, density=1):
        weights, velocity = self.rng.uniform(-1, 1, (2, rows, cols)).astype(FP32)
        weights[abs(weights) < 1 - density] = 0
        if self.dtype == FP32:
            return Parameter(self.holding(weights), None, self.holding(velocity) if momentum else None)
        halves = np.empty((2, rows, cols), BF16)
        bf16.split(weights, *halves)
        high, low = map(self.ops.upload, halves)

        def joined():
            bf16.join(self.ops.download(high), self.ops.download(low), weights)
            return weights

        self._readers.append(joined)
        return Parameter(high, low, self.holding(bf16.narrow(velocity), BF16) if momentum else None)

    def tick(self, now):
        return Tick(self.holding([now - 1]), 1)

    def vector_update(self, plus, minus=None):
        value, velocity = (self.random(1, plus.shape[1], FP32) for _ in range(2))
        return VectorUpdate(Parameter(value, None, velocity), self.holding(RULES["sgd"]), plus, minus)

    def read(self):
        return [read() for read in self._readers]


def case(**choices):
    """Register a function once for each combination of its arguments."""

    def register(function):
        for values in product(*choices.values()):
            name = "-".join([function.__name__, *map(str, values)]).replace(" ", "")
            CASES[name] = partial(function, **dict(zip(choices, values, strict=True)))
        return function

    return register


EPILOGUES = {
    "plain": lambda make, rows, cols: Epilogue(),
    "sigmoid": lambda make, rows, cols: Epilogue(
        bias=make.random(1, cols, FP32), activation=Activation.SIGMOID
    ),
    "tanh": lambda make, rows, cols: Epilogue(
        scale=make.random(1, cols, FP32), addend=make.random(rows, cols, FP32), activation=Activation.TANH
    ),
    "log": lambda make, rows, cols: Epilogue(
        bias=make.holding(np.full(cols, 99.0)), activation=Activation.LOG
    ),
    "sigmoid_slope": lambda make, rows, cols: Epilogue(
        activation=Activation.SIGMOID, slope_at=make.random(rows, cols, low=0)
    ),
    "tanh_slope": lambda make, rows, cols: Epilogue(
        activation=Activation.TANH, slope_at=make.random(rows, cols)
    ),
    "coins": lambda make, rows, cols: Epilogue(
        sampling=Sampling(make.random(rows, cols), False, Noise(2**32 - 5, make.tick(3), 7, 11))
    ),
    "noise": lambda make, rows, cols: Epilogue(
        sampling=Sampling(make.random(rows, cols), True, Noise(9, make.tick(70_000), 0, 5))
    ),
}
RULES = {
    "sgd": Rule(momentum=0.5, keep=0.99, step=-0.1),
    "cd": Rule(momentum=0.9, gain=0.05, decay=-0.01, step=1.0),
    "l1": Rule(momentum=0.5, step=-0.01, l1=0.05, l1_overstep=-0.02),
}
ROWS = [(1, 1), (5, 37), (3, 2100)]


@case(shape=[(1, 1), (19, 37)], epilogue=EPILOGUES)
def apply(ops, make, shape, epilogue):
    ops.apply(make.random(*shape, FP32), make.random(*shape), EPILOGUES[epilogue](make, *shape))


@case(shape=[(35, 21, 37)], layout=["nt"], epilogue=EPILOGUES)
@case(shape=[(1, 1, 1), (20, 531, 9), (131, 17, 135)], layout=["nt", "nn", "tn"], epilogue=["plain"])
def multiply(ops, make, shape, layout, epilogue):
    rows, depth, cols = shape
    a = make.random(depth, rows).T if layout[0] == "t" else make.random(rows, depth)
    b = make.random(cols, depth).T if layout[1] == "t" else make.random(depth, cols)
    ops.multiply(a, b, make.random(rows, cols), EPILOGUES[epilogue](make, rows, cols))


@case()
def multiply_onto_itself(ops, make):
    total = make.random(33, 35, FP32)
    ops.multiply(make.random(33, 20), make.random(20, 35), total, Epilogue(addend=total))


@case(shape=[(37, 19, 45)], rule=RULES, momentum=[True, False])
@case(shape=[(1, 1, 1), (9, 300, 20), (131, 17, 135)], rule=["cd"], momentum=[True])
def update(ops, make, shape, rule, momentum):
    rows, frames, cols = shape
    plus, minus = (Product(make.random(frames, rows).T, make.random(frames, cols)) for _ in range(2))
    matrix = MatrixUpdate(
        make.parameter(rows, cols, momentum), make.holding(RULES[rule]), Noise(5, make.tick(2), 3)
    )
    if rule == "cd":
        ops.update(
            matrix,
            plus,
            minus,
            [make.vector_update(plus.a.T, minus.a.T), make.vector_update(plus.b, minus.b)],
        )
    else:
        ops.update(matrix, plus, None, [make.vector_update(plus.a.T)] if momentum else [])


@case(rule=RULES)
def update_pruned(ops, make, rule):
    parameter = make.parameter(37, 45, density=0.3)
    matrix = MatrixUpdate(parameter, make.holding(RULES[rule]), Noise(), keeps_zeros=True)
    ops.update(matrix, Product(make.random(19, 37).T, make.random(19, 45)), None, [])


@case(shape=ROWS, recorded=[False, True])
def pack_and_unpack(ops, make, shape, recorded):
    """The results are read as integers, so that every bit counts."""
    rows, cols = shape
    planes = ops.upload(bf16.narrow(make.rng.uniform(-9, 9, (3 * rows, cols)).astype(FP32)))
    packed, restored = ops.pinned(2 * rows, cols, BF16), ops.zeros(3 * rows, cols, BF16)
    noise = Noise(5, make.tick(2), 3)

    def there_and_back():
        ops.pack(planes, packed, 2.0**13, noise)
        ops.unpack(packed, restored, 2.0**13)

    (ops.record(there_and_back) if recorded else there_and_back)()
    make.holding(ops.download(restored), np.int32)


@case(shape=[*ROWS, (300, 5)])
def update_vector(ops, make, shape):
    ops.update_vector(make.vector_update(make.random(*shape)))


@case(shape=ROWS)
def limit_norms(ops, make, shape):
    ops.limit_norms(make.parameter(*shape), (shape[1] / 3) ** 0.5 if shape[1] > 1 else 0.1)


@case(shape=ROWS, name=["softmax", "discount_by_row_sum"])
def rowwise(ops, make, shape, name):
    getattr(ops, name)(make.random(*shape), make.random(*shape))


@case(shape=ROWS, name=["softmax_slope", "divide_by_norms"])
def rowwise_pair(ops, make, shape, name):
    getattr(ops, name)(make.random(*shape), make.random(*shape, low=0.1), make.random(*shape))


@case(factors=["rows", "positive", "negative"])
def scale_by_sign(ops, make, factors):
    signs = make.holding(make.rng.integers(-1, 2, (5, 37)), FP32)
    rows = make.random(1, 37, FP32), make.random(1, 37, FP32)
    pair = {"rows": rows, "positive": (make.random(5, 37), None), "negative": (None, make.random(5, 37))}
    ops.scale_by_sign(make.random(5, 37), signs, *pair[factors], make.random(5, 37))


@case(shape=[(1, 1), (19, 37), (17, 2100)])
def drop(ops, make, shape):
    noise = Noise(2**32 - 5, make.tick(3), 7, 11)
    ops.drop(make.random(*shape), 0.3, noise, make.random(*shape, FP32), make.random(*shape))


@case(width=[1, 3, 4], kind=["sum", "maximum", "matching"])
def select_columns(ops, make, width, kind):
    sources = np.array([[4, 0, 0, 2], [1, 2, 3, 4], [-1, 1, -1, 3], [3, -1, 3, 0]])
    selection = Selection(make.holding(abs(sources) if kind == "maximum" else sources), kind == "maximum")
    if kind == "matching":
        keys, wanted = (make.holding(make.rng.integers(0, 2, (6, n * width)), FP32) for n in (5, 4))
        selection = selection._replace(keys=keys, wanted=wanted)
    epilogue = EPILOGUES["tanh_slope"](make, 6, 4 * width)
    ops.select_columns(make.random(6, 5 * width), selection, make.random(6, 4 * width), epilogue)


@case(cols=[5, 8], blocks=[1, 3])
def select_columns_across_rows(ops, make, cols, blocks):
    selection = Selection(make.holding(np.arange(blocks)[::-1]))
    ops.select_columns(make.random(4, 3 * cols), selection, make.random(12, cols))
    ops.select_columns(make.random(12, cols), selection, make.random(4, 3 * cols))


@case(cols=[1, 37, 2100, 10_500], loss=["xent", "mse", "blocks", "scoring"])
def compare(ops, make, cols, loss):
    counts = np.minimum([2, 1, 0, 3, 1, 0, 2, 40], cols)
    ids = np.concatenate([make.rng.permutation(cols)[:count] for count in counts])
    edges = make.holding([0, cols // 3, cols]) if loss == "blocks" else None
    values, weights = (make.holding(make.rng.random(len(each))) for each in (ids, counts))
    targets = Targets(make.holding([0, *counts.cumsum()]), make.holding(ids), values, weights, edges)
    targets = targets._replace(frames_per_tick=3 if loss == "mse" else 0)
    scores = Scores(make.random(1, len(ids), FP32), best=make.holding(np.full(8, -1)))
    if loss == "mse":
        scores = Scores(scores.at_targets, energy=make.holding(np.ones(8), np.float64))
    errors = None if loss == "scoring" else make.random(4, cols)
    ops.compare(
        make.random(4, cols, FP32), loss in ("xent", "scoring"), targets, make.tick(1), scores, errors
    )


@case(shape=[(2, 3), (100, 41)], model=["calm", "blowing_up", "unguarded"])
def assess(ops, make, shape, model):
    data = make.random(*shape, low=-1 if model == "calm" else 0.9)
    state = make.holding([0.01, 0.9]), make.holding([RULES["l1"]] * 2), make.holding(np.ones((4, 4)))
    for step in (1, 2):
        ops.assess(
            data, make.random(*shape), Assessment(*state, model != "unguarded", 0.002), make.tick(step)
        )


@case(cols=[1, 37])
def gather_rows(ops, make, cols):
    order = make.holding(make.rng.permutation(30))
    ops.gather_rows(make.random(30, cols), order, make.tick(2), 5, make.random(15, cols))


@case(cols=[1, 7, 40], bounded=[False, True])
def splice(ops, make, cols, bounded):
    bounds = make.holding([[0, 0]] + [[1, 8]] * 8) if bounded else None
    ops.splice(make.random(9, cols, FP32), make.holding([-3, 0, 1]), bounds, make.random(9, 3 * cols))


@case(cols=[1, 7], bounded=[False, True])
def unsplice(ops, make, cols, bounded):
    bounds = make.holding([[0, 3]] * 4 + [[4, 8]] * 5) if bounded else None
    ops.unsplice(make.random(9, 3 * cols), make.holding([-3, 0, 1]), make.random(9, cols), bounds)


@case()
def advance(ops, make):
    ops.advance(make.holding([4, 5, 6])[:, :2], 3)


@case(shape=ROWS)
def power_sums(ops, make, shape):
    sums = ops.power_sums(make.random(*shape))
    make.holding([sums[:, 0].min(), sums[:, 1].max(), *sums[:, 2:].sum(axis=0)])


@case(shape=ROWS, name=["export_weights", "shift_weights"])
def exchange(ops, make, shape, name):
    getattr(ops, name)(make.parameter(*shape), make.random(*shape, FP32))


@case(sizes=[(9, 5)], lengths=[(3, 1, 2)], directions=[1, 2], trains=[False, True])
def lstm(ops, make, sizes, lengths, directions, trains):
    (cells, outputs), number = sizes, len(lengths)
    streams, rows = make.streams(lengths, are_interleaved=trains)

    def direction(is_reversed):
        weights = (
            make.whole(4 * cells, outputs, scale=outputs**-0.5),
            make.whole(outputs, cells, scale=cells**-0.5),
        )
        peepholes = (make.whole(1, cells, FP32) for _ in "ifo")
        of_cells = (
            make.whole(rows, 4 * cells, FP32),
            make.whole(number + rows, cells, FP32),
            make.whole(rows, cells),
        )
        return Lstm(*weights, *peepholes, *of_cells, make.whole(number + rows, outputs), is_reversed, 0.6)

    def errors():
        by_frame = make.random(rows, outputs), make.whole(rows, outputs), make.whole(rows, 4 * cells)
        return LstmErrors(
            *by_frame, make.whole(number, cells, FP32), make.whole(number, 3 * cells, FP32), 0.1, 0.3
        )

    lstms = [direction(index > 0) for index in range(directions)]
    ops.lstm_forward(streams, lstms)
    if trains:
        ops.lstm_backward(streams, [(each, errors()) for each in lstms])


@case(size=[9], lengths=[(3, 1, 2)], trains=[False, True])
def rnn(ops, make, size, lengths, trains):
    streams, rows = make.streams(lengths, are_interleaved=trains)
    weights = make.whole(size, size, scale=size**-0.5)
    layer = Rnn(weights, make.whole(rows, size, FP32), make.whole(len(lengths) + rows, size))
    ops.rnn_forward(streams, layer)
    if trains:
        ops.rnn_backward(streams, layer, RnnErrors(make.random(rows, size), make.whole(rows, size), 0.7))
