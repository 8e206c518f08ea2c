"""Newton's method for a line in one score, in closed form.

It minimises `sum(loss(slope * x + intercept)) + ridge * slope**2 / 2`. Measured from the mean of x
that the curvature weighs, slope and level are independent, so each takes a step of its own. That
keeps float32's digits wherever the rows lie. The centre moves with every step, and `descend` would
compile several times the kernels, which is why this has a loop of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf._core.backend import (
    hide_constants,
    namespace,
    stop_gradient,
    totals,
    while_loop,
    with_x64,
)
from jaxclf._core.base import Array
from jaxclf._core.solver._implicit import implicit_optimum
from jaxclf._core.solver._logistic import LogLoss
from jaxclf._core.solver._newton import Terms

_MAX_STEPS = 200
_FEW_ROWS = 2**14
"""Up to here, a pass that is one kernel, though not vectorised, saves more time than it takes."""


class Line(NamedTuple):
    """`slope * (x - centre) + level`."""

    slope: Any
    centre: Any
    level: Any


class Step(NamedTuple):
    line: Line
    turn: Any
    lift: Any
    """The changes of slope and of level to try next."""
    objective: Any
    converged: Any

    def taken(self) -> Line:
        return Line(self.line.slope + self.turn, self.line.centre, self.line.level + self.lift)


class LineProblem(NamedTuple):
    loss: Callable[[Array], Terms] | LogLoss
    x: Array
    ridge: Any = 0
    held: Any = False
    """Whether the slope stays where it starts."""

    def newton_step(self, line: Line) -> Step:
        xp, gaps = namespace(self.x, line), self.x - line.centre
        limits, scores = np.finfo(gaps.dtype), line.slope * gaps + line.level
        values, pulls, bends = self.loss(scores)
        sums = _sums(values, bends, pulls, bends * gaps, bends * abs(gaps))
        loss, (pull, moment, reach) = sums[0], sums[2:] / sums[1]

        centre, unit = line.centre + moment, xp.maximum(reach, limits.tiny)
        units = (self.x - centre) / unit
        tilt, inertia = _sums(pulls * units, bends * units * units)
        tilt, inertia = tilt + self.ridge * line.slope / unit, inertia + self.ridge / unit / unit
        turn, lift = xp.where(self.held | (reach == 0), 0, -tilt / inertia), -pull

        shift, eps = turn * units + lift, float(limits.eps)
        moves = abs(shift) - eps**0.5 * abs(scores), _overreach(scores, pulls, shift)
        moved, overreach = xp.stack(moves).max(axis=1)
        # A small gradient or a small gain would also be seen while an outlier holds the slope back.
        converged, length = moved <= eps**0.3, 1 / xp.maximum(overreach, 1)
        line = Line(line.slope, centre, line.level + line.slope * (centre - line.centre))
        objective = loss + self.ridge * line.slope * line.slope / 2
        return Step(line, length * turn / unit, length * lift, objective, converged)

    def plain_step(self, was: Step) -> Step:
        """In one pass, about a fixed centre, from which x must usually lie about 1 away."""
        xp, gaps, line = namespace(self.x, was), self.x - was.line.centre, was.taken()
        terms = self.loss((was.line.slope * gaps + was.line.level) + (was.turn * gaps + was.lift))
        objective, turn, lift = _solve(terms, gaps, line.slope, self.ridge, self.held)
        # Relative to the slope, so that an outlier that holds it back is not taken for the optimum.
        eps, size = float(np.finfo(gaps.dtype).eps), abs(line.level)
        converged = abs(turn) <= eps**0.3 * abs(line.slope)
        converged &= abs(lift) <= eps**0.3 + eps**0.5 * size
        length = 1 / xp.maximum(abs(lift) / (10 + size), 1)
        return Step(line, length * turn, length * lift, objective, converged)

    def minimise(
        self, start: Line, running: Any = True, *, standardised: bool = False
    ) -> tuple[Step, Array]:
        """The last step, which is still to be `taken`, and how many were tried.

        A `standardised` problem has a ridge, and suits `plain_step`.
        """
        plain = standardised and len(self.x) <= _FEW_ROWS
        xp, dtype = namespace(self.x, start), self.x.dtype
        noise = max(16, len(self.x) ** 0.5) * float(np.finfo(dtype).eps)

        # Numbers that a loop carries in one vector compile to one kernel.
        def packed(step: Step, count: Any) -> Array:
            return xp.array([*step.line, *step[1:], count], dtype)

        def unpacked(state: Array) -> tuple[Step, Array]:
            slope, centre, level, turn, lift, objective, converged, count = state
            return Step(Line(slope, centre, level), turn, lift, objective, converged > 0), count

        def attempt(state: Array) -> Array:
            was, count = unpacked(state)
            # Tied to the loop, lest work on the rows move out of it, into kernels of its own.
            problem, _ = hide_constants((self, state))
            now = problem.plain_step(was) if plain else problem.newton_step(was.taken())
            halved = was._replace(turn=was.turn / 2, lift=was.lift / 2)
            no_worse = now.objective <= was.objective + noise * abs(was.objective)
            return xp.where(no_worse, packed(now, count + 1), packed(halved, count + 1))

        first = packed(Step(start, 0, 0, np.inf, ~xp.asarray(running)), 0)
        end, count = unpacked(
            while_loop(lambda s: (s[-2] == 0) & (s[-1] < _MAX_STEPS), attempt, first)
        )
        return end, count.astype(np.int32)

    def follow_inputs(self, end: Step) -> tuple[Line, Array]:
        """The line and the objective at the `end`, as functions of this problem's arrays.

        The loss must be a `LogLoss`. A held slope keeps any derivative that it has.
        """
        xp, line = namespace(self), end.taken()
        free = xp.array([~xp.asarray(self.held), True])
        inputs, zeros = Partial(_evaluate, self, line), xp.zeros(2, self.x.dtype)
        known = end.objective, line
        _, (objective, line) = implicit_optimum(
            inputs, Partial(_invert), zeros, free, end.converged, known
        )
        return line, objective


@with_x64
def _solve(terms: Terms, gaps: Array, *numbers: Any) -> tuple[Array, ...]:
    """The objective, and Newton's step by Cramer's rule, for which float64 has the digits."""
    xp, dtype = namespace(gaps), gaps.dtype
    values, pulls, bends, gaps, slope, ridge, held = (
        xp.asarray(each, np.float64) for each in (*terms, gaps, *numbers)
    )
    loss, pull, tilt, bend, moment, inertia = totals(
        values, pulls, pulls * gaps, bends, bends * gaps, bends * gaps * gaps
    )
    tilt, moment, inertia = (
        (1 - held) * (tilt + ridge * slope),
        (1 - held) * moment,
        inertia + ridge,
    )
    inverse = 1 / (inertia * bend - moment * moment)
    turn, lift = (moment * pull - bend * tilt) * inverse, (moment * tilt - inertia * pull) * inverse
    return tuple(each.astype(dtype) for each in (loss + ridge * slope * slope / 2, turn, lift))


def _evaluate(problem: Any, line: Line, change: Array) -> tuple[Array, Line]:
    """The change of slope is in units of x's usual distance from the centre."""
    gaps = problem.x - line.centre
    bends = problem.loss(line.slope * gaps + line.level).curvature
    unit = stop_gradient(jnp.maximum((bends * abs(gaps)).sum() / bends.sum(), 1e-30))
    moved = Line(line.slope + change[0] / unit, line.centre, line.level + change[1])
    loss = problem.loss.total(line.slope * gaps + change[0] * (gaps / unit) + moved.level)
    return loss + problem.ridge * moved.slope * moved.slope / 2, moved


def _invert(hessian_times: Callable[[Array], Array], target: Array) -> Array:
    (a, b), (_, d) = jax.vmap(hessian_times)(jnp.eye(2, dtype=target.dtype))
    turn = (target[0] - b / d * target[1]) / (a - b / d * b)
    return jnp.stack([turn, (target[1] - b * turn) / d])


def _overreach(scores: Array, slope: Array, shift: Array) -> Array:
    """What each row would have a step divided by.

    A few rows could be thrown far out, where they have no curvature to come back by, while the
    gain of all others hides it. So no score moves by much more than its size, unless it is far out
    already and its loss falls.
    """
    xp = namespace(shift)
    free = (xp.abs(scores) > 16) & (slope * shift <= 0)
    return xp.where(free, 0, xp.abs(shift) / (10 + xp.abs(scores)))


def _sums(*terms: Array) -> Array:
    """One kernel for all. A matmul's float32 sums would drift over many rows."""
    return namespace(terms).stack(terms).sum(axis=1)


@jax.custom_jvp
@with_x64
def row_totals(terms: tuple[Array, ...]) -> tuple[Array, ...]:
    """`totals`. In float64 they do not drift, so the terms of a few rows can join their kernel."""
    if len(terms[0]) > _FEW_ROWS:
        return tuple(_sums(*terms))
    sums = totals(*(term.astype(np.float64) for term in terms))
    return tuple(total.astype(terms[0].dtype) for total in sums)


row_totals.defjvps(lambda tangents, *_: tuple(each.sum() for each in tangents))
