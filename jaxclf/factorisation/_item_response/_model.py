"""The one-, two- and three-parameter logistic models of item response theory."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import default_float, namespace, without_compiling
from jaxclf._core.base import Array, ArrayLike, sigmoid
from jaxclf._core.inputs import as_array, nan_unless, require
from jaxclf.factorisation._cell_model import CellModel, Regressions
from jaxclf.factorisation._item_response._quadrature import Posterior, integrate, prior
from jaxclf.factorisation._responses import Groups

_LEAST_GUESS = 1e-30


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ItemResponse(CellModel):
    """P(correct) is `c + (1 - c) * sigmoid(a * (ability - b))`, and a score is its log-odds.

    Abilities have a standard normal prior. Known items alone are enough for `fold_in`.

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
            raise ValueError("This model holds items but no abilities. `fold_in` estimates them.")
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

    def _regressions(self, groups: Groups) -> Regressions:
        xp, guess = namespace(self), self._guess()
        slopes, intercepts = self._column_terms()
        zero, log_guess = xp.zeros((), slopes.dtype), None if guess is None else xp.log(guess)
        penalty = xp.ones(2, zero.dtype)
        return Regressions(groups, slopes, intercepts, zero, penalty, log_guess=log_guess)

    def _posterior(self, groups: Groups) -> Posterior:
        xp, guess = namespace(self), self._guess()
        third = () if guess is None else (guess_log_odds(guess),)
        items = xp.column_stack([*self._column_terms(), *third])
        return integrate(groups, items, prior(groups.size, items))

    def _modes(self, groups: Groups, posterior: Posterior | None = None) -> Array:
        xp, regressions = namespace(self), self._regressions(groups)
        if self.guessing is None and posterior is None:
            return regressions.minimise()
        posterior = posterior or self._posterior(groups)
        start = posterior.mean[:, None]
        if self.guessing is not None:  # There may be several modes, so start at the highest.
            nodes = posterior.grid.nodes(posterior.grid.subgrids - 1)
            start = xp.take_along_axis(nodes, posterior.last_joint.argmax(axis=1)[:, None], axis=1)
        return regressions.minimise(xp.pad(start, ((0, 0), (0, 1))))

    def _refit_rows(self, groups: Groups, valid: Any) -> "ItemResponse":
        return self._with_abilities(groups, self._posterior(groups), valid)

    def _with_abilities(
        self, groups: Groups, posterior: Posterior, valid: Any, row_weights: Any = 1
    ) -> "ItemResponse":
        return dataclasses.replace(
            self,
            ability=nan_unless(posterior.mean, valid),
            ability_mode=nan_unless(self._modes(groups, posterior)[:, 0], valid),
            ability_deviation=nan_unless(posterior.deviation, valid),
            row_weights=nan_unless(
                (groups.mass() > 0).astype(posterior.mean.dtype) * row_weights, valid
            ),
        )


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
