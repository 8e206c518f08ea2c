"""What `train` and `train_stream` add to a `Trainer`: a loop, validation and calibration."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import fetch, known_or, select, to_device, without_compiling
from jaxclf._core.base import Array, Loss, Metric, Run, Scalar, warn_unconverged
from jaxclf._core.faces import RAN_AWAY, Calibration, LabelNoise
from jaxclf._core.inputs import StaticLoss, check_count, check_key, check_option
from jaxclf._core.loop import (
    Outcome,
    Plan,
    Rows,
    Sampler,
    finish_run,
    full_batch_size,
    is_small_table,
    repeat,
    watcher,
)
from jaxclf.training._calibrator import Calibrator
from jaxclf.training._dataset import Dataset, name_parts, read_dataset
from jaxclf.training._judging import ends_below_zero
from jaxclf.training._models import (
    as_model,
    as_trainable,
    columns_for,
    columns_of,
    scores_rows_alone,
    takes_calibration,
)
from jaxclf.training._step import Best, Method, State, descend
from jaxclf.training._trainer import Trainer, check_state
from jaxclf.training._validation import Validation, check_metrics


class Data(NamedTuple):
    rows: Rows | None
    """None for a batch that has none."""
    sampler: Sampler | None = None
    valid: Any = None


class _Step(NamedTuple):
    """The loop's `Step`: draw a batch if there is a sampler, and descend."""

    method: Method
    batch_size: int | None

    def __call__(self, state: State, data: Data, time: jax.Array) -> Outcome:
        rows, cursors = data.rows, state.cursors
        if rows is None:
            skipped = {"loss": jnp.array(np.nan, np.float32)}
            return Outcome(state._replace(steps=state.steps + 1), skipped, jnp.array(True))
        if data.sampler is not None and self.batch_size is not None:
            index, cursors = data.sampler.draw(cursors, self.batch_size)
            rows = rows.take(index)
        state, info = descend(self.method, state, rows, True if data.valid is None else data.valid)
        return Outcome(state._replace(cursors=cursors), {"loss": info.loss}, ~info.diverged)


class Runner:
    """The checked options of a run. `train` documents them."""

    def __init__(
        self,
        trainer: Trainer,
        key: chex.PRNGKey,
        model: Any,
        state: Any,
        *,
        validation: Any,
        validation_loss: Loss | None,
        metrics: Mapping[str, Metric] | None,
        validate_every: int,
        patience: Scalar | None,
        callback: Callable[[Run], Any] | None,
    ) -> None:
        self.method, self.callback = trainer.method, callback
        self.noise = LabelNoise.declared_by(self.method.loss)
        self.every = check_count("validate_every", validate_every)
        self.calibrator: Calibrator | None = None
        """Without one, the model keeps the calibration that it was given with."""
        self.given: Calibration | None = getattr(model, "calibration", None)
        self.review: Validation | None = None
        self.held_out: Rows | None = None
        self.valid: Any = True

        if state is None:
            state = trainer.init(key, model)
        else:
            check_key(key)
            check_state(state)
            optimizer = self.method.optimizer
            state.learner.check_resumes("model", as_trainable(model, optimizer), optimizer)
        self.network, self.columns = state.learner.network, state.columns or columns_of(model)
        best = None
        if patience is not None:
            patience, self.valid = check_option(
                "patience", patience, lambda p: p >= 1, "at least 1"
            )
            patience = patience.clip(max=2**30).astype(np.int32)
            best = state.best or Best(self.network, *to_device((np.inf, np.int32(0))))
        # The columns stay out of the loop, so that frames of any names share its program.
        self.state = State(
            learner=state.learner, cursors=state.cursors, steps=state.steps, best=best
        )

        for name, option in ("patience", patience), ("metrics", metrics or None):
            if option is not None and validation is None:
                raise ValueError(f"`{name}` needs `validation=(x, labels)`.")
        if validation is not None:
            self.parts = name_parts("`validation`", validation)
            own = (
                None if validation_loss is None else StaticLoss("validation_loss", validation_loss)
            )
            self.review = Validation(
                self.method.loss, own, check_metrics(metrics), patience, self._log_odds
            )

    @property
    def calibrates(self) -> bool:
        judges = () if self.review is None else self.review.judges.values()
        return takes_calibration(self.network) or any(j.takes_probabilities for j in judges)

    def read(self, parts: tuple, *, listed_rows: bool) -> Dataset:
        """Training rows. The first frames among them set the order of all columns."""
        x, labels, _, where, _ = parts
        if self.columns is None:
            self.columns = columns_for(self.network, x, labels, where)
            if self.columns is not None and self.held_out is not None:
                self.read_validation(None)
        judges = (self.method.loss,)
        return read_dataset(
            *parts,
            judges=judges,
            listed_rows=listed_rows,
            columns=self.columns,
            network=self.network,
        )

    def full_batch(
        self, dataset: Dataset, *judges: StaticLoss, augmented: bool = False
    ) -> tuple[Rows, Rows]:
        """All the rows, padded to share a program with other counts if that changes nothing.

        Also returns them as they were given.
        """
        table = dataset.table
        pads = scores_rows_alone(self.network) and not augmented and is_small_table(table)
        pads &= all(judge.ignores_padding for judge in judges)
        rows, valid = dataset.rows(weighted=table.weighted or pads)
        self.valid &= valid & dataset.require_both_classes()
        population = dataset.population(rows.x)
        if pads:
            parameters = sum(map(np.size, jax.tree.leaves(self.network)))
            rows = rows.filled(table.weights > 0, full_batch_size(len(rows.labels), parameters))
        return rows, population

    def read_validation(self, like: Any) -> None:
        """Its features must be `like` those, if any are given."""
        if self.review is None:
            return
        judges = list(self.review.judges.values())
        try:
            listed = like is not None and jax.tree_util.all_leaves([like])
            dataset = read_dataset(
                *self.parts,
                judges=judges,
                listed_rows=listed,
                columns=self.columns,
                network=self.network,
            )
            if like is not None and self.method.augment is None:
                wanted, found = (
                    jax.tree.map(lambda a: str(a.shape[1:]), x) for x in (like, dataset.table.x)
                )
                if jax.tree.leaves(wanted) != jax.tree.leaves(found):
                    raise ValueError(f"rows must have shape {wanted}, as in `x`, not {found}.")
            rows, self.held_out = self.full_batch(dataset, *judges)
            self.valid &= self.review.hold(rows)
        except ValueError as error:
            raise ValueError(f"In `validation`: {error}") from None

    def run(
        self,
        name: str,
        data: Any,
        *,
        steps: int | None,
        progress: bool,
        batch_size: int | None = None,
        state_type: Callable[..., State] = State,
    ) -> Run:
        def finish(state: State, history: dict, diverged: Array) -> Run:
            network = state.learner.evaluated()
            if state.best is not None:
                network = select(fetch(state.best.loss) < np.inf, state.best.model, network)
            line = self._calibration(network) if takes_calibration(network) else None
            state = state_type(**vars(state) | {"columns": self.columns})
            history = history if "loss" in history else {"loss": to_device(np.zeros(0))} | history
            parts = network, line
            run = finish_run(name, parts, history["loss"], history, state, diverged, self.valid)
            network, line = run.model
            return dataclasses.replace(run, model=as_model(network, line, self.columns))

        return repeat(
            _Step(self.method, batch_size),
            self._hand_over(),
            data,
            steps=steps,
            title=name if progress else None,
            finish=lambda *end: self._unless_run_away(name, finish(*end)),
            plan=Plan(self.every, self.review, watcher(self.callback, finish)),
        )

    def _hand_over(self) -> State:
        """The first state, whose memory is then free as soon as the loop has left it."""
        state = self.state
        del self.state
        return state

    def _unless_run_away(self, name: str, run: Run) -> Run:
        """If held-out rows chose the model, their loss must have fallen below 0 as well."""
        if self.noise is None:
            return run
        below = ends_below_zero(fetch(run.losses))
        if run.state.best is not None:
            below &= fetch(run.state.best.loss) < 0
        if known_or(below, False):
            warn_unconverged(
                f"{name} ran away: {RAN_AWAY} If they are right, stop early with `validation` and "
                "`patience`, or add weight decay."
            )
        return dataclasses.replace(run, diverged=to_device(fetch(run.diverged) | below))

    def _calibration(self, network: Any) -> Calibration | None:
        return self.given if self.calibrator is None else self.calibrator(network)

    def _log_odds(self, network: Any, scores: Array) -> Array:
        """Those of `predict_proba`. A model without it keeps scores that are log-odds."""
        if self.calibrator is None:
            return scores
        calibrated = without_compiling(Calibration.applied, self.calibrator(network), scores)
        as_they_are = not takes_calibration(network) and self.calibrator.gives_log_odds
        return select(as_they_are, scores, calibrated)
