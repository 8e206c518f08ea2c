"""From the formula of one row's loss to a loss that keeps all the conventions."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import is_float, on_mesh
from jaxclf._core.base import Array, PerExample, keeps_conventions
from jaxclf._core.inputs import LAST, StaticFunction, as_array, check_examples, nan_unless, paired
from jaxclf.losses._batch import Batch, each_of, evaluate


class PointwiseLoss(Protocol):
    def __call__(
        self,
        scores: PerExample,
        labels: PerExample,
        *,
        soft: bool = False,
        reduce: bool = True,
        axis: int | None = LAST,
        weights: PerExample | None = None,
        where: PerExample | None = None,
        **options: Any,
    ) -> Float[jax.Array, "*batch"]: ...


def pointwise(formula: Callable[..., jax.Array]) -> PointwiseLoss:
    """Make a loss from the formula for one row, as `logistic_loss` and `hinge_loss` are made.

    The loss checks its input, and gives the weighted mean of the formula, or 0 if no row is left.
    It takes `weights=`, `where=` and `axis=`. With `reduce=False` it gives each row's loss times
    its weight. With `soft=True`, a label t in [0, 1] counts t as a positive and 1 - t as a
    negative, so the formula still sees only 0 and 1.

    A loss that is written by hand counts as pointwise too if it is marked `keeps_conventions` and
    takes `reduce=` and `axis=`. If it then mixes rows, a compiled `fit_linear` ends as
    `Reason.INVALID_INPUT`.

    Args:
        formula: `formula(scores, labels)`, elementwise in `jax.numpy`, with labels as the floats 0
            and 1. Any more arguments become the loss's options, each a number or an `(n,)` array.
            Ids and masks stay integers and booleans. It is compiled once, so pass what may change
            as an option, and not in a global. A masked row's entry in an option may be NaN.

    Returns:
        A `Loss` with the formula's name and docstring, which `fit_linear` and `train` can minimise.

    Raises:
        ValueError: if `formula` does not take scores and labels.

    >>> import jax
    >>> from jaxclf import losses
    >>> @losses.pointwise
    ... def brier_loss(scores, labels, power=2):
    ...     return abs(jax.nn.sigmoid(scores) - labels) ** power
    >>> print(brier_loss([0.0, 99.0], [0, 1], weights=[3, 1]), brier_loss([0.0], [1], power=1))
    0.1875 0.5
    """
    own = StaticFunction(formula)
    own.require_arguments("formula", "formula(scores, labels)", 2, partly=True)

    @functools.wraps(formula, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def loss(
        scores: PerExample,
        labels: PerExample,
        *,
        soft: bool = False,
        reduce: bool = True,
        axis: int | None = LAST,
        weights: PerExample | None = None,
        where: PerExample | None = None,
        **options: Any,
    ) -> Float[jax.Array, "*batch"]:
        own.require_options(options, "soft", "reduce", "axis", "weights", "where")
        examples = check_examples(scores, labels, weights, where, axis=axis, soft=soft)
        fixed = {k: v for k, v in options.items() if isinstance(v, int | str | None) or callable(v)}
        rows = examples.scores.shape[-1]
        numbers = {k: _read_option(k, v, rows) for k, v in options.items() if k not in fixed}
        static: dict[str, Any] = {"formula": own, "fixed": tuple(fixed.items())}
        losses = evaluate(_mean, examples, (numbers, True), reduce=bool(reduce), **static)
        if reduce:
            return losses
        if axis is not None:
            return jnp.moveaxis(losses, -1, axis)
        shape = np.shape(as_array("scores", scores))
        return losses.reshape(shape) if math.prod(shape) == losses.size else losses

    vars(loss)["__signature__"] = _with_options(loss, own.signature)
    finished = paired(on_mesh(loss))
    # For a solver that has checked its rows. It goes by id because `functools.wraps` copies it to
    # wrappers, which may do more than average the formula.
    vars(finished)["formula_by_id"] = {id(finished): formula}
    return keeps_conventions(finished)


def checking(name: str, check: Callable[..., tuple]) -> Callable[[PointwiseLoss], PointwiseLoss]:
    """Check an option while it is concrete. Inside the compiled formula it could not raise."""

    def decorate(loss: PointwiseLoss) -> PointwiseLoss:
        default = inspect.signature(loss).parameters[name].default

        @functools.wraps(loss)
        def checked(*data: Any, **options: Any) -> jax.Array:
            if options.get(name, default) is not default:
                options[name] = nan_unless(*check(name, options[name]))
            return loss(*data, **options)

        formulas = vars(loss)["formula_by_id"]
        formulas[id(checked)] = formulas[id(loss)]
        return keeps_conventions(checked)

    return decorate


def _read_option(name: str, value: Any, rows: int) -> Array:
    array = as_array(name, value)
    if array.shape[:1] not in ((), (rows,)):
        raise ValueError(
            f"`{name}` must be a number, or have an entry for each of {rows} rows, not shape "
            f"{array.shape}. Let the formula close over any other array."
        )
    if isinstance(array, np.ndarray) and not is_float(array) and (abs(array) >= 2**31).any():
        return array.astype(float)  # JAX would wrap them round.
    # An empty batch is given one row without mass.
    return array if rows or not array.ndim else np.ones((1, *array.shape[1:]), array.dtype)


def _with_options(loss: Callable[..., Any], formula: inspect.Signature) -> inspect.Signature:
    """The loss's own signature, with the formula's options in the place of `**options`."""
    signature = inspect.signature(loss, follow_wrapped=False)
    *shared, _ = signature.parameters.values()
    options = [
        each if each.kind is each.VAR_KEYWORD else each.replace(kind=each.KEYWORD_ONLY)
        for each in list(formula.parameters.values())[2:]
        if each.kind is not each.VAR_POSITIONAL
    ]
    if taken := {each.name for each in options} & {each.name for each in shared}:
        raise ValueError(
            f"`formula` must not take `{min(taken)}`, which the loss applies for it. Write it as "
            "`formula(scores, labels)`, and return each row's loss."
        )
    return signature.replace(parameters=sorted([*options, *shared], key=lambda each: each.kind))


def _mean(
    batch: Batch, numbers: dict, *, formula: StaticFunction, fixed: tuple, reduce: bool
) -> jax.Array:
    def weighted(mass: jax.Array, labels: jax.Array) -> jax.Array:
        def losses(scores: jax.Array, labels: jax.Array, numbers: dict) -> jax.Array:
            def of(scores: jax.Array) -> jax.Array:
                return formula.function(scores, labels, **numbers, **dict(fixed))

            return each_of(of, scores, "`formula` must give each row's loss")

        # Without mass, a loss that is not finite must reach neither the value nor any gradient.
        rows = batch.scores, labels, numbers
        finite = jnp.isfinite(losses(*jax.lax.stop_gradient(rows)))
        counted = (mass > 0) | finite
        if numbers:  # All rows add to the gradient of a number, so such a row copies another.
            places = jnp.arange(len(mass))
            first = places == jnp.where(finite, places, len(mass)).min()
            rows = jax.tree.map(lambda v: _or_copy(counted, first, v) if v.ndim else v, rows)
        scores = jnp.where(counted, rows[0], jax.lax.stop_gradient(rows[0]))
        return mass * jnp.where(counted, losses(scores, *rows[1:]), 0)

    mass, total = batch.mass, batch.mass.sum()
    mass = mass / jnp.where(total > 0, total, 1) if reduce else mass
    if (targets := batch.targets) is None:
        losses = weighted(mass, batch.positive.astype(mass.dtype))
    else:
        ones = jnp.ones_like(mass)
        losses = weighted(mass * targets, ones) + weighted(mass * (1 - targets), 1 - ones)
    return losses.sum() if reduce else losses


def _or_copy(kept: jax.Array, chosen: jax.Array, values: jax.Array) -> jax.Array:
    """The `chosen` row in the place of those not kept. A gather would move sharded rows."""
    column = (-1, *[1] * (values.ndim - 1))
    copy = values.sum(axis=0, where=chosen.reshape(column), keepdims=True).astype(values.dtype)
    return jnp.where(kept.reshape(column), values, copy)
