"""A fitted sum of trees."""

import dataclasses
import functools
import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import (
    HostLimit,
    Tile,
    TileCells,
    choose_engine,
    default_float,
    fetch,
    hide_constants,
    is_traced,
    map_tiles,
    move,
    namespace,
    on_mesh,
    over_stack,
    program,
    to_device,
)
from jaxclf._core.base import Array, Queries
from jaxclf._core.faces import Calibration, Faces
from jaxclf._core.frames import Encoder, encode_for_model
from jaxclf._core.inputs import Parts, read_queries, to_parts
from jaxclf.scorers._tables import Layout, Levels, by_rows, codes_of_few, keys_of, look_up
from jaxclf.scorers._trees._binning import find_bins
from jaxclf.scorers._trees._ensembles._leaves import Trees, find_leaves
from jaxclf.scorers._trees._growth import rows_left
from jaxclf.scorers._trees._model import points_for
from jaxclf.scorers._trees._shapley import Paths, rows_at_once, shapley_values

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Ensemble(Faces):
    """Trees whose leaves add up to a score, as `fit_boosting` and `fit_forest` grow them.

    The trees split *features*: the columns of numbers, and what stands for each category. Their
    arrays have shape `(trees, nodes)`, with the root at 0. Methods take `x` of shape `(..., d)`. A
    stack of models from `vmap` puts its own axes first.

    Attributes:
        feature: the feature that a node splits on; -1 for a leaf.
        bin: rows go left up to this bin or, for a category with few levels, at this level alone.
        missing_left: whether NaN goes left.
        left: the left child, which the right one follows; -1 for a leaf.
        value: what a leaf adds to the score.
        weight: about how many training rows reach a leaf.
        depth: `(trees,)`: each tree's.
        baseline: the score before the first tree.
        edges: `(3, features, bins - 1)`: the thresholds between bins, in three parts, as are a
            `Tree`'s `threshold` and `remainder`. Categories with few levels have none.
        levels: for the categories with many levels, their keys, counts and shares of positives;
            otherwise None.
        layout: which of the user's columns each feature comes from. Its contents are private.
        calibration: the line from scores to log-odds, or None if they are log-odds.
        encoder: after a fit on a frame, what reads later frames by name; otherwise None. It gives
            one column of codes for each category.
        needs_float64: whether float32 blurs a column that it was fitted on, as it does close
            timestamps. A row whose bins depend on the lost digits is then NaN under `jit`.

    >>> import jax
    >>> from jaxclf.scorers import fit_boosting
    >>> model = fit_boosting(jax.random.key(0), range(40), [0] * 20 + [1] * 20, trees=3).model
    >>> print(model.feature[:, 0], model.predict([5, 35]))
    [0 0 0] [False  True]
    """

    feature: Int[jax.Array, "*stack trees nodes"]
    bin: Int[jax.Array, "*stack trees nodes"]
    missing_left: Bool[jax.Array, "*stack trees nodes"]
    left: Int[jax.Array, "*stack trees nodes"]
    value: Float[jax.Array, "*stack trees nodes"]
    weight: Float[jax.Array, "*stack trees nodes"]
    depth: Int[jax.Array, "*stack trees"]
    baseline: Float[jax.Array, "*stack"]
    edges: Float[jax.Array, "*stack 3 features edges"]
    levels: tuple[jax.Array, ...] | None
    layout: Layout = dataclasses.field(metadata={"static": True})
    calibration: Calibration | None = None
    encoder: Encoder | None = dataclasses.field(default=None, metadata={"static": True})
    needs_float64: bool = dataclasses.field(default=False, metadata={"static": True})

    @on_mesh
    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The score of each row of `x`. For a forest, and after the log loss, it is the log-odds.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one. NaN is a missing
                value.

        Returns:
            Scores of shape `(...)`, after the axes of a stack of models.

        Raises:
            ValueError: if `x` has the wrong columns, or the model's `encoder` refuses the frame.

        >>> import jax
        >>> from jaxclf.scorers import fit_boosting
        >>> model = fit_boosting(jax.random.key(0), range(40), [0] * 20 + [1] * 20, trees=3).model
        >>> print(model([5, 35]) > 0)
        [False  True]
        """
        bare, codes, sure, shape = self._read(x)
        steps = self.depth.size * self.left.shape[-1].bit_length() * math.prod(shape)
        engine = choose_engine(5 * steps, HostLimit.ENSEMBLE, bare, codes)
        return to_device(
            _scores(*move((bare, codes, sure), engine)).reshape(self.baseline.shape + shape)
        )

    @on_mesh
    def contributions(self, x: Queries) -> Float[jax.Array, "... terms"]:
        """Each column's exact Shapley value for the score of each row, and last the baseline.

        Where a column is left out, a split on it takes both sides, in proportion to their weight in
        training. A feature made from a pair of categories is a player of its own, and its two
        columns share its value equally.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one. NaN is a missing
                value.

        Returns:
            Shape `(..., d + 1)`. A frame's columns come in the order of the fit, `encoder.names`.
            It adds up to `model(x)`, and the baseline is the mean score in training.

        Raises:
            ValueError: if `x` has the wrong columns, or the model's `encoder` refuses the frame.

        References:
            Lundberg and others (2020), "From local explanations to global understanding with
            explainable AI for trees".

        >>> import jax
        >>> from jaxclf.scorers import fit_boosting
        >>> x = [[row, 1] for row in range(40)]
        >>> model = fit_boosting(jax.random.key(0), x, [0] * 20 + [1] * 20, trees=3).model
        >>> print(model.contributions([35, 1]) > 0)
        [ True False False]
        """
        bare, codes, sure, shape = self._read(x)
        points = points_for(fetch(self.left), len(set(self.layout.owners)))
        values = _contributions(*to_device((bare, codes, sure)), points=points)
        return to_device(values.reshape(*self.baseline.shape, *shape, self.layout.columns + 1))

    def _read(self, x: Queries) -> tuple["Ensemble", Array, Array, tuple[int, ...]]:
        """What the programs need of the model, `_codes` of the rows, and their shape."""
        x, shape = read_queries(encode_for_model(x, self.encoder), self.layout.columns)
        parts = to_parts(x, jax.dtypes.canonicalize_dtype(self.edges.dtype))
        unsure = self.needs_float64 and is_traced(x) and x.dtype == np.float32
        bare = dataclasses.replace(self, encoder=None, calibration=None)
        cells = x.shape[0] * len(self.layout.owners) * self.baseline.size
        engine = choose_engine(cells, HostLimit.ROWS, bare, parts)
        return bare, *_codes(*move((bare, parts), engine), unsure=unsure), shape


def _trees(model: Ensemble) -> Trees:
    return Trees(*(getattr(model, name) for name in Trees._fields))


@program("unsure")
def _codes(model: Ensemble, x: Parts, *, unsure: bool) -> tuple[Array, Array]:
    """`(n, features)`; and for each row 1, or NaN if its bins depend on digits that it has lost."""

    def of_rows(model: Ensemble, x: Parts) -> tuple[Array, Array]:
        xp, layout, count = namespace(model, x), model.layout, len(model.layout.numbers)
        numbers = tuple(part[:, np.array(layout.numbers, int)] for part in x)
        find = functools.partial(find_bins, model.edges[:, :count])
        codes, sure = [find(numbers)], xp.ones(x[0].shape[0], default_float())
        if unsure:
            low, high = (
                find((numbers[0], xp.full_like(numbers[0], lost))) for lost in (-np.inf, np.inf)
            )
            sure = xp.where((low == high).all(axis=0), sure, np.nan)
        if model.levels is not None:
            known = look_up(Levels(*model.levels), keys_of(layout, x[0]))
            codes.append(find_bins(model.edges[:, count:], (known.astype(x[0].dtype),)))
        codes.append(codes_of_few(layout, x[0], model.edges.shape[-1] + 1))
        return xp.concatenate(codes).T, sure

    def of_model(model: Ensemble, x: Parts) -> tuple[Array, Array]:
        return by_rows(lambda rows: of_rows(model, rows.of(x)), x[0], TileCells.LEAVES // 4)

    # Working through a closed-over table itself, XLA is slow, and has scrambled its columns.
    return over_stack(of_model, model.baseline.ndim)(model, hide_constants(x))


@program()
def _scores(model: Ensemble, codes: Array, sure: Array) -> Array:
    xp, bins, nominal = namespace(model, codes), model.edges.shape[-1] + 1, model.layout.nominal

    def of_rows(trees: Trees, codes: Array) -> Array:
        def of_trees(some: Tile) -> tuple[Array, tuple]:
            own = some.of(trees)
            values = own.value.ravel()[find_leaves(own, codes, nominal, bins)]
            return xp.where(some.own(xp.ones(some.size, bool))[:, None], values, 0).sum(axis=0), ()

        rows = TileCells.LEAVES if jax.export.is_symbolic_dim(codes.shape[1]) else codes.shape[1]
        return map_tiles(of_trees, len(trees.depth), TileCells.LEAVES // max(rows, 1), xp)[0]

    def of_model(both: tuple[Trees, Array], _: None) -> Array:
        trees, codes = both
        return by_rows(lambda rows: of_rows(trees, rows.of(codes).T), codes, TileCells.LEAVES)

    total = over_stack(of_model, model.baseline.ndim)((_trees(model), codes), None)
    return sure * (model.baseline[..., None] + total.astype(sure.dtype))


@program("points")
def _contributions(model: Ensemble, codes: Array, sure: Array, *, points: int) -> Array:
    layout, dtype, bins = model.layout, default_float(), model.edges.shape[-1] + 1
    owners, player = np.unique(layout.owners, axis=0, return_inverse=True)
    # The baseline is a player that owns the last column.
    owners = np.append(owners, [[layout.columns] * 2], axis=0)

    def of_model(parts: tuple[Trees, Array, Array], _: None) -> Array:
        trees, baseline, codes = parts
        players = jnp.asarray(player.astype(np.int32))[trees.feature]
        paths = jax.lax.map(
            lambda tree: Paths.of(*tree),
            (trees.left, players, trees.value.astype(dtype), trees.weight),
        )

        def of_rows(rows: Tile) -> Array:
            def add(total: jax.Array, tree: tuple[Trees, Paths]) -> tuple[jax.Array, None]:
                feature, cut, missing_left = (field[:, None] for field in tree[0][:3])
                left = rows_left(own, feature, cut, missing_left, layout.nominal, bins)
                return total + shapley_values(tree[1], left, len(owners) - 1, points), None

            own, start = (
                rows.of(codes).T,
                jnp.zeros((len(owners), rows.size), dtype).at[-1].set(baseline),
            )
            halves = jax.lax.scan(add, start, (trees, paths))[0][:, None] / 2
            return jnp.zeros((layout.columns + 1, rows.size), dtype).at[owners].add(halves).T

        return by_rows(of_rows, codes, rows_at_once(trees.left.shape[1], points))

    values = over_stack(of_model, model.baseline.ndim)((_trees(model), model.baseline, codes), None)
    return values * (sure + 0 * model.baseline[..., None])[..., None]
