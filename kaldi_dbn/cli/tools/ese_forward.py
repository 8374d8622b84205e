"""ese-forward."""

from typing import Any

import click

from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.cli.device import use_gpu_option
from kaldi_dbn.cli.forward import READ_AHEAD, output_options, pass_table
from kaldi_dbn.cli.tool import kaldi_tool, option
from kaldi_dbn.cli.training import feature_transform_option
from kaldi_dbn.io.specifiers import TableSource


@kaldi_tool(example="ese-forward --feature-transform=final.feature_transform final.ese scp:feats.scp ark:-")
@use_gpu_option("no")
@option("--num-channels", 32, "Utterances that run at once. It changes no output.", minimum=1)
@feature_transform_option
@output_options
@click.argument("ese_in")
@click.argument("feature_rspecifier")
@click.argument("feature_wspecifier")
def command(
    ese_in: str,
    feature_rspecifier: str,
    feature_wspecifier: str,
    use_gpu: str,
    num_channels: int,
    feature_transform: str,
    **outputs: Any,
) -> None:
    """Pass utterances through a packed model, in integer arithmetic."""
    open_backend = start_backend(use_gpu)
    with TableSource(feature_rspecifier, READ_AHEAD) as features:
        from kaldi_dbn.ese.engines import open_engine
        from kaldi_dbn.ese.file import read_ese
        from kaldi_dbn.ese.host import Entrance, Exit
        from kaldi_dbn.ese.scheduler import Scheduler
        from kaldi_dbn.nnet.inference import OutputOptions

        model = read_ese(ese_in)
        ends = Entrance(model, feature_transform), Exit(model, OutputOptions(**outputs))
        scheduler = Scheduler(open_engine(open_backend(), model, num_channels), num_channels, *ends)
        pass_table(scheduler, features, feature_wspecifier)
