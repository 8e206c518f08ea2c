"""The one-, two- and three-parameter logistic models of item response theory."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import default_float, namespace, without_compiling
from jaxclf._core.base import Array, ArrayLike, sigmoid
from jaxclf._core.inputs import as_array, nan_unless, require
from jaxclf.factorisation._cell_model import CellModel
from jaxclf.factorisation._item_response._likelihood import ability_derivatives, modes
from jaxclf.factorisation._item_response._quadrature import Posterior, integrate, prior
from jaxclf.factorisation._responses import Table

_LEAST_GUESS = 1e-30
_NO_ABILITIES = "This model holds items but no abilities. `fold_in` estimates them."


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ItemResponse(CellModel):
    """P(correct) is `c + (1 - c) * sigmoid(a * (ability - b))`, and a score is its log-odds.

    Abilities have a standard normal prior. Known items alone are enough for `fold_in`.
    Abilities, predictions, `fold_in` and `standardised_scores` all allow for guessing.

    Attributes:
        discrimination: `(columns,)`, a, which says how steeply the chance rises with ability.
        difficulty: `(columns,)`, b, the ability at which it rises fastest.
        ability, ability_mode, ability_deviation: `(rows,)`, each student's posterior mean (EAP),
            mode (MAP) and standard deviation; None in a model of items alone.
        guessing: `(columns,)`: c, or None for 0.
        row_weights: `(rows,)`, what each student counts for in `reliability`; 0 without answers.
            None counts each once.
        guessing_fitted: whether c was estimated, which costs `item_fit` a degree of freedom.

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
    guessing: Float[Array, "*stack columns"] | None = None
    row_weights: Float[Array, "*stack rows"] | None = None
    guessing_fitted: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def intercept(self) -> Float[Array, "*stack columns"]:
        """`-a * b`, which R's mirt calls d."""
        return without_compiling(lambda model: model._column_terms()[1], self)

    @property
    def reliability(self) -> Float[Array, "*stack"]:
        """The variance of the abilities, over that plus their mean posterior variance.

        The first divides by n - 1. Students without any answer are left out.
        """
        if self.ability is None or self.ability_deviation is None:
            raise ValueError(_NO_ABILITIES)
        return without_compiling(
            _reliability, self.ability, self.ability_deviation, self.row_weights
        )

    def information(self, abilities: ArrayLike) -> Float[jax.Array, "..."]:
        """Fisher's information of each item, `P'^2 / (P (1 - P))`. The test's is their sum.

        Args:
            abilities: the abilities at which to measure, in any shape.

        Returns:
            Shape `(*abilities.shape, columns)`, after the axes of a stack of models.

        Raises:
            ValueError: if an ability is NaN. Under `jit`, invalid values give NaN instead.

        >>> import numpy as np
        >>> from jaxclf.factorisation import ItemResponse
        >>> items = ItemResponse(discrimination=np.array([1.0, 2.0]), difficulty=np.zeros(2))
        >>> print(items.information([0.0]))
        [[0.25 1.  ]]
        """
        abilities = as_array("abilities", abilities).astype(default_float())
        require((abilities == abilities).all(), "`abilities` must not hold NaN.")
        return without_compiling(_information, self, abilities)

    def _row_terms(self) -> tuple[Array, Array]:
        if self.ability is None:
            raise ValueError(_NO_ABILITIES)
        (ability,) = self._floats(self.ability)
        return ability[..., None], namespace(ability).zeros_like(ability)

    def _column_terms(self) -> tuple[Array, Array]:
        slopes, places = self._floats(self.discrimination, self.difficulty)
        if slopes.shape != places.shape or not slopes.ndim:
            raise ValueError(
                "`discrimination` and `difficulty` must both have an entry for each item, but have "
                f"shapes {slopes.shape} and {places.shape}."
            )
        self._guess()
        return slopes[..., None], -slopes * places

    def _guess(self) -> Array | None:
        """Kept above 0, so that it has a logarithm."""
        if self.guessing is None:
            return None
        xp, shape = namespace(self), np.shape(self.difficulty)
        guess = xp.asarray(self.guessing, default_float())
        if guess.shape not in ((), shape):
            raise ValueError(f"`guessing` must have shape {shape}, not {guess.shape}.")
        valid = require((guess >= 0) & (guess < 1), "`guessing` must be at least 0 and below 1.")
        return xp.broadcast_to(nan_unless(xp.maximum(guess, _LEAST_GUESS), valid), shape)

    def _log_odds(self, scores: Array, columns: Any) -> Array:
        if (guess := self._guess()) is None:
            return scores
        xp, guess = namespace(scores), guess[..., columns]
        return xp.logaddexp(xp.log(guess), scores) - xp.log1p(-guess)

    def _items(self) -> Array:
        guess = self._guess()
        third = () if guess is None else (guess_log_odds(guess),)
        return namespace(self).column_stack([*self._column_terms(), *third])

    def _modes(self, by_row: Table) -> tuple[Array, Array]:
        items = self._items()
        start = prior(by_row.size, items)
        if self.guessing is not None:
            start = integrate(by_row, items, start)
        return _modes_near(start.mean(), start, by_row, items)[:, None], items[:, :1]

    def _variances(self, by_row: Table, modes: Array, directions: Array) -> Array:
        _, curvatures = ability_derivatives(by_row, self._items(), modes[:, 0], exact=True)
        return directions[:, 0] ** 2 / curvatures

    def _refit_rows(self, by_row: Table, valid: Any) -> "ItemResponse":
        items = self._items()
        posterior = integrate(by_row, items, prior(by_row.size, items))
        return dataclasses.replace(self, **student_fields(by_row, items, posterior, valid))


def student_fields(
    by_row: Table, items: Array, posterior: Posterior, valid: Any, row_weights: Any = 1
) -> dict[str, Any]:
    """The fields of an `ItemResponse` that describe its students."""
    ability = nan_unless(posterior.mean(), valid)
    return {
        "ability": ability,
        "ability_mode": _modes_near(ability, posterior, by_row, items),
        "ability_deviation": nan_unless(posterior.deviation(), valid),
        "row_weights": nan_unless((by_row.total() > 0).astype(items.dtype) * row_weights, valid),
    }


def _modes_near(mean: Array, posterior: Posterior, by_row: Table, items: Array) -> Array:
    """NaN where `mean` is."""
    if items.shape[1] == 2:
        return modes(by_row, items, mean)
    # With guessing there may be several, so start at the highest node.
    nodes = posterior.grid.nodes(2 * posterior.grid.subgrids - 1)
    highest = posterior.last_joint.argmax(axis=0)
    start = namespace(items).take_along_axis(nodes, highest[None], axis=0)[0]
    return modes(by_row, items, start + 0 * mean)


def guess_log_odds(guess: Array) -> Array:
    xp = namespace(guess)
    return xp.log(xp.maximum(guess, _LEAST_GUESS)) - xp.log1p(-guess)


def _reliability(ability: Array, deviation: Array, weights: Array | None) -> Array:
    xp = namespace(ability, deviation, weights)
    ability, deviation = xp.asarray(ability, float), xp.asarray(deviation, float)
    weights = xp.ones_like(ability) if weights is None else xp.asarray(weights, float)
    count = weights.sum(axis=-1)
    mean = (weights * ability).sum(axis=-1) / count
    # Survey weights may add up to fewer than the students.
    freedom = 1 - 1 / xp.maximum(count, (weights > 0).sum(axis=-1, dtype=count.dtype))
    variance = (weights * (ability - mean[..., None]) ** 2).sum(axis=-1) / freedom
    return variance / (variance + (weights * deviation**2).sum(axis=-1))


def _information(model: ItemResponse, abilities: Array) -> Array:
    (slopes, intercepts), guess = model._column_terms(), model._guess()
    xp, stack = namespace(model, abilities), intercepts.shape[:-1]
    shape = *stack, *[1] * abilities.ndim, intercepts.shape[-1]
    abilities = abilities.reshape(*[1] * len(stack), *abilities.shape, 1)
    scores = slopes.reshape(shape) * abilities + intercepts.reshape(shape)
    information = slopes.reshape(shape) ** 2 * sigmoid(scores) * sigmoid(-scores)
    if guess is None:
        return information
    return information * (1 - guess.reshape(shape)) * sigmoid(scores - xp.log(guess.reshape(shape)))
