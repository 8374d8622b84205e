"""A back end whose queued work completes in a seeded random order that its streams and events allow."""

import random
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from kaldi_dbn.backend.cpu import QUEUED
from kaldi_dbn.backend.numpy.backend import NumpyBackend


@dataclass(eq=False)
class Task:
    work: object
    after: tuple
    done: bool = False


class UnorderedBackend(NumpyBackend):
    """Sections and recordings mean what they do on a GPU. Calls of `wait` from `ignoring` do nothing."""

    def __init__(self, seed, ignoring=None):
        super().__init__()
        self._random, self._ignoring, self._worker = random.Random(seed), ignoring, NumpyBackend()
        self._stream, self._section, self._recording = self.new_stream(), None, None
        for name in QUEUED:
            setattr(self, name, partial(self._queue, getattr(self._worker, name)))
        self.advance = partial(self._after_all_streams, self.advance)

    def _after_all_streams(self, operation, *args):
        self._join()
        operation(*args)

    def _join(self):
        streams = self._section.streams if self._section else ()
        self._stream.last += tuple(task for stream in streams for task in stream.last)

    def _queue(self, operation, *args, **options):
        task = Task(partial(operation, *args, **options), self._stream.last)
        self._stream.last = (task,)
        if self._recording is not None:
            self._recording.append(task)
        elif self._random.random() < 0.02:
            self.synchronize(self.mark())

    def synchronize(self, event):
        assert self._recording is None, "a recording cannot wait for results"
        stack = [Task(lambda: None, event.tasks)] if event else []
        while stack:
            if waiting := [task for task in stack[-1].after if not task.done]:
                stack.append(self._random.choice(waiting))
            else:
                task = stack.pop()
                task.work()
                task.done, task.after = True, ()

    def download(self, array):
        self.synchronize(self.mark())
        return super().download(array)

    def power_sums(self, x):
        self.synchronize(self.mark())
        return super().power_sums(x)

    def new_stream(self):
        return SimpleNamespace(last=(), section=None)

    def mark(self):
        return SimpleNamespace(tasks=self._stream.last, section=self._section)

    def wait(self, event):
        if event and event.section is self._section and sys._getframe(1).f_code.co_name != self._ignoring:
            self._stream.last = tuple(dict.fromkeys(self._stream.last + event.tasks))

    @contextmanager
    def concurrently(self):
        if self._section:
            yield
            return
        self._section = SimpleNamespace(start=self._stream.last, streams=[])
        yield
        self._join()
        self._section = None

    @contextmanager
    def on(self, stream):
        if stream.section is not self._section:
            stream.section, stream.last = self._section, self._section.start
            self._section.streams.append(stream)
        previous, self._stream = self._stream, stream
        yield
        self._stream = previous

    def record(self, work):
        before, self._stream.last, self._recording = self._stream.last, (), []
        with self.concurrently():
            work()
        tasks = [*self._recording, Task(lambda: None, self._stream.last)]
        self._stream.last, self._recording = before, None

        def replay():
            copies = {}
            for task in tasks:
                copies[task] = Task(task.work, tuple(copies[t] for t in task.after) or self._stream.last)
            self._stream.last = (copies[tasks[-1]],)

        return replay
