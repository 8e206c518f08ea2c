"""The runs of a boosting fit: one that held-out rows judge, and one on all rows."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxclf._core.backend import (
    HostLimit,
    any_of,
    choose_engine,
    default_float,
    hide_constants,
    is_float,
    is_traced,
    move,
    program,
    to_device,
    unbatched,
)
from jaxclf._core.base import Array, Fit, Reason
from jaxclf._core.faces import Calibration
from jaxclf._core.inputs import nan_unless, require
from jaxclf._core.loop import interruptible, run_in_stages
from jaxclf._core.solver import first_reason, fit_calibration, make_fit
from jaxclf.scorers._trees._ensembles._any_loss import (
    best_constant,
    derivatives,
    mean_loss,
    traits_of,
)
from jaxclf.scorers._trees._ensembles._boosting import (
    Problem,
    Settings,
    Shapes,
    State,
    begin,
    boost,
    in_blocks,
    is_over,
)
from jaxclf.scorers._trees._ensembles._chance import HELD_OUT, uniform
from jaxclf.scorers._trees._ensembles._leaves import Columns, whole
from jaxclf.scorers._trees._ensembles._model import Ensemble
from jaxclf.scorers._trees._ensembles._table import Binned, trimmed

_HELD_OUT, _MOST_HELD_OUT = 0.15, 20_000
_PROGRESS = 0.2
"""A fall of the held-out loss counts if it is this share of what a row of the rarer class costs."""
_HURRY = 2.0
"""The first run takes steps this much longer, and so needs that many fewer."""
_TREES_UNJUDGED = 50
"""For a table so small that a part of it would lack a class."""
_NO_SLOPE = (
    "`loss` gave a slope that is not finite, or is 0 from the start. It must be differentiable in "
    "any score, as those of `jaxclf.losses` are."
)


class _Data(NamedTuple):
    columns: Columns
    blocked: list[Array]
    positive: Array
    weights: Array
    held_out: Array
    share: Array
    progress: Array


class _Run(NamedTuple):
    table: Binned
    state: State
    held_out: Array
    """The weights of the rows that judge it."""
    ran_out: Any = False
    """Whether it grew all its trees before they were found to stall."""


class Booster:
    def __init__(
        self,
        table: Binned,
        loss: Partial,
        settings: Settings,
        shapes: Shapes,
        most: int,
        valid: Any,
    ) -> None:
        self.table, self.loss, self.settings = table, loss, settings
        self.shapes, self.most, self.valid = shapes, most, valid
        rows, levels = table.rows, shapes.most_leaves.bit_length()
        inputs = table.columns, rows.positive, rows.weights, settings
        work = most * levels * (len(rows.weights) * shapes.columns + 10**4)
        self.engine = choose_engine(work, HostLimit.ENSEMBLE, inputs)
        # The work between the runs is light, and NumPy does it at once whatever the size.
        self.xp = xp = choose_engine(0, 0, inputs)
        self.positive, self.weights = move((rows.positive, rows.weights), xp)
        mass = whole(self.weights)[0]
        positives, total = (
            a.sum().astype(np.float32) for a in (xp.where(self.positive, mass, 0), mass)
        )
        self.share = positives / total
        self.start = best_constant(loss, self.share, self.positive, self.weights)
        self.traits = traits_of(loss, len(mass))

    def fit(self, *, chooses: bool) -> Fit[Ensemble]:
        """If it `chooses` the number of trees, that is `most` or fewer."""
        table, weights = self.table, self.weights
        if table.rows.held_out is not None:
            run = self._run(table, weights, move(table.rows.held_out, self.xp), self.most, True)
            return self._result(run, run, _reason(run, chooses))
        needs_judge = np.True_ if chooses else ~self.traits.is_log_loss
        if is_traced(needs_judge) or needs_judge:
            return self._fit_twice(needs_judge, chooses)
        run = self._run(table, weights, weights, self.most, False)
        return self._result(run, run, Reason.CONVERGED)

    def _fit_twice(self, needs_judge: Any, chooses: bool) -> Fit[Ensemble]:
        xp, table, weights = self.xp, self.table, self.weights
        share = min(_HELD_OUT, _MOST_HELD_OUT / len(weights))
        held = uniform(move(table.rows.seed, xp), HELD_OUT, 0, len(weights)) < share
        parts = (
            a & b & (weights > 0) for a in (held, ~held) for b in (self.positive, ~self.positive)
        )
        judged = functools.reduce(xp.logical_and, map(any_of, parts))
        held_out, kept = xp.where(held, weights, 0), xp.where(held, 0, weights)
        count = xp.where(needs_judge & judged, self.most, 0)
        hurry: Any = _HURRY if chooses else 1.0
        first = self._run(table.knowing_only(kept), kept, held_out, count, chooses, hurry=hurry)

        count, hurry = self._second_run(first, share, judged) if chooses else (self.most, 1.0)
        final = self._run(table, weights, weights, count, False, first, hurry)
        scores = xp.where(judged, first.state.best_scores, final.state.scores)
        judge = first._replace(
            state=first.state._replace(best_scores=scores),
            held_out=xp.where(judged, held_out, weights),
        )
        return self._result(final, judge, _reason(first, chooses))

    def _second_run(self, first: _Run, share: float, judged: Array) -> tuple[Array, Array]:
        """Its number of trees, and how much longer its steps are if there is no room for all."""
        xp = self.xp
        clipped = xp.maximum(_HURRY * move(self.settings.rate, xp), 1).astype(np.float32)
        needed = first.state.best_count.astype(np.float32) * (_HURRY / (1 - share)) / clipped
        needed = xp.where(judged, xp.ceil(needed), _TREES_UNJUDGED).astype(np.float32)
        return xp.minimum(needed, self.most), xp.maximum(needed / self.most, 1)

    def _run(
        self,
        table: Binned,
        weights: Array,
        held_out: Array,
        count: Any,
        stops_early: bool,
        earlier: _Run | None = None,
        hurry: Any = 1.0,
    ) -> _Run:
        xp = self.xp
        rarer = self.share * (1 - self.share) * (held_out > 0).sum().astype(np.float32)
        progress = _PROGRESS / xp.maximum(rarer, 1)
        blocked = in_blocks(table.columns.codes, self.shapes.one_row_in)
        data = _Data(table.columns, blocked, self.positive, weights, held_out, self.share, progress)
        settings = self.settings._replace(rate=(hurry * self.settings.rate).clip(max=1))
        state = begin(xp.full(len(weights), self.start), self.shapes, self.most, stops_early)
        state, data, settings = move((state, data, settings), self.engine)
        count = xp.where(self.valid, count, 0).astype(np.int32)

        def advance(state: State, stop: int) -> tuple[State, Any]:
            limit = xp.minimum(count, np.int32(stop))
            return _advance(state, limit, data, settings, self.loss, shapes=self.shapes)

        def interrupted(state: State) -> Fit[Ensemble]:
            run = _Run(table, move(state, xp), held_out)
            if earlier is not None and earlier.state.grown:
                run = earlier  # It is whole, if on fewer rows.
            elif not run.state.best_count:
                run = run._replace(
                    state=run.state._replace(best_count=state.grown, best_scores=run.state.scores)
                )
            return self._result(run, run, Reason.INTERRUPTED)

        with interruptible(interrupted) as keep:
            if earlier is not None:
                keep(state)
            steps = self.most if is_traced(count) else int(count)
            state = run_in_stages(advance, state, steps=steps, title="fit_boosting", keep=keep)
        state = move(state, xp)
        self.valid &= require(xp.isfinite(state.scale), _NO_SLOPE)
        ran_out = (state.grown == self.most) & ~is_over(state, move(settings.rate, xp))
        return _Run(table, state, held_out, ran_out)

    def _result(self, run: _Run, judge: _Run, reason: Any) -> Fit[Ensemble]:
        """The `judge`'s held-out rows calibrate the scores."""
        trees, count = run.state.trees, run.state.best_count
        calibration = self._calibration(judge.state.best_scores, judge.held_out)
        model = run.table.as_model(trimmed(trees, count), self.start, calibration, self.valid)
        mean = mean_loss(self.loss, run.state.best_scores, self.positive, self.weights)
        objective = nan_unless(mean * run.table.rows.total, self.valid)
        return make_fit(model, first_reason(self.valid, otherwise=reason), count, objective)

    def _calibration(self, scores: Array, weights: Array) -> Calibration | None:
        if not is_traced(self.traits) and self.traits.is_log_loss:
            return None
        scores, targets, weights = (
            a.astype(default_float()) for a in (scores, self.positive, weights)
        )
        with np.errstate(all="ignore"):
            line = fit_calibration(scores, targets, weights, move(self.traits, self.xp))
        intercept = self.xp.where(self.traits.is_log_loss, 0, line.intercept)
        return to_device(Calibration(slope=line.slope, intercept=intercept, by_sign=line.by_sign))


def _reason(run: _Run, chooses: bool) -> Array:
    return first_reason(True, (run.ran_out & chooses, Reason.MAX_STEPS))


@program("shapes")
def _advance(
    state: State, stop: Array, data: _Data, settings: Settings, loss: Partial, *, shapes: Shapes
) -> tuple[State, Array]:
    # Batched loops would all run as long as the longest, and multiply the memory.
    @unbatched
    @jax.enable_x64(True)
    def one(state: State, stop: Array, data: _Data, settings: Settings, loss: Partial) -> State:
        settings = jax.tree.map(lambda a: a.astype(float) if is_float(a) else a, settings)
        share = data.share.astype(float)
        problem = Problem(
            data.columns,
            data.blocked,
            data.weights,
            lambda scores: derivatives(loss, scores, data.positive, data.weights),
            lambda scores: mean_loss(loss, scores, data.positive, data.held_out),
            progress=data.progress,
            steepness=2 * share * (1 - share) * data.weights.astype(float).sum(),
        )
        return boost(state, stop, problem, settings, shapes)

    state = one(state, stop, hide_constants(data), settings, loss)
    return state, is_over(state, settings.rate)
