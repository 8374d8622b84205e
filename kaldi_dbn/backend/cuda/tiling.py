"""Choosing how a matrix product is spread over a card, from its shape and the card's properties alone."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

PANEL_BYTES = 128
STATIC_SHARED_BYTES = 1024  # the barriers, and the gap that aligns the ring after them


class Card(NamedTuple):
    generation: int  # compute capability times ten
    multiprocessors: int
    shared_bytes: int  # the most that one block may have


class Layout(NamedTuple):
    """How the operands are stored: with the summed index down their rows or not, and in aligned rows."""

    item_bytes: int
    a_depth_in_rows: bool
    b_depth_in_rows: bool
    aligned: bool = True

    def is_copied_in_bulk(self, card: Card) -> bool:
        return self.aligned and card.generation == 90

    def suits_warp_groups(self, card: Card) -> bool:
        return self.is_copied_in_bulk(card) and self.item_bytes == 2


class Tiling(NamedTuple):
    """A block's tile of the output, the bytes of depth that it loads at once, and its warps and stages.

    It pays only if there are `least_load` blocks for each multiprocessor.
    """

    rows: int
    cols: int
    depth_bytes: int
    warps_m: int
    warps_n: int
    warps_k: int
    stages: int
    least_load: float
    splits: int = 1  # blocks of a cluster, which share a tile's depth

    @property
    def threads(self) -> int:
        return 32 * self.warps_m * self.warps_n * self.warps_k

    @property
    def shared_bytes(self) -> int:
        """The size of the ring in gemm.cuh, or of the sums that later take its place."""
        ring = self.stages * (self.rows + self.cols) * self.depth_bytes
        return max(ring, 4 * self.warps_k * self.rows * (self.cols + 8))

    def blocks(self, rows: int, cols: int) -> int:
        return -(-rows // self.rows) * -(-cols // self.cols) * self.splits

    def traffic(self, card: Card, rows: int, cols: int, depth_bytes: int) -> int:
        """Return the bytes that the busiest multiprocessor loads, or could while its cluster meets."""
        turns = -(-self.blocks(rows, cols) // card.multiprocessors)
        meeting = MEETING_BYTES * self.rows * self.cols if self.splits > 1 else 0
        return turns * (self.rows + self.cols) * depth_bytes // self.splits + meeting

    def boxes(self, layout: Layout) -> list[tuple[int, int]]:
        """Return the rows and columns of one panel of each operand's `Tile`."""
        depth, widest = self.depth_bytes // layout.item_bytes, PANEL_BYTES // layout.item_bytes
        sides = (self.rows, layout.a_depth_in_rows), (self.cols, layout.b_depth_in_rows)
        return [
            (depth, min(size, widest)) if in_rows else (size, min(depth, widest)) for size, in_rows in sides
        ]

    def constants(self, card: Card, layout: Layout) -> dict[str, int]:
        return {
            "TILE_M": self.rows,
            "TILE_N": self.cols,
            "TILE_K": self.depth_bytes // layout.item_bytes,
            "WARPS_M": self.warps_m,
            "WARPS_N": self.warps_n,
            "WARPS_K": self.warps_k,
            "STAGES": self.stages,
            "SPLITS": self.splits,
            "BULK": layout.is_copied_in_bulk(card),
        } | {name.upper(): value for name, value in layout._asdict().items()}


# Each list goes from small tiles to large, and two blocks of any of them fit on one Hopper multiprocessor.
# They are the winners of sweeps on an H100 and an H200. Gradients are shallow: their depth is the minibatch.
DEEP = (Tiling(16, 32, 512, 1, 1, 8, 4, 0), Tiling(32, 32, 512, 1, 1, 4, 3, 0.8))
SHALLOW = (Tiling(32, 32, 256, 1, 1, 4, 3, 0), Tiling(32, 64, 256, 1, 2, 4, 4, 0.8))
BY_WARPS = (
    Tiling(32, 64, 256, 1, 1, 4, 4, 1.5),
    Tiling(64, 64, 128, 2, 2, 1, 4, 3),
    Tiling(128, 128, 128, 2, 4, 1, 3, 1.8),
)
BY_WARP_GROUPS = (
    Tiling(64, 64, 128, 4, 1, 1, 4, 1.5),
    Tiling(64, 128, 128, 4, 2, 1, 3, 1.8),
    Tiling(128, 128, 128, 8, 1, 1, 3, 1.8),
)
# A long ring pays while all blocks are resident at once.
FOR_OUTPUTS = (
    Tiling(64, 64, 256, 4, 1, 2, 3, 0.8),
    Tiling(64, 64, 128, 4, 1, 2, 7, 1.5),
    BY_WARP_GROUPS[0]._replace(least_load=2),
    *BY_WARP_GROUPS[1:],
)
# Errors go down beside the updates, which use the multiprocessors that larger tiles leave idle.
BESIDE_UPDATES = (FOR_OUTPUTS[0]._replace(least_load=0.45), *BY_WARP_GROUPS)
FOR_UPDATES = (Tiling(64, 64, 128, 4, 1, 2, 2, 0.8), *BY_WARP_GROUPS)
BY_CLUSTERS = (
    *(Tiling(64, 64, 128, 4, 1, 1, 4, 0, splits) for splits in (2, 4, 8)),
    Tiling(128, 128, 128, 8, 2, 1, 3, 0, 4),
)
MEETING_BYTES = 40  # for each output of a tile: what could be loaded while a cluster's blocks meet


@cache
def tilings_for(card: Card, layout: Layout) -> Sequence[Tiling]:
    """Return those that suit the card, with fewer stages where its shared memory calls for that."""
    by_groups: tuple[Tiling, ...]
    if layout.a_depth_in_rows:
        small, by_groups = SHALLOW, FOR_UPDATES
    else:
        small, by_groups = DEEP, BESIDE_UPDATES if layout.b_depth_in_rows else FOR_OUTPUTS
    large = by_groups if layout.suits_warp_groups(card) else BY_WARPS
    room, fitting = card.shared_bytes - STATIC_SHARED_BYTES, []
    for tiling in (*small, *large):
        shorter = (tiling._replace(stages=stages) for stages in range(tiling.stages, 1, -1))
        fitting += [option for option in shorter if option.shared_bytes <= room][:1]
    return fitting


@cache
def choose_tiling(
    card: Card, layout: Layout, rows: int, cols: int, may_split_depth: bool, depth: int
) -> Tiling:
    """Clusters divide the depth where that saves more traffic than their meeting costs."""
    best = _largest_tiling(card, layout, rows, cols, may_split_depth)
    if may_split_depth and layout.suits_warp_groups(card) and not layout.a_depth_in_rows:
        in_one_wave = (each for each in BY_CLUSTERS if each.blocks(rows, cols) <= card.multiprocessors)
        return min(
            (best, *in_one_wave), key=lambda each: each.traffic(card, rows, cols, depth * layout.item_bytes)
        )
    return best


def _largest_tiling(card: Card, layout: Layout, rows: int, cols: int, may_split_depth: bool) -> Tiling:
    """Return the largest tiling that keeps the card busy and is not mostly empty."""
    first, *others = (each for each in tilings_for(card, layout) if may_split_depth or each.warps_k == 1)
    for tiling in reversed(others):
        is_filled = 2 * rows > tiling.rows and 2 * cols > tiling.cols
        if is_filled and tiling.blocks(rows, cols) >= tiling.least_load * card.multiprocessors:
            return tiling
    return first
