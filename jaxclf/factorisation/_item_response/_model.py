"""The one- and two-parameter logistic models of item response theory."""

import dataclasses
from typing import Any

import jax
from jaxtyping import Float

from jaxclf._core.backend import default_float, namespace
from jaxclf._core.base import Array
from jaxclf._core.inputs import nan_unless
from jaxclf.factorisation._cell_model import CellModel, Regressions
from jaxclf.factorisation._item_response._quadrature import Posterior, integrate, prior
from jaxclf.factorisation._responses import Groups


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ItemResponse(CellModel):
    """The log-odds `discrimination[column] * (ability[row] - difficulty[column])`.

    Abilities have a standard normal prior. Known items alone are enough for `fold_in`.

    Attributes:
        discrimination, difficulty: `(columns,)`.
        ability, ability_mode, ability_deviation: `(rows,)`: each student's posterior mean (EAP),
            mode (MAP) and standard deviation.

    >>> import numpy as np
    >>> from jaxclf.factorisation import ItemResponse, fold_in
    >>> items = ItemResponse(discrimination=np.ones(5), difficulty=np.zeros(5))
    >>> model = fold_in(items, [0] * 5, range(5), [1] * 5, count=1)
    >>> print(f"{model.ability_mode[0]:.4f} {model.predict_proba(0, 3):.2f}")
    1.1775 0.78
    """

    discrimination: Float[Array, "*stack columns"]
    difficulty: Float[Array, "*stack columns"]
    ability: Float[Array, "*stack rows"] | None = None
    ability_mode: Float[Array, "*stack rows"] | None = None
    ability_deviation: Float[Array, "*stack rows"] | None = None

    def _row_terms(self) -> tuple[Array, Array]:
        xp = namespace(self)
        if self.ability is None:
            raise ValueError("This model holds items but no abilities. `fold_in` estimates them.")
        ability = xp.asarray(self.ability, default_float())
        return ability[..., None], xp.zeros_like(ability)

    def _column_terms(self) -> tuple[Array, Array]:
        xp = namespace(self)
        slopes, places = (
            xp.asarray(a, default_float()) for a in (self.discrimination, self.difficulty)
        )
        if slopes.shape != places.shape or not slopes.ndim:
            raise ValueError(
                "`discrimination` and `difficulty` must both have an entry for each item, but have "
                f"shapes {slopes.shape} and {places.shape}."
            )
        return slopes[..., None], -slopes * places

    def _regressions(self, groups: Groups) -> Regressions:
        xp = namespace(self)
        slopes, intercepts = self._column_terms()
        zero = xp.zeros((), slopes.dtype)
        return Regressions(groups, slopes, intercepts, ones=zero, penalty=xp.ones(2, zero.dtype))

    def _refit_rows(self, groups: Groups, valid: Any) -> "ItemResponse":
        xp = namespace(self)
        items = xp.column_stack(self._column_terms())
        posterior = integrate(groups, items, prior(groups.size, items))
        return self._with_abilities(groups, posterior, valid)

    def _with_abilities(self, groups: Groups, posterior: Posterior, valid: Any) -> "ItemResponse":
        xp = namespace(self)
        start = xp.pad(posterior.mean[:, None], ((0, 0), (0, 1)))
        return dataclasses.replace(
            self,
            ability=nan_unless(posterior.mean, valid),
            ability_mode=nan_unless(self._regressions(groups).minimise(start)[:, 0], valid),
            ability_deviation=nan_unless(posterior.deviation, valid),
        )
