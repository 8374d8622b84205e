"""nnet-train-multistream-perutt."""

from typing import TYPE_CHECKING, Any

from kaldi_dbn.cli.backprop import backprop_parameters, run_epoch
from kaldi_dbn.cli.tool import kaldi_tool, option
from kaldi_dbn.cli.training import ignored_randomize_option

if TYPE_CHECKING:
    from kaldi_dbn.data.shuffle import ShuffleBuffer
    from kaldi_dbn.train.backprop import Backpropagation


@kaldi_tool(example="nnet-train-multistream-perutt scp:feats.scp ark:post.ark nnet.init nnet.iter1")
@backprop_parameters
@ignored_randomize_option
@option("--num-streams", 20, "Most utterances in one update.", minimum=1)
@option("--max-frames", 8000.0, "About the most frames in one update; longer utterances are skipped.")
def command(randomize: bool, num_streams: int, max_frames: float, **parameters: Any) -> None:
    """Train a recurrent network for one epoch on groups of whole utterances, or cross-validate it."""

    def streams() -> "tuple[type[Backpropagation], ShuffleBuffer]":
        from kaldi_dbn.data.streams import UtteranceGroups
        from kaldi_dbn.nnet.glibc_random import GlibcRandom
        from kaldi_dbn.train.multistream import GroupBackpropagation

        unseeded = GlibcRandom(1)  # as in Kaldi
        return GroupBackpropagation, UtteranceGroups(num_streams, max_frames, lambda: unseeded.integers(1)[0])

    run_epoch(per_utterance=True, streams=streams, max_frames=int(max_frames), **parameters)
