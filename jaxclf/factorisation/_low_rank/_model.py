"""The low-rank logistic model."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import default_float, namespace, without_compiling
from jaxclf._core.base import Array, Scalar
from jaxclf._core.inputs import nan_unless
from jaxclf.factorisation._cell_model import CellModel
from jaxclf.factorisation._low_rank._regressions import (
    Regressions,
    ridge,
    row_discounts,
    weak_negatives,
)
from jaxclf.factorisation._responses import Table


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LowRank(CellModel):
    """The log-odds `row_factors[i] @ column_factors[j]`, plus both biases and the intercept.

    A stack of k models from `vmap` gives scores with a leading axis of k.

    Attributes:
        row_factors, column_factors: `(rows, rank)` and `(columns, rank)`, strongest factor first.
        row_biases, column_biases, intercept: `(rows,)`, `(columns,)` and `()`.
        l2, bias_l2: the penalties on factors and on biases, which `fold_in` keeps to.
        negatives: the fit's weak negatives for each response, or None if it had none.
        probability_shift: after weak negatives, what is added to a score to give the log-odds of a
            listed positive. None adds nothing.
        biases: whether biases were fitted, and so whether `fold_in` fits them.

    >>> import numpy as np
    >>> from jaxclf.factorisation import LowRank
    >>> factors, zeros = np.array([[1.0], [-2.0]]), np.zeros(2)
    >>> model = LowRank(
    ...     row_factors=factors, column_factors=factors, row_biases=zeros, column_biases=zeros
    ... )
    >>> print(model([0, 1], [1, 1]), model.predict([0, 1], [1, 1]))
    [-2.  4.] [False  True]
    """

    row_factors: Float[Array, "*stack rows rank"]
    column_factors: Float[Array, "*stack columns rank"]
    row_biases: Float[Array, "*stack rows"]
    column_biases: Float[Array, "*stack columns"]
    intercept: Scalar = 0.0
    l2: Scalar = 1.0
    bias_l2: Scalar = 1.0
    negatives: Scalar | None = None
    probability_shift: Scalar | None = None
    biases: bool = dataclasses.field(default=True, metadata={"static": True})

    def _row_terms(self) -> tuple[Array, Array]:
        xp = namespace(self)
        return xp.asarray(self.row_factors, default_float()), xp.asarray(
            self.row_biases, default_float()
        )

    def _column_terms(self) -> tuple[Array, Array]:
        xp = namespace(self)
        offsets = (
            xp.asarray(self.column_biases, default_float())
            + xp.asarray(self.intercept, default_float())[..., None]
        )
        return xp.asarray(self.column_factors, default_float()), offsets

    def _calibrated(self, scores: Array) -> Array:
        if self.probability_shift is None:
            return scores

        def add(scores: Array, shift: Any) -> Array:
            shift = namespace(scores, shift).asarray(shift, scores.dtype)
            return scores + shift.reshape(shift.shape + (1,) * (scores.ndim - shift.ndim))

        if isinstance(scores, np.ndarray):
            return add(scores, self.probability_shift)
        return without_compiling(add, scores, self.probability_shift)

    def _counts_unobserved(self) -> bool:
        return self.negatives is not None

    def _regressions(self, by_row: Table) -> Regressions:
        xp = namespace(self)
        features, offsets = self._column_terms()
        ones, l2, bias_l2, negatives = jax.tree.map(
            lambda number: xp.asarray(number, default_float()),
            (self.biases, self.l2, self.bias_l2, self.negatives),
        )
        if negatives is not None:
            discounts = row_discounts(by_row)
            by_row = by_row.scaled(lambda rows, _: discounts[rows])
        penalty = ridge(features.shape[1], l2, bias_l2)
        weak = weak_negatives(by_row, len(offsets), negatives)
        return Regressions(by_row, features, offsets, ones, penalty, weak)

    def _modes(self, by_row: Table) -> tuple[Array, Array]:
        regressions = self._regressions(by_row)
        return regressions.minimise(), regressions.design()

    def _variances(self, by_row: Table, modes: Array, directions: Array) -> Array:
        def variance(_: Array, hessian: Array, direction: Array) -> Array:
            return (direction * regressions.solve(hessian, direction)).sum(axis=1)

        regressions = self._regressions(by_row)
        return regressions.expand(modes, variance, directions)

    def _refit_rows(self, by_row: Table, valid: Any) -> "LowRank":
        theta = nan_unless(self._regressions(by_row).minimise(), valid)
        return dataclasses.replace(self, row_factors=theta[:, :-1], row_biases=theta[:, -1])
