"""Integrals over each student's ability, by a trapezoid rule that adapts and checks itself.

Every student has a grid of their own, centred on their posterior and scaled to its width, so a long
test costs no more nodes than a short one. On such smooth integrands, halving the spacing squares
the error. The gap between the even and the odd nodes therefore tells whether there are enough.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from jaxclf._core.backend import all_of, cond, dot, fori_loop, namespace, softplus, while_loop
from jaxclf._core.base import Array
from jaxclf.factorisation._responses import Chunk, Groups

SUBGRID_NODES = 16
_MOST_SUBGRIDS = 32
_MOST_ROUNDS = 60
_LOG1P_OVER_X = Chebyshev.interpolate(lambda x: np.log1p(x) / x, 8, [0, 1]).convert(kind=Polynomial)
_MEAN_ERROR, _WORST_ERROR = 1e-6, 1e-3


class Grid(NamedTuple):
    """Interleaved subgrids of 16 nodes each. Their number may grow without a change of shape."""

    centre: Array
    width: Array
    subgrids: Array

    def spacing(self) -> Array:
        """In widths. More subgrids also reach further, for the sake of skewed posteriors."""
        xp = namespace(self)
        subgrids = self.subgrids.astype(self.width.dtype)
        return 2 * (6 + xp.log2(subgrids)) / (SUBGRID_NODES * subgrids)

    def places(self, subgrid: Any) -> Array:
        xp = namespace(self)
        return xp.arange(SUBGRID_NODES, dtype=np.int32) * self.subgrids + subgrid

    def standard_nodes(self, subgrid: Any) -> Array:
        """One subgrid's nodes, in widths from the centre."""
        twice = 2 * self.places(subgrid) + 1 - SUBGRID_NODES * self.subgrids
        return twice.astype(self.width.dtype) * self.spacing() / 2

    def nodes(self, subgrid: Any) -> Array:
        return self.centre[:, None] + self.width[:, None] * self.standard_nodes(subgrid)[None]


class Posterior(NamedTuple):
    """Arrays with an entry for each student."""

    grid: Grid
    peak: Array
    total: Array
    """A node's share of the posterior is `exp(log joint - peak) / total`."""
    last_joint: Array
    """The log joint on the last subgrid, which is usually the only one."""
    mean: Array
    deviation: Array
    accurate: Array
    """One verdict for all."""

    def log_likelihood(self) -> Array:
        xp = namespace(self)
        area = self.total * self.grid.width * self.grid.spacing()
        return self.peak + xp.log(area / (2 * np.pi) ** 0.5)

    def shares(self, joint: Array) -> Array:
        xp = namespace(self)
        return xp.exp(joint - self.peak[:, None]) / self.total[:, None]

    def next_grid(self) -> Grid:
        """Too coarse a grid sees a spike, and one that missed sees its own edge: trust neither."""
        xp = namespace(self)
        least = xp.maximum(self.grid.width, xp.abs(self.mean - self.grid.centre)) / 4
        return Grid(self.mean, xp.maximum(self.deviation, least), self.grid.subgrids)


def prior(count: int, like: Array) -> Posterior:
    """The standard normal, as a place to start."""
    xp = namespace(like)
    dtype = like.dtype
    zeros, ones = xp.zeros(count, dtype), xp.ones(count, dtype)
    grid, joint = Grid(zeros, ones, xp.ones((), np.int32)), xp.zeros((count, SUBGRID_NODES), dtype)
    return Posterior(grid, zeros, ones, joint, zeros, ones, xp.bool_(False))


def integrate(by_row: Groups, items: Array, guess: Posterior) -> Posterior:
    """The posteriors, starting from `guess`.

    `items` is `(columns, 2)` slopes and intercepts, or with guessing has its log-odds as a third.
    """
    xp = namespace(items)

    def attempt(state: tuple) -> tuple:
        before, refine, rounds = state
        grid = before.next_grid()
        grid = grid._replace(subgrids=xp.where(refine, 2 * grid.subgrids, grid.subgrids))
        return *_integrate_on(grid, by_row, items), rounds + 1

    def unfinished(state: tuple) -> Array:
        posterior, refine, rounds = state
        exhausted = (refine & (posterior.grid.subgrids >= _MOST_SUBGRIDS)) | (
            rounds >= _MOST_ROUNDS
        )
        return ~posterior.accurate & ~exhausted & all_of(xp.isfinite(posterior.mean))

    start = guess._replace(accurate=xp.bool_(False)), xp.bool_(False), 0
    return while_loop(unfinished, attempt, start)[0]


def sum_over_subgrids(
    by_row: Groups, items: Array, posterior: Posterior, visit: Callable[..., Array], zeros: Array
) -> Array:
    """The sum of `visit(standard_nodes, shares)`, where `shares` is `(students, 16)`."""
    grid = posterior.grid

    def add(subgrid: Array, total: Array) -> Array:
        joint = cond(
            subgrid == grid.subgrids - 1,
            lambda: posterior.last_joint,
            lambda: _log_joint(by_row, items, grid.nodes(subgrid)),
        )
        return total + visit(grid.standard_nodes(subgrid), posterior.shares(joint))

    return fori_loop(np.int32(0), grid.subgrids, add, zeros)


def _integrate_on(grid: Grid, by_row: Groups, items: Array) -> tuple[Posterior, Array]:
    """Also returns whether the grid lies well but has too few nodes."""
    xp = namespace(items)
    dtype = grid.width.dtype

    def add(subgrid: Array, state: tuple) -> tuple:
        before, sums, _ = state
        joint = _log_joint(by_row, items, grid.nodes(subgrid))
        standard_nodes, places = grid.standard_nodes(subgrid), grid.places(subgrid)
        edge = (places == 0) | (places == SUBGRID_NODES * grid.subgrids - 1)
        terms = (
            standard_nodes**0,
            standard_nodes,
            standard_nodes**2,
            (1 - 2 * (places % 2)).astype(dtype),
            edge.astype(dtype),
        )
        peak = xp.maximum(before, joint.max(axis=1))
        more = dot(xp.exp(joint - peak[:, None]), xp.stack(terms, axis=1))
        return peak, sums * xp.exp(before - peak)[:, None] + more, joint

    count = by_row.size
    start = (
        xp.full(count, -np.inf, dtype),
        *(xp.zeros((count, n), dtype) for n in (5, SUBGRID_NODES)),
    )
    peak, sums, joint = fori_loop(xp.int32(0), grid.subgrids, add, start)
    _, shift, square, gap, edge = (sums / sums[:, :1]).T
    spread = xp.sqrt(xp.maximum(square - shift**2, 0))

    # No number of nodes removes the rounding of a huge log-likelihood.
    rounding = (4 * jnp.finfo(dtype).eps * peak) ** 2
    error = xp.maximum(gap**2 + edge - rounding, 0)
    small = (error.mean() <= _MEAN_ERROR) & (error.max() <= _WORST_ERROR)
    placed = all_of((xp.abs(shift) < 0.25) & (xp.abs(spread - 1) < 0.1))
    posterior = Posterior(
        grid=grid,
        peak=peak,
        total=sums[:, 0],
        last_joint=joint,
        mean=grid.centre + grid.width * shift,
        deviation=grid.width * spread,
        accurate=small & all_of(spread > 0.6 * grid.spacing()),
    )
    return posterior, placed & ~small


def _log_joint(by_row: Groups, items: Array, nodes: Array) -> Array:
    """The log of likelihood times prior at `nodes`, `(students, 16)`, less `log(2 pi) / 2`."""
    xp = namespace(items)

    def visit(chunk: Chunk, nodes: Array) -> Array:
        slope, intercept = (chunk.sign * chunk.lookup(part) for part in items.T[:2])
        margin = slope[..., None] * nodes[:, None] + intercept[..., None]
        terms = xp.minimum(margin, 0) - _log1p(xp.exp(-xp.abs(margin)))
        if items.shape[1] == 3:
            log_guess, log_rest = (chunk.lookup(part)[..., None] for part in guess_logs(items))
            terms += xp.where(chunk.sign[..., None] > 0, softplus(log_guess - margin), log_rest)
        return dot(chunk.weights[:, None], terms)[:, 0]

    return by_row.sum(visit, nodes) - nodes**2 / 2


def guess_logs(items: Array) -> tuple[Array, Array]:
    """`log(c)` and `log(1 - c)`, for a chance c of guessing right.

    A right answer has the chance `sigmoid(score) * (1 + c * exp(-score))`, and a wrong one
    `sigmoid(-score) * (1 - c)`.
    """
    return -softplus(-items[:, 2]), -softplus(items[:, 2])


def _log1p(x: Array) -> Array:
    """For x from 0 to 1. A polynomial is as good as float32, and saves a third of the pass."""
    xp = namespace(x)
    if x.dtype != np.float32 or isinstance(x, np.ndarray):
        return xp.log1p(x)
    return functools.reduce(
        lambda tail, c: (tail + c) * x, _LOG1P_OVER_X.coef.tolist()[::-1], 0 * x
    )
