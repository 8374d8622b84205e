"""Letting the host run past a kernel that is being compiled, to find and start the next ones."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any


class Backlog:
    """Calls to the driver, which keep their order. With a warm kernel cache, none ever waits here."""

    def __init__(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()

    def call(self, function: Callable[..., object], *arguments: Any, is_ready: bool = True) -> None:
        if self._calls or not is_ready:
            self._calls.append(partial(function, *arguments))
        else:
            function(*arguments)

    def catch_up(self) -> None:
        while self._calls:
            self._calls.popleft()()

    def discard(self) -> None:
        self._calls.clear()
