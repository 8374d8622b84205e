"""This process as one rank of a training job, from joining it to its end, good or bad."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.log import log
from kaldi_dbn.parallel.launch import END_SECONDS, START_SECONDS
from kaldi_dbn.parallel.lifeline import lifeline
from kaldi_dbn.parallel.post import JobFailure, Kind, Post
from kaldi_dbn.parallel.resources import take_cores, take_gpu
from kaldi_dbn.parallel.world import FIRST_WORKER, LEADER, World, name_of

if TYPE_CHECKING:
    from kaldi_dbn.data.shuffle import ShuffleBuffer
    from kaldi_dbn.nnet.losses import Loss
    from kaldi_dbn.nnet.model import Nnet
    from kaldi_dbn.parallel.leader import Leader
    from kaldi_dbn.parallel.worker import Worker


class Job(NamedTuple):
    """The roles are imported late, since NumPy may load only once a worker has taken its cores."""

    post: Post
    sync: str
    fetch: int

    @property
    def is_worker(self) -> bool:
        return self.post.world.rank != LEADER

    def as_worker(self, passes: int = 1) -> "Worker | None":
        from kaldi_dbn.parallel.worker import Worker

        return Worker(self.post, self.sync, self.fetch, passes) if self.is_worker else None

    def as_leader(
        self, transform: "Nnet", nnet: "Nnet", losses: "Sequence[Loss]", buffer: "ShuffleBuffer"
    ) -> "Leader | None":
        from kaldi_dbn.parallel.leader import Leader

        if self.is_worker:
            return None
        log.info(f"Sharing the work among {self.post.world.workers} workers, with --sync={self.sync}")
        return Leader(self.post, transform, nnet, losses, buffer)


@contextmanager
def join_job(workers: int, sync: str, fetch: int, timeout: float, wants_gpu: bool) -> Iterator[Job]:
    """`workers` is the number to expect, or 0 for any. A failure in any rank becomes the leader's error."""
    world = World(max(timeout, START_SECONDS))
    lifeline.tell(name=name_of(world.rank))
    _check_size(world.workers, workers)
    job = Job(Post(world, timeout), sync, fetch)
    try:
        if job.is_worker:
            take_cores(world.neighbours.on_same_cores)
            if wants_gpu:
                take_gpu(world.neighbours.local_rank)
            with _reporting_to_leader(job.post):
                yield job
        else:
            yield job
    except JobFailure as failure:
        raise KaldiError(str(failure)) from None
    finally:
        job.post.ignore_failures()


def _check_size(found: int, expected: int) -> None:
    if not found or expected not in (0, found):
        needed = expected + 1 if expected else "at least 2"
        raise KaldiError(
            f"The MPI job needs {needed} ranks, a server and its workers, but has {found + 1}. "
            "Was it started by the mpiexec of the MPI library that mpi4py loads?"
        )


@contextmanager
def _reporting_to_leader(post: Post) -> Iterator[None]:
    own_handlers, log.handlers = log.handlers, [_Forwarder(post)]
    if post.world.rank != FIRST_WORKER:
        log.setLevel(logging.WARNING)
    try:
        yield
    except (KaldiError, OSError, MemoryError) as error:
        post.tell_leader(Kind.FAILURE, str(error) or "out of memory")
        threading.Event().wait()  # until the leader's end takes this rank along, or its silence does
    except JobFailure:
        # If the leader has failed, it has said why, and this rank is about to be ended.
        time.sleep(END_SECONDS)
        raise
    finally:
        log.handlers = own_handlers


class _Forwarder(logging.Handler):
    """Sends each line to the leader's log."""

    def __init__(self, post: Post) -> None:
        super().__init__()
        self._post = post

    def emit(self, record: logging.LogRecord) -> None:
        origin = f"{name_of(self._post.world.rank)}: " if record.levelno >= logging.WARNING else ""
        fields = {
            name: getattr(record, name) for name in ("levelno", "levelname", "filename", "lineno", "funcName")
        }
        self._post.tell_leader(Kind.LOG, {**fields, "msg": origin + record.getMessage()})
