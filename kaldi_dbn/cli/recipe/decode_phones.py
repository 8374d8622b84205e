import math

import click

from kaldi_dbn.cli.tool import show_example
from kaldi_dbn.io.streams import check_writable


def _finite(value: str | float) -> float:
    """click's own type takes `nan`, with which any phones would score alike."""
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{value} is not finite")
    return number


@click.command(
    epilog=show_example("kaldi-dbn decode-phones --lm-weight=3 train/text ark:test.loglikes test.hyp"),
    context_settings={"show_default": True},
)
@click.option(
    "--lm-weight", default=4.0, type=_finite, metavar="FLOAT", help="Scale of the bigram against the network."
)
@click.option(
    "--insertion-penalty",
    default=0.0,
    type=_finite,
    metavar="FLOAT",
    help="Taken from each phone's log probability.",
)
@click.argument("train_text")
@click.argument("loglikes")
@click.argument("hypotheses")
def command(
    lm_weight: float, insertion_penalty: float, train_text: str, loglikes: str, hypotheses: str
) -> None:
    """Find the best phones for a network's outputs.

    Decodes the rspecifier LOGLIKES with a bigram of TRAIN_TEXT. Like that file, HYPOTHESES has a line of
    phones per utterance.
    """
    from kaldi_dbn.asr import bigram, decode, matrices, phones

    check_writable(hypotheses)
    weights = decode.Weights(lm_weight, insertion_penalty)
    model = bigram.estimate_bigram(phones.read_transcripts(train_text).values())
    decoded = decode.decode(matrices.read_matrices(loglikes, phones.NUM_STATES), model, [weights])
    phones.write_transcripts(hypotheses, decoded[weights])
