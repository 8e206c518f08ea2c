"""`train`: check the arguments, and hand a step to the training loop."""

from collections.abc import Sequence
from typing import Any, TypeVar

import chex
import numpy as np
import optax

from jaxclf._core.backend import (
    choose_engine,
    move,
    on_mesh,
    select,
    split_key,
    to_device,
    typed_key,
)
from jaxclf._core.base import Array, Loss, PerRow, Run, Scalar, Scorer, Stacked
from jaxclf._core.inputs import (
    StaticLoss,
    Table,
    as_array,
    check_count,
    check_key,
    check_option,
    check_table,
    require_both_classes,
)
from jaxclf._core.loop import (
    Cursor,
    Learner,
    Rows,
    check_network,
    check_optimizer,
    check_steps,
    finish_run,
    is_small_table,
    repeat,
    rows_of,
    sampler_of,
    shared_size,
)
from jaxclf.metrics import average_precision, partial_auc, roc_auc
from jaxclf.scorers import MLP, Linear
from jaxclf.training._step import Best, Data, State, TrainingStep

Model = TypeVar("Model", bound=Scorer)

_HIGHER_IS_BETTER = roc_auc, partial_auc, average_precision


@on_mesh
def train(
    key: chex.PRNGKey,
    model: Model,
    x: Stacked,
    labels: PerRow,
    *,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    steps: int,
    batch_size: int | None = None,
    positive_share: Scalar | None = None,
    validation: Sequence[Stacked] | None = None,
    validation_loss: Loss | None = None,
    validate_every: int = 50,
    patience: Scalar | None = None,
    progress: bool = True,
    state: Any = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Run[Model]:
    """Take `steps` steps of `optimizer` down `loss(model(x), labels)`.

    Args:
        key: a JAX random key, for the order of the rows.
        model: any callable pytree of arrays that maps `(n, ...)` to `(n,)`. Its floats are trained.
        x: `(n, ...)`, handed to the model in its own dtype.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}. The loss gets them as 0.0 and 1.0.
        loss: any of `jaxclf.losses`, or your own `loss(scores, labels)`. Without a `batch_size`,
            weights and masks reach it as `weights=`.
        optimizer: an optax optimiser, such as `adam` or `lbfgs`. Pass the same object again to
            spare a compilation.
        steps: how many to take in this call.
        batch_size: rows in a step, from shuffled epochs that run into each other. None takes all.
        positive_share: fills this share of each batch with positives, at least one of each class.
            Nothing is reweighted, so a pointwise loss learns the log-odds of that mixture.
        validation: `(x, labels)` or `(x, labels, weights)`, measured at each multiple of
            `validate_every` steps by `validation_loss`, which by default is `loss`.
        patience: stop after this many validations without a new best, and return the best model.
        progress: show a bar if an untraced run takes more than two seconds.
        state: an earlier `Run.state`, to go on exactly from. It overrides `key` and `model`.
        weights: `(n,)`, what each row counts for. Batches draw rows in proportion to them.
        where: `(n,)`, True for the rows to train on.

    >>> import jax, optax
    >>> from jaxclf import losses, scorers, training
    >>> key, x, xor = jax.random.key(0), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model, loss = scorers.init_mlp(key, inputs=2), losses.logistic_loss
    >>> run = training.train(key, model, x, xor, loss=loss, optimizer=optax.adam(0.01), steps=50)
    >>> print(run.model.predict(x), run.losses.shape)
    [False  True  True False] (50,)
    """
    check_key(key)
    check_network("model", model)
    steps = check_steps(steps)
    optimizer = check_optimizer("optimizer", optimizer)
    table = check_table(x, labels, weights, where, matrix=False)
    step = TrainingStep(
        loss=StaticLoss("loss", loss),
        validation_loss=StaticLoss(
            "validation_loss", loss if validation_loss is None else validation_loss
        ),
        optimizer=optimizer,
        batch_size=0 if batch_size is None else check_count("batch_size", batch_size),
        validate_every=check_count("validate_every", validate_every),
    )
    if batch_size is None:
        rows, valid = _full_batch(table, model, step.loss)
    else:
        rows, valid = rows_of(table, shared_size(table, sampled=True), weighted=False)
    valid &= require_both_classes(table)
    if positive_share is not None:
        if batch_size is None or batch_size < 2:
            raise ValueError("`positive_share` needs a `batch_size` of 2 or more.")
        positive_share, valid_share = check_option(
            "positive_share", positive_share, lambda s: (s > 0) & (s < 1), "between 0 and 1"
        )
        valid &= valid_share
    if patience is not None:
        if validation is None:
            raise ValueError("`patience` needs `validation=(x, labels)`.")
        if getattr(validation_loss, "func", validation_loss) in _HIGHER_IS_BETTER:
            raise ValueError(
                "Early stopping seeks the least `validation_loss`, but this metric is better when "
                "higher. Negate it, or use `metrics.pairwise_disagreement`."
            )
        patience, valid_patience = check_option(
            "patience", patience, lambda p: p >= 1, "at least 1"
        )
        valid, patience = valid & valid_patience, patience.clip(max=2**30).astype(np.int32)
    held_out, valid_held_out = _check_validation(
        validation, table.x.shape[1:], model, step.validation_loss
    )
    valid &= valid_held_out
    sampler = None
    if batch_size is not None:
        sampler = sampler_of(
            table, len(rows.x), batch_size, positive_share, weighted=weights is not None
        )

    state = _first_state(key, model, optimizer, state, stops_early=patience is not None)

    def finish(state: State, history: dict, diverged: Array) -> Run:
        model = state.learner.network
        if state.best is not None:
            model = select(as_array("loss", state.best.loss) < np.inf, state.best.model, model)
        return finish_run("train", model, history["loss"], history, state, diverged, valid)

    data, title = Data(rows, sampler, held_out, patience, valid), "train" if progress else None
    return repeat(step, state, data, steps=steps, title=title, finish=finish)


def _full_batch(table: Table, model: Any, loss: StaticLoss) -> tuple[Rows, Any]:
    # Another model may mix rows.
    pads = loss.ignores_padding and type(model) in (Linear, MLP) and is_small_table(table)
    size = shared_size(table, sampled=False) if pads else len(table.x)
    return rows_of(table, size, weighted=table.weighted or pads)


def _check_validation(
    validation: Sequence[Stacked] | None, row: tuple[int, ...], model: Any, loss: StaticLoss
) -> tuple[Any, Any]:
    if validation is None:
        return None, True
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("`validation` must be `(x, labels)` or `(x, labels, weights)`.")
    x, labels, *weights = validation
    try:
        table = check_table(x, labels, weights[0] if weights else None, None, matrix=False)
        if table.x.shape[1:] != row:
            raise ValueError(f"rows must have shape {row}, as in `x`, not {table.x.shape[1:]}.")
        rows, valid = _full_batch(table, model, loss)
        return rows, valid & require_both_classes(table)
    except ValueError as error:
        raise ValueError(f"In `validation`: {error}") from None


def _first_state(
    key: chex.PRNGKey, model: Any, optimizer: Any, state: Any, *, stops_early: bool
) -> State:
    if state is None:
        key = typed_key(key)
        cursors = tuple(map(Cursor.first, split_key(move(key, choose_engine(1, 1, key)))))
        state = State(Learner.start(model, optimizer), cursors, to_device(np.int32(0)), None)
    elif not isinstance(state, State):
        raise ValueError(
            f"`state` must be the `state` of a run of `train`, not a {type(state)}. "
            "Load a saved one with `like=`, such as a run of 0 steps."
        )
    else:
        state.learner.check_resumes("model", model, optimizer)
    unbeaten = Best(state.learner.network, *to_device((np.inf, np.int32(0))))
    return state._replace(best=(state.best or unbeaten) if stops_early else None)
