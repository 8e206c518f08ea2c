"""Plots of models and of their training."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxclf._core.base import ArrayLike, Fit, Run
from jaxclf._core.inputs import as_array, check_count
from jaxclf.factorisation import IdMap, ItemResponse
from jaxclf.plot._canvas import Axes, labelled, legend, series

_MOST_NAMED = 21
_MOST_POINTS = 1000
_MOST_IMAGES = 1024


def item_curves(
    model: ItemResponse, *, names: Iterable[Any] | IdMap | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each item's chance of a right answer against abilities from -4 to 4.

    Args:
        model: one `ItemResponse`.
        names: a name for each item, or an `IdMap`. None numbers them. Up to 21 items get a legend.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `model` is not one `ItemResponse`, or `names` has the wrong length.

    >>> import numpy as np
    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> from jaxclf.factorisation import ItemResponse
    >>> items = ItemResponse(discrimination=np.ones(2), difficulty=np.array([-1.0, 1.0]))
    >>> ax = plot.item_curves(items, names=["easy", "hard"])
    >>> ax.get_legend_handles_labels()[1]
    ['easy', 'hard']
    >>> pyplot.close(ax.figure)
    """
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
        legend(ax, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set(xlim=(-4, 4), ylim=(0, 1))
    return ax


def information(model: ItemResponse, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a test's Fisher information, summed over its items, against abilities from -4 to 4.

    The standard error of an ability is about `1 / sqrt(information)`.

    Args:
        model: one `ItemResponse`.
        label: the curve's name in the legend, to compare tests on the same axes. None gives it no
            name.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `model` is not one `ItemResponse`.

    >>> import numpy as np
    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> from jaxclf.factorisation import ItemResponse
    >>> ax = plot.information(ItemResponse(discrimination=np.ones(2), difficulty=np.zeros(2)))
    >>> print(ax.lines[0].get_ydata().max())
    0.5
    >>> pyplot.close(ax.figure)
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
    """Draw what a run recorded, or a low-rank fit's objective, against the step.

    A series of more than 1,000 values is averaged in windows. NaN and infinite values are left out.

    Args:
        result: one `Run`, or the `Fit` that `fit_low_rank` gave.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `result` has no history, or is a stack from `vmap`.

    >>> import jax
    >>> from matplotlib import pyplot
    >>> from jaxclf import factorisation, plot
    >>> triples = [0, 0, 1], [0, 1, 0], [1, 0, 0]
    >>> fit = factorisation.fit_low_rank(jax.random.key(0), *triples, shape=(2, 2), rank=0)
    >>> ax = plot.history(fit)
    >>> ax.get_legend_handles_labels()[1]
    ['objective']
    >>> pyplot.close(ax.figure)
    """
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
        series(ax, x, y, name)
    return ax


def samples(images: ArrayLike, *, columns: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw images in a grid.

    uint8 colour is shown as it is. Anything else is stretched over the range of all the images.

    Args:
        images: `(n, height, width)`, or `(n, height, width, channels)` with 1, 3 or 4 channels.
        columns: the most images in a row, up to 1,024. None makes the grid about square.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `images` has another shape, or n or `columns` is not from 1 to 1,024.

    >>> from matplotlib import pyplot
    >>> from jaxclf import datasets, plot
    >>> ax = plot.samples(datasets.digits()[0][:6].reshape(-1, 8, 8), columns=3)
    >>> ax.images[0].get_array().shape
    (17, 26)
    >>> pyplot.close(ax.figure)
    """
    images = np.asarray(as_array("images", images))
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[-1] not in (1, 3, 4) or not 0 < len(images) <= _MOST_IMAGES:
        raise ValueError(
            f"`images` must be 1 to 1,024 images with 1, 3 or 4 channels last, not shape "
            f"{images.shape}. Reshape flat ones, as with `.reshape(-1, 8, 8)`."
        )
    count, height, width, channels = images.shape
    as_is = images.dtype == np.uint8 and channels > 1
    low, high = (0, 255) if as_is else (float(images.min()), float(images.max()))
    columns = math.ceil(count**0.5) if columns is None else columns
    columns = min(count, check_count("columns", columns, most=_MOST_IMAGES))
    shades = (images.astype(float) - low) / (high - low or 1)
    framed = np.pad(shades, [(0, -count % columns), (0, 1), (0, 1), (0, 0)], constant_values=0.25)
    rows = framed.reshape(-1, columns, height + 1, width + 1, channels)
    ax = labelled(ax, "", "")
    ax.imshow(np.hstack(list(np.hstack(list(rows))))[:-1, :-1], cmap="gray", vmin=0, vmax=1)
    ax.set_axis_off()
    return ax
