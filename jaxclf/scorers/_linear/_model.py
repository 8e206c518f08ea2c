"""The linear scorer."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    default_float,
    dot,
    fetch,
    is_float,
    is_too_wide,
    is_traced,
    namespace,
    on_input_device,
    to_device,
)
from jaxclf._core.base import Array, Queries, SciPySparse
from jaxclf._core.design import EllMatrix
from jaxclf._core.inputs import (
    Encoder,
    LogOddsModel,
    as_array,
    broken_rows,
    difference,
    encode_for_model,
    flattened_columns,
    is_sparse,
    is_wide_integer,
    read_features,
    refuse_far_origin,
    require_finite,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Linear(LogOddsModel):
    """A linear model, whose scores are `x @ coef + intercept`.

    Calling it gives scores, `predict_proba` their sigmoid, and `predict` decisions. Host data is
    scored in float64 and then rounded, so columns far from zero lose nothing.

    Attributes:
        coef: `(d,)`, or `(k, d)` for a stack of k models from `vmap`.
        intercept: `()`, or `(k,)` for a stack. A large fitted one is a NumPy float64.
        encoder: after a fit on a frame, what reads later frames by name; otherwise None.

    >>> import jax.numpy as jnp
    >>> from jaxclf.scorers import Linear
    >>> model = Linear(coef=jnp.array([2.0, -1.0]), intercept=jnp.array(1.0))
    >>> x = [[1, 1], [0, 1]]
    >>> print(model(x), model.predict_proba(x).round(2), model.predict(x))
    [2. 0.] [0.88 0.5 ] [ True False]
    """

    coef: Float[Array, "*stack d"]
    intercept: Float[Array, "*stack"]
    encoder: Encoder | None = dataclasses.field(default=None, metadata={"static": True})

    @on_input_device
    def __call__(self, x: Queries | SciPySparse) -> Float[jax.Array, "..."]:
        """The scores `x @ coef + intercept`, which after `fit_logistic` are log-odds.

        Args:
            x: `(..., d)` features, a SciPy sparse matrix, or a frame if the model has an `encoder`.

        Returns:
            Shape `(...)`, or `(k, ...)` for a stack of k models.

        Raises:
            ValueError: if `x` has the wrong columns, or holds a value that is not finite. Under
                `jit`, invalid values give NaN instead.

        >>> import numpy as np
        >>> from jaxclf.scorers import Linear
        >>> print(Linear(coef=np.array([2.0, -1.0]), intercept=1.0)([[1, 1], [0, 1]]))
        [2. 0.]
        """
        coef, intercept = as_array("coef", self.coef), as_array("intercept", self.intercept)
        rows: Any = read_features(encode_for_model(x, self.encoder), coef.shape[-1], sparse=True)
        wide = not isinstance(rows, jax.Array) and is_too_wide(rows)
        if wide:  # Wherever the model lies, only the host can keep these rows' digits.
            coef, intercept = fetch((coef, intercept))
        single = all(is_float(array) and array.dtype.itemsize <= 4 for array in (rows, coef))
        dtype = jnp.float32 if single else default_float()
        intercept = intercept.reshape(intercept.shape + (1,) * (rows.ndim - 1))
        if is_sparse(rows):
            broken_rows(rows, None)
        if namespace(rows, coef, intercept) is np:
            with np.errstate(over="ignore", invalid="ignore"):
                scores = (_host_product(coef, rows) + intercept).astype(dtype)
            if is_wide_integer(rows):
                _refuse_cancellation(np.asarray(coef), rows, np.asarray(scores))
        elif is_sparse(rows):
            times = jnp.vectorize(
                EllMatrix.of(rows, rows.data.astype(dtype)).times, signature="(d)->(n)"
            )
            scores = times(jnp.asarray(coef, dtype)) + jnp.asarray(intercept, dtype)
        else:
            coef, intercept = jnp.asarray(coef, dtype), jnp.asarray(intercept, dtype)
            if wide and rows.size and (origin := _far_origin(rows)).any():
                rows = difference(rows, origin)
                intercept += dot(coef, origin.astype(dtype)).reshape(intercept.shape)
            scores = jnp.tensordot(coef, jnp.asarray(rows, dtype), (-1, -1), precision="highest")
            scores += intercept
        if is_traced(scores):
            return jnp.asarray(scores + 0 * scores)  # An infinite input gives NaN too.
        if not (is_sparse(rows) or namespace(scores).isfinite(scores).all()):
            require_finite(rows)
        return to_device(scores)


def _far_origin(rows: np.ndarray) -> np.ndarray:
    """A value of each column that float32 would flatten, and 0 for the others."""
    matrix = rows.reshape(-1, rows.shape[-1])
    return np.where(flattened_columns(matrix, 1e-4), np.fmin.reduce(matrix).astype(float), 0)


def _refuse_cancellation(coef: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> None:
    reach = np.abs(rows.reshape(-1, rows.shape[-1]).astype(float)).max(axis=0)
    largest = np.abs(coef.reshape(-1, len(reach))).max(axis=0, initial=0)
    refuse_far_origin("x", reach, largest / (16 + np.abs(scores).max(initial=0)))


def _host_product(coef: Array, x: Any) -> np.ndarray:
    """`tensordot` in float64, without a float64 copy of `x`."""
    if is_sparse(x):
        return (x @ coef.reshape(-1, x.shape[1]).T.astype(float)).T.reshape(
            *coef.shape[:-1], x.shape[0]
        )
    models, rows = (each.reshape(math.prod(each.shape[:-1]), each.shape[-1]) for each in (coef, x))
    return np.einsum("kd,nd->kn", models, rows, dtype=float).reshape(coef.shape[:-1] + x.shape[:-1])
