"""Streaming a table through the channels: one that ends its utterance takes the next."""

import heapq
from collections import deque
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from kaldi_dbn.backend.bf16 import Floats
from kaldi_dbn.data.checks import checked_utterances
from kaldi_dbn.ese.fixed_point import Shorts
from kaldi_dbn.ese.host import Entrance, Exit
from kaldi_dbn.ese.program import Block, Engine
from kaldi_dbn.io.tables import TableReader
from kaldi_dbn.io.writer import TableWriter
from kaldi_dbn.progress import progress

BLOCK_FRAMES, FEWEST_STEPS = 4096, 16
WAITING_BYTES = 256 << 20  # of outputs behind a long utterance; past that, channels idle until it ends


@dataclass(eq=False)
class Utterance:
    key: str
    inputs: Shorts
    sent: int = 0  # frames
    outputs: list[Shorts] = field(default_factory=list)

    @property
    def is_sent(self) -> bool:
        return self.sent == len(self.inputs)


type Piece = tuple[Utterance, range]


class Scheduler:
    def __init__(self, engine: Engine, num_channels: int, entrance: Entrance, exit: Exit) -> None:
        self._engine, self._entrance, self._exit = engine, entrance, exit
        self._steps = max(FEWEST_STEPS, BLOCK_FRAMES // num_channels)
        self._running: list[Utterance | None] = [None] * num_channels
        self._unwritten: deque[Utterance] = deque()  # in the order of the table
        self._waiting_frames = 0
        self.utterances = self.frames = 0

    def run(self, reader: TableReader[Floats], writer: TableWriter) -> None:
        progress.follow(reader.share_read)
        self._reader, self._table = reader, checked_utterances(reader, self._entrance.width)
        self._has_ended = False
        while any(plan := self._plan()):
            self._compute(plan)
            self._write_finished(writer)
            if not self._has_ended and not reader.ready():
                writer.flush()  # Whoever feeds a pipe may be waiting for these answers before sending more.

    def _plan(self) -> list[list[Piece]]:
        """Return what each channel does in the next block."""
        plan: list[list[Piece]] = [[] for _ in self._running]
        free_from = [(0, channel) for channel in range(len(plan))]
        while free_from:
            step, channel = heapq.heappop(free_from)
            if utterance := self._running[channel] or self._admit():
                frames = range(utterance.sent, len(utterance.inputs))[: self._steps - step]
                plan[channel].append((utterance, frames))
                utterance.sent = frames.stop
                self._running[channel] = None if utterance.is_sent else utterance
                if step + len(frames) < self._steps:
                    heapq.heappush(free_from, (step + len(frames), channel))
        return plan

    def _admit(self) -> Utterance | None:
        """Take the table's next utterance, unless that would keep others waiting or hold too much."""
        is_full = 2 * self._waiting_frames * (self._entrance.width + self._exit.width) > WAITING_BYTES
        if self._has_ended or (self._unwritten and (is_full or not self._reader.ready())):
            return None
        for key, features in self._table:
            self._unwritten.append(Utterance(key, self._entrance(f"the utterance '{key}'", features)))
            self._waiting_frames += len(features)
            return self._unwritten[-1]
        self._has_ended = True
        return None

    def _compute(self, plan: list[list[Piece]]) -> None:
        pieces = [*chain.from_iterable(plan)]
        frames = np.concatenate([utterance.inputs[span.start : span.stop] for utterance, span in pieces])
        firsts = np.cumsum([0, *(len(span) for _, span in pieces[:-1])])
        starts_afresh = np.zeros(len(frames), bool)
        starts_afresh[firsts] = [span.start == 0 for _, span in pieces]
        counts = np.array([sum(len(span) for _, span in channel) for channel in plan], np.int32)
        outputs = self._engine.run(Block(frames, starts_afresh, counts))
        for (utterance, _), part in zip(pieces, np.split(outputs, firsts[1:]), strict=True):
            utterance.outputs.append(part)

    def _write_finished(self, writer: TableWriter) -> None:
        while self._unwritten and self._unwritten[0].is_sent:
            done = self._unwritten.popleft()
            writer.write(done.key, self._exit(f"the utterance '{done.key}'", np.concatenate(done.outputs)))
            self._waiting_frames -= done.sent
            self.utterances += 1
            self.frames += done.sent
        progress.report(self.frames)
