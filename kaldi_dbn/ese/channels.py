"""Running a packed model from Python, on features that arrive in chunks."""

import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.ese.engines import open_engine
from kaldi_dbn.ese.file import read_ese
from kaldi_dbn.ese.fixed_point import Shorts
from kaldi_dbn.ese.host import Entrance, Exit
from kaldi_dbn.ese.program import Block
from kaldi_dbn.nnet.components.transforms import Splice
from kaldi_dbn.nnet.inference import OutputOptions

type Name = str | os.PathLike[str]


class _Stream(NamedTuple):
    """Where a channel stands in its utterance."""

    features: Floats  # those that are still to be answered, after some that were, as their context
    context: int = 0
    is_fresh: bool = True


class Channels:
    """Independent streams through one model. The arguments are those of ese-forward."""

    def __init__(
        self,
        model: Name,
        num_channels: int = 32,
        *,
        use_gpu: str = "no",
        feature_transform: Name = "",
        **output_options: Any,
    ) -> None:
        open_backend, packed = start_backend(use_gpu), read_ese(os.fspath(model))
        self._entrance = Entrance(packed, os.fspath(feature_transform))
        self._exit = Exit(packed, OutputOptions(**output_options))
        self._history = self.lookahead = 0
        for component in self._entrance.transform.walk():
            if isinstance(component, Splice):
                self._history -= min(0, *component.offsets)
                self.lookahead += max(0, *component.offsets)
            elif component.mixes_frames and not component.nested():
                raise KaldiError(f"{feature_transform}: {component.marker} cannot run chunk by chunk")
        self._engine = open_engine(open_backend(), packed, num_channels)
        self._start = _Stream(np.zeros((0, self._entrance.width), np.float32))
        self._streams = [self._start] * num_channels
        self._no_inputs = np.zeros((0, packed.input_dim), np.int16)

    def __len__(self) -> int:
        return len(self._streams)

    def __getitem__(self, number: int) -> "Channel":
        return Channel(self, range(len(self))[number])

    def accept(self, chunks: Mapping[int, ArrayLike], last: Collection[int] = ()) -> dict[int, Floats]:
        """Run a chunk on each of several channels at once. Those in `last` then end their utterances.

        Outputs lag `lookahead` frames behind until the end. A chunk that is refused changes no channel.
        """
        chunks = dict.fromkeys(last, self._start.features) | dict(chunks)
        if unknown := [number for number in chunks if number not in range(len(self))]:
            raise KaldiError(f"There is no channel {unknown[0]!r}, only 0 to {len(self) - 1}")
        steps = {number: self._advance(number, chunks[number], number in last) for number in sorted(chunks)}
        counts, starts_afresh = np.zeros(len(self), np.int32), []
        for number, (inputs, stream) in steps.items():
            counts[number] = len(inputs)
            starts_afresh.append((np.arange(len(inputs)) == 0) & self._streams[number].is_fresh)
            self._streams[number] = stream

        results = {number: np.zeros((0, self._exit.width), np.float32) for number in chunks}
        if counts.any():
            frames = np.concatenate([inputs for inputs, _ in steps.values()])
            outputs = self._engine.run(Block(frames, np.concatenate(starts_afresh), counts))
            parts = np.split(self._exit("a chunk", outputs), counts.cumsum())
            results = {number: parts[number] for number in chunks}
        return results

    def _advance(self, number: int, chunk: ArrayLike, is_last: bool) -> tuple[Shorts, _Stream]:
        """Return the inputs whose context is now complete, and where the channel stands after them."""
        stream, chunk = self._streams[number], np.asarray(chunk, np.float32)
        if chunk.shape[1:] != (self._entrance.width,):
            raise KaldiError(
                f"Channel {number} takes frames by {self._entrance.width} columns, not {chunk.shape}"
            )
        if not np.isfinite(chunk).all():
            raise KaldiError(f"NaN or infinity in the chunk for channel {number}")
        features = np.concatenate([stream.features, chunk])
        end = max(stream.context, len(features) - (0 if is_last else self.lookahead))
        inputs = self._no_inputs
        if end > stream.context:
            inputs = self._entrance(f"channel {number}", features)[stream.context : end]
        context = min(end, self._history)
        following = _Stream(features[end - context :], context, stream.is_fresh and not len(inputs))
        return inputs, self._start if is_last else following


class Channel(NamedTuple):
    owner: Channels
    number: int

    def accept(self, features: ArrayLike, last: bool = False) -> Floats:
        """Return the outputs for the next frames. After the `last` ones, a new utterance begins."""
        return self.owner.accept({self.number: features}, [self.number] if last else [])[self.number]
