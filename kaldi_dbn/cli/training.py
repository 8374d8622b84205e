"""The options and log lines that the trainers share."""

import time

from kaldi_dbn.cli.tool import Command, Declaration, option
from kaldi_dbn.log import log

RANDOMIZER_SEED, RANDOMIZER_SIZE = 777, 32768

feature_transform_option = option("--feature-transform", "", "Network applied to the features first.")
keep_zeros_option = option(
    "--keep-zeros", False, "Weights that are zero stay so: for retraining a pruned model."
)
ignored_randomize_option = option(
    "--randomize", False, "Ignored; Kaldi's scheduler script passes it to every trainer."
)
loss_report_option = option("--loss-report-frames", 1_800_000, "Frames between progress reports; 0 for none.")


def max_frames_option(default: int) -> Declaration:
    return option("--max-frames", default, "Longer utterances are skipped.")


def shuffle_options(minibatch_size: int, max_frames: int) -> Declaration:
    def declare(command: Command) -> Command:
        for declaration in (
            max_frames_option(max_frames),
            option("--randomizer-seed", RANDOMIZER_SEED, "Seed of the frame order and of all sampling."),
            option("--randomizer-size", RANDOMIZER_SIZE, "Frames that are shuffled together.", minimum=1),
            option("--minibatch-size", minibatch_size, "Frames in one update.", minimum=1),
        ):
            command = declaration(command)
        return command

    return declare


def announce(activity: str) -> float:
    """Log its start, and return the time from which its speed is reckoned."""
    log.info(f"{activity} STARTED", stacklevel=2)
    return time.perf_counter()
