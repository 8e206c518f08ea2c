"""A user's loss, summed over the rows, with the derivatives that Newton's method needs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxclf._core.backend import (
    any_of,
    fetch,
    hide_constants,
    is_float,
    move,
    namespace,
    program,
    stop_gradient,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.design import Scaled
from jaxclf._core.inputs import StaticFunction, StaticLoss
from jaxclf._core.solver import Curvature, LossTraits, Terms, probe_loss, trial_scores

_FEWEST_PADDED_ROWS = 512
_FEW_SCORES, _FEW_LABELS = np.array([-0.7, 0.4, 1.3, -0.2]), np.array([1, 0, 0, 0])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SummedLoss:
    """For a solver in XLA."""

    function: Partial
    """The mean, or each row's loss, from `(scores, labels, weights)` and any `smoothing=`."""
    labels: Array
    weights: Array | None
    """As the user gave them."""
    mass: Array
    """The same, as the solver has scaled them."""
    smoothing: Array | None = None
    pointwise: bool = dataclasses.field(metadata={"static": True})

    def total(self, scores: Array) -> Array:
        values = self.function(scores, self.labels, self.weights, **self._options())
        return (self.mass * values.astype(scores.dtype)).sum()

    def terms(self, scores: Array) -> Terms:
        if not self.pointwise:
            return Terms(*self._expand(scores), None)
        # Tied to the scores, lest its work on the labels leave the loop, as kernels of its own.
        xp, (tied, scores) = namespace(scores), hide_constants((self, scores))
        value, slope, curvature = tied._expand_along(scores, xp.ones_like(scores))
        # Where the loss is a straight line, this still gives the step a direction.
        floor = float(np.finfo(slope.dtype).eps) * xp.abs(slope)
        if self.smoothing is not None:
            floor = floor + floor / (10 * len(scores)) / self.smoothing
        return Terms(value, slope, curvature + floor)

    def curvature(self, scores: Array, terms: Terms) -> Curvature:
        xp = namespace(scores)
        times = (lambda move: terms.curvature * move) if self.pointwise else self._hessian(scores)
        # Pulling the classes apart gives a pointwise loss's diagonal, and twice a pairwise loss's.
        diagonal = abs(times(xp.where(self.labels > 0.5, 1, -1).astype(scores.dtype)))
        # Where all is flat, the slopes are the only scale that there is.
        return Curvature(xp.where(any_of(diagonal != 0), diagonal, abs(terms.slope)), times)

    def traits(self) -> tuple[LossTraits, Any]:
        """Also whether it is as pointwise as it claims. A few constant rows show both for free."""
        if not self.pointwise:
            return self._traits(), True
        scores, labels = (each.astype(self.labels.dtype) for each in (_FEW_SCORES, _FEW_LABELS))
        # The few rows at each trial, then together, and then each in place of all.
        trials = np.column_stack([*trial_scores(2 * labels - 1), scores, np.tile(scores, (4, 1))])
        each = np.column_stack([*[labels] * (trials.shape[1] - 4), np.tile(labels, (4, 1))])
        loss = cast(_RowByRow, self.function.func).loss
        trials, each = to_device((trials, each))
        values = stop_gradient(loss.of_each_label(trials, each, None))
        together, alone = values[-5], values[-4:].mean()
        traits = LossTraits.of(values[:-5], labels.mean())
        return traits, abs(alone - together) <= 1e-4 * abs(together)

    def traced(self) -> "SummedLoss":
        """With whatever the loss closes over among its leaves, where a derivative can reach it."""
        arguments = self.labels, self.labels, self.weights
        opened = StaticFunction(self.function).opened(*arguments, **self._options())
        return dataclasses.replace(self, function=opened)

    def _options(self) -> dict[str, Array]:
        return {} if self.smoothing is None else {"smoothing": self.smoothing}

    def _traits(self) -> LossTraits:
        hard = self._with_hard_labels()
        share = (self.mass * hard.labels).sum() / self.mass.sum()
        return stop_gradient(probe_loss(hard.total, 2 * hard.labels - 1, share))

    def _with_hard_labels(self) -> "SummedLoss":
        return dataclasses.replace(self, labels=self.labels.round())

    def _expand(self, scores: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.total)(scores)

    def _expand_along(self, scores: Array, move: Array) -> tuple[Array, Array, Array]:
        """The value, the gradient, and the Hessian's product with a move."""
        (value, slope), (_, product) = jax.jvp(self._expand, (scores,), (move,))
        return value, slope, product

    def _hessian(self, scores: Array) -> Callable[[Array], Array]:
        return jax.linearize(jax.grad(self.total), scores)[1]


class _RowByRow(NamedTuple):
    """Each row's loss, from the bare formula if there is one, and else from batches of one row.

    The loss's own checks would take a fifth of the compilation. `traits` still runs them.
    """

    loss: StaticLoss
    soft: bool

    def __call__(self, scores: Array, labels: Array, _: Any, **options: Any) -> Array:
        function, bound = self.loss.function, dict(self.loss.bound)
        function = function.func if isinstance(function, functools.partial) else function
        formula = getattr(function, "formula_by_id", {}).get(id(function))
        if formula is None or self.soft or bound.keys() & {"soft", "where", "weights"}:
            return self.loss.of_each_label(scores[None], labels[None], None, **options)
        for name, value in bound.items():
            if isinstance(value, float) or (hasattr(value, "dtype") and is_float(value)):
                bound[name] = jnp.asarray(value, scores.dtype)
        return formula(scores, labels, **(bound | options))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompiledLoss(SummedLoss):
    """For a solver in NumPy. The loss alone is compiled, because it needs autodiff."""

    padded: SummedLoss

    def total(self, scores: Array) -> Array:
        return self._run(_total, scores)

    def traits(self) -> tuple[LossTraits, Any]:
        return self._traits(), True

    def traced(self) -> "CompiledLoss":
        return self

    def _with_hard_labels(self) -> "CompiledLoss":
        padded = dataclasses.replace(self.padded, labels=fetch(self.padded.labels).round())
        return dataclasses.replace(self, labels=self.labels.round(), padded=to_device(padded))

    def _expand(self, scores: Array) -> tuple[Array, Array]:
        return self._expand_along(scores, scores)[:2]  # A second program would take longer.

    def _expand_along(self, scores: Array, move: Array) -> tuple[Array, Array, Array]:
        value, slope, product = self._run(_expand_along, scores, move)
        return value, slope[: len(scores)], product[: len(scores)]

    def _hessian(self, scores: Array) -> Callable[[Array], Array]:
        return lambda move: self._expand_along(scores, move)[2]

    def _run(self, compiled: Callable[..., Any], *vectors: Array) -> Any:
        loss = dataclasses.replace(self.padded, smoothing=self.smoothing)
        return fetch(compiled(loss, *(_padded(each, len(loss.labels)) for each in vectors)))


_total, _expand_along = jax.jit(SummedLoss.total), jax.jit(SummedLoss._expand_along)


def summed_loss(
    loss: StaticLoss, data: Scaled, targets: Array | None, weights: Array | None
) -> SummedLoss:
    """For the engine that holds `data`."""
    pointwise = loss.is_pointwise
    labels, weights = _rows(data.sign, *move((targets, weights), namespace(data.sign)))
    fields: dict = {
        "function": Partial(loss),
        "labels": labels,
        "weights": weights,
        "mass": data.weights,
    }
    if isinstance(labels, jax.Array):
        fields["function"] = Partial(_RowByRow(loss, targets is not None) if pointwise else loss)
        return SummedLoss(pointwise=pointwise, **fields)
    padded = SummedLoss(pointwise=False, **fields)
    if loss.ignores_padding:  # Similar sizes then share a program.
        size = max(_FEWEST_PADDED_ROWS, 2 ** (len(labels) - 1).bit_length())
        mass = _padded(data.weights, size)
        weights = mass if weights is None else _padded(weights, size)
        padded = dataclasses.replace(
            padded, labels=_padded(labels, size), weights=weights, mass=mass
        )
    return CompiledLoss(padded=to_device(padded), pointwise=pointwise, **fields)


@program()
def _rows(sign: Array, targets: Array | None, weights: Array | None) -> tuple:
    xp, labels = namespace(sign), (sign + 1) / 2
    if targets is not None:
        labels = xp.where(targets < 0, 0, targets.astype(sign.dtype))
    return labels, None if weights is None else weights.astype(sign.dtype)


def takes_smoothing(loss: StaticLoss, rows: SummedLoss) -> bool:
    """It may name `smoothing`, or pass its `**options` on to a loss that does."""
    if "smoothing" in loss.defaults or loss.binds("smoothing"):
        return not loss.binds("smoothing")
    try:
        width = jax.ShapeDtypeStruct((), rows.labels.dtype)
        jax.eval_shape(loss, rows.labels, rows.labels, rows.weights, smoothing=width)
    except TypeError:
        return False
    return True


def _padded(vector: Array, size: int) -> Array:
    return np.concatenate([vector, np.zeros(size - len(vector), vector.dtype)])
