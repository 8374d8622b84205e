"""The crew's compiled side: `lead(board, job)` returns when the job is done, and `serve(board)` never."""

from typing import Any

import numpy as np
from llvmlite import ir

from kaldi_dbn.backend.native.code import Code
from kaldi_dbn.backend.native.jobs import Board, Job
from kaldi_dbn.backend.native.lanes import INT32, INT64, Lanes, intrinsic

SPINS = 2000  # about a millisecond, since waking a thread takes as long as many a product
KERNEL = ir.FunctionType(ir.VoidType(), [INT64] * 3).as_pointer()


def crew_module() -> Any:
    module = ir.Module()
    Member(Code.start_function(module, "lead", 2)).lead()
    Member(Code.start_function(module, "serve", 1)).serve()
    return module


class Member(Code):
    def lead(self) -> None:
        board, job = self.parameters()
        self.store(board + Board.JOB, job)
        for counter in Board.NEXT_TASK, Board.NEXT_SEAT:
            self.store(board + counter, self.number(0))
        helpers = self._read(job).helpers
        for _ in self.range(0, helpers):
            self._libc("sem_post", board + Board.START)
        self._work(board)
        for _ in self.range(0, helpers):  # A call that no helper has answered yet is taken back.
            with self.builder.if_then((self._libc("sem_trywait", board + Board.START) != 0).value):
                self._wait(board + Board.DONE)
        self.builder.ret_void()

    def serve(self) -> None:
        (board,) = self.parameters()
        for _ in self.repeat(lambda: self.number(True, bool)):
            self._wait(board + Board.START)
            self._work(board)
            self._libc("sem_post", board + Board.DONE)
        self.builder.ret_void()

    def _work(self, board: Lanes) -> None:
        address = self.load(board + Board.JOB, np.int64)
        job, arguments = self._read(address), address + 8 * len(Job._fields)
        kernel = self.builder.inttoptr(job.kernel.value, KERNEL)
        scratch = job.scratch + self._claim(board + Board.NEXT_SEAT) * job.scratch_bytes
        task = self.variable(self._claim(board + Board.NEXT_TASK))
        for _ in self.repeat(lambda: task.get() < job.tasks):
            self.builder.call(kernel, [arguments.value, task.get().value, scratch.value])
            task.set(self._claim(board + Board.NEXT_TASK))

    def _wait(self, semaphore: Lanes) -> None:
        """Spin, though behind any thread that wants the core, and then sleep."""
        spins, failure = self.variable(self.number(0)), self.variable(self._libc("sem_trywait", semaphore))
        for _ in self.repeat(lambda: failure.get() != 0):
            spins.set(spins.get() + 1)
            self._libc("sched_yield")
            for is_patient in self.cases(spins.get() < SPINS):
                failure.set(self._libc("sem_trywait" if is_patient else "sem_wait", semaphore))

    def _read(self, job: Lanes) -> Job:
        return Job(*(self.load(job + 8 * i, np.int64) for i in range(len(Job._fields))))

    def _claim(self, counter: Lanes) -> Lanes:
        before = self.builder.atomic_rmw("add", self.pointer(counter), INT64(1), "monotonic")
        return Lanes(self.builder, before, np.int64)

    def _libc(self, name: str, *addresses: Lanes) -> Any:
        status = intrinsic(self.builder, name, INT32, *map(self.pointer, addresses))
        return Lanes(self.builder, status, np.int32)
