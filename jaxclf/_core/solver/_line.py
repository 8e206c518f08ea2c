"""Newton's method for a line in one score, in closed form.

It minimises `sum(loss(slope * x + intercept)) + ridge * slope**2 / 2`. Measured from the mean of x
that the curvature weighs, slope and level are independent, so each takes a step of its own. That
keeps float32's digits wherever the rows lie.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import namespace, select, while_loop
from jaxclf._core.base import Array
from jaxclf._core.solver._newton import Terms, overreach

_MAX_STEPS = 200


class Line(NamedTuple):
    """`slope * (x - centre) + level`."""

    slope: Any
    centre: Any
    level: Any


class Step(NamedTuple):
    line: Line
    turn: Array
    lift: Array
    """The changes of slope and of level to try next."""
    objective: Array
    converged: Any

    def taken(self) -> Line:
        return Line(self.line.slope + self.turn, self.line.centre, self.line.level + self.lift)


class LineProblem(NamedTuple):
    loss: Callable[[Array], Terms]
    x: Array
    ridge: Any = 0
    held: Any = False
    """Whether the slope stays where it starts."""

    def newton_step(self, line: Line) -> Step:
        xp, gaps = namespace(self.x, line), self.x - line.centre
        limits, scores = np.finfo(gaps.dtype), line.slope * gaps + line.level
        values, pulls, bends = self.loss(scores)
        loss, pull, bend, moment, reach = _sums(
            values, pulls, bends, bends * gaps, bends * abs(gaps)
        )

        centre, unit = line.centre + moment / bend, xp.maximum(reach / bend, limits.tiny)
        units = (self.x - centre) / unit
        tilt, inertia = _sums(pulls * units, bends * units * units)
        tilt, inertia = tilt + self.ridge * line.slope / unit, inertia + self.ridge / unit / unit
        turn, lift = xp.where(self.held | (reach == 0), 0, -tilt / inertia), -pull / bend

        shift = turn * units + lift
        eps = float(limits.eps)
        # A small gradient or a small gain would also be seen while an outlier holds the slope back.
        converged = (abs(shift) - eps**0.5 * abs(scores)).max() <= eps**0.3
        length = 1 / overreach(scores, pulls, shift)
        line = Line(line.slope, centre, line.level + line.slope * (centre - line.centre))
        objective = loss + self.ridge * line.slope * line.slope / 2
        return Step(line, length * turn / unit, length * lift, objective, converged)

    def minimise(self, start: Line, running: Any = True) -> tuple[Step, Array]:
        """The last step, which is still to be `taken`, and how many were tried."""
        xp, dtype = namespace(self.x, start), self.x.dtype
        noise = max(16, len(self.x) ** 0.5) * float(np.finfo(dtype).eps)

        def attempt(state: tuple) -> tuple:
            was, steps = state
            now = self.newton_step(was.taken())
            halved = was._replace(turn=was.turn / 2, lift=was.lift / 2)
            no_worse = now.objective <= was.objective + noise * abs(was.objective)
            return select(no_worse, now, halved), steps + 1

        zero = xp.zeros((), dtype)
        first = Step(start, zero, zero, zero + np.inf, ~xp.asarray(running)), xp.int32(0)
        return while_loop(lambda now: ~now[0].converged & (now[1] < _MAX_STEPS), attempt, first)


def _sums(*terms: Array) -> Array:
    """One kernel for all. A matmul's float32 sums would drift over many rows."""
    return namespace(terms).stack(terms).sum(axis=1)
