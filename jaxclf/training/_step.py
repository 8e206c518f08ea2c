"""One step of supervised training, and the state that it carries."""

import dataclasses
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Bool, Float

from jaxclf._core.backend import is_float, select
from jaxclf._core.inputs import StaticFunction, StaticLoss, nan_unless
from jaxclf._core.loop import (
    Cursor,
    Learner,
    Network,
    Rows,
    all_finite,
    hash_bits,
    keyed_by_class,
    trained_part,
)
from jaxclf.training._judging import judged
from jaxclf.training._models import as_model
from jaxclf.training._scoring import score


class Best(NamedTuple):
    """The model with the least validation loss, and how many validations have not beaten it."""

    model: Any
    loss: jax.Array
    waited: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class State:
    """Where training stands. A `Trainer` takes one to the next, and `Run.state` is one too.

    Attributes:
        learner: the `network` as it is trained, and its `optimizer_state`.
        cursors: the seeds of each step's key, and `train`'s place in its epochs. They are private.
        steps: how many have been taken.
        best: what `patience` keeps, or None. Its contents are private.
        columns: what reads frames by name, or None. Its contents are private.

    >>> import jax, optax
    >>> from jaxclf import losses, scorers, training
    >>> trainer = training.trainer(loss=losses.hinge_loss, optimizer=optax.sgd(0.1))
    >>> key = jax.random.key(0)
    >>> print(trainer.init(key, scorers.init_mlp(key, inputs=1)).steps)
    0
    """

    learner: Learner
    cursors: tuple[Cursor, ...]
    steps: jax.Array
    best: Best | None = None
    columns: Any = None

    @property
    def model(self) -> Any:
        """The model as it stands, in inference mode and with no calibration."""
        return as_model(self.learner.evaluated(), None, self.columns)

    def _replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Info:
    """What one step of a `Trainer` found.

    Attributes:
        loss: the batch's loss, before the update.
        diverged: whether the loss or a parameter turned non-finite, where `train` would stop.

    >>> import jax, optax
    >>> from jaxclf import losses, scorers, training
    >>> trainer = training.trainer(loss=losses.hinge_loss, optimizer=optax.sgd(0.1))
    >>> key = jax.random.key(0)
    >>> _, info = trainer.step(trainer.init(key, scorers.init_mlp(key, inputs=1)), [[0.0]], [1])
    >>> print(info.loss, info.diverged)
    1.0 False
    """

    loss: Float[jax.Array, ""]
    diverged: Bool[jax.Array, ""]


class Method(NamedTuple):
    """What is the same in every step."""

    loss: StaticLoss
    optimizer: optax.GradientTransformation
    augment: StaticFunction | None


@keyed_by_class
@jax.jit(static_argnums=0)
def descend(method: Method, state: State, rows: Rows, valid: Any) -> tuple[State, Info]:
    for_model, for_augment = _keys(state, needed=method.augment is not None)
    x = rows.x if method.augment is None else _augmented(method.augment, for_augment, rows)

    def loss(network: Any) -> tuple[jax.Array, Any]:
        scores, statistics = score(network, x, rows.labels.shape[1:], for_model)
        return nan_unless(jnp.mean(judged(method.loss, scores, rows)), valid), statistics

    learner, value, statistics = state.learner.descend(method.optimizer, loss)
    # A network's state may hold an infinity on purpose, such as an attention mask.
    known = [jnp.where(jnp.isinf(a), 0, a) for a in jax.tree.leaves(statistics) if is_float(a)]
    finite = all_finite(value, known)
    if isinstance(network := learner.network, Network):
        if learner.skips_bad_steps:  # A bad batch must leave the statistics alone as well.
            statistics = select(finite, statistics, network.state)
        learner = learner._replace(network=dataclasses.replace(network, state=statistics))
    finite = (valid if learner.skips_bad_steps else finite) & all_finite(trained_part(network))
    info = Info(loss=value, diverged=~finite)
    return state._replace(learner=learner, steps=state.steps + 1), info


def _keys(state: State, *, needed: bool) -> Any:
    if not (needed or isinstance(state.learner.network, Network)):
        return None, None
    first, second = (cursor.seed for cursor in state.cursors)
    key = jax.random.key(first ^ hash_bits(second))
    return jax.random.split(jax.random.fold_in(key, state.steps))


def _augmented(augment: StaticFunction, key: chex.PRNGKey, rows: Rows) -> Any:
    x = augment.function(key, rows.x)
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(x)]
    if {shape[:1] for shape in shapes} != {rows.labels.shape[:1]}:
        raise ValueError(
            f"`augment(key, x)` must return {len(rows.labels)} rows, not the shapes {shapes}."
        )
    return x
