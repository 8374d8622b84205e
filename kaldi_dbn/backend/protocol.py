"""What a back end offers. Operations write into arrays passed in, so a step can be recorded and replayed."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kaldi_dbn.backend.operands import (
    PLAIN,
    Array,
    Assessment,
    Epilogue,
    MatrixUpdate,
    Noise,
    Parameter,
    Product,
    Scores,
    Selection,
    Targets,
    Tick,
    VectorUpdate,
)
from kaldi_dbn.backend.recurrence import Lstm, LstmErrors, Rnn, RnnErrors, Streams

type Stream = Any
type Event = Any


class Device(Protocol):
    """Memory and the order of work. Work is queued: the host sees its results only after waiting."""

    name: str
    has_bf16: bool
    fastest_operand: np.dtype[Any]
    batch_rows: int  # how many frames it takes to run a network efficiently

    def zeros(self, rows: int, cols: int, dtype: DTypeLike = np.float32) -> Array:
        """Allocate on the device."""

    def pinned(self, rows: int, cols: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """Allocate zeros on the host, where `copy` and the operations can reach them."""

    def row_bytes(self, cols: int, dtype: DTypeLike) -> int:
        """Return the memory that one row takes."""

    def free_bytes(self) -> int:
        """Return how much more the device can hold."""

    def reshape(self, array: Array, rows: int, cols: int, dtype: DTypeLike) -> Array:
        """Return the start of an array's memory as another array."""

    def upload(self, values: NDArray[Any]) -> Array:
        """Return a new array with these values."""

    def download(self, array: Array) -> NDArray[Any]:
        """Wait for the current stream, and return the values of whole rows."""

    def copy(self, source: Array, target: Array) -> None:
        """Queue a transfer of whole rows between pinned memory and the device."""

    def concurrently(self) -> AbstractContextManager[None]:
        """Open a section that may use other streams. All before it ends first; all after it waits."""

    def new_stream(self) -> Stream:
        """Return another queue of work."""

    def on(self, stream: Stream) -> AbstractContextManager[None]:
        """Queue work on `stream` instead of the current one."""

    def mark(self) -> Event:
        """Return the event that the current stream has done all that is queued now."""

    def wait(self, event: Event) -> None:
        """Hold the current stream until `event`. None has always happened."""

    def synchronize(self, event: Event) -> None:
        """Hold the host until `event`. None has always happened."""

    def padded_rows(self, rows: int) -> int:
        """Return the size to pad a batch to, so that a few recordings serve batches of every size."""

    def isolate_rows(self) -> None:
        """Do what `make_rows_independent` tries, even if that makes the start slower."""

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Return a fast way to queue, as one concurrent section, what `work` queues."""


class Backend(Device, Protocol):
    """The operations. Sums are in fp32; an array of numbers may be fp32 or bf16."""

    def make_rows_independent(self) -> bool:
        """Try to make each row of a product the same, bit for bit, whatever rows are beside it."""

    def apply(self, x: Array, out: Array, epilogue: Epilogue = PLAIN) -> None:
        """out = epilogue(x)"""

    def multiply(self, a: Array, b: Array, out: Array, epilogue: Epilogue = PLAIN) -> None:
        """out = epilogue(a @ b), for operands of one type, either of which may be a transpose."""

    def update(
        self, matrix: MatrixUpdate, plus: Product, minus: Product | None, biases: Sequence[VectorUpdate]
    ) -> None:
        """Update a matrix by the gradient `plus - minus`, and up to two vectors with it."""

    def update_vector(self, vector: VectorUpdate) -> None:
        """Update one vector."""

    def pack(self, planes: Array, packed: Array, scale: float, noise: Noise) -> None:
        """Move three bf16 planes of a parameter into two in pinned memory. `scale` is a power of two."""

    def unpack(self, packed: Array, planes: Array, scale: float) -> None:
        """Undo `pack`, apart from its rounding."""

    def limit_norms(self, parameter: Parameter, limit: float) -> None:
        """Shrink each row that is longer than `limit` to that length."""

    def export_weights(self, parameter: Parameter, out: Array) -> None:
        """out = the weights, in fp32"""

    def shift_weights(self, parameter: Parameter, change: Array) -> None:
        """weights += change"""

    def softmax(self, x: Array, out: Array) -> None:
        """out = exp(x), with rows scaled to sum to one."""

    def discount_by_row_sum(self, x: Array, out: Array) -> None:
        """out = x * (1 - the sum of its row)"""

    def softmax_slope(self, errors: Array, y: Array, out: Array) -> None:
        """out = y * (errors - the row's sum of errors * y): the errors of a softmax's input."""

    def divide_by_norms(self, x: Array, measured: Array, out: Array) -> None:
        """out = x / the length of the same row of `measured`"""

    def scale_by_sign(self, x: Array, signs: Array, positive: Array, negative: Array, out: Array) -> None:
        """out = x * (`positive` where signs >= 0, else `negative`). A factor that is left out is zero."""

    def drop(self, x: Array, rate: float, noise: Noise, mask: Array, out: Array) -> None:
        """mask = (uniform noise > rate) / (1 - rate), and out = x * mask"""

    def select_columns(self, x: Array, selection: Selection, out: Array, epilogue: Epilogue = PLAIN) -> None:
        """out = epilogue(the selection from x). In one of the two, each frame may fill several rows."""

    def compare(
        self, outputs: Array, are_logits: bool, targets: Targets, tick: Tick, scores: Scores, errors: Array
    ) -> None:
        """Score the minibatch at `tick`, and set `errors` (if any) to `weights * (outputs - targets)`.

        The outputs are in fp32. Logits go through a softmax first.
        """

    def assess(self, data: Array, model: Array, assessment: Assessment, tick: Tick) -> None:
        """Log an RBM's reconstruction error, and set the rules of its next update.

        A guarded reconstruction with over twice the data's deviation is blowing up. The rules then
        only shrink the parameters to match and clear their velocity, and the rate falls by a tenth.
        """

    def gather_rows(self, source: Array, order: Array, tick: Tick, rows_per_tick: int, out: Array) -> None:
        """out[i] = source[order[tick * rows_per_tick + i]]"""

    def splice(self, x: Array, offsets: Array, bounds: Array, out: Array) -> None:
        """Join the rows at `offsets` from each row, kept within its first and last row in `bounds`.

        Without bounds, x is one utterance.
        """

    def unsplice(self, errors: Array, offsets: Array, out: Array, bounds: Array = None) -> None:
        """Add up, for each row, the errors of the places it was spliced to without being clamped."""

    def lstm_forward(self, streams: Streams, directions: Sequence[Lstm]) -> None:
        """Compute all frames, in one direction or in two of equal size. With two, no stream goes on."""

    def lstm_backward(self, streams: Streams, directions: Sequence[tuple[Lstm, LstmErrors]]) -> None:
        """Pass errors back through interleaved streams, as far as the start of the batch.

        As in Kaldi, the slope of the cells' clip is one, and in both directions the forget gate's error takes
        the cell of the row above.
        """

    def rnn_forward(self, streams: Streams, rnn: Rnn) -> None:
        """Compute the outputs of all frames."""

    def rnn_backward(self, streams: Streams, rnn: Rnn, errors: RnnErrors) -> None:
        """Pass errors back through time, to the sums."""

    def advance(self, counters: Array, steps: int) -> None:
        """counters += steps, once all streams are done with what is queued."""

    def power_sums(self, x: Array) -> NDArray[np.float64]:
        """Wait, and return rows that each hold, of a part of x: min, max and sums of powers 1 to 4."""
