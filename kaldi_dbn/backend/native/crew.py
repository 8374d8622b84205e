"""Threads that share out a kernel's tasks. They stay in compiled code, so none waits for Python's lock."""

import ctypes
import os
import threading
from array import array
from functools import cache
from typing import Any

from kaldi_dbn.backend.native.jobs import Board
from kaldi_dbn.backend.native.target import host, load


class Crew:
    """Each thread takes the next task that is left, so one that starts late holds nobody up."""

    def __init__(self) -> None:
        (lead, serve), libc = load(host(), "crew", None, _write, "lead", "serve"), ctypes.CDLL(None)
        self._lead = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(lead)
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_int64)(serve)
        libc.malloc.restype = ctypes.c_void_p
        self._board = libc.malloc(Board.END)  # never freed, since the threads never end
        for semaphore in Board.START, Board.DONE:
            libc.sem_init(ctypes.c_void_p(self._board + semaphore), 0, 0)
        self._helpers, self._lock = 0, threading.Lock()

    def run(self, helpers: int, job: "array[int]") -> None:
        """Do a `Job`, whose kernel's arguments follow it."""
        with self._lock:
            while self._helpers < helpers:
                threading.Thread(target=self._serve, args=[self._board], name="crew", daemon=True).start()
                self._helpers += 1
            self._lead(self._board, job.buffer_info()[0])


crew = cache(Crew)
os.register_at_fork(after_in_child=crew.cache_clear)  # threads do not survive a fork


def _write() -> Any:
    from kaldi_dbn.backend.native.sharing import crew_module

    return crew_module()
