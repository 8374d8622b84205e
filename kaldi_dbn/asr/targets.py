"""Frame targets, in the files that the trainer and `nnet-forward` read."""

import numpy as np
from numpy.typing import NDArray

from kaldi_dbn.asr.phones import NUM_STATES
from kaldi_dbn.io.hard_posteriors import write_hard_posteriors
from kaldi_dbn.io.objects import ObjectWriter
from kaldi_dbn.io.streams import open_output

type States = NDArray[np.int32]


def write_targets(stem: str, alignments: dict[str, States]) -> None:
    """Write posteriors to `stem.ark`, and the frames per state to `stem.counts`."""
    write_hard_posteriors(f"{stem}.ark", alignments)
    # One more than was seen, since nnet-forward rules out a state whose prior is zero.
    counts = 1 + np.bincount(np.concatenate(list(alignments.values())), minlength=NUM_STATES)
    with open_output(f"{stem}.counts") as output:
        ObjectWriter(output, binary=False).vector(counts)
