"""`trainer`: the start and the step of training, for a loop of your own."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import numpy as np
import optax

from jaxclf._core.backend import (
    choose_engine,
    is_traced,
    move,
    on_mesh,
    split_key,
    to_device,
    typed_key,
)
from jaxclf._core.base import ArrayTree, Loss, Stacked
from jaxclf._core.inputs import StaticFunction, StaticLoss, check_key
from jaxclf._core.loop import Cursor, Learner, check_optimizer
from jaxclf.training._dataset import read_dataset
from jaxclf.training._judging import try_soft_labels
from jaxclf.training._models import as_trainable, columns_for, columns_of, keeps_statistics
from jaxclf.training._step import Info, Method, State, descend


def trainer(
    *,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    augment: Callable[[chex.PRNGKey, Any], Any] | None = None,
) -> "Trainer":
    """The pure `init` and `step` that `train` and `train_stream` are built from.

    A scan of `step` over all the rows gives the scores and losses of `train` without a
    `batch_size`, and one over batches those of `train_stream`.

    Args:
        loss: any of `jaxclf.losses`, or your own `loss(scores, labels, weights=None)`.
        optimizer: an optax optimiser.
        augment: `augment(key, x)` changes each batch, with a new key at each step. None changes
            nothing.

    Returns:
        A `Trainer`. Two with the same `optimizer` can take turns on one state.

    Raises:
        ValueError: if `loss` or `augment` is not such a function, or `optimizer` is not optax's.

    >>> import jax, optax
    >>> from jaxclf import losses, scorers, training
    >>> key, x, xor = jax.random.key(0), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> trainer = training.trainer(loss=losses.logistic_loss, optimizer=optax.adam(0.01))
    >>> state = trainer.init(key, scorers.init_mlp(key, inputs=2))
    >>> state, infos = jax.lax.scan(lambda state, _: trainer.step(state, x, xor), state, length=50)
    >>> print(state.model.predict(x), infos.loss.shape)
    [False  True  True False] (50,)
    """
    change = None if augment is None else StaticFunction(augment)
    if change is not None:
        change.require_arguments("augment", "augment(key, x)", 2)
    optimizer = check_optimizer("optimizer", optimizer)
    return Trainer(method=Method(StaticLoss("loss", loss), optimizer, change))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    """A pure `init` and `step`, which work under `jit`, `scan`, `vmap` and `grad`.

    Attributes:
        method: the options that `trainer` was given. Its contents are private.

    >>> import optax
    >>> from jaxclf import losses, training
    >>> type(training.trainer(loss=losses.hinge_loss, optimizer=optax.sgd(0.1))).__name__
    'Trainer'
    """

    method: Method

    def init(self, key: chex.PRNGKey, model: Any) -> State:
        """The state before the first step.

        Args:
            key: a JAX random key, for dropout and `augment`.
            model: a callable pytree of arrays, a `Network` or a Flax NNX module. It is not changed.

        Returns:
            A `State`.

        Raises:
            ValueError: if `key` is not one random key, or `model` cannot be trained.

        >>> import jax, optax
        >>> from jaxclf import losses, scorers, training
        >>> trainer = training.trainer(loss=losses.hinge_loss, optimizer=optax.sgd(0.1))
        >>> key = jax.random.key(0)
        >>> print(trainer.init(key, scorers.init_mlp(key, inputs=1)).model([[0.0]]))
        [0.]
        """
        check_key(key)
        key, optimizer = typed_key(key), self.method.optimizer
        return State(
            learner=Learner.start(as_trainable(model, optimizer), optimizer),
            cursors=tuple(map(Cursor.first, split_key(move(key, choose_engine(1, 1, key))))),
            steps=to_device(np.int32(0)),
            columns=columns_of(model),
        )

    @on_mesh
    def step(
        self,
        state: State,
        x: Stacked | ArrayTree,
        labels: Stacked,
        *,
        per_row: Mapping[str, Any] | None = None,
        weights: Stacked | None = None,
        where: Stacked | None = None,
    ) -> tuple[State, Info]:
        """Take one step of the optimiser down the loss of one batch.

        Args:
            state: from `init`, from an earlier step, or a `Run.state`.
            x: `(n, ...)`, a frame, or a pytree of such.
            labels: `(n,)` or `(n, labels)`: bool, {0, 1} or {-1, +1}, which the loss gets as 0.0
                and 1.0. They may lie between 0 and 1 if the loss allows it.
            per_row: arrays `(n, ...)` that the loss gets by name, as in `{"groups": ids}`. None
                gives it none.
            weights: `(n,)` or the shape of `labels`, for the loss. None counts all alike.
            where: `(n,)` or the shape of `labels`, True for what to train on. In batch statistics,
                copies of the other rows stand in for a masked one. None keeps all.

        Returns:
            The next `State`, and an `Info` with the batch's `loss`.

        Raises:
            ValueError: if no row is left, the shapes do not match, `x` is not finite, a label is
                not binary, or a weight is negative or not finite. Under `jit`, invalid values give
                a NaN loss and gradient instead.

        >>> import jax, optax
        >>> from jaxclf import losses, scorers, training
        >>> trainer = training.trainer(loss=losses.hinge_loss, optimizer=optax.sgd(0.1))
        >>> key = jax.random.key(0)
        >>> state = trainer.init(key, scorers.init_mlp(key, inputs=1))
        >>> state, info = trainer.step(state, [[0.0]], [1])
        >>> print(state.steps, info.loss)
        1 1.0
        """
        check_state(state)
        loss, (network, _), columns = self.method.loss, state.learner, state.columns
        if columns is None and not is_traced(state):  # A scan's state cannot gain a part.
            columns = columns_for(network, x, labels, where)
        parts = x, labels, weights, where, per_row
        dataset = read_dataset(
            *parts, judges=(loss,), listed_rows=True, columns=columns, network=network
        )
        table = dataset.table
        rows, valid = dataset.rows(
            weighted=table.weighted, finite=not state.learner.skips_bad_steps
        )
        if table.weighted and keeps_statistics(network):
            rows = rows.filled(table.weights > 0, len(rows.labels))
        try_soft_labels(loss, rows)
        state, info = descend(self.method, state._replace(columns=None), rows, valid)
        return state._replace(columns=columns), info


def check_state(state: Any) -> None:
    if not isinstance(state, State):
        raise ValueError(
            f"`state` must be the `state` of a run of `train`, or come from `trainer`, not a "
            f"{type(state)}. Load a saved one with `like=`, such as a run of 0 steps."
        )
