"""Integrals over each student's ability, by a trapezoid rule that adapts and checks itself.

Every student has a grid of their own, centred on their posterior and scaled to its width, so a long
test costs no more nodes than a short one. On such smooth integrands, halving the spacing squares
the error. The gap between the even and the odd nodes therefore tells whether there are enough.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    Tile,
    cond,
    dot,
    fold_tiles,
    namespace,
    stop_gradient,
    totals,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf.factorisation._item_response._likelihood import log_joint
from jaxclf.factorisation._responses import Table

T = TypeVar("T")

SUBGRID_NODES = 16
_MOST_SUBGRIDS = 32
_MOST_ROUNDS = 60
_MEAN_ERROR, _WORST_ERROR = 1e-6, 1e-3


def _rule(subgrids: int) -> tuple[np.ndarray, np.ndarray]:
    """Each subgrid's spacing, and five integrands at its nodes z: 1, z, z^2, parity and the ends.

    More subgrids also reach further, for the sake of skewed posteriors.
    """
    count = SUBGRID_NODES * subgrids
    spacing = 2 * (6 + np.log2(subgrids)) / count
    places = np.arange(count).reshape(SUBGRID_NODES, subgrids).T
    z = (places - (count - 1) / 2) * spacing
    integrands = z**0, z, z**2, (-1) ** places, places % (count - 1) == 0
    return np.full(subgrids, spacing), np.stack(integrands, axis=2)


_SPACINGS, _INTEGRANDS = map(
    np.concatenate, zip(*map(_rule, [1, 1, 2, 4, 8, 16, _MOST_SUBGRIDS]), strict=True)
)
"""The k subgrids of a grid are numbered from k to 2k - 1."""


class Grid(NamedTuple):
    """Interleaved subgrids of 16 nodes each. Their number may grow without a change of shape."""

    centre: Array
    width: Array
    subgrids: Array

    def fold(self, add: Callable[[Array, T], T], start: T) -> T:
        """Update `start` with each subgrid."""
        return fold_tiles(
            lambda one, state: add(one.start, state), start, 2 * self.subgrids, 1, self.subgrids
        )

    def spacing(self) -> Array:
        """In widths."""
        return Tile(self.subgrids, 1).of(_SPACINGS.astype(self.width.dtype))[0]

    def integrands(self, subgrid: Any) -> Array:
        return Tile(subgrid, 1).of(_INTEGRANDS.astype(self.width.dtype))[0]

    def z(self, subgrid: Any) -> Array:
        """The nodes, in widths from the centre."""
        return Tile(subgrid, 1).of(_INTEGRANDS[..., 1].astype(self.width.dtype))[0]

    def nodes(self, subgrid: Any) -> Array:
        return self.centre[None] + self.width[None] * self.z(subgrid)[:, None]


class Posterior(NamedTuple):
    """Arrays with an entry for each student."""

    grid: Grid
    peak: Array
    sums: Array
    """`(5, students)`: `exp(log joint - peak)`, summed against each of the integrands."""
    last_joint: Array
    """The log joint on the last subgrid, which is usually the only one."""
    accurate: Array
    """One verdict for all."""

    def moments(self) -> tuple[Array, Array]:
        """The mean and the deviation, in widths from the grid's centre."""
        xp, (total, first, second) = namespace(self.sums), self.sums[:3]
        return first / total, xp.sqrt(xp.maximum(second * total - first**2, 0)) / total

    def mean(self) -> Array:
        return self.grid.centre + self.grid.width * self.moments()[0]

    def deviation(self) -> Array:
        return self.grid.width * self.moments()[1]

    def log_likelihood(self) -> Array:
        area = self.sums[0] * self.grid.width * self.grid.spacing()
        return self.peak + namespace(area).log(area / (2 * np.pi) ** 0.5)

    def shares(self, joint: Array) -> Array:
        """Each node's share of its student's posterior."""
        return namespace(joint).exp(joint - self.peak[None]) / self.sums[:1]

    def next_grid(self, subgrids: Array) -> Grid:
        """Too coarse a grid sees a spike, and one that missed sees its own edge: trust neither."""
        xp, (shift, spread) = namespace(self.sums), self.moments()
        stretch = xp.maximum(spread, xp.maximum(1, xp.abs(shift)) / 4)
        return Grid(self.mean(), self.grid.width * stretch, subgrids)


def prior(count: int, like: Array) -> Posterior:
    """The standard normal, as a place to start."""
    xp, dtype = namespace(like), like.dtype
    zeros, joint = xp.zeros(count, dtype), xp.zeros((SUBGRID_NODES, count), dtype)
    sums = xp.tile(np.array([1, 0, 1, 0, 0], dtype)[:, None], (1, count))
    return Posterior(Grid(zeros, zeros + 1, xp.int32(1)), zeros, sums, joint, xp.bool_(False))


def integrate(by_row: Table, items: Array, guess: Posterior) -> Posterior:
    """The posteriors. Starting from `guess`, move and refine the grids until they are accurate."""
    xp = namespace(items)

    def attempt(state: tuple) -> tuple:
        before, subgrids, rounds_left = state
        posterior, too_coarse, finite = _integrate_on(before.next_grid(subgrids), by_row, items)
        subgrids = xp.where(too_coarse, 2 * subgrids, subgrids)
        again = ~posterior.accurate & finite & (subgrids <= _MOST_SUBGRIDS)
        return posterior, subgrids, xp.where(again, rounds_left - 1, 0)

    start = guess, guess.grid.subgrids, np.int32(_MOST_ROUNDS)
    return while_loop(lambda state: state[2] > 0, attempt, start)[0]


def sum_over_subgrids(
    by_row: Table, items: Array, posterior: Posterior, visit: Callable[..., Array], zeros: Array
) -> Array:
    """The sum of `visit(z, shares)`, for nodes z in widths and shares `(16, students)`."""
    grid = posterior.grid

    def add(subgrid: Array, total: Array) -> Array:
        joint = cond(
            subgrid + 1 == 2 * grid.subgrids,
            lambda: posterior.last_joint,
            lambda: log_joint(by_row, items, grid.nodes(subgrid)),
        )
        return total + visit(grid.z(subgrid), posterior.shares(joint))

    return grid.fold(add, zeros)


def _integrate_on(grid: Grid, by_row: Table, items: Array) -> tuple[Posterior, Array, Array]:
    """Also returns whether the grid lies well but has too few nodes, and whether all is finite."""
    xp = namespace(items)
    count, dtype = by_row.size, grid.width.dtype

    def add(subgrid: Array, state: tuple) -> tuple:
        before, sums, _ = state
        joint = log_joint(by_row, items, grid.nodes(subgrid))
        peak = xp.maximum(before, joint.max(axis=0))
        more = dot(grid.integrands(subgrid).T, xp.exp(joint - peak[None]))
        return peak, sums * xp.exp(before - peak)[None] + more, joint

    start = (
        xp.full(count, -np.inf, dtype),
        *(xp.zeros((n, count), dtype) for n in (5, SUBGRID_NODES)),
    )
    peak, sums, joint = grid.fold(add, start)
    posterior = Posterior(grid, peak, sums, joint, xp.bool_(False))
    (shift, spread), gap, edge = posterior.moments(), *(sums[i] / sums[0] for i in (3, 4))

    # No number of nodes removes the rounding of a huge log-likelihood.
    rounding = (4 * float(jnp.finfo(dtype).eps) * peak) ** 2
    error = xp.maximum(gap**2 + edge - rounding, 0)
    faults = (
        error > _WORST_ERROR,
        spread <= 0.6 * grid.spacing(),
        (xp.abs(shift) >= 0.25) | (xp.abs(spread - 1) >= 0.1),
    )
    error, wrong, spiked, misplaced = totals(
        stop_gradient(error), *(fault.astype(dtype) for fault in faults)
    )
    small, finite = (error <= _MEAN_ERROR * count) & (wrong == 0), xp.isfinite(error)
    return posterior._replace(accurate=small & (spiked == 0)), (misplaced == 0) & ~small, finite
