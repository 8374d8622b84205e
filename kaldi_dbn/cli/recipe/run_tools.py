import gc
import os
import sys

import click

from kaldi_dbn.cli.program import CLOSED_PIPE, run
from kaldi_dbn.cli.tool import show_example

EXAMPLE = r"printf 'copy.log\tnnet-copy\t1.nnet\t2.nnet\n' | kaldi-dbn run-tools"


@click.command(epilog=show_example(EXAMPLE))
def command() -> None:
    """Run tools one after the other in one process, so that Python and CUDA start once.

    Each line of standard input has a log file, a tool and its arguments, with tabs between them. When the
    tool has ended, its exit status is printed. So no tool may use standard input or output.
    """
    for line in sys.stdin.buffer:
        log_file, *arguments = os.fsdecode(line).removesuffix("\n").split("\t")
        with open(log_file, "wb") as file:
            os.dup2(file.fileno(), sys.stderr.fileno())
        try:
            status = run(arguments)
        except BrokenPipeError:
            status = CLOSED_PIPE
        gc.collect()  # The next tool plans by the device's free memory.
        gc.freeze()  # What is left is mostly modules, which need no second search.
        click.echo(status)
