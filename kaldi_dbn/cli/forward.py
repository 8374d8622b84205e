"""What the tools that pass utterances through a model share."""

import time
from typing import TYPE_CHECKING

from kaldi_dbn.cli.tool import Command, option
from kaldi_dbn.io.specifiers import TableSource
from kaldi_dbn.log import log

if TYPE_CHECKING:
    from kaldi_dbn.ese.scheduler import Scheduler
    from kaldi_dbn.nnet.inference import Inference

READ_AHEAD = 16 << 20  # decoding jobs run side by side, and each needs little more than a batch


def output_options(command: Command) -> Command:
    """Declare the fields of `OutputOptions`, which turn outputs into what a decoder reads."""
    for declare in (
        option("--prior-floor", 1e-10, "Classes with a lower prior get a likelihood of zero."),
        option("--prior-scale", 1.0, "Factor on the log-priors."),
        option("--class-frame-counts", "", "Vector of counts; the log-priors that they give are subtracted."),
        option("--apply-log", False, "Write the logarithm of the outputs."),
        option("--no-softmax", False, "Leave out a final <Softmax> or <BlockSoftmax>."),
    ):
        command = declare(command)
    return command


def pass_table(runner: "Inference | Scheduler", features: TableSource, wspecifier: str) -> None:
    from kaldi_dbn.io.tables import MATRIX, TableReader
    from kaldi_dbn.io.writer import TableWriter

    started = time.perf_counter()
    with TableWriter(wspecifier) as writer, TableReader(features, MATRIX) as reader:
        runner.run(reader, writer)
    seconds = time.perf_counter() - started
    log.info(f"Done {runner.utterances} files in {seconds / 60:g}min, (fps {runner.frames / seconds:g})")
