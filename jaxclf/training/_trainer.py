"""What `train` and `train_stream` share: their options, their first state and their result."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import chex
import jax
import numpy as np
import optax

from jaxclf._core.backend import (
    choose_engine,
    fetch,
    move,
    select,
    split_key,
    to_device,
    typed_key,
    without_compiling,
)
from jaxclf._core.base import Array, Loss, Metric, Run, Scalar
from jaxclf._core.faces import Calibration
from jaxclf._core.frames import Encoder, as_frame, encode_for_fit
from jaxclf._core.inputs import StaticFunction, StaticLoss, check_count, check_key
from jaxclf._core.loop import (
    Columns,
    Cursor,
    Learner,
    Plan,
    Rows,
    check_optimizer,
    finish_run,
    full_batch_size,
    is_small_table,
    repeat,
)
from jaxclf.scorers import MLP, Linear
from jaxclf.training._calibration import takes_calibration
from jaxclf.training._dataset import Dataset, name_parts, read_dataset, try_soft_labels
from jaxclf.training._models import as_model, as_trainable
from jaxclf.training._step import Best, State, TrainingStep
from jaxclf.training._validation import Validation, check_metrics, check_patience

_READERS = "encoder", "columns"


class Population(Protocol):
    """The rows that a run's probabilities are meant for."""

    def calibration(self, network: Any, state: Any) -> Calibration | None: ...

    def gives_log_odds(self) -> Any:
        """Whether the steps take the log loss of rows that are drawn as they come."""


class Trainer:
    """The checked options of a run. `train` documents them."""

    def __init__(
        self,
        key: chex.PRNGKey,
        model: Any,
        *,
        loss: Loss,
        optimizer: optax.GradientTransformation,
        augment: Callable[..., Any] | None,
        validation: Any,
        validation_loss: Loss | None,
        metrics: Mapping[str, Metric] | None,
        validate_every: int,
        patience: Scalar | None,
        callback: Callable[[Run], Any] | None,
        state: Any,
    ) -> None:
        check_key(key)
        optimizer = check_optimizer("optimizer", optimizer)
        self.network = as_trainable(model, optimizer)
        for name, function in ("augment", augment), ("callback", callback):
            if function is not None and not callable(function):
                raise ValueError(f"`{name}` must be a function, not {function!r}.")
        for name, option in ("patience", patience), ("metrics", metrics or None):
            if option is not None and validation is None:
                raise ValueError(f"`{name}` needs `validation=(x, labels)`.")
        self.step = TrainingStep(
            StaticLoss("loss", loss),
            optimizer,
            None if augment is None else StaticFunction(augment),
        )
        self.every, self.callback = check_count("validate_every", validate_every), callback
        self.validation, self.metrics = validation, check_metrics(metrics)
        self.validation_loss = StaticLoss("validation_loss", validation_loss or loss)
        self.patience, self.valid = check_patience(patience, self.validation_loss)
        self.state = self._first_state(key, state)
        known = getattr(state, "columns", None), *(getattr(model, n, None) for n in _READERS)
        self.columns = next((each for each in known if isinstance(each, Encoder | Columns)), None)
        self.review: Validation | None = None
        self.held_out: Rows | None = None

    @property
    def calibrates(self) -> bool:
        judges = () if self.validation is None else (self.validation_loss, *self.metrics.values())
        return takes_calibration(self.network) or any(j.takes_probabilities for j in judges)

    def read(self, parts: tuple, *, listed_rows: bool) -> Dataset:
        """Training rows. The first frames among them set the order of all columns."""
        x, labels, _, where = parts
        if self.columns is None and not type(x) is type(labels) is np.ndarray:
            self.columns = self._columns_of(x, labels, where)
            if self.columns is not None and self.review is not None:
                self.review.rows = self._read_validation(None)[0]
        judges = (self.step.loss,)
        return read_dataset(*parts, judges=judges, listed_rows=listed_rows, columns=self.columns)

    def _columns_of(self, x: Any, labels: Any, where: Any) -> Encoder | Columns | None:
        if isinstance(self.network, Linear) and as_frame(x) is not None:
            return encode_for_fit(x, None, None, where if np.ndim(where) == 1 else None)[1]
        return Columns.of(x, labels)

    def full_batch(
        self, dataset: Dataset, *judges: StaticLoss, augmented: bool = False
    ) -> tuple[Rows, Any]:
        """All the rows, padded to share a program with other counts if that changes nothing."""
        table = dataset.table
        # Another model may mix rows, and so may `augment`.
        pads = type(self.network) in (Linear, MLP) and not augmented and is_small_table(table)
        pads &= all(judge.ignores_padding for judge in judges)
        rows, valid = dataset.rows(weighted=table.weighted or pads)
        if pads:
            parameters = sum(map(np.size, jax.tree.leaves(self.network)))
            rows = rows.padded(full_batch_size(len(rows.labels), parameters))
        return rows, valid

    def run(
        self,
        name: str,
        data: Callable[[Any], Any],
        population: Population,
        *,
        steps: int | None,
        progress: bool,
        x: Any,
    ) -> Run:
        """`data(valid)` is what the steps take. Held-out features must be like `x`, if given."""
        valid = self.valid
        if self.validation is not None:
            rows, valid_rows = self._read_validation(x)
            judging = self.validation_loss, self.metrics, self.patience
            self.review = Validation(rows, *judging, partial(_log_odds, population))
            valid &= valid_rows

        def finish(state: State, history: dict, diverged: Array) -> Run:
            model = state.learner.evaluated()
            if state.best is not None:
                model = select(fetch(state.best.loss) < np.inf, state.best.model, model)
            if takes_calibration(model):
                model = self._completed(model, population.calibration(model, state))
            state = state._replace(columns=self.columns)
            history = {"loss": to_device(np.zeros(0))} | history
            run = finish_run(name, model, history["loss"], history, state, diverged, valid)
            return dataclasses.replace(run, model=as_model(run.model))

        def watch(state: State, history: dict) -> bool:
            answer = self.callback and self.callback(finish(state, history, to_device(False)))
            # What a logging call happens to return, such as a count of bytes, stops nothing.
            is_bool = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool
            return is_bool and bool(answer)

        plan = Plan(self.every, self.review, None if self.callback is None else watch)
        title = name if progress else None
        return repeat(
            self.step, self.state, data(valid), steps=steps, title=title, finish=finish, plan=plan
        )

    def _completed(self, model: Any, calibration: Calibration | None) -> Any:
        if not isinstance(model, Linear):
            return dataclasses.replace(model, calibration=calibration, columns=self.columns)
        encoder = self.columns if isinstance(self.columns, Encoder) else None
        needs_offset = model.needs_offset and calibration is None
        return dataclasses.replace(
            model, calibration=calibration, encoder=encoder, needs_offset=needs_offset
        )

    def _read_validation(self, like: Any) -> tuple[Rows, Any]:
        parts = name_parts("`validation`", self.validation)
        judges = self.validation_loss, *self.metrics.values()
        try:
            listed = like is not None and jax.tree_util.all_leaves([like])
            dataset = read_dataset(*parts, judges=judges, listed_rows=listed, columns=self.columns)
            if like is not None and self.step.augment is None:
                wanted, found = (jax.tree.map(_row_shape, each) for each in (like, dataset.table.x))
                if jax.tree.leaves(wanted) != jax.tree.leaves(found):
                    raise ValueError(f"rows must have shape {wanted}, as in `x`, not {found}.")
            rows, valid = self.full_batch(dataset, *judges)
            valid &= dataset.require_both_classes()
            try_soft_labels(rows, judges)
        except ValueError as error:
            raise ValueError(f"In `validation`: {error}") from None
        self.held_out = dataset.population(rows.x)
        return Rows(rows.x, *to_device(rows[1:])), valid

    def _first_state(self, key: chex.PRNGKey, state: Any) -> Any:
        optimizer = self.step.optimizer
        if state is None:
            key = typed_key(key)
            cursors = tuple(map(Cursor.first, split_key(move(key, choose_engine(1, 1, key)))))
            state = State(
                Learner.start(self.network, optimizer), cursors, to_device(np.int32(0)), None
            )
        elif getattr(state, "_fields", ())[:4] != State._fields[:4]:
            raise ValueError(
                f"`state` must be the `state` of a run of `train`, not a {type(state)}. "
                "Load a saved one with `like=`, such as a run of 0 steps."
            )
        else:
            state.learner.check_resumes("model", self.network, optimizer)
        unbeaten = Best(state.learner.network, *to_device((np.inf, np.int32(0))))
        best = None if self.patience is None else state.best or unbeaten
        return State(state.learner, state.cursors, state.steps, best)


def _log_odds(population: Population, network: Any, state: State, scores: Array) -> Array:
    """Those of `predict_proba`. A model without it keeps scores that are log-odds."""
    if (calibration := population.calibration(network, state)) is None:
        return scores
    calibrated = without_compiling(Calibration.applied, calibration, scores)
    return select(
        not takes_calibration(network) and population.gives_log_odds(), scores, calibrated
    )


def _row_shape(array: Array) -> str:
    return str(array.shape[1:])
