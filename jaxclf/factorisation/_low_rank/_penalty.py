"""Choosing `l2`: walk down from a penalty that no factor survives, until held-out loss turns up."""

from typing import NamedTuple

import numpy as np

from jaxclf._core.backend import Tile, indexed, namespace, program
from jaxclf._core.base import Array
from jaxclf.factorisation._low_rank._alternation import LowRankProblem, draw
from jaxclf.factorisation._low_rank._balancing import Parameters
from jaxclf.factorisation._responses import Triples

_HELD_OUT = 1 / 8
_FEWEST_HELD_OUT = 8
_RATIO = 2**-0.5
_CANDIDATES = 64
SWEEPS, _TOL = 6, 1e-4
_CLEAR_RISE = 1.003


class Path(NamedTuple):
    highest: Array
    lowest: Array
    losses: Array
    """The held-out loss at `highest * _RATIO**i`, and inf where that has not been tried."""
    tried: Array
    done: Array
    theta: Parameters

    def penalty(self, place: Array) -> Array:
        return self.highest * _RATIO ** place.astype(self.highest.dtype)


@program()
def split(
    key: Array, responses: Triples, problem: LowRankProblem, theta: Parameters
) -> tuple[LowRankProblem, LowRankProblem, Path]:
    """The problems to fit and to measure on, and the start of the path."""
    xp = namespace(problem)
    dtype = problem.l2.dtype

    def held(rows: Array, columns: Array) -> Array:
        """By cell, so that order, masks and repeats in place of weights change nothing."""
        return (draw(key, rows, columns) < _HELD_OUT).astype(dtype)

    train = problem.scaled(lambda rows, columns: 1 - held(rows, columns))
    train = train._replace(tol=xp.maximum(problem.tol, _TOL))
    held_out = problem.scaled(held)

    # Factors die out once `l2` passes the largest singular value of the residuals.
    masses = problem.rows.table.total(), problem.columns.table.total()
    highest = xp.sqrt(masses[0].max()) * xp.sqrt(masses[1].max()) / 2
    lowest = masses[0].sum() / (responses.signed != 0).sum().astype(dtype) / 20
    too_few = xp.count_nonzero(responses.signed * held(*responses[:2])) < _FEWEST_HELD_OUT
    losses = xp.full(_CANDIDATES, np.inf, dtype)
    path = Path(
        xp.where(too_few, highest / 4, highest), lowest, losses, xp.int32(0), too_few, theta
    )
    return train, held_out, path._replace(done=path.done | (problem.max_steps <= 1))


@program()
def record(path: Path, held_out: LowRankProblem, theta: Parameters) -> Path:
    loss, tried = held_out.loss(theta).value, path.tried + 1
    falling = loss <= _CLEAR_RISE * path.losses.min()
    done = ~falling | (path.penalty(tried) < path.lowest) | (tried == _CANDIDATES)
    return path._replace(
        losses=indexed(path.losses)[path.tried].set(loss), tried=tried, done=done, theta=theta
    )


@program()
def best(path: Path) -> Array:
    """The bottom of a parabola through the best candidate and its neighbours."""
    xp = namespace(path)
    lowest = xp.argmin(path.losses)
    before, at, after = Tile(lowest, 3).of(xp.pad(path.losses, 1, constant_values=np.inf))
    offset = (before - after) / (before + after - 2 * at) / 2
    place = lowest.astype(offset.dtype) + xp.where(xp.abs(offset) <= 0.5, offset, 0)
    # The noise that the penalty has to hold down grows as the root of the number of responses.
    return path.penalty(place) / (1 - _HELD_OUT) ** 0.5
