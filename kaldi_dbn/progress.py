"""How far a long job has come. The loops report it, and whoever wants to show it listens."""

from collections.abc import Callable

type Share = Callable[[], float | None]


class Progress:
    def __init__(self) -> None:
        self.listener: Callable[[float, float | None], None] | None = None
        self.share_done: Share = lambda: None

    def follow(self, share_done: Share) -> None:
        """Name a function that says how much of the input has been read, or None where that is unknown."""
        self.share_done = share_done

    def report(self, frames: float, loss: float | None = None) -> None:
        """Give the frames done so far, and their average loss."""
        if self.listener:
            self.listener(frames, loss)


progress = Progress()
