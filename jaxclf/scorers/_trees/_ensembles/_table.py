"""From a user's table to the bins that an ensemble is grown on, and from its trees to a model."""

import copy
import math
from types import ModuleType
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from jaxclf._core.backend import (
    choose_engine,
    default_float,
    fetch,
    is_float,
    is_too_wide,
    is_traced,
    map_in_turn,
    move,
    namespace,
    random_bits,
    stop_gradient,
    to_device,
    typed_key,
    without_derivative,
)
from jaxclf._core.base import Array, Features, PerRow
from jaxclf._core.faces import Calibration
from jaxclf._core.frames import Encoder, encode_for_fit, encode_for_model, level_counts, term_names
from jaxclf._core.inputs import (
    check_count,
    check_key,
    check_table,
    flattened_columns,
    nan_unless,
    paired,
    require_both_classes,
)
from jaxclf.scorers._trees._binning import bin_table
from jaxclf.scorers._trees._ensembles._categories import (
    FEW_LEVELS,
    codes_of_few,
    keys_of,
    lay_out,
    learn_levels,
)
from jaxclf.scorers._trees._ensembles._chance import FOLDS, uniform
from jaxclf.scorers._trees._ensembles._leaves import CUTS, Columns, Trees
from jaxclf.scorers._trees._ensembles._model import Ensemble
from jaxclf.scorers._trees._fit import NO_DERIVATIVE

_MOST_ROWS, _MOST_BINS = 2**27, 2**12
_MOST_CELLS = 2**28
_LEVEL_BINS = 32
"""With finer counts and shares, trees would tell each level and fold apart, and learn by rote."""


class Rows(NamedTuple):
    """Checked rows. Any of `validation` come last, and have weight only in `held_out`."""

    x: Array
    positive: Array
    weights: Array
    """Float32, with a mean near 1 over the rows that have any."""
    total: Array
    """Of the weights as given."""
    held_out: Array | None
    weighted: bool
    encoder: Encoder | None
    seed: Array
    valid: Any
    fitted: int
    """How many come before those of `validation`."""


def light_engine(inputs: Any) -> ModuleType:
    """For the work around growing trees, which NumPy does at once if it can reach the inputs."""
    return choose_engine(0, math.inf, inputs)


def read_rows(
    key: chex.PRNGKey,
    x: Features,
    labels: PerRow,
    weights: PerRow | None,
    where: PerRow | None,
    encoder: Encoder | None,
    validation: Any = None,
) -> Rows:
    check_key(key)
    x, encoder = encode_for_fit(x, encoder, weights, where, takes_missing=True, takes_codes=True)
    table = check_table(x, labels, weights, where)
    if len(table.x) > _MOST_ROWS:
        raise ValueError(f"`x` may have at most {_MOST_ROWS:,} rows, not {len(table.x):,}.")
    key = typed_key(key)
    rows = Rows(
        x=stop_gradient(table.x),
        positive=table.positive,
        weights=_near_one(table.weights),
        total=table.weights.sum(),
        held_out=None,
        weighted=table.weighted,
        encoder=encoder,
        seed=random_bits(move(key, light_engine(key)), (1,))[0],
        valid=table.valid & require_both_classes(table.positive, table.weights > 0),
        fitted=len(table.x),
    )
    return rows if validation is None else _with_validation(rows, validation)


def _near_one(weights: Array) -> Array:
    xp, weights = namespace(weights), without_derivative(weights, NO_DERIVATIVE)
    weights = weights / weights.max()
    # A power of two does not depend on the order of the sum.
    scaled = weights * 2 ** xp.round(
        xp.log2((weights > 0).sum().astype(weights.dtype) / weights.sum())
    )
    return xp.where(weights > 0, xp.maximum(scaled, 1e-30), 0).astype(np.float32)


def _with_validation(rows: Rows, validation: Any) -> Rows:
    is_rows = isinstance(validation, tuple | list) and 2 <= len(validation) <= 4
    if not is_rows or all(isinstance(part, tuple) and len(part) == 2 for part in validation):
        raise ValueError(
            "`validation` must be `(x, labels)`, perhaps with `weights` and then `where`."
        )

    @paired
    def read(x: Features, labels: PerRow, weights: Any = None, where: Any = None) -> Any:
        return check_table(encode_for_model(x, rows.encoder), labels, weights, where)

    try:
        table = read(*validation)
        valid = table.valid & require_both_classes(table.positive, table.weights > 0)
        if table.x.shape[1] != rows.x.shape[1]:
            raise ValueError(f"`x` must have {rows.x.shape[1]} columns, not shape {table.x.shape}.")
    except ValueError as error:
        raise ValueError(f"In `validation`: {error}") from None

    def joined(ours: Array, theirs: Array) -> Array:
        dtype = np.result_type(ours.dtype, theirs.dtype)
        return namespace(ours, theirs).concatenate([ours.astype(dtype), theirs.astype(dtype)])

    theirs = _near_one(table.weights)
    return rows._replace(
        x=joined(rows.x, stop_gradient(table.x)),
        positive=joined(rows.positive, table.positive),
        weights=joined(rows.weights, 0 * theirs),
        held_out=joined(0 * rows.weights, theirs),
        weighted=rows.weighted or table.weighted,
        valid=rows.valid & valid,
    )


class Binned:
    """The rows' features as bins. Categories learn from the labels of the rows with `weights`."""

    def __init__(self, rows: Rows, bins: Any) -> None:
        x, bins = rows.x, check_count("bins", bins, least=2, most=_MOST_BINS)
        counts = [None] * x.shape[1] if rows.encoder is None else level_counts(rows.encoder)
        self.rows, self.layout = rows, lay_out(counts, len(x), bins)
        self.bins = min(bins, max(len(x), FEW_LEVELS + 1))
        places = np.array(self.layout.numbers, int)
        self._numbers = self._bin(x if len(places) == x.shape[1] else x[:, places], self.bins)
        self._learn(rows.weights)

    def knowing_only(self, weights: Array) -> "Binned":
        """Rows can judge a fit only if no feature has seen their labels."""
        table = copy.copy(self)
        if self.layout.many:
            table._learn(weights)
        return table

    def _learn(self, weights: Array) -> None:
        rows, layout, (codes, self.edges, _) = self.rows, self.layout, self._numbers
        self.levels, more = None, []
        if layout.many:
            chance = uniform(rows.seed, FOLDS, 0, len(weights))
            self.levels, own = learn_levels(
                layout, keys_of(layout, rows.x), rows.positive, weights, chance
            )
            binned, edges, _ = self._bin(own, min(self.bins, _LEVEL_BINS))
            xp, spare = namespace(edges, self.edges), self.edges.shape[-1] - edges.shape[-1]
            edges = xp.pad(edges, [(0, 0), (0, 0), (0, spare)], constant_values=np.inf)
            more, self.edges = (
                [binned.astype(codes.dtype)],
                xp.concatenate([self.edges, edges], axis=1),
            )
        if layout.few:
            more.append(codes_of_few(layout, rows.x, self.bins))
        if more:
            codes = namespace(codes, more).concatenate([codes, *more])
        top = map_in_turn(lambda c: c.max(where=c < self.bins, initial=0), codes).astype(np.int32)
        excess = top[:, None] >= CUTS << np.arange(8, dtype=np.int32)[None]
        self.columns = Columns(codes, layout.nominal, excess.sum(axis=1, dtype=np.int32))

    def _bin(self, x: Array, bins: int) -> tuple[Array, Array, Array]:
        rows = self.rows
        if not x.shape[1]:
            codes = np.zeros((0, len(x)), np.min_scalar_type(bins))
            return codes, np.zeros((3, 0, bins - 1), default_float()), np.zeros((0, bins - 1), bool)
        live = (rows.weights if rows.held_out is None else rows.weights + rows.held_out) > 0
        return bin_table(x, live if rows.weighted else None, bins)

    @property
    def any_missing(self) -> bool:
        codes = self.columns.codes
        return isinstance(codes, jax.Array) or bool(codes.max() == self.bins)

    def as_model(
        self, trees: Trees, baseline: Array, calibration: Calibration | None, valid: Any
    ) -> Ensemble:
        x, numbers = self.rows.x, self.layout.numbers
        if is_float(x) and is_too_wide(x) and numbers and not is_traced(trees, self._numbers[2]):
            self._refuse_blurred(*fetch((trees.feature, trees.bin, self._numbers[2])))
        fields = trees._asdict() | {
            "edges": self.edges,
            "levels": self.levels and tuple(self.levels),
        }
        fields["baseline"] = nan_unless(baseline.astype(default_float()), valid)
        return Ensemble(
            **to_device(fields),
            layout=self.layout,
            calibration=calibration,
            encoder=self.rows.encoder,
            needs_float64=bool(flattened_columns(x, 1e-4).any()),
        )

    def _refuse_blurred(self, feature: Array, cut: Array, blurred: Array) -> None:
        used = (feature >= 0) & (feature < len(blurred)) & (cut < self.bins - 1)
        if len(spoilt := feature[used][blurred[feature[used], cut[used]]]):
            name = term_names(self.rows.encoder, self.layout.columns)[
                self.layout.numbers[spoilt[0]]
            ]
            raise ValueError(
                f"Column {name!r} must be split between values outside float32's range. "
                "Rescale it, take logarithms, or switch x64 on."
            )


def check_size(trees: int, most_leaves: int, advice: str) -> None:
    if trees * most_leaves * 12 > _MOST_CELLS:
        raise ValueError(
            f"{trees:,} trees of up to {most_leaves:,} leaves would take over a gigabyte. {advice}"
        )


def trimmed(trees: Trees, count: Array | int) -> Trees:
    """The first `count` trees. Traced, the others stay, and add nothing."""
    if not is_traced(trees, count):
        trees = fetch(trees)
        kept = max(int(count), 1)
        size = max(trees.left[:kept].max() + 2, 1)
        trees = jax.tree.map(lambda a: a[:kept, :size] if a.ndim > 1 else a[:kept], trees)
    xp = namespace(trees, count)
    used = xp.arange(len(trees.depth), dtype=np.int32) < count
    return trees._replace(
        value=xp.where(used[:, None], trees.value, 0), depth=xp.where(used, trees.depth, 0)
    )
