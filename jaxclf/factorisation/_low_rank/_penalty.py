"""Choosing `l2`: walk down from a penalty that no factor survives, until held-out loss turns up."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits, run_in_stages
from jaxclf.factorisation._low_rank._alternation import Descent, LowRankProblem, descend

_HELD_OUT = 1 / 8
_FEWEST_HELD_OUT = 8
_RATIO = 2**-0.5
_CANDIDATES = 64
_SWEEPS, _TOL = 50, 1e-4
_CLEAR_RISE = 1.003


class _Path(NamedTuple):
    highest: jax.Array
    lowest: jax.Array
    losses: jax.Array
    """The held-out loss at `highest * _RATIO**i`, and inf where that has not been tried."""
    tried: jax.Array
    done: Array

    def penalty(self, place: jax.Array) -> jax.Array:
        return self.highest * _RATIO ** place.astype(self.highest.dtype)


def choose_penalty(
    key: chex.PRNGKey, problem: LowRankProblem, start: Descent, progress: bool
) -> jax.Array:
    """Every candidate is fitted from `start`, to a loose tolerance."""
    train, held_out, path = _split(key, problem)

    def try_next(path: _Path) -> _Path:
        candidate = train._replace(l2=path.penalty(path.tried))
        end = descend(candidate, start, steps=_SWEEPS, title="trying an l2" if progress else None)
        return _record(path, held_out, end)

    def advance(path: _Path, stop: int) -> tuple[_Path, Any]:
        def unfinished(path: _Path) -> jax.Array:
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


@jax.jit
def _split(
    key: chex.PRNGKey, problem: LowRankProblem
) -> tuple[LowRankProblem, LowRankProblem, _Path]:
    salts, dtype = jax.random.bits(key, (2,), jnp.uint32), problem.l2.dtype

    def held(rows: jax.Array, columns: jax.Array) -> jax.Array:
        """By cell, so that order, masks and repeats in place of weights change nothing."""
        draw = hash_bits(
            hash_bits(rows.astype(jnp.uint32) ^ salts[0]) + salts[1] + columns.astype(jnp.uint32)
        )
        return (draw < jnp.uint32(_HELD_OUT * 2**32)).astype(dtype)

    train = problem.scaled(lambda rows, columns: 1 - held(rows, columns))
    train = train._replace(tol=jnp.maximum(problem.tol, _TOL))
    held_out = problem.scaled(held)

    # Factors die out once `l2` passes the largest singular value of the residuals.
    masses = problem.by_row.mass(), problem.by_column.mass()
    highest = jnp.sqrt(masses[0].max()) * jnp.sqrt(masses[1].max()) / 2
    lowest = masses[0].sum() / jnp.count_nonzero(problem.by_row.signed).astype(dtype) / 20
    too_few = jnp.count_nonzero(held_out.by_row.signed) < _FEWEST_HELD_OUT
    losses = jnp.full(_CANDIDATES, jnp.inf, dtype)
    path = _Path(jnp.where(too_few, highest / 4, highest), lowest, losses, jnp.int32(0), too_few)
    return train, held_out, path._replace(done=path.done | (problem.max_steps <= 1))


@jax.jit
def _record(path: _Path, held_out: LowRankProblem, end: Descent) -> _Path:
    loss, tried = held_out.loss(end.theta).value, path.tried + 1
    falling = loss <= _CLEAR_RISE * path.losses.min()
    done = ~falling | (path.penalty(tried) < path.lowest)
    return path._replace(losses=path.losses.at[path.tried].set(loss), tried=tried, done=done)


@jax.jit
def _best(path: _Path) -> jax.Array:
    """The bottom of a parabola through the best candidate and its neighbours."""
    best = jnp.argmin(path.losses)
    before, at, after = lax.dynamic_slice_in_dim(
        jnp.pad(path.losses, 1, constant_values=jnp.inf), best, 3
    )
    offset = (before - after) / (before + after - 2 * at) / 2
    place = best.astype(offset.dtype) + jnp.where(jnp.abs(offset) <= 0.5, offset, 0)
    # The noise that the penalty has to hold down grows as the root of the number of responses.
    return path.penalty(place) / (1 - _HELD_OUT) ** 0.5
