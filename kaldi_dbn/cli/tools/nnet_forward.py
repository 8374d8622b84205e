"""nnet-forward."""

from typing import Any

import click

from kaldi_dbn.cli.device import DeviceChoice, device_options
from kaldi_dbn.cli.forward import READ_AHEAD, output_options, pass_table
from kaldi_dbn.cli.tool import kaldi_tool
from kaldi_dbn.cli.training import feature_transform_option
from kaldi_dbn.io.specifiers import TableSource


@kaldi_tool(example="nnet-forward --feature-transform=final.feature_transform final.nnet scp:feats.scp ark:-")
@device_options(use_gpu="no")
@feature_transform_option
@output_options
@click.argument("model_in")
@click.argument("feature_rspecifier")
@click.argument("feature_wspecifier")
def command(
    model_in: str,
    feature_rspecifier: str,
    feature_wspecifier: str,
    device: DeviceChoice,
    feature_transform: str,
    **outputs: Any,
) -> None:
    """Pass utterances through a network."""
    with TableSource(feature_rspecifier, READ_AHEAD) as features:
        from kaldi_dbn.nnet.inference import Inference, OutputOptions, with_output_options
        from kaldi_dbn.nnet.model import read_behind_transform

        transform, nnet, input_dim = read_behind_transform(feature_transform, model_in)
        components = transform.components + with_output_options(nnet, OutputOptions(**outputs))
        inference = Inference(device.open(exact_by_default=True), components, input_dim)
        pass_table(inference, features, feature_wspecifier)
