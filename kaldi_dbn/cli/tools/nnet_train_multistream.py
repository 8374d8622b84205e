"""nnet-train-multistream."""

import sys
from typing import TYPE_CHECKING, Any

from kaldi_dbn.cli.backprop import backprop_parameters, run_epoch
from kaldi_dbn.cli.tool import kaldi_tool, option
from kaldi_dbn.cli.training import ignored_randomize_option

if TYPE_CHECKING:
    from kaldi_dbn.data.shuffle import ShuffleBuffer
    from kaldi_dbn.train.backprop import Backpropagation


@kaldi_tool(example="nnet-train-multistream --num-streams=32 scp:feats.scp ark:post.ark nnet.init nnet.iter1")
@backprop_parameters
@ignored_randomize_option
@option("--num-streams", 4, "Utterances that are trained side by side.", minimum=1)
@option("--batch-size", 20, "Frames of each stream in one update; errors go back no further.", minimum=1)
def command(randomize: bool, num_streams: int, batch_size: int, **parameters: Any) -> None:
    """Train a recurrent network for one epoch on chunks of several utterances, or cross-validate it."""

    def streams() -> "tuple[type[Backpropagation], ShuffleBuffer]":
        from kaldi_dbn.data.streams import ChunkedStreams
        from kaldi_dbn.train.multistream import ChunkBackpropagation

        return ChunkBackpropagation, ChunkedStreams(num_streams, batch_size)

    rows = num_streams * batch_size
    parameters |= {"minibatch_size": rows, "randomizer_size": rows, "max_frames": sys.maxsize}
    run_epoch(per_utterance=True, streams=streams, **parameters)
