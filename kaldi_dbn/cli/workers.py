"""The options that share a trainer's work among several processes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import click

from kaldi_dbn.cli.program import CLOSED_PIPE, FAILURE
from kaldi_dbn.cli.tool import Command, KaldiOption, option
from kaldi_dbn.errors import KaldiError, require_extra
from kaldi_dbn.log import log

MOST_WORKERS = 256


def worker_options(command: Command) -> Command:
    """Pass the command a `job` if this process is a rank of one. This must stand above `device_options`."""

    @option("--num-workers", 0, "Processes that share the work; 0 does it in this one.", minimum=0)
    @option("--mpi", False, "Use the ranks of mpiexec or srun: rank 0 serves, and the others are workers.")
    @option("--sync", "server", "How the workers' changes are combined.", choices=("server", "bmuf"))
    @option("--fetch", 0, "Minibatches between a worker's exchanges; 0 starts small and grows.", minimum=0)
    @option("--worker-timeout", 60.0, "Seconds of silence from any rank that end the job.", minimum=1)
    @wraps(command)
    def with_workers(
        num_workers: int, mpi: bool, sync: str, fetch: int, worker_timeout: float, **others: Any
    ) -> None:
        if not (num_workers or mpi):
            command(**others)
            return
        require_extra("mpi", "mpi4py")
        if not mpi:
            _launch(num_workers, worker_timeout)
            return
        with _telling_launcher():
            from kaldi_dbn.parallel.job import join_job

            with join_job(num_workers, sync, fetch, worker_timeout, others["use_gpu"] != "no") as job:
                command(job=job, **others if job.is_worker else others | {"use_gpu": "no"})
        job.post.world.end_process()

    return with_workers


def _launch(workers: int, timeout: float) -> None:
    from kaldi_dbn.parallel.launch import run_job

    if workers > MOST_WORKERS:
        raise KaldiError(f"--num-workers={workers} is past the limit of {MOST_WORKERS} on one host")
    context = click.get_current_context()
    status = run_job(_rank_arguments(context), workers + 1, timeout)
    if status == CLOSED_PIPE:
        raise BrokenPipeError
    context.exit(status)


def _rank_arguments(context: click.Context) -> list[str]:
    """Spell the parsed values out again: a config file may have been a pipe, which is empty now."""
    options, positionals = ["--mpi=true", "--print-args=false", f"--verbose={logging.INFO - log.level}"], []
    for parameter in context.command.params:
        value = context.params.get(str(parameter.name))
        if isinstance(parameter, KaldiOption) and value not in (None, parameter.default):
            options.append(f"{parameter.opts[0]}={value}")
        elif isinstance(parameter, click.Argument) and value is not None:
            positionals.append(value)
    return [str(context.info_name), *options, "--", *positionals]


@contextmanager
def _telling_launcher() -> Iterator[None]:
    """A rank that ends without having given its status has died, and the launcher must say so."""
    from kaldi_dbn.parallel.lifeline import lifeline

    try:
        yield
    except BrokenPipeError:
        lifeline.tell(status=CLOSED_PIPE)
        raise
    except Exception as error:
        lifeline.tell(status=1 if isinstance(error, click.ClickException) else FAILURE)
        raise
    lifeline.tell(status=0)
