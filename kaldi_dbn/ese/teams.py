"""How the CUDA engine shares a layer out among the blocks of a team."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kaldi_dbn.backend.cuda.tiling import Card
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.ese.model import GATES
from kaldi_dbn.ese.program import Cells, Product

THREADS, LANES, SEGMENT_LENGTH = 1024, 4, 16  # as in kernels/ese_product.cuh
BANKS = 64 // LANES  # padding may read as many columns of a vector, however short that is
USEFUL_TEAM = 32  # more blocks would only wait for each other


class Team(NamedTuple):
    size: int
    shared_bytes: int  # for each block


def lstm_team(card: Card, lstm: Cells, input_dim: int, num_teams: int) -> Team:
    cells, outputs = len(lstm.peepholes), len(lstm.projection.rows)

    def shared_bytes(size: int) -> int:
        gates = (_most_segments(product, size, GATES) for product in (lstm.from_input, lstm.from_output))
        segments = max(*gates, _most_segments(lstm.projection, size))
        states = -(-cells // size) * (8 * GATES + 4)
        return LANES * (states + 2 * (input_dim + outputs + cells + BANKS) + 4 * segments)

    entry_bytes = sum(
        product.entries.nbytes for product in (lstm.from_input, lstm.from_output, lstm.projection)
    )
    wanted = min(USEFUL_TEAM, card.multiprocessors // num_teams)
    return _smallest_team(card, wanted, min(cells, outputs), shared_bytes, entry_bytes)


def affine_team(card: Card, product: Product, input_dim: int) -> Team:
    def shared_bytes(size: int) -> int:
        return LANES * (2 * (input_dim + BANKS) + 4 * _most_segments(product, size))

    return _smallest_team(card, 1, len(product.rows), shared_bytes, product.entries.nbytes)


def _smallest_team(
    card: Card, least: int, most: int, shared_bytes: Callable[[int], int], entry_bytes: int
) -> Team:
    """Grow the team until the entries fit its L1 caches, which have what shared memory leaves over."""
    most = min(most, card.multiprocessors)
    for size in range(max(1, min(least, most)), most + 1):
        team = Team(size, shared_bytes(size))
        if team.shared_bytes + entry_bytes / size <= 3 / 4 * card.shared_bytes:
            return team
    if team.shared_bytes > card.shared_bytes:
        raise KaldiError(
            f"A layer needs {team.shared_bytes >> 10} KB of shared memory in each block, but this GPU has "
            f"{card.shared_bytes >> 10} KB. Prune it further, or set --use-gpu=no"
        )
    return team


def _most_segments(product: Product, team_size: int, rows_together: int = 1) -> int:
    bounds = len(product.rows) // rows_together * np.arange(team_size + 1) // team_size * rows_together
    return int(np.diff(np.append(0, product.rows[:, 1])[bounds]).max())
