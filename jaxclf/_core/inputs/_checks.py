"""The one input check. Bad shapes raise; bad values raise, or give NaN when they are traced."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import all_of, any_of, fetch, hide_constants, is_traced, namespace
from jaxclf._core.base import Array, ArrayLike, PerExample
from jaxclf._core.inputs._reading import as_array

MAX_ROWS = 2**31 - 2
_MOST_CELLS = 2**29
"""The most numbers that one option can ask for."""

_LABELS = (
    "Labels must be bool, {0, 1} or {-1, +1}. Name the positive class, as in `y == 2`, "
    "and check that labels are the second argument."
)
_SOFT_LABELS = " For targets between 0 and 1, `logistic_loss` and its like take `soft=True`."
_MISSING_LABEL = "That label is missing. Leave such rows out, as with `where=`."
_NAMED_LABELS = (
    'Leave out any rows whose label is missing. Then name the positive class, as in `y == "ill"`, '
    "and pass that as the second argument."
)


def require(ok: Array | np.bool | bool, message: str | Callable[[], str]) -> Any:
    """Raise unless `ok` holds everywhere. A traced `ok` cannot raise, and is returned instead."""
    if is_traced(ok):
        return ok
    if not np.all(ok):
        raise ValueError(message() if callable(message) else message)
    return True


def require_rows(
    name: str, values: Array, ok: Array, where: Array | None, advice: str | Callable[[Any], str]
) -> Any:
    """`require` for the rows that `where` keeps, naming the first one at fault.

    `advice` may be a function of that row's value.
    """
    ok = ok if where is None else ok | ~where
    ok = ok if is_traced(values) else hide_constants(ok)

    def message() -> str:
        index = np.unravel_index(np.argmin(ok), ok.shape)
        value = shown(namespace(values).broadcast_to(values, ok.shape)[index])
        fix = advice(value) if callable(advice) else advice
        return f"`{name}` holds {value} in row {index[-1]}. {fix}"

    return require(all_of(ok), message)


def shown(value: Array) -> Array:
    """A value for a message, without the tangent that `grad` hangs on it."""
    return jax.lax.stop_gradient(value) if is_traced(value) else value


def check_option(
    name: str, value: ArrayLike, accepts: Callable[[Array], Array], expected: str
) -> tuple[Array, Any]:
    """Read one number that may be traced. Returns it, and whether it is valid."""
    if value is None:
        raise ValueError(f"`{name}` must be {expected}, not None.")
    number = as_array(name, value, advice=f"It must be {expected}.")
    if number.ndim:
        raise ValueError(
            f"`{name}` must be one number, but has shape {number.shape}. "
            "To try several values, use `jax.vmap`."
        )
    number = fetch(number).astype(float)
    return number, require(
        accepts(number), lambda: f"`{name}` must be {expected}, not {shown(number)}."
    )


def check_penalty(name: str, value: ArrayLike) -> tuple[Array, Any]:
    return check_option(name, value, lambda p: (p >= 0) & (p < np.inf), "finite and not negative")


def check_share(name: str, value: ArrayLike) -> tuple[Array, Any]:
    return check_option(name, value, lambda p: (p > 0) & (p < 1), "above 0 and below 1")


def nan_unless(result: Any, valid: Any) -> Any:
    """Turn results into NaN where their input was not valid; `valid` covers the leading axes."""
    if valid is True:
        return result
    # Multiplying reaches the gradient as well, where selecting would leave it zero.
    factor = namespace(valid).where(valid, 1, np.nan).astype(result.dtype)
    return result * factor.reshape(factor.shape + (1,) * (result.ndim - factor.ndim))


def read_rows(
    labels: PerExample, weights: PerExample | None, where: PerExample | None
) -> dict[str, Array]:
    """Read the arguments that describe rows, by name."""
    optional = {"weights": weights, "where": where}
    given = {name: as_array(name, value) for name, value in optional.items() if value is not None}
    return {"labels": as_array("labels", labels, advice=_NAMED_LABELS)} | given


def check_rows(
    labels: Array, weights: Array | None = None, where: Array | None = None
) -> tuple[Array, Array | None, Array | None, Any]:
    """Check arrays that broadcast. Returns `(positive, weights, where, valid)`, masks as bool."""
    if labels.shape[-1] > MAX_ROWS:
        raise ValueError(f"One call takes at most {MAX_ROWS:,} rows, not {labels.shape[-1]:,}.")
    valid = True
    if where is not None and where.dtype != bool:
        advice = "It must be a mask that is True for the rows to keep, not a list of indices."
        valid &= require_rows("where", where, (where == 0) | (where == 1), None, advice)
        where = where == 1
    if weights is not None:
        weights = weights.astype(float)
        advice = "Weights must be finite and not negative."
        valid &= require_rows(
            "weights", weights, (weights >= 0) & (weights < np.inf), where, advice
        )
        if isinstance(weights, np.ndarray) and isinstance(where, np.ndarray):
            weights = np.where(where, weights, 0)
    if labels.dtype == bool:
        return labels, weights, where, valid

    positive, zero = labels == 1, labels == 0
    minus = namespace(labels).zeros_like(zero) if labels.dtype.kind == "u" else labels == -1
    valid &= require_rows("labels", labels, positive | zero | minus, where, _label_advice)
    if where is not None:
        zero, minus = zero & where, minus & where
    if not is_traced(labels):
        zero, minus = hide_constants((zero, minus))
    mixed = any_of(zero) & any_of(minus)
    valid &= require(~mixed, f"`labels` holds both 0 and -1. {_LABELS}")
    return positive, weights, where, valid


def _label_advice(label: Any) -> str:
    return _MISSING_LABEL if label != label else _LABELS + _SOFT_LABELS * bool(0 < label < 1)


def check_count(
    name: str, value: Any, *, least: int = 1, most: int = MAX_ROWS, each: int = 0, advice: str = ""
) -> int:
    """Read a whole number that sets a shape, and so cannot be traced.

    If `each` unit of it takes that many numbers of memory, their total is limited too.
    """
    if is_traced(value):
        raise ValueError(
            f"`{name}` sets a shape, so it cannot be traced. {advice or 'Make it static.'}"
        )
    number = as_array(name, value, advice="It must be a whole number.")
    if number.ndim or number.dtype == bool or not least <= number.item() <= most or number % 1:
        raise ValueError(
            f"`{name}` must be a whole number from {least} to {most:,}, not {value!r}."
        )
    if int(number) * each > _MOST_CELLS:
        raise ValueError(
            f"`{name}` of {int(number):,} asks for {int(number) * each:,} numbers here, and the "
            f"limit is {_MOST_CELLS:,}. {advice or 'Lower it.'}"
        )
    return int(number)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {list(choices)}, not {value!r}.")


def check_key(key: Any) -> None:
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    raw = not typed and getattr(key, "dtype", None) == np.uint32
    if not (typed or raw) or key.ndim != raw:
        raise ValueError(
            "`key` must be one JAX random key, such as `jax.random.key(0)`, and it comes first."
        )


def missing_extra(extra: str, error: ImportError) -> ImportError:
    command = f'pip install "jaxclf[{extra}]"'
    return ImportError(f"jaxclf.{extra} needs {error.name}. Install it with `{command}`.")
