"""export-onnx."""

from typing import Any

import click

from kaldi_dbn.cli.forward import output_options
from kaldi_dbn.cli.tool import kaldi_tool
from kaldi_dbn.cli.training import feature_transform_option
from kaldi_dbn.errors import require_extra
from kaldi_dbn.log import log


@kaldi_tool(example="kaldi-dbn export-onnx --feature-transform=final.feature_transform final.nnet am.onnx")
@feature_transform_option
@output_options
@click.argument("model_in")
@click.argument("onnx_out")
def command(model_in: str, onnx_out: str, feature_transform: str, **outputs: Any) -> None:
    """Write an ONNX model that computes what nnet-forward would.

    Its input, `features`, is one utterance with a row per frame, and its output is `outputs`.
    """
    require_extra("onnx", "onnx")
    from kaldi_dbn.export.model import write_onnx
    from kaldi_dbn.nnet.inference import OutputOptions, with_output_options
    from kaldi_dbn.nnet.model import read_behind_transform

    transform, nnet, input_dim = read_behind_transform(feature_transform, model_in)
    write_onnx(
        transform.components + with_output_options(nnet, OutputOptions(**outputs)), input_dim, onnx_out
    )
    log.info(f"Written ONNX model to {onnx_out}")
