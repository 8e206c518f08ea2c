"""Choosing `l2`: walk down from a penalty that no factor survives, until held-out loss turns up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import numpy as np
from jax import lax

from jaxclf._core.backend import Tile, indexed, is_traced, namespace, program, random_bits
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits, run_in_stages
from jaxclf.factorisation._low_rank._alternation import Descent, LowRankProblem, descend, resume
from jaxclf.factorisation._low_rank._balancing import Parameters

_HELD_OUT = 1 / 8
_FEWEST_HELD_OUT = 8
_RATIO = 2**-0.5
_CANDIDATES = 64
_SWEEPS, _TOL = 6, 1e-4
_CLEAR_RISE = 1.003


class _Path(NamedTuple):
    highest: Array
    lowest: Array
    losses: Array
    """The held-out loss at `highest * _RATIO**i`, and inf where that has not been tried."""
    tried: Array
    done: Array
    theta: Parameters

    def penalty(self, place: Array) -> Array:
        return self.highest * _RATIO ** place.astype(self.highest.dtype)


def choose_penalty(
    key: chex.PRNGKey,
    problem: LowRankProblem,
    start: Descent,
    progress: bool,
    keep: Callable[..., None],
) -> Array:
    """Each candidate is fitted from the one before, for a few sweeps."""
    train, held_out, path = _split(key, problem, start.theta)

    def keep_unfinished(candidate: LowRankProblem, end: Descent) -> None:
        keep(candidate, end._replace(converged=np.asarray(False)))

    def try_next(path: _Path) -> _Path:
        candidate = train._replace(l2=path.penalty(path.tried))
        title = "trying an l2" if progress else None
        warm = resume(start, candidate, path.theta)
        end = descend(candidate, warm, steps=_SWEEPS, title=title, keep=keep_unfinished)
        return _record(path, held_out, end)

    def advance(path: _Path, stop: int) -> tuple[_Path, Any]:
        def unfinished(path: _Path) -> Array:
            return (path.tried < stop) & ~path.done

        if is_traced(path, start):
            path = lax.while_loop(unfinished, try_next, path)
        else:  # A loop in Python shares the final fit's compiled sweep.
            while unfinished(path):
                path = try_next(path)
        return path, path.done

    title = "choosing l2" if progress else None
    path = run_in_stages(advance, path, steps=_CANDIDATES, inputs=start, title=title)
    return _best(path)


@program()
def _split(
    key: chex.PRNGKey, problem: LowRankProblem, theta: Parameters
) -> tuple[LowRankProblem, LowRankProblem, _Path]:
    xp = namespace(problem)
    salts, dtype = random_bits(key, (2,)), problem.l2.dtype

    def held(rows: Array, columns: Array) -> Array:
        """By cell, so that order, masks and repeats in place of weights change nothing."""
        draw = hash_bits(
            hash_bits(rows.astype(np.uint32) ^ salts[0]) + salts[1] + columns.astype(np.uint32)
        )
        return (draw < np.uint32(_HELD_OUT * 2**32)).astype(dtype)

    train = problem.scaled(lambda rows, columns: 1 - held(rows, columns))
    train = train._replace(tol=xp.maximum(problem.tol, _TOL))
    held_out = problem.scaled(held)

    # Factors die out once `l2` passes the largest singular value of the residuals.
    masses = problem.by_row.mass(), problem.by_column.mass()
    highest = xp.sqrt(masses[0].max()) * xp.sqrt(masses[1].max()) / 2
    lowest = masses[0].sum() / (problem.by_row.signed != 0).sum().astype(dtype) / 20
    too_few = xp.count_nonzero(held_out.by_row.signed) < _FEWEST_HELD_OUT
    losses = xp.full(_CANDIDATES, np.inf, dtype)
    path = _Path(
        xp.where(too_few, highest / 4, highest), lowest, losses, xp.int32(0), too_few, theta
    )
    return train, held_out, path._replace(done=path.done | (problem.max_steps <= 1))


@program()
def _record(path: _Path, held_out: LowRankProblem, end: Descent) -> _Path:
    loss, tried = held_out.loss(end.theta).value, path.tried + 1
    falling = loss <= _CLEAR_RISE * path.losses.min()
    done = ~falling | (path.penalty(tried) < path.lowest)
    return path._replace(
        losses=indexed(path.losses)[path.tried].set(loss), tried=tried, done=done, theta=end.theta
    )


@program()
def _best(path: _Path) -> Array:
    """The bottom of a parabola through the best candidate and its neighbours."""
    xp = namespace(path)
    best = xp.argmin(path.losses)
    before, at, after = Tile(best, 3).of(xp.pad(path.losses, 1, constant_values=np.inf))
    offset = (before - after) / (before + after - 2 * at) / 2
    place = best.astype(offset.dtype) + xp.where(xp.abs(offset) <= 0.5, offset, 0)
    # The noise that the penalty has to hold down grows as the root of the number of responses.
    return path.penalty(place) / (1 - _HELD_OUT) ** 0.5
