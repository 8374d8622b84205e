"""What nnet-forward computes: a network's outputs, optionally as log-likelihoods for a decoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.operands import Activation
from kaldi_dbn.backend.relay import Relay
from kaldi_dbn.data.checks import checked_utterances, first_not_finite
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.objects import read_vector
from kaldi_dbn.io.tables import TableReader
from kaldi_dbn.io.writer import TableWriter
from kaldi_dbn.log import log
from kaldi_dbn.nnet.batches import batch_rows
from kaldi_dbn.nnet.component import Component
from kaldi_dbn.nnet.components.activations import BlockSoftmax, Pointwise, Sigmoid, Softmax
from kaldi_dbn.nnet.components.transforms import AddShift
from kaldi_dbn.nnet.layer import recurrent_layers
from kaldi_dbn.nnet.model import Nnet
from kaldi_dbn.nnet.runner import Runner
from kaldi_dbn.progress import progress
from kaldi_dbn.weights.store import WeightStore

FLOORED_LOG_PRIOR = float(np.sqrt(np.finfo(np.float32).max))  # finite, so that a decoder's sums stay so
CACHED_ITEMS = 1 << 16  # outputs are unpadded, checked and written in pieces of about this size

type Batch = list[tuple[str, Floats]]


class Logarithm(Pointwise):
    activation = Activation.LOG


@dataclass(frozen=True)
class OutputOptions:
    no_softmax: bool = False
    apply_log: bool = False
    class_frame_counts: str = ""
    prior_scale: float = 1.0
    prior_floor: float = 1e-10


def with_output_options(nnet: Nnet, options: OutputOptions) -> list[Component]:
    """Return the network's components, with the end changed as the options say."""
    if options.no_softmax and options.apply_log:
        raise KaldiError("Use either --no-softmax=true or --apply-log=true: a logit has no logarithm")
    width, components = nnet.output_dim, list(nnet.components)
    last = components[-1]
    if options.no_softmax and isinstance(last, Softmax | BlockSoftmax):
        log.info(f"Removing {components.pop().marker} from the nnet")
    elif options.no_softmax:
        log.warning(f"--no-softmax=true removes nothing: the last component is {last.marker}")
    if options.apply_log:
        if not isinstance(last, Softmax | BlockSoftmax | Sigmoid):
            log.warning(f"--apply-log=true, but the outputs of {last.marker} need not be probabilities")
        components.append(Logarithm(input_dim=width, output_dim=width))
    if options.class_frame_counts:
        if isinstance(components[-1] if components else None, Softmax | BlockSoftmax):
            log.warning("Subtracting log-priors from probabilities: set --no-softmax or --apply-log")
        shift = -options.prior_scale * read_log_priors(options.class_frame_counts, options.prior_floor, width)
        components.append(AddShift(input_dim=width, output_dim=width, shift=shift))
    return components


def read_log_priors(rxfilename: str, floor: float, classes: int) -> Floats:
    counts = read_vector(rxfilename, np.float64)
    if len(counts) != classes:
        raise KaldiError(
            f"{rxfilename} has {len(counts)} class counts, but the network has {classes} outputs"
        )
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        raise KaldiError(f"{rxfilename}: class counts must be finite, not negative, and not all zero")
    priors = counts / counts.sum()
    log.info(
        f"Floored {np.count_nonzero(priors < floor)} pdf-priors, which keeps decoders from those classes"
    )
    return np.where(priors < floor, FLOORED_LOG_PRIOR, np.log(priors + 1e-20)).astype(np.float32)


class Inference:
    """Streams utterances through a network. One batch is written while the next is computed."""

    def __init__(self, store: WeightStore, components: Sequence[Component], input_dim: int) -> None:
        self._ops, self._input_dim = store.ops, input_dim
        self._runner = Runner(store, components)
        layers, output_dim = self._runner.layers, components[-1].output_dim if components else input_dim
        self._rows = batch_rows(self._ops, layers, max(input_dim, output_dim))
        if recurrent_layers(layers):  # One utterance at a time would leave its products a single row.
            self._ops.isolate_rows()
        self._relay = Relay(self._ops)
        self.utterances = self.frames = 0

    def run(self, reader: TableReader[Floats], writer: TableWriter) -> None:
        progress.follow(reader.share_read)
        queued: list[tuple[Batch, Callable[[], Floats]]] = []
        for batch in self._batches(reader):
            queued.append((batch, self._start(batch)))
            # Whoever feeds a pipe may be waiting for these answers before sending more.
            stalled = not reader.ready()
            while len(queued) > (0 if stalled else 1):
                self._write(*queued.pop(0), writer)
            if stalled:
                writer.flush()
        for waiting in queued:
            self._write(*waiting, writer)

    def _batches(self, reader: TableReader[Floats]) -> Iterator[Batch]:
        batch: Batch = []
        rows = 0
        for key, features in checked_utterances(reader, self._input_dim):
            batch.append((key, features))
            rows += len(features)
            # How a pipe's utterances fall into batches depends on timing, which no output may do.
            may_batch = self._ops.make_rows_independent() or not reader.may_stall
            if rows >= self._rows or not may_batch or not reader.ready():
                yield batch
                batch, rows = [], 0
        if batch:
            yield batch

    def _start(self, batch: Batch) -> Callable[[], Floats]:
        return self._relay.fetch(self._runner.queue([features for _, features in batch]))

    def _write(self, batch: Batch, result: Callable[[], Floats], writer: TableWriter) -> None:
        keys, features = zip(*batch, strict=True)
        lengths, outputs = [*map(len, features)], result()
        tops = np.cumsum([0, *lengths])
        cuts = tops.searchsorted(range(0, len(outputs), 1 + CACHED_ITEMS // outputs.shape[1]))
        for first, last in pairwise(sorted({*cuts.tolist(), len(keys)})):
            piece = np.ascontiguousarray(outputs[tops[first] : tops[last]])
            if (row := first_not_finite(piece)) is not None:
                key = keys[tops.searchsorted(tops[first] + row, side="right") - 1]
                raise KaldiError(f"NaN or infinity in the network's output for the utterance '{key}'")
            writer.write_rows(keys[first:last], lengths[first:last], piece)
        self.utterances += len(keys)
        self.frames += len(outputs)
        progress.report(self.frames)
