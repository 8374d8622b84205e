"""Threads of our own, as many as BLAS would use.

BLAS's own stay unused. Each waits for all the others, which makes them several times slower than one thread
as soon as another process wants a core.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


class Threads:
    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController  # Tools that only handle models load this module too.

        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self.count: int = max((library.num_threads for library in self._libraries), default=1)

    @contextmanager
    def blas_alone(self) -> Iterator[None]:
        """Keep BLAS to the thread that calls it."""
        self._set_blas_threads(1)
        try:
            yield
        finally:
            self._set_blas_threads(self.count)

    def share[Part](self, work: Callable[[Part], None], parts: Sequence[Part]) -> None:
        """Call `work` on each part. The first stays with this thread."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(self.count) as pool:
            others = pool.map(work, parts[1:])
            work(parts[0])
            list(others)

    def _set_blas_threads(self, count: int) -> None:
        for library in self._libraries:
            library.set_num_threads(count)
