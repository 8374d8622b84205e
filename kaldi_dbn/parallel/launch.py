"""Starting an MPI job on this host, and seeing it to its end. This process is no rank, and loads no MPI."""

import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.parallel.lifeline import welcome

START_SECONDS, END_SECONDS = 60, 3
SHOWN_OUTPUT_BYTES = 1000
RANK_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); from kaldi_dbn.parallel.lifeline import lifeline; "
    "lifeline.attach(sys.argv[2]); import kaldi_dbn.__main__"
)
# Otherwise Open MPI 4 and 5 refuse what one process may do: to run as root, and on any number of cores.
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
CREDENTIALS = struct.Struct("iII")


@dataclass
class Rank:
    pid: int
    said: bytes = b""

    def fact(self, name: str) -> Any:
        return next((facts[name] for facts in map(json.loads, self.said.splitlines()) if name in facts), None)

    def __str__(self) -> str:
        return f"{self.fact('name') or 'A rank that was starting'} (process {self.pid})"


def run_job(arguments: list[str], ranks: int, timeout: float) -> int:
    """Run `kaldi-dbn ARGUMENTS` in each rank. Return the status of the first to fail, which has said why."""
    files = _inherited_files()
    with ExitStack() as stack:
        door = stack.enter_context(socket.socket(socket.AF_UNIX))
        door.bind("")  # Linux picks a name, which needs no file
        door.listen(ranks)
        root, address = str(Path(__file__).parents[2]), door.getsockname()[1:].decode()
        placing = ["--host", "localhost", "--bind-to", "none", "-n", str(ranks)]
        mpiexec = subprocess.Popen(
            [find_mpiexec(), *placing, sys.executable, "-P", "-c", RANK_PROGRAM, root, address],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[fd for fd in files if fd > 2],  # so that MPICH gives its ranks other numbers
            env=OPEN_MPI_SETTINGS | os.environ,
            start_new_session=True,  # Ctrl-C is for this process alone
        )
        supervisor = Supervisor(mpiexec, door, arguments, files)
        stack.callback(supervisor.end_all)
        return supervisor.watch(ranks, max(timeout, START_SECONDS))


class Supervisor:
    def __init__(
        self, mpiexec: subprocess.Popen[bytes], door: socket.socket, arguments: list[str], files: list[int]
    ) -> None:
        self._mpiexec, self._door, self._arguments, self._files = mpiexec, door, arguments, files
        self._alive: dict[socket.socket, Rank] = {}
        self._admitted = 0

    def watch(self, ranks: int, patience: float) -> int:
        assert self._mpiexec.stdout
        output, said, deadline = self._mpiexec.stdout.fileno(), b"", time.monotonic() + patience
        while self._alive or self._admitted < ranks:
            time_left = max(0, deadline - time.monotonic()) if self._admitted < ranks else None
            sources = [self._door.fileno(), output, *(connection.fileno() for connection in self._alive)]
            ready = select.select(sources, [], [], time_left)[0]
            if not ready:
                raise KaldiError(
                    f"Only {self._admitted} of {ranks} ranks had started after {patience:g} seconds"
                )
            ended = self._hear(ready)
            if failed := [rank for rank in ended if rank.fact("status")]:
                return int(failed[0].fact("status"))
            died = [rank for rank in ended if rank.fact("status") is None]
            # mpiexec kills the others when a rank fails, and their ends may be heard before its own.
            if died and not any(rank.fact("status") for rank in self._alive.values()):
                raise KaldiError(f"{' or '.join(map(str, died))} died, so the job was stopped")
            if self._door.fileno() in ready:
                self._admit()
            elif ready == [output]:
                if not (more := os.read(output, 1 << 16)):
                    raise KaldiError(f"mpiexec ended before the job did: {said.decode(errors='replace')}")
                said = (said + more)[-SHOWN_OUTPUT_BYTES:]
        return 0

    def end_all(self) -> None:
        """Ask first, so that the leader can remove a half-written model and mpiexec its shared memory."""
        self._signal_ranks(signal.SIGTERM)
        self._signal_ranks(signal.SIGCONT)
        self._door.close()
        with suppress(subprocess.TimeoutExpired):
            self._mpiexec.communicate(timeout=END_SECONDS)
        self._signal_ranks(signal.SIGKILL)
        if self._mpiexec.returncode is None:
            os.killpg(self._mpiexec.pid, signal.SIGKILL)
            self._mpiexec.wait()

    def _admit(self) -> None:
        connection, _ = self._door.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        pid, user, _ = CREDENTIALS.unpack(credentials)
        if user != os.geteuid():  # anyone on the host can knock, and the files are ours
            connection.close()
            return
        self._alive[connection] = Rank(pid)
        self._admitted += 1
        with suppress(ConnectionError):  # reported as a death
            welcome(connection, self._arguments, self._files)

    def _hear(self, ready: list[int]) -> list[Rank]:
        """Return the ranks that have ended."""
        ended = []
        for connection in [each for each in self._alive if each.fileno() in ready]:
            more = b""
            with suppress(ConnectionError):
                more = connection.recv(1 << 16)
            self._alive[connection].said += more
            if not more:
                ended.append(self._alive.pop(connection))
                connection.close()
        return ended

    def _signal_ranks(self, number: int) -> None:
        """A rank's process number is its own for as long as its socket is open."""
        while ready := select.select([each.fileno() for each in self._alive], [], [], 0)[0]:
            self._hear(ready)
        for rank in self._alive.values():
            with suppress(ProcessLookupError):
                os.kill(rank.pid, number)


def find_mpiexec() -> str:
    """mpi4py prefers the library in Python's own environment, and a job needs that library's launcher."""
    if found := shutil.which("mpiexec", path=os.pathsep.join([f"{sys.prefix}/bin", *os.get_exec_path()])):
        return found
    raise KaldiError("--num-workers needs mpiexec, which is not on PATH; `pip install mpich` provides one")


def _inherited_files() -> list[int]:
    files = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # that of the listing itself
            if os.get_inheritable(fd):
                files.append(fd)
    return files
