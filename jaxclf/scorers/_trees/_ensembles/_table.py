"""From checked rows to the bins that an ensemble is grown on, and from its trees to a model."""

import copy
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import (
    default_float,
    fetch,
    is_float,
    is_too_wide,
    is_traced,
    map_in_turn,
    namespace,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.faces import Calibration
from jaxclf._core.frames import level_counts, term_names
from jaxclf._core.inputs import (
    check_count,
    flattened_columns,
    nan_unless,
)
from jaxclf.scorers._tables import (
    FEW_LEVELS,
    FOLDS,
    Rows,
    codes_of_few,
    count_levels,
    index_levels,
    lay_out,
    uniform,
)
from jaxclf.scorers._trees._binning import bin_table
from jaxclf.scorers._trees._ensembles._leaves import CUTS, Columns, Trees
from jaxclf.scorers._trees._ensembles._model import Ensemble

_MOST_BINS = 2**12
_MOST_CELLS = 2**28
_LEVEL_BINS = 32
"""With finer counts and shares, trees would tell each level and fold apart, and learn by rote."""


class Binned:
    """The rows' features as bins. Categories learn from the labels of the rows with `weights`."""

    def __init__(self, rows: Rows, bins: Any) -> None:
        x, bins = rows.x, check_count("bins", bins, least=2, most=_MOST_BINS)
        counts = [None] * x.shape[1] if rows.encoder is None else level_counts(rows.encoder)
        self.rows, self.layout = rows, lay_out(counts, len(x), bins)
        self.bins = min(bins, max(len(x), FEW_LEVELS + 1))
        places = np.array(self.layout.numbers, int)
        self._numbers = self._bin(x if len(places) == x.shape[1] else x[:, places], self.bins)
        if self.layout.many:
            self._index = index_levels(self.layout, x)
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
            self.levels, own = count_levels(layout, self._index, rows.positive, weights, chance)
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
