"""What `train` and `train_stream` share: their options, their first state and their result."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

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
)
from jaxclf._core.base import Array, Loss, Metric, Run, Scalar
from jaxclf._core.inputs import StaticFunction, StaticLoss, check_count, check_key
from jaxclf._core.loop import (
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
from jaxclf.training._dataset import Dataset, name_parts, read_dataset, try_soft_labels
from jaxclf.training._models import as_model, as_trainable
from jaxclf.training._step import Best, State, TrainingStep
from jaxclf.training._validation import Validation, check_metrics, check_patience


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
        self, name: str, data: Callable[[Any], Any], *, steps: int | None, progress: bool, x: Any
    ) -> Run:
        """`data(valid)` is what the steps take. Held-out features must be like `x`, if given."""
        review, valid = self._review(x)
        valid &= self.valid

        def finish(state: State, history: dict, diverged: Array) -> Run:
            model = state.learner.network
            if state.best is not None:
                model = select(fetch(state.best.loss) < np.inf, state.best.model, model)
            history = {"loss": to_device(np.zeros(0))} | history
            run = finish_run(name, model, history["loss"], history, state, diverged, valid)
            return dataclasses.replace(run, model=as_model(run.model))

        def watch(state: State, history: dict) -> bool:
            answer = self.callback and self.callback(finish(state, history, to_device(False)))
            # What a logging call happens to return, such as a count of bytes, stops nothing.
            is_bool = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool
            return is_bool and bool(answer)

        plan = Plan(self.every, review, None if self.callback is None else watch)
        title = name if progress else None
        return repeat(
            self.step, self.state, data(valid), steps=steps, title=title, finish=finish, plan=plan
        )

    def _review(self, like: Any) -> tuple[Validation | None, Any]:
        if self.validation is None:
            return None, True
        parts = name_parts("`validation`", self.validation)
        judges = self.validation_loss, *self.metrics.values()
        try:
            listed = like is not None and jax.tree_util.all_leaves([like])
            dataset = read_dataset(**parts, judges=judges, listed_rows=listed, model=self.network)
            if like is not None and self.step.augment is None:
                wanted, found = (jax.tree.map(_row_shape, each) for each in (like, dataset.table.x))
                if jax.tree.leaves(wanted) != jax.tree.leaves(found):
                    raise ValueError(f"rows must have shape {wanted}, as in `x`, not {found}.")
            rows, valid = self.full_batch(dataset, *judges)
            valid &= dataset.require_both_classes()
            try_soft_labels(rows, judges)
        except ValueError as error:
            raise ValueError(f"In `validation`: {error}") from None
        rows = Rows(rows.x, *to_device(rows[1:]))
        return Validation(rows, self.validation_loss, self.metrics, self.patience), valid

    def _first_state(self, key: chex.PRNGKey, state: Any) -> Any:
        optimizer = self.step.optimizer
        if state is None:
            key = typed_key(key)
            cursors = tuple(map(Cursor.first, split_key(move(key, choose_engine(1, 1, key)))))
            state = State(
                Learner.start(self.network, optimizer), cursors, to_device(np.int32(0)), None
            )
        elif getattr(state, "_fields", ())[: len(State._fields)] != State._fields:
            raise ValueError(
                f"`state` must be the `state` of a run of `train`, not a {type(state)}. "
                "Load a saved one with `like=`, such as a run of 0 steps."
            )
        else:
            state.learner.check_resumes("model", self.network, optimizer)
        unbeaten = Best(state.learner.network, *to_device((np.inf, np.int32(0))))
        return state._replace(best=None if self.patience is None else state.best or unbeaten)


def _row_shape(array: Array) -> str:
    return str(array.shape[1:])
