"""How the trainers scale over a CPU's cores: workers of one thread each, beside one process with as many."""

import os
import re

import click
from workloads import OURS, WORKLOADS, Workshop, benchmark, print_heading, print_row, ratio


def speed(shop: Workshop, name: str, cores: int, sync: str | None, utterances: int) -> tuple[float, float]:
    """Return the frames per second that the tool reports, and the seconds of its whole process."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1" if sync else str(cores)
    shop.features = shop.some_features(slice(0, utterances))
    options = [f"--num-workers={cores}", f"--sync={sync}"] if sync else []
    timing = shop.time(OURS, WORKLOADS[name](shop), *options)
    return float(re.findall(r"processing (\S+) frames", timing.log)[-1]), timing.seconds


@benchmark
@click.option("--cores", "counts", type=int, multiple=True, default=[4, 8])
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(WORKLOADS)))
def main(shop: Workshop, counts: tuple[int, ...], names: tuple[str, ...]) -> None:
    """Time the named workloads. The largest count of cores gets the corpus, and the others their share."""
    per_core = len(shop.lengths) // max(counts)
    print_heading("Workload", "Cores", "Used as", "Frames", "Frames/s", "Speed-up", "Whole process, s")
    for name in names:
        speed(shop, name, 1, None, utterances=6)  # compiles the kernels
        ways = [(1, None), *((cores, sync) for sync in ("server", "bmuf", None) for cores in counts)]
        for cores, sync in ways:
            rate, seconds = speed(shop, name, cores, sync, cores * per_core)
            if cores == 1 and not sync:
                alone = rate
            frames, use = shop.lengths[: cores * per_core].sum(), f"workers, {sync}" if sync else "threads"
            print_row(name, cores, use, frames, int(rate), ratio(rate, alone), f"{seconds:.1f}")


if __name__ == "__main__":
    main()
