"""Plots of models and of their training."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxclf._core.base import ArrayLike, Fit, Run
from jaxclf._core.inputs import as_array, check_count
from jaxclf.factorisation import IdMap, ItemResponse
from jaxclf.plot._canvas import Axes, labelled, series

_MOST_NAMED = 21
_MOST_POINTS = 1000


def item_curves(
    model: ItemResponse, *, names: Iterable[Any] | IdMap | None = None, ax: Axes | None = None
) -> Axes:
    """Each item's chance of a right answer against ability. Up to 21 items get a legend."""
    slopes, places = _items(model)
    names = names.ids if isinstance(names, IdMap) else names
    titles = [f"item {i}" for i in range(len(slopes))] if names is None else list(map(str, names))
    if len(titles) != len(slopes):
        raise ValueError(f"`names` must name the model's {len(slopes)} items, not {len(titles)}.")
    ax, ability = labelled(ax, "Ability", "Chance of a right answer"), np.linspace(-4, 4, 161)
    chances = np.asarray(jax.nn.sigmoid(slopes[:, None] * (ability - places[:, None])))
    if model.guessing is not None:
        chances = chances + np.asarray(model.guessing).reshape(-1, 1) * (1 - chances)
    if len(titles) > _MOST_NAMED:
        gaps = np.pad(chances, [(0, 0), (0, 1)], constant_values=np.nan).ravel()
        series(ax, np.resize(np.append(ability, np.nan), len(gaps)), gaps, None, linewidth=0.4)
    else:
        for title, curve in zip(titles, chances, strict=True):
            series(ax, ability, curve, title)
        ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set(xlim=(-4, 4), ylim=(0, 1))
    return ax


def information(model: ItemResponse, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The test's information against ability. An ability's error is about 1 over its root.

    Args:
        model: one `ItemResponse`.
        label: for the legend, to compare tests on the same axes.
        ax: where to draw; by default a new figure.

    Returns:
        The axes.
    """
    _items(model)
    ax, ability = labelled(ax, "Ability", "Test information"), np.linspace(-4, 4, 161)
    series(ax, ability, np.asarray(model.information(ability)).sum(axis=1), label)
    ax.set(xlim=(-4, 4), ylim=(0, 1.05 * ax.dataLim.y1 or 1))
    return ax


def _items(model: ItemResponse) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(model, ItemResponse) or np.ndim(model.difficulty) != 1:
        raise ValueError("`model` must be one `ItemResponse`. From a fit, pass `fit.model`.")
    return np.asarray(model.discrimination), np.asarray(model.difficulty)


def history(result: Run | Fit, *, ax: Axes | None = None) -> Axes:
    """What a run recorded, or a factorisation's objective. Long runs are averaged in windows."""
    if not isinstance(result, Run | Fit) or result.history is None or np.ndim(result.steps):
        raise ValueError("`result` must be one `Run`, or the `Fit` of a factorisation.")
    records: Any = result.history
    if not isinstance(records, dict):
        records = {"objective": records[: int(result.steps)]}
    ax = labelled(ax, "Step", "Value")
    for name, values in records.items():
        steps = np.flatnonzero(np.isfinite(values))
        window = np.arange(len(steps)) // max(1, math.ceil(len(steps) / _MOST_POINTS))
        points = steps + 1, np.asarray(values, float)[steps]
        x, y = (np.bincount(window, part) / np.bincount(window) for part in points)
        series(ax, x, y, name.replace("_", " ").replace("auc", "AUC"))
    return ax


def samples(images: ArrayLike, *, columns: int | None = None, ax: Axes | None = None) -> Axes:
    """A grid of `(n, height, width)` or `(n, height, width, channels)` images, at most 1,024.

    uint8 colour is shown as it is. Anything else is stretched over its own range.
    """
    images = np.asarray(as_array("images", images))
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[-1] not in (1, 3, 4) or not 0 < len(images) <= 1024:
        raise ValueError(
            f"`images` must be 1 to 1,024 images with 1, 3 or 4 channels last, not shape "
            f"{images.shape}. Reshape flat ones, as with `.reshape(-1, 8, 8)`."
        )
    count, height, width, channels = images.shape
    as_is = images.dtype == np.uint8 and channels > 1
    low, high = (0, 255) if as_is else (float(images.min()), float(images.max()))
    columns = math.ceil(count**0.5) if columns is None else check_count("columns", columns)
    shades = (images.astype(float) - low) / (high - low or 1)
    framed = np.pad(shades, [(0, -count % columns), (0, 1), (0, 1), (0, 0)], constant_values=0.25)
    rows = framed.reshape(-1, columns, height + 1, width + 1, channels)
    ax = labelled(ax, "", "")
    ax.imshow(np.hstack(list(np.hstack(list(rows))))[:-1, :-1], cmap="gray", vmin=0, vmax=1)
    ax.set_axis_off()
    return ax
