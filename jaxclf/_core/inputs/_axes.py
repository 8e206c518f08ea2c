"""Lining arrays up, with the examples on their last axis."""

import numpy as np

from jaxclf._core.backend import namespace
from jaxclf._core.base import Array


class _Unstated(int):
    """The default `axis`, which a -1 that the caller gives can be told from."""


LAST: int = _Unstated(-1)


def line_up(arrays: dict[str, Array], axis: int | None) -> dict[str, Array]:
    """Move `axis` to the end, or with None pool all axes. A vector runs along the examples."""
    rank = max(array.ndim for array in arrays.values())
    if axis is LAST or not all(array.ndim for array in arrays.values()):
        return arrays
    if axis is None:
        return _pooled(arrays, rank)
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ValueError(f"`axis` must be None or one of {rank} axes, and static, not {axis!r}.")
    return {
        name: a if a.ndim == 1 else namespace(a).moveaxis(a[(None,) * (rank - a.ndim)], axis, -1)
        for name, a in arrays.items()
    }


def _pooled(arrays: dict[str, Array], rank: int) -> dict[str, Array]:
    try:
        shape = np.broadcast_shapes(*(a.shape for a in arrays.values() if a.ndim == rank))
        placed = {name: _along_its_axis(name, a, shape) for name, a in arrays.items()}
        shape = np.broadcast_shapes(*(a.shape for a in placed.values()))
    except ValueError as error:
        advice = error if "`" in str(error) else "They must broadcast."
        raise ValueError(f"With `axis=None`, {_shapes(arrays)}. {advice}") from None
    return {name: namespace(a).broadcast_to(a, shape).ravel() for name, a in placed.items()}


def _along_its_axis(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if array.ndim > 1 or len(shape) == 1 or len(array) != shape[0] or len(array) == 1:
        return array
    if shape[0] == shape[-1]:
        raise ValueError(f"Say which axis `{name}` runs along, with `[:, None]` or `[None]`.")
    return array.reshape(-1, *[1] * (len(shape) - 1))


def align_examples(
    arrays: dict[str, Array], batch: tuple[int, ...], axis: int | None
) -> tuple[dict[str, Array], tuple[int, ...]]:
    """With one rank, and the shape `(..., n)` to which they and `batch` broadcast."""
    found, lined_up = _shapes(arrays), line_up(arrays, axis)
    shapes = [array.shape for array in lined_up.values()]
    if axis is LAST and any(
        len(shape) > 1 and shape[-1] == 1 and shape[-2] > 1 for shape in shapes
    ):
        raise ValueError(
            f"Examples go on the last axis, but {found}. Flatten a column with `[:, 0]`."
        )
    if axis is LAST and len(labels := arrays["labels"].shape) == 2 and labels[0] > labels[1] > 0:
        raise ambiguous_axis(labels)
    if not all(shapes) or len({shape[-1] for shape in shapes}) > 1:
        two_columns = len(shapes[0]) == 2 and shapes[0][1] == 2
        hint = " From a two-column `predict_proba`, pass `[:, 1]`." if two_columns else ""
        if len(shapes[0]) == 2 and axis is LAST:
            hint += " For a column for each label, pass `axis=0`."
        name = "The last axis" if axis == -1 else f"Axis {axis}"
        raise ValueError(f"{name} holds the examples and must match, but {found}.{hint}")
    try:
        shape = np.broadcast_shapes(*shapes, (*batch, 1))
    except ValueError:
        also = f", and `threshold` has shape {batch}" if batch else ""
        raise ValueError(f"Leading axes must broadcast, but {found}{also}.") from None
    return {
        k: a.reshape((1,) * (len(shape) - a.ndim) + a.shape) for k, a in lined_up.items()
    }, shape


def ambiguous_axis(shape: tuple[int, ...]) -> ValueError:
    """A frame or a tall table may be (examples, labels), or (models, examples)."""
    return ValueError(
        f"`labels` has shape {shape}, so its examples could lie along either axis. If each row is "
        "an example, pass `axis=0`, and otherwise `axis=-1`. Where there is no such option, use "
        "`jax.vmap`."
    )


def _shapes(arrays: dict[str, Array]) -> str:
    return ", ".join(f"`{name}` has shape {array.shape}" for name, array in arrays.items())
