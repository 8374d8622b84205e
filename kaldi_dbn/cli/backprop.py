"""The options, arguments and report that the backpropagation trainers share."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from kaldi_dbn.cli.device import DeviceChoice, device_options
from kaldi_dbn.cli.tool import Command, Declaration, binary_option, option
from kaldi_dbn.cli.training import (
    RANDOMIZER_SEED,
    RANDOMIZER_SIZE,
    announce,
    feature_transform_option,
    keep_zeros_option,
    loss_report_option,
)
from kaldi_dbn.io.specifiers import TableSource
from kaldi_dbn.io.streams import check_writable
from kaldi_dbn.log import log

if TYPE_CHECKING:
    from kaldi_dbn.data.shuffle import ShuffleBuffer
    from kaldi_dbn.parallel.job import Job
    from kaldi_dbn.train.backprop import Backpropagation


def backprop_parameters(command: Command) -> Command:
    """Declare the parameters of `run_epoch` that have no default, other than `max_frames`."""
    declarations: list[Declaration] = [
        device_options(use_gpu="yes"),
        option("--learn-rate", 0.008, "Step size, for gradients that are sums over a minibatch."),
        option("--momentum", 0.0, "Share of the last gradient that is added to the next."),
        option("--l1-penalty", 0.0, "Pull of the weights towards zero, per frame."),
        option("--l2-penalty", 0.0, "Weight decay, per frame."),
        option("--objective-function", "xent", "xent, mse, or multitask,LOSS,DIM,WEIGHT,LOSS,DIM,WEIGHT,..."),
        option("--cross-validate", False, "Only score the network; takes no MODEL_OUT."),
        keep_zeros_option,
        feature_transform_option,
        option("--frame-weights", "", "Table with a weight for each frame."),
        option(
            "--length-tolerance",
            5,
            "Lengths that differ by less are cut to the shortest; others are skipped.",
        ),
        loss_report_option,
        binary_option(True),
        click.argument("feature_rspecifier"),
        click.argument("targets_rspecifier"),
        click.argument("model_in"),
        click.argument("model_out", required=False),
    ]
    for declare in reversed(declarations):
        command = declare(command)
    return command


def run_epoch(
    feature_rspecifier: str,
    targets_rspecifier: str,
    model_in: str,
    model_out: str | None,
    device: DeviceChoice,
    objective_function: str,
    cross_validate: bool,
    max_frames: int,
    feature_transform: str,
    frame_weights: str,
    length_tolerance: int,
    loss_report_frames: int,
    binary: bool,
    keep_zeros: bool,
    per_utterance: bool = False,
    streams: "Callable[[], tuple[type[Backpropagation], ShuffleBuffer]] | None" = None,
    randomize: bool = False,
    minibatch_size: int = 1,
    randomizer_size: int = RANDOMIZER_SIZE,
    randomizer_seed: int = RANDOMIZER_SEED,
    utt_weights: str = "",
    job: "Job | None" = None,
    **sgd_options: Any,
) -> None:
    """Train or cross-validate. `per_utterance` joins each utterance's frames into one minibatch.

    `streams` makes the trainer's class and the buffer of multi-stream training.
    """
    mode = "CROSS-VALIDATION" if cross_validate else "TRAINING"
    with ExitStack() as tables:
        if not (job and job.is_worker):
            _check_output(model_out, cross_validate)
            features = tables.enter_context(TableSource(feature_rspecifier))
            targets = tables.enter_context(TableSource(targets_rspecifier))

        from kaldi_dbn.data.shuffle import ShuffleBuffer, in_order, seeded_shuffle
        from kaldi_dbn.data.utterances import MISSING_TARGETS, Labels, Tally, usable_features
        from kaldi_dbn.io.tables import MATRIX, POSTERIOR, SCALAR, VECTOR, TableLookup, TableReader
        from kaldi_dbn.nnet.model import read_behind_transform, write_nnet
        from kaldi_dbn.nnet.objective import Objective
        from kaldi_dbn.nnet.sgd import Sgd
        from kaldi_dbn.train.backprop import Backpropagation
        from kaldi_dbn.train.peers import ALONE
        from kaldi_dbn.train.per_utterance import UtteranceBackpropagation

        if worker := job and job.as_worker():
            transform, nnet, seed = worker.transform, worker.nnet, worker.own_seed(randomizer_seed)
        else:
            transform, nnet, input_dim = read_behind_transform(feature_transform, model_in)
            seed = randomizer_seed
        order = seeded_shuffle(seed) if randomize and not cross_validate else in_order
        kind: type[Backpropagation] = UtteranceBackpropagation if per_utterance else Backpropagation
        buffer, tally = ShuffleBuffer(randomizer_size, minibatch_size, order), Tally()
        if streams:
            kind, buffer = streams()
        objective = Objective(objective_function, nnet.output_dim, minibatch_size, loss_report_frames)
        losses = [task.loss for task in objective.tasks]

        def open_trainer() -> Backpropagation:
            sgd = None if cross_validate else Sgd(frames=minibatch_size, **sgd_options)
            store = device.open(seed, keeps_zeros=keep_zeros)
            peers = worker.peers(store.ops, losses) if worker else ALONE
            return kind(store, transform, nnet, objective, buffer, sgd, peers)

        if worker:
            open_trainer().run(worker.next_pass(minibatch_size if cross_validate else 1))
            worker.report(has_trained=not cross_validate)
            return
        labels = Labels(
            tables.enter_context(TableLookup(targets, POSTERIOR)),
            nnet.output_dim,
            objective.probability_columns,
            length_tolerance,
            tables.enter_context(TableLookup(frame_weights, VECTOR)) if frame_weights else None,
            tables.enter_context(TableLookup(utt_weights, SCALAR)) if utt_weights else None,
            keeps_weightless_frames=per_utterance,
        )
        reader = tables.enter_context(TableReader(features, MATRIX))
        utterances = labels.pair(usable_features(reader, input_dim, max_frames, tally), tally)
        if leader := job and job.as_leader(transform, nnet, losses, buffer):
            started = announce(mode)
            frames = leader.score(utterances) if cross_validate else leader.train([utterances])
        else:
            trainer, started = open_trainer(), announce(mode)
            trainer.run(utterances)
            frames = trainer.frames
        target_keys = labels.targets.sample_keys()
    buffer.conclude(frames, tally, f"; the first keys of the targets are {target_keys}")
    objective.check_has_frames()
    seconds = time.perf_counter() - started
    if model_out is not None:
        write_nnet(nnet, model_out, binary)
    missing = tally.skipped[MISSING_TARGETS]
    log.info(
        f"Done {tally.used} files, {missing} with no tgt_mats, {tally.skipped.total() - missing} with other "
        f"errors. [{mode}, {'RANDOMIZED' if randomize else 'NOT-RANDOMIZED'}, {seconds / 60:g} min, "
        f"processing {frames / seconds:g} frames per sec]"
    )
    objective.log_report()


def _check_output(model_out: str | None, cross_validate: bool) -> None:
    if cross_validate != (model_out is None):
        raise click.UsageError("Training needs MODEL_OUT, and --cross-validate=true takes none.")
    if model_out is not None:
        check_writable(model_out)
