"""A random forest (Breiman, 2001): deep trees on resamples, which try a few columns a split."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    default_float,
    fetch,
    hide_constants,
    is_traced,
    is_transformed,
    known_or,
    map_in_turn,
    move,
    namespace,
    on_mesh,
    program,
    softplus,
    unbatched,
    without_derivative,
)
from jaxclf._core.base import Array, Features, Fit, PerRow, Reason, Scalar, share_to_log_odds
from jaxclf._core.frames import Encoder
from jaxclf._core.inputs import check_count, check_option, check_penalty, nan_unless, paired
from jaxclf._core.loop import interruptible, run_in_stages
from jaxclf._core.solver import LossTraits, first_reason, fit_calibration, make_fit
from jaxclf.scorers._tables import (
    COLUMNS,
    CUTS,
    HELD_OUT,
    NO_DERIVATIVE,
    ROWS,
    light_engine,
    read_table,
    uniform,
    whole,
)
from jaxclf.scorers._trees._ensembles._leaves import (
    NO_NODE,
    Columns,
    Trees,
    find_leaves,
    grow_tree,
    on_grid,
)
from jaxclf.scorers._trees._ensembles._model import Ensemble
from jaxclf.scorers._trees._ensembles._table import Binned, check_size
from jaxclf.scorers._trees._growth import Impurity, gini

_SUBSETS = 251
"""How many sets of columns each tree draws, for its nodes to take in turn."""
_FOLDS, _MOST_ROWS_IN_FOLDS = 5, 10_000
"""With more rows, a label's trace in the features of others is too faint to be worth the trees."""
_POISSON = np.cumsum([1 / math.factorial(k) for k in range(6)]) / math.e


@paired
@on_mesh
def fit_forest(
    key: chex.PRNGKey,
    x: Features,
    labels: PerRow,
    *,
    trees: int = 100,
    max_depth: Scalar | None = None,
    min_leaf: Scalar = 1,
    columns: str | float = "sqrt",
    bins: int = 255,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Ensemble]:
    """A random forest, for a table of numbers, gaps and categories as it is.

    Each tree is grown by Gini impurity on a resample of the rows. The score is the mean of the
    trees' log-odds, on a line that the rows left out of each resample calibrate. The same key gives
    the same model. `steps` is the number of trees, and `objective` the summed log loss of the
    training rows, each scored by the trees that left it out.

    A category of many levels carries a row's label into the other rows' features. So a table of up
    to 10,000 rows that has one is calibrated by as many trees again, which each miss a fifth of it.
    That doubles the time. On a larger table, `objective` may be a little low.

    Args:
        key: a JAX random key.
        x: `(n, d)` features, or a frame, whose text and categories may have any number of levels.
            NaN is a missing value.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        trees: how many to grow. It cannot be traced.
        max_depth: the most splits above a leaf, or None for no limit.
        min_leaf: the fewest rows of its resample that a leaf may hold. With `weights`, rows of
            about the mean weight.
        columns: how many of the d features each split tries: "sqrt" for `sqrt(d)`, or a share of
            them. A node that none of them can split is a leaf. It cannot be traced.
        bins: a column of numbers is split only at this many quantiles. It cannot be traced.
        encoder: for a frame, an `Encoder` whose `categorical`, `min_count` and `missing` apply.
        weights: `(n,)`. Only their ratios matter, and one below about `n / 2^26` of the mean is
            raised to that. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of an `Ensemble`.

    Raises:
        ValueError: if an option is invalid, a class is missing, the shapes do not match, a label is
            not binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            and `Reason.INVALID_INPUT`.
        Interrupted: on Ctrl-C, with the fit so far.

    References:
        Breiman (2001), "Random forests".

    >>> import jax, numpy as np
    >>> from jaxclf.scorers import fit_forest
    >>> x = np.linspace(-2, 2, 200)
    >>> print(fit_forest(jax.random.key(0), x, abs(x) < 1, trees=10).model.predict([-1.5, 0, 1.5]))
    [False  True False]
    """
    count = check_count("trees", trees, most=10**4)
    rows = read_table(key, x, labels, weights, where, encoder)
    table, size = Binned(rows, bins), len(rows.weights)
    depth, valid_depth = check_option(
        "max_depth",
        size if max_depth is None else max_depth,
        lambda d: (d >= 1) & (d == d.round()),
        "a whole number from 1, or None",
    )
    min_leaf, valid_leaf = check_penalty("min_leaf", min_leaf)
    valid = rows.valid & valid_depth & valid_leaf
    levels = int(min(known_or(depth, size), size.bit_length()))
    tried = _tried(columns, len(table.columns.codes))
    plan = _Plan(table.bins, max(2, min(2**levels, size)), tried, table.any_missing)
    depth = namespace(valid, depth).where(valid, depth.clip(max=size), 0).astype(np.int32)
    min_leaf = without_derivative(min_leaf.astype(np.float32), NO_DERIVATIVE)
    data = _Data(table.columns, rows.positive, rows.weights, rows.seed, depth, min_leaf)

    work, shapes = 2 * count * levels * (size * tried + 10**4), (plan, table.columns.codes.shape)
    engine = choose_engine(work, HostLimit.ENSEMBLE, data, shapes=shapes)
    grow = functools.partial(_grow, move(data, engine), plan=plan)

    def honest(votes: Array) -> Array:
        leaks = table.layout.many and size <= _MOST_ROWS_IN_FOLDS
        return _votes_by_fold(table, data, count, plan, engine) if leaks else votes

    if is_transformed():
        check_size(count, plan.most_leaves, "Lower `trees` or `max_depth`, or fit outside `jit`.")
        grown, votes = jax.lax.map(grow, np.arange(count, dtype=np.int32))
        return _as_fit(grown, honest(votes.sum(axis=0)), table, valid, Reason.CONVERGED)

    def fetched(number: Array) -> tuple[Trees, Array]:
        tree, vote = fetch(grow(number))
        return _used_nodes(tree), vote

    def advance(forest: tuple[list[Trees], Array], stop: int) -> tuple[Any, bool]:
        grown, votes = forest
        for tree, vote in each(fetched, np.arange(len(grown), stop, dtype=np.int32)):
            grown, votes = [*grown, tree], votes + vote
        return (grown, votes), False

    def interrupted(forest: tuple[list[Trees], Array]) -> Fit[Ensemble]:
        return _as_fit(_stacked(forest[0]), forest[1], table, valid, Reason.INTERRUPTED)

    # XLA grows a tree on one core. Other threads would not see a mesh, nor speed NumPy up.
    side_by_side = engine is not np and light_engine(data) is np
    with interruptible(interrupted) as keep, ThreadPoolExecutor(os.cpu_count()) as threads:
        each: Any = threads.map if side_by_side else map
        start: Any = [], np.zeros((2, size), np.float32)
        kept, votes = run_in_stages(advance, start, steps=count, title="fit_forest", keep=keep)
        votes = honest(votes)
    return _as_fit(_stacked(kept), votes, table, valid, Reason.CONVERGED)


def _tried(columns: Any, features: int) -> int:
    if isinstance(columns, str) and columns == "sqrt":
        return math.isqrt(features)
    if is_traced(columns):
        raise ValueError("`columns` sets a shape, so it cannot be traced. Make it static.")
    share, _ = check_option(
        "columns", columns, lambda s: (s > 0) & (s <= 1), '"sqrt", or a share above 0 and at most 1'
    )
    return math.ceil(share * features)


class _Data(NamedTuple):
    columns: Columns
    positive: Array
    weights: Array
    seed: Array
    max_depth: Array
    min_leaf: Array


class _Plan(NamedTuple):
    bins: int
    most_leaves: int
    tried: int
    any_missing: bool


@program("plan")
def _grow(data: _Data, number: Array, *, plan: _Plan) -> tuple[Trees, Array]:
    """A tree of log-odds; and `(2, n)`: its score and a 1 for the rows that it left out."""

    @unbatched
    @jax.enable_x64(True)
    def one(data: _Data, number: Array) -> tuple[Trees, Array]:
        xp, (features, rows) = namespace(data), data.columns.codes.shape
        chance = uniform(data.seed, ROWS, number, rows)
        draws: Any = sum((chance >= np.float32(limit)).astype(np.float32) for limit in _POISSON)
        mass, unit = whole(data.weights * draws / 4)
        statistics = xp.where(data.positive[:, None] == np.array([[False, True]]), mass[:, None], 0)
        shuffles = uniform(data.seed, COLUMNS, number, _SUBSETS * features).reshape(_SUBSETS, -1)
        tree, nodes = grow_tree(
            data.columns,
            statistics,
            Impurity(gini, data.min_leaf.astype(float) * unit / 4),
            uniform(data.seed, CUTS, number, features),
            bins=plan.bins,
            most_leaves=plan.most_leaves,
            max_depth=data.max_depth,
            any_missing=plan.any_missing,
            subsets=xp.argsort(shuffles, stable=True)[:, : plan.tried].astype(np.int32),
        )
        negative, positive = (nodes.sums.astype(np.float32) * (4 / unit)).T
        weight = xp.where(nodes.left < 0, negative + positive, 0)
        share = positive / xp.maximum(weight, 1e-30)
        value = xp.where(weight > 0, share_to_log_odds(share, xp.maximum(weight, 1)), 0)
        tree = tree._replace(value=on_grid(value), weight=weight)
        scores = tree.value[find_leaves(tree, *data.columns[:2], plan.bins)[0]]
        return tree, xp.where(mass[None] == 0, xp.stack([scores, xp.ones_like(scores)]), 0)

    return one(hide_constants(data), number)


def _votes_by_fold(table: Binned, data: _Data, count: int, plan: _Plan, engine: Any) -> Array:
    """Those of `count` more trees, each for a fold whose labels none of its features has seen."""
    xp = light_engine(data)
    seed, weights = move((data.seed, data.weights), xp)
    fold = (uniform(seed, HELD_OUT, 0, len(weights)) * _FOLDS).astype(np.int32)
    kept = xp.stack([xp.where(fold == each, 0, weights) for each in range(_FOLDS)])
    columns = [table.knowing_only(each).columns for each in kept]
    parts = jax.tree.map(lambda *arrays: xp.stack(arrays), *columns), kept

    def vote(number: Array) -> Array:
        columns, weights = jax.tree.map(lambda each: each[number % _FOLDS], parts)
        own = move(data._replace(columns=columns, weights=weights), engine)
        votes = move(_grow(own, count + number, plan=plan)[1], xp)
        return xp.where(fold[None] == number % _FOLDS, votes, 0)

    return map_in_turn(vote, xp.arange(max(count, _FOLDS), dtype=np.int32)).sum(axis=0)


def _used_nodes(tree: Trees) -> Trees:
    return jax.tree.map(lambda a: a[: max(tree.left.max() + 2, 1)].copy() if a.ndim else a, tree)


def _stacked(grown: list[Trees]) -> Trees:
    size = max(len(tree.left) for tree in grown)

    def stack(fill: int, *parts: np.ndarray) -> np.ndarray:
        return np.stack(
            [np.pad(a, (0, size - len(a)), constant_values=fill) if a.ndim else a for a in parts]
        )

    return jax.tree.map(stack, Trees._make(NO_NODE), *grown)


def _as_fit(grown: Trees, votes: Array, table: Binned, valid: Any, reason: Reason) -> Fit[Ensemble]:
    """Fold into the leaves the line that calibrates the rows' scores out of the bag."""
    rows, count = table.rows, len(grown.depth)
    votes, positive, weights = fetch((votes, rows.positive, rows.weights))
    xp, dtype = namespace(votes, positive, weights), default_float()
    with np.errstate(all="ignore"):
        scores, targets = (votes[0] / xp.maximum(votes[1], 1)).astype(dtype), positive.astype(dtype)
        line = fit_calibration(
            scores,
            targets,
            xp.where(votes[1] > 0, weights, 0).astype(dtype),
            LossTraits(*np.zeros(4, bool)),
        )
    known = xp.isfinite(line.intercept)
    slope, intercept = xp.where(known, line.slope, 1), xp.where(known, line.intercept, 0)
    losses = softplus((1 - 2 * targets) * (slope * scores + intercept))
    objective = nan_unless((losses * weights).sum() * (rows.total / weights.sum()), valid)
    grown = grown._replace(value=on_grid(grown.value * (slope / count).astype(np.float32)))
    model = table.as_model(grown, on_grid(intercept), None, valid)
    return make_fit(
        model, first_reason(valid, otherwise=reason), np.asarray(count, np.int32), objective
    )
