"""The linear scorer."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxclf._core.backend import (
    default_float,
    dot,
    fetch,
    indexed,
    is_float,
    is_too_wide,
    is_traced,
    namespace,
    on_input_device,
    to_device,
)
from jaxclf._core.base import Array, ArrayLike, Queries, Scalar, SciPySparse
from jaxclf._core.design import EllMatrix
from jaxclf._core.faces import Calibration, Faces, decide
from jaxclf._core.frames import Encoder, encode_for_model, term_owners
from jaxclf._core.inputs import (
    as_array,
    broken_rows,
    difference,
    flattened_columns,
    is_sparse,
    is_wide_integer,
    paired,
    read_features,
    refuse_far_origin,
    require,
    require_finite,
    require_rows,
)
from jaxclf._core.solver import is_spoilt


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Linear(Faces):
    """A linear model, whose scores are `x @ coef + intercept`.

    Calling it gives scores, `predict_proba` probabilities, and `predict` decisions. Host data is
    scored in float64 and then rounded, so columns far from zero lose nothing.

    Attributes:
        coef: `(d,)`, or `(k, d)` for a stack of k models from `vmap`.
        intercept: `()`, or `(k,)` for a stack. A fitted one of 256 or more is a NumPy float64.
        encoder: after a fit on a frame, what reads later frames by name; otherwise None.
        calibration: after `fit_linear` or training, the line from scores to log-odds. Its contents
            are private. None means that the scores are log-odds.
        needs_offset: whether it was fitted with an `offset`, without which it has no probabilities.
        needs_float64: whether its scores are the small differences of huge terms, as with
            timestamps. Scores that float32 could move by 0.02 are then NaN under `jit`, and refused
            after `jax.device_put`.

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
    calibration: Calibration | None = None
    needs_offset: bool = dataclasses.field(default=False, metadata={"static": True})
    needs_float64: bool = dataclasses.field(default=False, metadata={"static": True})

    def __post_init__(self) -> None:
        # It must be noted now, because `jit` narrows an argument without a trace.
        wide = isinstance(self.intercept, np.ndarray | np.generic) and self.intercept.dtype == float
        if wide and is_spoilt(self.intercept, np.float32).any():
            object.__setattr__(self, "needs_float64", True)

    @paired
    @on_input_device
    def __call__(
        self, x: Queries | SciPySparse, *, offset: ArrayLike | None = None
    ) -> Float[jax.Array, "..."]:
        """The scores `x @ coef + intercept + offset`, which after `fit_logistic` are log-odds.

        Args:
            x: `(..., d)` features, a SciPy sparse matrix, or a frame if the model has an `encoder`.
            offset: `(...)`, a known part of each row's score, or one number. None adds nothing.

        Returns:
            Shape `(...)`, or `(k, ...)` for a stack of k models.

        Raises:
            ValueError: if `x` has the wrong columns, `offset` has the wrong shape, a value is not
                finite, or float32 would spoil a score. Under `jit`, invalid values give NaN
                instead.

        >>> import numpy as np
        >>> from jaxclf.scorers import Linear
        >>> print(Linear(coef=np.array([2.0, -1.0]), intercept=1.0)([[1, 1], [0, 1]]))
        [2. 0.]
        """
        coef, intercept = as_array("coef", self.coef), as_array("intercept", self.intercept)
        rows: Any = self._read(x)
        if not isinstance(rows, jax.Array) and (is_too_wide(rows) or self.needs_float64):
            # Wherever the model lies, only the host can keep these rows' digits.
            coef, intercept = fetch((coef, intercept))
        single = all(is_float(array) and array.dtype.itemsize <= 4 for array in (rows, coef))
        dtype = jnp.float32 if single else default_float()
        intercept = intercept.reshape(intercept.shape + (1,) * (rows.ndim - 1))
        if is_sparse(rows):
            broken_rows(rows, None)
        offset = None if offset is None else _read_offset(offset, rows.shape[:-1])
        on_host = namespace(rows, coef, intercept) is np
        if on_host:
            with np.errstate(over="ignore", invalid="ignore"):
                scores = (_host_product(coef, rows) + intercept).astype(dtype)
            if is_wide_integer(rows):
                _refuse_cancellation(np.asarray(coef), rows, np.asarray(scores))
        else:
            scores = _device_scores(jnp.asarray(coef, dtype), jnp.asarray(intercept, dtype), rows)
        if self.needs_float64:
            size: Any = (
                np.abs(intercept) if on_host else _device_scores(jnp.abs(coef), 0, abs(rows))
            )
            scores = _unless_rounded(scores, size, intercept.dtype if on_host else dtype)
        if offset is not None:
            scores += offset.astype(dtype).reshape(
                (1,) * (scores.ndim - offset.ndim) + offset.shape
            )
        if is_traced(scores):
            return jnp.asarray(scores + 0 * scores)  # An infinite input gives NaN too.
        if not (is_sparse(rows) or namespace(scores).isfinite(scores).all()):
            require_finite(rows)
        return to_device(scores)

    def predict_proba(
        self, x: Queries | SciPySparse, *, offset: ArrayLike | None = None
    ) -> Float[jax.Array, "..."]:
        """P(y = 1) for each row of `x`, which is the sigmoid of its log-odds.

        After `fit_logistic` the log-odds are the scores. After `fit_linear` or training they are a
        rising line in the scores, which makes the mean probability the share of positives.

        Args:
            x: `(..., d)` features, a SciPy sparse matrix, or a frame if the model has an `encoder`.
            offset: `(...)`, a known part of each row's score, or one number. None adds nothing, and
                is refused after a fit with an `offset`.

        Returns:
            Shape `(...)`, or `(k, ...)` for a stack of k models.

        Raises:
            ValueError: if `offset` is needed, the model refuses `x` or `offset`, or it was trained
                on one class. Under `jit`, invalid values give NaN instead.

        >>> from jaxclf.scorers import fit_logistic
        >>> model = fit_logistic([-1.0, 1.0], [0, 1], offset=[3.0, 3.0]).model
        >>> print(*(f"{p:.2f}" for p in model.predict_proba([0.0, 1.0], offset=3.0)))
        0.50 0.66
        """
        if self.needs_offset and offset is None:
            raise ValueError(
                "This model was fitted with an `offset`, which is part of each row's log-odds. "
                "Pass these rows' own as `offset=`."
            )
        return self._probabilities(self(x, offset=offset))

    def predict(
        self,
        x: Queries | SciPySparse,
        *,
        offset: ArrayLike | None = None,
        probability_threshold: Scalar = Faces._HALF,
        score_threshold: Scalar | None = None,
    ) -> Bool[jax.Array, "..."]:
        """Whether each row of `x` is called positive.

        Args:
            x: `(..., d)` features, a SciPy sparse matrix, or a frame if the model has an `encoder`.
            offset: `(...)`, a known part of each row's score, or one number. None adds nothing.
                After a fit with an `offset`, only a `score_threshold` can do without it.
            probability_threshold: the result is `predict_proba(x) > probability_threshold`. If it
                is left out after a loss with a margin, such as the hinge, it is `model(x) > 0`.
            score_threshold: a score, to use instead. The result is `model(x) > score_threshold`.
                Pass here what `best_threshold(model(x), ...)` returns. None uses the probability.

        Returns:
            Booleans of shape `(...)`, or `(k, ...)` for a stack of k models.

        Raises:
            ValueError: if `probability_threshold` is outside [0, 1], both thresholds are given,
                `offset` is needed, or the model refuses `x` or `offset`. Under `jit` values are not
                checked, and NaN gives False.

        >>> from jaxclf.scorers import fit_logistic
        >>> model = fit_logistic([-1.0, 1.0], [0, 1], offset=[3.0, 3.0]).model
        >>> print(model.predict([1.0, 1.0], offset=[3.0, 0.0]))
        [ True False]
        """
        return decide(self, (x,), probability_threshold, score_threshold, offset=offset)

    def contributions(
        self, x: Queries | SciPySparse, *, background: Queries | SciPySparse | None = None
    ) -> Float[jax.Array, "... terms"]:
        """Each column's exact Shapley value for the score of each row, and last the baseline.

        A column that is left out takes its mean in `background`, so it contributes
        `coef * (x - mean)`. The indicators of one category count as one column.

        Args:
            x: `(..., d)` features, a SciPy sparse matrix, or a frame if the model has an `encoder`.
            background: rows to compare with, in any such form, such as the training rows. None
                compares with 0 in the encoded matrix, and so with each reference level. Columns
                far from 0, such as timestamps, need one, or float32 rounds their large shares.

        Returns:
            Shape `(..., columns + 1)`, or `(k, ..., columns + 1)` for a stack of k models. A
            frame's contributions come in the order of the training frame's columns. They add up to
            `model(x)`. The baseline is the mean score of `background`, or else the intercept.

        Raises:
            ValueError: if the model refuses `x` or `background`, or `background` has no rows. Under
                `jit`, invalid values give NaN instead.

        >>> import numpy as np
        >>> from jaxclf.scorers import Linear
        >>> model = Linear(coef=np.array([2.0, -1.0]), intercept=1.0)
        >>> print(model.contributions([3, 1]), model.contributions([3, 1], background=[1, 0]))
        [ 6. -1.  1.] [ 4. -1.  3.]
        """
        rows, coef = self._read(x), as_array("coef", self.coef)
        scores, stack = fetch(self(rows)), coef.shape[:-1]
        mean, baseline = np.zeros(coef.shape[-1]), as_array("intercept", self.intercept)
        if background is not None:
            mean = self._mean_row(background)
            baseline = fetch(self(mean[None]))[..., 0]
        xp = namespace(rows, coef, mean, baseline)
        dtype = np.dtype(float) if xp is np else scores.dtype
        owners = term_owners(self.encoder, len(mean))
        shares = _shares(xp.asarray(coef, dtype), rows, mean, *owners)
        baseline = xp.asarray(baseline, dtype).reshape(stack + (1,) * rows.ndim)
        parts = xp.concatenate([shares, xp.broadcast_to(baseline, (*scores.shape, 1))], axis=-1)
        return to_device(parts.astype(scores.dtype) + 0 * scores[..., None])

    def _read(self, x: Any) -> Any:
        # Traced, only dense rows keep the digits of timestamps.
        encoded = encode_for_model(x, self.encoder, takes_sparse=not is_traced(self))
        return read_features(encoded, np.shape(self.coef)[-1], sparse=True)

    def _mean_row(self, background: Any) -> Any:
        try:
            rows = self._read(background)
            broken_rows(rows, None) if is_sparse(rows) else require_finite(rows)
        except ValueError as error:
            raise ValueError(f"`background` must hold rows as `x` does. {error}") from None
        if not (count := math.prod(rows.shape[:-1])):
            raise ValueError("`background` has no rows. Pass some, or None.")
        if is_sparse(rows):
            return np.bincount(rows.indices, rows.data, rows.shape[1]) / count
        rows = rows.reshape(count, rows.shape[-1])
        if isinstance(rows, np.ndarray):
            return rows.mean(axis=0, dtype=float)
        rows = rows.astype(default_float())
        return rows[0] + (rows - rows[:1]).mean(axis=0)


def _shares(coef: Array, rows: Any, mean: Any, owners: np.ndarray, columns: int) -> Array:
    """`coef * (rows - mean)`, summed by owner. Host rows are shifted before they are rounded."""
    xp, stack = namespace(coef), coef.shape[:-1]

    def summed(weights: Array, values: Array, places: tuple, shape: tuple[int, ...]) -> Array:
        weights = weights.reshape(stack + (1,) * (values.ndim - 1) + weights.shape[-1:])
        terms = weights * xp.asarray(values, coef.dtype)[(None,) * len(stack)]
        return indexed(xp.zeros(stack + shape, coef.dtype))[..., *places].add(terms)

    if not is_sparse(rows):
        gaps = difference(rows, mean[(None,) * (rows.ndim - 1)])
        return summed(coef, gaps, (owners,), (*rows.shape[:-1], columns))
    cells, count = rows.tocoo(), rows.shape[0]
    full = np.bincount(cells.col, minlength=len(mean)) == count
    gaps = difference(cells.data, (mean * full.astype(mean.dtype))[cells.col])
    stored = summed(coef[..., cells.col], gaps, (cells.row, owners[cells.col]), (count, columns))
    return (
        stored
        - summed(coef, mean * (~full).astype(mean.dtype), (owners,), (columns,))[..., None, :]
    )


def _read_offset(value: ArrayLike, shape: tuple[int, ...]) -> Array:
    offset = as_array("offset", value)
    if offset.shape not in ((), shape):
        raise ValueError(f"`offset` must be one number or have shape {shape}, not {offset.shape}.")
    finite = namespace(offset).isfinite(offset).ravel()
    require_rows("offset", offset.ravel(), finite, None, "Fill it in, or leave such rows out.")
    return offset


def _device_scores(coef: Array, intercept: Any, rows: Any) -> jax.Array:
    dtype = jax.dtypes.canonicalize_dtype(coef.dtype)
    if is_sparse(rows):
        times = EllMatrix.of(rows, rows.data.astype(dtype)).times
        return jnp.vectorize(times, signature="(d)->(n)")(jnp.asarray(coef)) + intercept
    wide = isinstance(rows, np.ndarray) and is_too_wide(rows)
    if wide and rows.size and (origin := _far_origin(rows)).any():
        rows, shift = difference(rows, origin), dot(coef, origin.astype(dtype))
        intercept += shift.reshape(shift.shape + (1,) * (rows.ndim - 1))
    product = jnp.tensordot(coef, jnp.asarray(rows, dtype), (-1, -1), precision="highest")
    return product + intercept


def _unless_rounded(scores: Array, size: Array, dtype: Any) -> Array:
    """Refuse scores that come from terms of this `size`, if floats of that dtype spoil them."""
    if not jnp.issubdtype(dtype, jnp.floating):
        return scores
    xp = namespace(scores, size)
    spoilt = is_spoilt(size.astype(scores.dtype), dtype, scores)
    message = (
        "The model's columns lie so far from 0 that float32 would spoil its scores. Call the model "
        "as it was fitted, without `jax.device_put`, on NumPy rows; or centre them, and fit again."
    )
    require(~spoilt, message)
    return xp.where(spoilt, np.nan, scores)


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
