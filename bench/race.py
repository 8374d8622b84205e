"""Whole processes: Kaldi's tools and ours on the same command lines."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

import click
from floors import Floors
from workloads import OURS, WORKLOADS, Workshop, benchmark, compared, print_heading, print_row, ratio


def print_race(shop: Workshop, lines: Mapping[str, list[str]], options: Sequence[str] = ()) -> None:
    """Kaldi runs once. Of our two runs the faster counts, so that compiling the kernels does not."""
    floors, ratios = Floors(shop.use_gpu), []
    print(f"\n{shop.frames:,} synthetic frames on {floors.rates}.")
    print_heading("Workload", "Kaldi, s", "kaldi_dbn, s", "Ratio", "Losses", *Floors.TITLES)
    for name, line in lines.items():
        theirs, ours = shop.time(shop.kaldi, line), shop.time(OURS, line, *options, runs=2)
        losses = "" if line[0] == "nnet-forward" else f"{theirs.loss:.4g}, {ours.loss:.4g}"
        print_row(name, *compared(theirs.seconds, ours.seconds), losses, *floors.cells(shop, line))
        ratios.append(theirs.seconds / ours.seconds)
    print_row("Geometric mean", "", "", ratio(geometric_mean(ratios), 1), *[""] * 5)


@benchmark
@click.option("--option", "options", multiple=True, help="For our tools alone: --option=--precision=fp32.")
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
def main(shop: Workshop, options: tuple[str, ...], names: tuple[str, ...]) -> None:
    """Time the named workloads, or all of them."""
    print_race(shop, {name: WORKLOADS[name](shop) for name in names or WORKLOADS}, options)


if __name__ == "__main__":
    main()
