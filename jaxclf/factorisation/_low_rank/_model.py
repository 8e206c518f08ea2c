"""The low-rank logistic model."""

import dataclasses
from typing import Any

import jax
from jaxtyping import Float

from jaxclf._core.backend import namespace
from jaxclf._core.base import Array, Scalar
from jaxclf._core.inputs import nan_unless
from jaxclf.factorisation._cell_model import CellModel
from jaxclf.factorisation._low_rank._balancing import Parameters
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
        return self._floats(self.row_factors, self.row_biases)

    def _column_terms(self) -> tuple[Array, Array]:
        factors, biases, intercept = self._floats(
            self.column_factors, self.column_biases, self.intercept
        )
        return factors, biases + intercept[..., None]

    def _parameters(self) -> Parameters:
        xp = namespace(self)
        *columns, intercept = self._floats(self.column_factors, self.column_biases, self.intercept)
        return Parameters(xp.column_stack(self._row_terms()), xp.column_stack(columns), intercept)

    def _calibrated(self, scores: Array) -> Array:
        if self.probability_shift is None:
            return scores
        (shift,) = self._floats(self.probability_shift)
        return scores + shift.reshape(shift.shape + (1,) * (scores.ndim - shift.ndim))

    def _counts_unobserved(self) -> bool:
        return self.negatives is not None

    def _regressions(self, by_row: Table) -> Regressions:
        features, offsets = self._column_terms()
        ones, l2, bias_l2, negatives = self._floats(
            self.biases, self.l2, self.bias_l2, self.negatives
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
