"""nnet-train-perutt."""

from typing import Any

from kaldi_dbn.cli.backprop import backprop_parameters, run_epoch
from kaldi_dbn.cli.tool import kaldi_tool
from kaldi_dbn.cli.training import ignored_randomize_option, max_frames_option


@kaldi_tool(example="nnet-train-perutt --learn-rate=0.004 scp:feats.scp ark:post.ark nnet.init nnet.iter1")
@backprop_parameters
@ignored_randomize_option
@max_frames_option(6000)
def command(randomize: bool, **parameters: Any) -> None:
    """Train a network for one epoch with one update per utterance, in order, or cross-validate it."""
    run_epoch(per_utterance=True, **parameters)
