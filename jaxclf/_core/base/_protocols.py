"""What jaxclf expects of the functions that users pass to it."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
from jaxtyping import Float, Shaped

from jaxclf._core.base._types import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# An attribute would not do, since `functools.wraps` hands those on to a function that may differ.
_declared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Scorer(Protocol):
    """Maps examples `(n, ...)` to scores `(n,)`, which are higher for likelier positives.

    Every model in `jaxclf.scorers` is one. To be trained, a scorer must also be a pytree.

    Args:
        x: `(n, ...)` examples.

    Returns:
        Scores of shape `(n,)`.

    >>> import jaxclf
    >>> first_column: jaxclf.Scorer = lambda x: x[:, 0]
    """

    def __call__(self, x: Shaped[jax.Array, " n *example"], /) -> Float[jax.Array, " n"]: ...


class Loss(Protocol):
    """Maps scores `(n,)` and labels `(n,)` of 0 and 1 to a differentiable mean. Lower is better.

    Every loss in `jaxclf.losses` is one, and `losses.pointwise` makes one from a formula. With
    weights or a mask, it must also take `weights=`, where a masked row has weight 0.

    A loss says that its labels are not the truth by having options named `flip_positive` and
    `flip_negative`, or `unlabelled_prior`, with a number as their default or bound by
    `functools.partial`. Fits then give probabilities of the true label, and have run away if the
    loss falls below 0. `losses.noise_corrected` and `losses.positive_unlabelled` make such losses.

    Args:
        scores: `(n,)`, a model's scores.
        labels: `(n,)`, as the floats 0 and 1.

    Returns:
        One number, the mean loss.

    >>> import jaxclf
    >>> squared: jaxclf.Loss = lambda scores, labels: ((scores - labels) ** 2).mean()
    """

    def __call__(
        self, scores: Float[jax.Array, " n"], labels: Float[jax.Array, " n"], /
    ) -> Float[Array, ""]: ...


class Metric(Protocol):
    """Maps scores `(..., n)` and labels `(n,)` to a number, or to a pytree of arrays.

    Every function in `jaxclf.metrics` is one, once its other options are bound. With weights or a
    mask, it must also take `weights=`, where a masked row has weight 0. See `keeps_conventions`
    for how a small bootstrap can give it many resamples in each call.

    Args:
        scores: `(..., n)`, a model's scores or probabilities.
        labels: `(n,)`, as the floats 0 and 1.

    Returns:
        An array of shape `(...)`, or a pytree of arrays.

    >>> import functools, jaxclf
    >>> counts: jaxclf.Metric = functools.partial(jaxclf.metrics.confusion, threshold=0.5)
    """

    def __call__(self, scores: Shaped[Array, "*batch n"], labels: Float[Array, " n"], /) -> Any: ...


def keeps_conventions(function: Function) -> Function:
    """Declare that a loss or a metric treats rows and leading axes as jaxclf's own do.

    That is, a row of weight 0 changes nothing, and with weights `(..., n)` each leading index is
    treated alone. Small tables are then padded for a loss, so that similar sizes compile once, and
    a small bootstrap gives a metric many resamples in each call. The promise is not checked. It
    holds for a `functools.partial` that binds only scalars and functions that have declared it
    too, and for no other wrapper.

    Args:
        function: a function of `(scores, labels, weights=)`.

    Returns:
        The same function.

    Raises:
        ValueError: if `function` cannot be called.

    >>> import jaxclf
    >>> @jaxclf.keeps_conventions
    ... def gini(scores, labels, weights=None):
    ...     return 2 * jaxclf.metrics.roc_auc(scores, labels, weights=weights) - 1
    >>> print(gini([0.2, 0.9], [0, 1]))
    1.0
    """
    if not callable(function):
        raise ValueError(f"`function` must be a loss or a metric, not {function!r}.")
    _declared[id(function)] = function
    return function


def has_declared(function: Callable[..., Any]) -> bool:
    return id(function) in _declared
