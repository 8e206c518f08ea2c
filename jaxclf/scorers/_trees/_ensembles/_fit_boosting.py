"""`fit_boosting`: read the table, find how many trees it needs, and grow them."""

import math
from collections.abc import Mapping
from typing import Any

import chex
import numpy as np

from jaxclf._core.backend import (
    is_traced,
    known_or,
    on_mesh,
    without_derivative,
)
from jaxclf._core.base import Array, Features, Fit, Loss, PerRow, Reason, Scalar, warn_unconverged
from jaxclf._core.faces import RAN_AWAY, LabelNoise
from jaxclf._core.frames import Encoder, term_names
from jaxclf._core.inputs import (
    StaticLoss,
    as_array,
    check_count,
    check_option,
    check_penalty,
    paired,
    require,
)
from jaxclf.losses import logistic_loss
from jaxclf.scorers._tables import NO_DERIVATIVE, read_table
from jaxclf.scorers._trees._ensembles._any_loss import read_loss
from jaxclf.scorers._trees._ensembles._boosting import Settings, Shapes
from jaxclf.scorers._trees._ensembles._model import Ensemble
from jaxclf.scorers._trees._ensembles._runs import Booster
from jaxclf.scorers._trees._ensembles._table import Binned, check_size

_MOST_TREES, _MOST_DEPTH = 1000, 12


@paired
@on_mesh
def fit_boosting(
    key: chex.PRNGKey,
    x: Features,
    labels: PerRow,
    *,
    loss: Loss = logistic_loss,
    trees: int | None = None,
    depth: Scalar = 6,
    rate: Scalar | None = None,
    l2: Scalar = 3.0,
    min_leaf: Scalar = 0.5,
    columns: float | None = None,
    one_row_in: int | None = None,
    bins: int = 255,
    monotone: Mapping[Any, int] | PerRow | None = None,
    validation: Any = None,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Ensemble]:
    """Gradient-boosted trees, for a table of numbers, gaps and categories as it is.

    Each tree takes a Newton step on the loss of the trees before it. By default a first fit holds
    out 15% of the rows, and at most 20,000, to find how many trees help, and a second fits all
    rows. If either part lacks a class, the model gets 50 trees. `steps` is the number of trees, and
    `objective` the summed loss of the rows fitted.

    A category of over 32 levels is split by its level's count and share of positives. Up to 36
    pairs of such columns get a share too, and fewer above 450,000 rows. A training row's shares
    come from four other random folds, and never from held-out labels. The model takes its shares
    from all training rows, so `objective` is not their loss under it.

    The same key and order of rows give the same model. A masked row keeps its place in that order,
    and counts among the rows that set the defaults. A fit has no derivative in its weights or
    settings, and slope 0 in `x`.

    Args:
        key: a JAX random key.
        x: `(n, d)` features, or a frame, whose text and categories may have any number of levels.
            NaN is a missing value.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        loss: any of `jaxclf.losses`, or your own. Unless it is the log loss, held-out rows also
            calibrate the probabilities. It is differentiated in float64, and given some curvature
            if it has little, as the hinge has. Without `weights=` it must be a mean over single
            rows, and with them it must ignore rows of weight 0. An array that is bound to it, such
            as `groups=`, covers the training rows and then any of `validation`.
        trees: how many to grow. None stops early, at 1,000 at most. It cannot be traced.
        depth: the most splits above a leaf, from 1 to 12, or to 8 if it is traced.
        rate: the share of its Newton step that each tree takes. None chooses it from the numbers
            of rows and trees.
        l2: what is added to a leaf's curvature, which under the log loss is `p (1 - p)` a row.
        min_leaf: a leaf's curvature must be above this.
        columns: the share of the features that each tree sees. None takes `2 sqrt(d)` of them, a
            quarter at least, and more for few trees or rows. It cannot be traced.
        one_row_in: each tree chooses its splits from one row in this many, from 1 to 32. None takes
            more from a larger table. It cannot be traced.
        bins: a column of numbers is split only at this many quantiles. It cannot be traced.
        monotone: 1 where the score must never fall as a column rises, -1 where it must never rise,
            and else 0: a sign for each column, or a dict by a frame's names or an array's column
            numbers. A category takes no sign, and NaN is outside the order. None leaves all free.
        validation: `(x, labels)`, perhaps with `weights` and then `where`. These rows stop the fit,
            in place of held-out ones, and `trees` is then the most to grow. Their values help to
            place the bins, and their labels only stop and calibrate the fit.
        encoder: for a frame, an `Encoder` whose `categorical`, `min_count` and `missing` apply.
        weights: `(n,)`. Only their ratios matter, and one below about `n / 2^28` of the mean is
            raised to that. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of an `Ensemble`. It has not `converged` if the trees ran out before the held-out
        loss settled, or if a loss that corrects for noisy labels ran away below 0.

    Raises:
        ValueError: if an option is invalid, a class is missing, the shapes do not match, a label is
            not binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            and `Reason.INVALID_INPUT`.
        Interrupted: on Ctrl-C, with the fit so far.

    References:
        Friedman (2001), "Greedy function approximation: a gradient boosting machine".

    >>> import jax, numpy as np
    >>> from jaxclf.scorers import fit_boosting
    >>> x = np.linspace(-2, 2, 200)
    >>> fit = fit_boosting(jax.random.key(0), x, abs(x) < 1, trees=10)
    >>> print(fit.steps, fit.model.predict([-1.5, 0.0, 1.5]))
    10 [False  True False]
    """
    most = _MOST_TREES if trees is None else check_count("trees", trees, most=10**5)
    deepest = 8 if is_traced(depth) else _MOST_DEPTH
    depth, valid = check_option(
        "depth",
        depth,
        lambda d: (d >= 1) & (d <= deepest) & (d == d.round()),
        f"a whole number from 1 to {deepest}",
    )
    rows = read_table(key, x, labels, weights, where, encoder, validation)
    table = Binned(rows, bins)
    shapes = _shapes(table, int(known_or(depth, deepest)), most, columns, one_row_in)
    check_size(most, shapes.most_leaves, "Lower `trees` or `depth`.")

    rate = _default_rate(rows.fitted, trees) if rate is None else rate
    rate, valid_rate = check_option(
        "rate", rate, lambda r: (r > 0) & (r <= 1), "above 0, and at most 1"
    )
    l2, valid_l2 = check_penalty("l2", l2)
    min_leaf, valid_leaf = check_penalty("min_leaf", min_leaf)
    signs, valid_signs = _signs(monotone, table)
    noise = LabelNoise.declared_by(StaticLoss("loss", loss))
    loss, valid_loss = read_loss(loss, len(rows.weights), rows.fitted)
    if noise is not None:
        valid_loss &= noise.require_possible(rows.positive, rows.weights)
    valid = valid & rows.valid & valid_rate & valid_l2 & valid_leaf & valid_signs & valid_loss
    loss, noise, settings = without_derivative(
        (loss, noise, Settings(rows.seed, rate, l2, min_leaf, depth.astype(np.int32), signs)),
        NO_DERIVATIVE,
    )

    fit = Booster(table, loss, noise, settings, shapes, most, valid).fit(chooses=trees is None)
    if known_or(fit.reason, None) == Reason.MAX_STEPS:
        warn_unconverged(
            f"The held-out loss had not settled by tree {most:,}. Raise `rate`, or give `trees`."
        )
    if known_or(fit.reason, None) == Reason.RAN_AWAY:
        warn_unconverged(
            f"fit_boosting ran away: {RAN_AWAY} If they are right, grow fewer `trees`."
        )
    return fit


def _default_rate(rows: int, trees: int | None) -> float:
    """A large table bears more fitting, and longer steps reach it in as few trees."""
    suited = min(max(0.0675 * (rows / 10_000) ** 0.3, 0.03), 0.25)
    return suited if trees is None else min(suited * 150 / trees, 0.3)


def _shapes(table: Binned, depth: int, trees: int, columns: Any, one_row_in: Any) -> Shapes:
    features, rows = table.columns.codes.shape
    if columns is None:
        # Columns that act together must meet in a tree, which few trees or rows leave to chance.
        seen = max(
            2 * math.sqrt(features), features / 4, features * 50 / trees, min(32, 1e5 / rows)
        )
    elif is_traced(columns):
        raise ValueError("`columns` sets a shape, so it cannot be traced. Make it static.")
    else:
        share, _ = check_option(
            "columns", columns, lambda s: (s > 0) & (s <= 1), "a share above 0, and at most 1"
        )
        seen = share * features
    if one_row_in is None:
        one_row_in = 1 if rows < 1000 else min(max(2, round((rows / 1000) ** (1 / 3))), 16)
    size = check_count("one_row_in", one_row_in, most=32)
    return Shapes(
        table.bins,
        min(2**depth, max(rows, 2)),
        min(math.ceil(seen), features),
        size,
        table.any_missing,
    )


def _signs(monotone: Any, table: Binned) -> tuple[Array | None, Any]:
    """A sign for each feature, and whether they are valid."""
    if monotone is None:
        return None, True
    layout, encoder = table.layout, table.rows.encoder
    names = term_names(encoder, layout.columns)
    if hasattr(monotone, "keys"):
        places = {
            str(name): place for place, name in enumerate(names if encoder else range(len(names)))
        }
        signs = [0] * len(names)
        for name, sign in dict(monotone).items():
            if str(name) not in places:
                raise ValueError(
                    f"`monotone` names {name!r}, which is no column of `x`. "
                    f"Those are {list(places)[:8]}."
                )
            signs[places[str(name)]] = sign
        monotone = signs
    given = as_array("monotone", monotone, advice="A sign is -1, 0 or 1.").astype(float)
    if given.shape != (len(names),):
        raise ValueError(
            f"`monotone` must have a sign for each of the {len(names)} columns, "
            f"not shape {given.shape}."
        )
    valid = require(
        ((given == 0) | (abs(given) == 1)).all(), "`monotone` must hold only -1, 0 and 1."
    )
    for column in layout.many + layout.few:
        valid &= require(
            given[column] == 0,
            f"`monotone` gives a sign to {names[column]!r}, whose levels have no order. "
            "Convert it to numbers first.",
        )
    return given[np.array(layout.owners)[:, 0]], valid
