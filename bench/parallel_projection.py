"""A projection for several GPUs, from parts that one GPU and one host can measure.

    mpiexec -n 5 python bench/parallel_projection.py

It holds for a long pass, in which blocks have their full length, and for links as fast as this host's memory.
"""

import sys
import time
import timeit
from itertools import pairwise

import numpy as np
from mpi4py import MPI
from steps import Shape, step_microseconds
from workloads import Workshop, benchmark, print_heading, print_row, ratio

from kaldi_dbn.backend.choose import start_backend
from kaldi_dbn.backend.protocol import Backend
from kaldi_dbn.data.utterances import Labels, Tally, usable_features
from kaldi_dbn.io.tables import MATRIX, POSTERIOR, TableLookup, TableReader
from kaldi_dbn.parallel.bmuf import BlockMomentum
from kaldi_dbn.parallel.pace import LONGEST_BLOCK
from kaldi_dbn.parallel.post import Kind, Post
from kaldi_dbn.parallel.server import ServerLink, serve
from kaldi_dbn.parallel.shares import Dealer
from kaldi_dbn.parallel.world import LEADER, World
from kaldi_dbn.weights.mirror import Mirror
from kaldi_dbn.weights.store import WeightStore

SHAPES = Shape((440, *[1024] * 6, 1943), 256), Shape((440, *[2048] * 6, 8876), 256)
GPUS = 2, 4, 8, 16, 32, 64
ROUNDS = 3
WORKERS = MPI.COMM_WORLD.size - 1


def round_seconds(shape: Shape, link_class: type[ServerLink | BlockMomentum]) -> float:
    """Return, in the leader, the time in which workers that do nothing else make one exchange each."""
    post = Post(World(60), 60)
    if post.world.rank == LEADER:
        if link_class is ServerLink:
            serve(post, np.frombuffer(post.inbox.get().body, np.float32))
        seconds = np.mean([post.inbox.get().read() for _ in range(WORKERS)])
    else:
        size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(shape.widths))
        link, stamps = link_class(post, np.ones(size, np.float32)), []
        for _ in range(ROUNDS + 2):
            link.exchange(boldness=1)
            stamps.append(time.perf_counter())
        link.leave()
        post.tell_leader(Kind.REPORT, seconds := (stamps[-1] - stamps[1]) / ROUNDS)
    post.close()
    return seconds


def worker_seconds(ops: Backend, shape: Shape) -> tuple[float, float]:
    """Return what an exchange takes of the device's time, and of the worker's host besides."""
    store, rule = WeightStore(ops, ops.fastest_operand), ops.zeros(1, 8)
    matrices = [store.matrix(np.ones(dims[::-1], np.float32), rule) for dims in pairwise(shape.widths)]
    store.place()
    mirror = Mirror(ops, matrices)
    other = mirror.values.copy()
    pause = min(timeit.repeat(lambda: (mirror.add_to_weights(), mirror.capture()), number=1, repeat=3))
    return pause, 2 * min(timeit.repeat(lambda: np.subtract(mirror.values, other, other), number=1, repeat=2))


def reading_speed(shop: Workshop) -> float:
    """Return the frames per second that the leader reads from archives, checks, deals and packs."""
    shop.run(["sh", "-c", f"{shop.targets(1943)[4:-1]} >posteriors"])
    started, tally = time.perf_counter(), Tally()
    with (
        TableReader(f"ark:{shop.folder}/feats.ark", MATRIX) as reader,
        TableLookup(f"ark:{shop.folder}/posteriors", POSTERIOR) as targets,
    ):
        utterances = Labels(targets, 1943, [], 5).pair(usable_features(reader, 40, 10**6, tally), tally)
        dealer, waiting = Dealer([utterances], WORKERS, 256), [*range(WORKERS)]
        for worker in waiting:
            parcel = dealer.next_parcel(worker, 32768)
            parcel.encode()
            if not parcel.ends_pass:
                waiting.append(worker)
    return shop.frames / (time.perf_counter() - started)


def periods(block: float, pause: float, host: float, push: float, reduced: float) -> dict[str, list[float]]:
    """Return the seconds per block for each count of GPUs. Half a block hides an exchange."""

    def period(exchange: float) -> float:
        return pause + max(block, block / 2 + host + exchange)

    per_share = reduced / (1 - 1 / WORKERS)  # an all-reduce among n moves (n - 1) / n of the weights each way
    return {
        "server": [max(period(push), gpus * push) for gpus in GPUS],
        "bmuf": [period(per_share * (1 - 1 / gpus)) for gpus in GPUS],
    }


def project(shop: Workshop) -> None:
    ops, reading, projections = start_backend(shop.use_gpu)(), reading_speed(shop), []
    print(f"The leader reads {int(reading)} frames/s")
    parts = "Device's pause", "Worker's host", "Server per push", f"All-reduce among {WORKERS}"
    print_heading("Model", "Step, us", *(f"{part}, ms" for part in parts))
    steps_us = [step_microseconds(WeightStore(ops, ops.fastest_operand), shape) for shape in SHAPES]
    for shape, step_us, (served, reduced) in zip(SHAPES, steps_us, ROUND_SECONDS, strict=True):
        times, block = (*worker_seconds(ops, shape), served / WORKERS, reduced), LONGEST_BLOCK * step_us / 1e6
        print_row(shape, f"{step_us:.1f}", *(f"{1e3 * each:.1f}" for each in times))
        for sync, each in periods(block, *times).items():
            gains = [ratio(gpus * block, period) for gpus, period in zip(GPUS, each, strict=True)]
            projections.append([shape, sync, *gains, ratio(reading * step_us / 1e6, shape.minibatch)])
    print_heading("Projected speed-up", "Method", *(f"{gpus} GPUs" for gpus in GPUS), "Reading allows")
    for row in projections:
        print_row(*row)


if __name__ == "__main__":
    if WORKERS < 2:
        sys.exit(__doc__)
    ROUND_SECONDS = [[round_seconds(shape, each) for each in (ServerLink, BlockMomentum)] for shape in SHAPES]
    is_leader = MPI.COMM_WORLD.rank == LEADER
    MPI.Finalize()
    if is_leader:
        benchmark(project)()
