"""A fitted decision tree."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import (
    IN_BOUNDS,
    HostLimit,
    Tile,
    choose_engine,
    fetch,
    indexed,
    is_traced,
    join_tiles,
    move,
    namespace,
    on_mesh,
    over_stack,
    program,
    to_device,
    while_loop,
)
from jaxclf._core.base import Array, Queries, share_to_log_odds
from jaxclf._core.faces import ShareModel
from jaxclf._core.frames import Encoder, as_frame, encode_for_model, term_names, term_owners
from jaxclf._core.inputs import MOST_PARTS, Parts, read_queries, to_parts
from jaxclf._core.order import parts_at_most, take
from jaxclf.scorers._trees._shapley import Paths, rows_at_once, shapley_values


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Tree(ShareModel):
    """A decision tree, as `fit_tree` grows it.

    Its arrays have shape `(nodes,)` unless another is given, with the root at 0. Nodes that the fit
    did not need have weight 0, and may lie between the others, so follow `children` to walk it.

    A row goes left if `x[feature] <= threshold`. Methods take `x` of shape `(..., d)`. A stack of
    trees from `vmap` puts its own axes first, so a forest's mean is over axis 0.

    Attributes:
        feature: the column that a node splits on; -1 for a leaf.
        threshold: midway between the nearest bins on either side that hold rows of the node.
        remainder: `(nodes, 2)` further digits of `threshold`, to be added to it; inf where the
            split is too wide to need any, and rows are then rounded to `threshold`'s dtype.
        missing_left: whether NaN goes left.
        children: `(nodes, 2)`: the left and the right child; -1 for a leaf.
        share: the positives' share of the node's weight.
        weight: the weight of the training rows that reach the node.
        importances: `(d,)`: each column's share of the fall in impurity; all 0 if there was none.
            `jaxclf.summary` lists them by name.
        encoder: after a fit on a frame, what reads later frames by name; otherwise None.
        needs_float64: whether float32 blurs a column that it was fitted on, as it does close
            timestamps. A row whose leaf depends on the lost digits is then NaN under `jit`.

    >>> from jaxclf.scorers import fit_tree
    >>> tree = fit_tree([1.0, 2.0, 3.0, 4.0], [0, 0, 1, 1], max_depth=1).model
    >>> print(tree.feature, tree.threshold[0], tree.share)
    [ 0 -1 -1] 2.5 [0.5 0.  1. ]
    """

    feature: Int[jax.Array, "*stack nodes"]
    threshold: Float[jax.Array, "*stack nodes"]
    remainder: Float[jax.Array, "*stack nodes 2"]
    missing_left: Bool[jax.Array, "*stack nodes"]
    children: Int[jax.Array, "*stack nodes 2"]
    share: Float[jax.Array, "*stack nodes"]
    weight: Float[jax.Array, "*stack nodes"]
    importances: Float[jax.Array, "*stack d"]
    encoder: Encoder | None = dataclasses.field(default=None, metadata={"static": True})
    needs_float64: bool = dataclasses.field(default=False, metadata={"static": True})

    @on_mesh
    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The log-odds of the leaf that each row of `x` reaches.

        A pure leaf of n rows scores `±log(2 n + 1)`, as if it held half a row more of each class.
        So a leaf of one row does not outrank a large one that is nearly pure.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one. NaN is a missing
                value.

        Returns:
            Scores of shape `(...)`, after the axes of a stack of models.

        Raises:
            ValueError: if `x` has the wrong columns, or the model's `encoder` refuses the frame.

        >>> from jaxclf.scorers import fit_tree
        >>> tree = fit_tree([1.0, 2.0, 3.0], [0, 1, 1], max_depth=1).model
        >>> print(*(f"{score:.2f}" for score in tree([0, 9])))
        -1.10 1.61
        """
        return self._read_leaves(x, log_odds=True)

    @on_mesh
    def predict_proba(self, x: Queries) -> Float[jax.Array, "..."]:
        """The share of positives in the leaf that each row of `x` reaches.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one. NaN is a missing
                value.

        Returns:
            Probabilities of shape `(...)`, after the axes of a stack of models.

        Raises:
            ValueError: if `x` has the wrong columns, or the model's `encoder` refuses the frame.

        >>> from jaxclf.scorers import fit_tree
        >>> print(fit_tree([1.0, 2.0, 3.0], [0, 1, 1], max_depth=1).model.predict_proba([0, 9]))
        [0. 1.]
        """
        return self._read_leaves(x, log_odds=False)

    def _read_leaves(self, x: Queries, *, log_odds: bool) -> jax.Array:
        x, shape = read_queries(encode_for_model(x, self.encoder), self.importances.shape[-1])
        coarse = not is_traced(self.remainder) and np.isinf(self.remainder).all()
        dtype = jax.dtypes.canonicalize_dtype(self.threshold.dtype)
        parts = to_parts(x, dtype, 1 if coarse else MOST_PARTS)
        stack = self.share.shape[:-1]
        engine = choose_engine(x.shape[0] * math.prod(stack), HostLimit.ROWS, self, parts)
        arrays = dataclasses.replace(self, encoder=None)  # Else each encoder would compile.
        values = _leaf_values(*move((arrays, parts), engine), log_odds=log_odds)
        if self.needs_float64 and is_traced(x) and x.dtype == np.float32:
            sure = _reaches_one_leaf(move(arrays, engine), parts[0])
            values = engine.where(sure, values, np.nan)
        return to_device(values.reshape(stack + shape))

    @on_mesh
    def contributions(self, x: Queries) -> Float[jax.Array, "... terms"]:
        """Each column's exact Shapley value for the score of each row, and last the baseline.

        Where a column is left out, a split on it takes both sides, in proportion to their weight in
        training. The indicators of one category count as one column.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one. NaN is a missing
                value.

        Returns:
            Shape `(..., columns + 1)`. A frame's contributions come in the order of the training
            frame's columns. They add up to `model(x)`, and the baseline is the mean score in
            training.

        Raises:
            ValueError: if `x` has the wrong columns, or the model's `encoder` refuses the frame.

        References:
            Lundberg and others (2020), "From local explanations to global understanding with
            explainable AI for trees".

        >>> from jaxclf.scorers import fit_tree
        >>> tree = fit_tree([[1, 5], [2, 5], [3, 5], [4, 5]], [0, 0, 1, 1], max_depth=1).model
        >>> print(tree.contributions([4, 5]).round(2))
        [1.61 0.   0.  ]
        """
        x, shape = read_queries(encode_for_model(x, self.encoder), self.importances.shape[-1])
        parts = to_parts(x, jax.dtypes.canonicalize_dtype(self.threshold.dtype))
        owners, columns = term_owners(self.encoder, x.shape[1])
        arrays = dataclasses.replace(self, encoder=None)
        points = points_for(fetch(self.children[..., 0]), columns)
        values = _contributions(*to_device((arrays, parts, owners)), columns=columns, points=points)
        if self.needs_float64 and is_traced(x) and x.dtype == np.float32:
            values *= (self(x) * 0 + 1)[..., None]
        return to_device(values.reshape(*self.share.shape[:-1], *shape, columns + 1))

    def to_text(self, names: Iterable[Any] | None = None) -> str:
        """Write out the tree's rules.

        Args:
            names: a name for each of the d columns. None takes the frame's names, or else numbers
                the columns.

        Returns:
            A line for each node, indented by its depth, with its rule, its share of positives and
            its weight.

        Raises:
            ValueError: if the tree is traced or is a stack, or `names` has the wrong length.

        >>> from jaxclf.scorers import fit_tree
        >>> ages = [20, 30, 40, 50, float("nan")]
        >>> print(fit_tree(ages, [0, 0, 1, 1, 1], max_depth=2).model.to_text(["age"]))
        all rows: share 0.6, weight 5
          age <= 35: share 0, weight 2
          age > 35 or missing: share 1, weight 3
        """
        if is_traced(self) or self.share.ndim > 1:
            raise ValueError(
                "`to_text` reads one tree, outside `jit`. Take one from a stack with "
                "`jax.tree.map(lambda leaf: leaf[0], trees)`."
            )
        tree, columns = jax.device_get(self), len(self.importances)
        names = term_names(self.encoder, columns) if names is None else names
        if self.encoder is not None and as_frame(names) is not None:
            names = self.encoder.names
        names = [names] if isinstance(names, str) else list(getattr(names, "columns", names))
        if len(names) != columns:
            raise ValueError(f"`names` must name the model's {columns} columns, not {len(names)}.")
        lines, pending = [], [(0, 0, "all rows")]
        while pending:
            node, depth, rule = pending.pop()
            summary = f"share {tree.share[node]:.3g}, weight {tree.weight[node]:.8g}"
            lines.append(f"{'  ' * depth}{rule}: {summary}")
            if tree.feature[node] >= 0:
                rules = _rules(tree, node, names[tree.feature[node]])
                pending += [(tree.children[node, side], depth + 1, rules[side]) for side in (1, 0)]
        return "\n".join(lines)


def points_for(left: Array, players: int) -> int:
    """Enough for the players on any path of the trees with these left children."""
    depth = min(players, left.shape[-1] // 2)
    if not is_traced(left):
        left = left.reshape(-1, left.shape[-1])
        tree, node, depth = np.arange(len(left)), np.zeros(len(left), int), 0
        while depth < players and (splits := left[tree, node] >= 0).any():
            child = left[tree, node][splits]
            tree, node, depth = np.tile(tree[splits], 2), np.append(child, child + 1), depth + 1
    return max(1, (depth + 1) // 2)


def _rules(tree: Tree, node: int, name: Any) -> list[str]:
    threshold, remainder = float(tree.threshold[node]), tree.remainder[node].tolist()
    if threshold == math.inf:
        return [f"{name} is present", f"{name} is missing"]
    if math.isinf(remainder[0]):
        digits = f"{threshold:.6g}"
    elif 2**53 <= abs(threshold) <= 2**64:
        digits = str(int(threshold) + math.floor(sum(remainder)))
    else:
        digits = str(threshold + sum(remainder))
    rules = [f"{name} <= {digits}", f"{name} > {digits}"]
    rules[0 if tree.missing_left[node] else 1] += " or missing"
    return rules


def _reaches_one_leaf(tree: Tree, x: Array) -> Array:
    """Whether each row's leaf is the same, whatever digits the row has lost."""
    xp = namespace(tree, x)
    numbers = xp.broadcast_to(xp.arange(tree.share.shape[-1]), tree.share.shape)
    tree = dataclasses.replace(tree, share=numbers)
    low, high = (
        _leaf_values(tree, (x, xp.full_like(x, lost)), log_odds=False) for lost in (-np.inf, np.inf)
    )
    return low == high


def _goes_left(tree: Tree, node: Array, value: Parts) -> Array:
    threshold, remainder, missing_left = (
        indexed(field)[node].get(**IN_BOUNDS)
        for field in (tree.threshold, tree.remainder, tree.missing_left)
    )
    left = parts_at_most(value, [threshold, remainder[..., 0], remainder[..., 1]])
    return namespace(left).where(value[0] != value[0], missing_left, left)


def _log_odds(tree: Tree) -> Array:
    """Whatever the scale of the weights, the lightest leaf holds a row."""
    lightest = tree.weight.min(where=tree.weight > 0, initial=1)
    return share_to_log_odds(tree.share, namespace(tree).maximum(tree.weight / lightest, 1))


@program("log_odds")
def _leaf_values(tree: Tree, x: Parts, *, log_odds: bool) -> Array:
    def of_tree(tree: Tree, x: Parts) -> Array:
        xp = namespace(tree)
        rows = xp.arange(x[0].shape[0])

        def descend(node: Array) -> Array:
            feature = take(tree.feature, node)
            left = _goes_left(tree, node, tuple(part[rows, feature] for part in x))
            child = take(tree.children.ravel(), 2 * node + (~left).astype(np.int32))
            return xp.where(feature < 0, node, child)

        def unfinished(node: Array) -> Any:
            return (take(tree.feature, node) >= 0).any()

        values = _log_odds(tree) if log_odds else tree.share
        return values[while_loop(unfinished, descend, xp.zeros(rows.shape, np.int32))]

    return over_stack(of_tree, tree.share.ndim - 1)(tree, x)


@program("columns", "points")
def _contributions(tree: Tree, x: Parts, owners: Array, *, columns: int, points: int) -> Array:
    def of_tree(tree: Tree, x: Parts) -> Array:
        nodes = np.arange(len(tree.share), dtype=np.int32)[:, None]
        paths = Paths.of(tree.children[:, 0], owners[tree.feature], _log_odds(tree), tree.weight)

        def of_tile(rows: Tile) -> Array:
            left = _goes_left(tree, nodes, tuple(part.T[tree.feature] for part in rows.of(x)))
            return shapley_values(paths, left, columns, points).T

        return join_tiles(of_tile, len(x[0]), rows_at_once(len(nodes), points))

    return over_stack(of_tree, tree.share.ndim - 1)(tree, x)
