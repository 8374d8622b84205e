"""Threads that share out a kernel's tasks. They stay in compiled code, so none waits for Python's lock."""

import ctypes
import threading
from array import array
from functools import cache
from typing import Any

from kaldi_dbn.backend.native import target

SPINS = 2000  # about a millisecond: waking a thread takes as long as many a product
SEMAPHORE_BYTES = 64
# The board's fields.
START, DONE = 0, SEMAPHORE_BYTES
JOB, NEXT_TASK, NEXT_SEAT = range(2 * SEMAPHORE_BYTES, 2 * SEMAPHORE_BYTES + 24, 8)


class Crew:
    """Each thread takes the next task that is left, so one that gets no core holds nobody up."""

    def __init__(self) -> None:
        addresses, libc = target.load(target.host(), "crew", None, _write), ctypes.CDLL(None)
        self._lead = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(addresses("lead"))
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_int64)(addresses("serve"))
        libc.malloc.restype = ctypes.c_void_p
        self._board = libc.malloc(NEXT_SEAT + 8)  # never freed, since the threads never end
        for semaphore in START, DONE:
            libc.sem_init(ctypes.c_void_p(self._board + semaphore), 0, 0)
        self._helpers, self._lock = 0, threading.Lock()

    def run(
        self, kernel: int, arguments: list[int], tasks: int, threads: int, scratch: int = 0, size: int = 0
    ) -> None:
        """Do the tasks, each with `size` bytes of `scratch` to itself."""
        job = array("q", [kernel, tasks, threads - 1, scratch, size, *arguments])
        with self._lock:
            while self._helpers < threads - 1:
                threading.Thread(target=self._serve, args=[self._board], name="crew", daemon=True).start()
                self._helpers += 1
            self._lead(self._board, job.buffer_info()[0])


crew = cache(Crew)


def _write() -> Any:
    import numpy as np
    from llvmlite import ir

    from kaldi_dbn.backend.native.code import INT32, INT64, Code
    from kaldi_dbn.backend.native.lanes import Lanes, intrinsic

    def libc(code: Code, name: str, *addresses: Lanes) -> Lanes:
        return Lanes(
            code.builder, intrinsic(code.builder, name, INT32, *map(code.pointer, addresses)), np.int32
        )

    def wait(code: Code, semaphore: Lanes) -> None:
        spins = code.variable(code.number(0))
        for _ in code.repeat(lambda: libc(code, "sem_trywait", semaphore) != 0):
            spins.set(spins.get() + 1)
            for is_patient in code.cases(spins.get() < SPINS):
                if is_patient:
                    libc(code, "sched_yield")
                else:
                    for is_woken in code.cases(libc(code, "sem_wait", semaphore) == 0):
                        if is_woken:
                            libc(code, "sem_post", semaphore)

    def work(code: Code, board: Lanes) -> None:
        def claim(field: int) -> Lanes:
            counter = code.pointer(board + field)
            return Lanes(
                code.builder, code.builder.atomic_rmw("add", counter, INT64(1), "monotonic"), np.int64
            )

        job = code.load(board + JOB, np.int64)
        kernel, tasks, _, scratch, size = (code.load(job + 8 * i, np.int64) for i in range(5))
        function = code.builder.inttoptr(
            kernel.value, ir.FunctionType(ir.VoidType(), [INT64] * 3).as_pointer()
        )
        scratch, task = scratch + claim(NEXT_SEAT) * size, code.variable(claim(NEXT_TASK))
        for _ in code.repeat(lambda: task.get() < tasks):
            code.builder.call(function, [(job + 40).value, task.get().value, scratch.value])
            task.set(claim(NEXT_TASK))

    module = ir.Module()
    serve = Code(Code.start_function(module, "serve", 1))
    (board,) = serve.parameters()
    for _ in serve.repeat(lambda: board != 0):
        wait(serve, board + START)
        work(serve, board)
        libc(serve, "sem_post", board + DONE)
    serve.builder.ret_void()

    lead = Code(Code.start_function(module, "lead", 2))
    board, job = lead.parameters()
    for field, value in (JOB, job), (NEXT_TASK, lead.number(0)), (NEXT_SEAT, lead.number(0)):
        lead.store(board + field, value)
    helpers = lead.load(job + 16, np.int64)
    for _ in lead.range(0, helpers):
        libc(lead, "sem_post", board + START)
    work(lead, board)
    for _ in lead.range(0, helpers):  # A call that no helper has answered yet is taken back.
        for was_answered in lead.cases(libc(lead, "sem_trywait", board + START) != 0):
            if was_answered:
                wait(lead, board + DONE)
    lead.builder.ret_void()
    return module
