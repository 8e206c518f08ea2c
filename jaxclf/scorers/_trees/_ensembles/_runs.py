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
    known_or,
    move,
    program,
    to_device,
    unbatched,
)
from jaxclf._core.base import Array, Fit, Reason
from jaxclf._core.faces import Calibration, LabelNoise
from jaxclf._core.inputs import nan_unless, require
from jaxclf._core.loop import interruptible, run_in_stages
from jaxclf._core.solver import first_reason, fit_calibration, make_fit
from jaxclf.scorers._tables import HELD_OUT, light_engine, uniform, whole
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
from jaxclf.scorers._trees._ensembles._leaves import Columns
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


class _Plan(NamedTuple):
    """What one run is to do."""

    table: Binned
    weights: Array
    held_out: Array
    """The weights of the rows that judge it."""
    trees: Any
    stops_early: bool = False
    hurry: Any = 1.0
    """How much longer its steps are."""


class _Run(NamedTuple):
    plan: _Plan
    state: State
    valid: Any
    ran_out: Any = False
    """Whether it grew all its trees before they were found to stall."""


class Booster:
    def __init__(
        self,
        table: Binned,
        loss: Partial,
        noise: LabelNoise | None,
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
        self.xp = xp = light_engine(inputs)
        self.positive, self.weights = move((rows.positive, rows.weights), xp)
        mass = whole(self.weights)[0]
        positives, total = (
            a.sum().astype(np.float32) for a in (xp.where(self.positive, mass, 0), mass)
        )
        self.share = positives / total
        true = self.share if noise is None else noise.true_share(self.share).astype(np.float32)
        self.start = best_constant(loss, true, self.positive, self.weights)
        self.traits = traits_of(loss, len(mass)).declaring(noise)

    def fit(self, *, chooses: bool) -> Fit[Ensemble]:
        """If it `chooses` the number of trees, that is `most` or fewer."""
        whole_table = _Plan(self.table, self.weights, self.weights, self.most)
        if (held_out := self.table.rows.held_out) is not None:
            run = self._run(
                whole_table._replace(held_out=move(held_out, self.xp), stops_early=True)
            )
            return self._result(run, run, _reason(run, chooses))
        needs_judge = np.True_ if chooses else ~self.traits.is_log_loss
        if known_or(needs_judge, True):
            return self._fit_twice(whole_table, needs_judge, chooses)
        run = self._run(whole_table)
        return self._result(run, run, Reason.CONVERGED)

    def _fit_twice(self, plan: _Plan, needs_judge: Any, chooses: bool) -> Fit[Ensemble]:
        xp, table, weights = self.xp, self.table, self.weights
        share = min(_HELD_OUT, _MOST_HELD_OUT / len(weights))
        held = uniform(move(table.rows.seed, xp), HELD_OUT, 0, len(weights)) < share
        parts = (
            a & b & (weights > 0) for a in (held, ~held) for b in (self.positive, ~self.positive)
        )
        judged = functools.reduce(xp.logical_and, map(any_of, parts))
        held_out, kept = xp.where(held, weights, 0), xp.where(held, 0, weights)
        count = xp.where(needs_judge & judged, self.most, 0)
        trial = _Plan(table.knowing_only(kept), kept, held_out, count)
        first = self._run(trial._replace(stops_early=True, hurry=_HURRY) if chooses else trial)

        final = self._run(self._as_long_as(first, plan, share, judged) if chooses else plan, first)
        scores = xp.where(judged, first.state.best_scores, final.state.scores)
        judge = first._replace(
            state=first.state._replace(best_scores=scores),
            plan=first.plan._replace(held_out=xp.where(judged, held_out, weights)),
        )
        return self._result(final, judge, _reason(first, chooses))

    def _as_long_as(self, first: _Run, plan: _Plan, share: float, judged: Array) -> _Plan:
        """With the trees that the `first` run needed, or longer steps if there is no room."""
        xp = self.xp
        clipped = xp.maximum(_HURRY * move(self.settings.rate, xp), 1).astype(np.float32)
        needed = first.state.best_count.astype(np.float32) * (_HURRY / (1 - share)) / clipped
        needed = xp.where(judged, xp.ceil(needed), _TREES_UNJUDGED).astype(np.float32)
        trees, hurry = xp.minimum(needed, self.most), xp.maximum(needed / self.most, 1)
        return plan._replace(trees=trees, hurry=hurry)

    def _run(self, plan: _Plan, earlier: _Run | None = None) -> _Run:
        xp, (table, weights, held_out, *_) = self.xp, plan
        valid = self.valid if earlier is None else earlier.valid
        rarer = self.share * (1 - self.share) * (held_out > 0).sum().astype(np.float32)
        progress = _PROGRESS / xp.maximum(rarer, 1)
        blocked = in_blocks(table.columns.codes, self.shapes.one_row_in)
        data = _Data(table.columns, blocked, self.positive, weights, held_out, self.share, progress)
        settings = self.settings._replace(rate=(plan.hurry * self.settings.rate).clip(max=1))
        state = begin(xp.full(len(weights), self.start), self.shapes, self.most, plan.stops_early)
        state, data, settings = move((state, data, settings), self.engine)
        count = xp.where(valid, plan.trees, 0).astype(np.int32)

        def advance(state: State, stop: int) -> tuple[State, Any]:
            limit = xp.minimum(count, np.int32(stop))
            return _advance(state, limit, data, settings, self.loss, shapes=self.shapes)

        def interrupted(state: State) -> Fit[Ensemble]:
            run = _Run(plan, move(state, xp), valid)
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
            steps = known_or(count, self.most)
            state = run_in_stages(advance, state, steps=steps, title="fit_boosting", keep=keep)
        state = move(state, xp)
        ran_out = (state.grown == self.most) & ~is_over(state, move(settings.rate, xp))
        return _Run(plan, state, valid & require(xp.isfinite(state.scale), _NO_SLOPE), ran_out)

    def _result(self, run: _Run, judge: _Run, reason: Any) -> Fit[Ensemble]:
        """The `judge`'s held-out rows calibrate the scores."""
        table, count, valid = run.plan.table, run.state.best_count, run.valid
        calibration = self._calibration(judge.state.best_scores, judge.plan.held_out)
        model = table.as_model(trimmed(run.state.trees, count), self.start, calibration, valid)
        mean = mean_loss(self.loss, run.state.best_scores, self.positive, self.weights)
        # If held-out rows stopped the fit, their loss must have fallen below 0 as well.
        below = (mean < 0) & (~judge.state.stops_early | (judge.state.least_loss < 0))
        ran_away = self.traits.noise is not None and below & (reason != Reason.INTERRUPTED)
        reason = first_reason(valid, (ran_away, Reason.RAN_AWAY), otherwise=reason)
        objective = mean.astype(default_float()) * table.rows.total
        return make_fit(model, reason, count, nan_unless(objective, valid))

    def _calibration(self, scores: Array, weights: Array) -> Calibration | None:
        if known_or(self.traits.is_log_loss, False):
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
