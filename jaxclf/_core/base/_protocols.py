"""What jaxclf expects of the functions that users pass to it."""

from typing import Any, Protocol

import jax
from jaxtyping import Float, Shaped

from jaxclf._core.base._types import Array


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

    Every function in `jaxclf.losses` is one. With weights or a mask, it must also take `weights=`.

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
    mask, it must also take `weights=` or `where=`; `cross_validate` always passes both.

    Args:
        scores: `(..., n)`, a model's scores or probabilities.
        labels: `(n,)`, the true classes.

    Returns:
        An array of shape `(...)`, or a pytree of arrays.

    >>> import functools, jaxclf
    >>> counts: jaxclf.Metric = functools.partial(jaxclf.metrics.confusion, threshold=0.5)
    """

    def __call__(
        self, scores: Shaped[Array, "*batch n"], labels: Shaped[Array, " n"], /
    ) -> Any: ...
