"""The operations for recurrent networks. They load Numba, which no other network has to wait for."""

from collections.abc import Sequence

from kaldi_dbn.backend.numpy.products import NumpyProducts
from kaldi_dbn.backend.recurrence import Lstm, LstmErrors, Rnn, RnnErrors, Streams


class NumpyRecurrence(NumpyProducts):
    def lstm_forward(self, streams: Streams, directions: Sequence[Lstm]) -> None:
        from kaldi_dbn.backend.numpy import walks

        for lstm in directions:
            walks.lstm_forward(walks.Batch(streams, lstm.outputs, self), lstm, len(directions) == 1)

    def lstm_backward(self, streams: Streams, directions: Sequence[tuple[Lstm, LstmErrors]]) -> None:
        from kaldi_dbn.backend.numpy import walks

        for lstm, errors in directions:
            walks.lstm_backward(walks.Batch(streams, lstm.outputs, self), lstm, errors)

    def rnn_forward(self, streams: Streams, rnn: Rnn) -> None:
        from kaldi_dbn.backend.numpy import walks

        walks.rnn_forward(walks.Batch(streams, rnn.outputs, self), rnn)

    def rnn_backward(self, streams: Streams, rnn: Rnn, errors: RnnErrors) -> None:
        from kaldi_dbn.backend.numpy import walks

        walks.rnn_backward(walks.Batch(streams, rnn.outputs, self), rnn, errors)
