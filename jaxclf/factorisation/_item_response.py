"""The one- and two-parameter logistic models of item response theory."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core import (
    Array,
    ArrayLike,
    Fit,
    check_option,
    is_traced,
    on_mesh,
    poison,
    warn_unconverged,
)
from jaxclf.factorisation._cells import CellModel
from jaxclf.factorisation._groups import Groups, group
from jaxclf.factorisation._item_errors import check_affordable, item_errors
from jaxclf.factorisation._marginal import Exam, Search, maximise
from jaxclf.factorisation._quadrature import Posterior, integrate, prior
from jaxclf.factorisation._regressions import Regressions
from jaxclf.factorisation._responses import (
    check_responses,
    check_shape,
    check_stopping,
    require_some,
)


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

    discrimination: Array
    difficulty: Array
    ability: Array | None = None
    ability_mode: Array | None = None
    ability_deviation: Array | None = None

    def _row_terms(self) -> tuple[jax.Array, jax.Array]:
        if self.ability is None:
            raise ValueError("This model holds items but no abilities. `fold_in` estimates them.")
        ability = jnp.asarray(self.ability, float)
        return ability[..., None], jnp.zeros_like(ability)

    def _column_terms(self) -> tuple[jax.Array, jax.Array]:
        slopes, places = (jnp.asarray(a, float) for a in (self.discrimination, self.difficulty))
        if slopes.shape != places.shape or not slopes.ndim:
            raise ValueError(
                "`discrimination` and `difficulty` must both have an entry for each item, but have "
                f"shapes {slopes.shape} and {places.shape}."
            )
        return slopes[..., None], -slopes * places

    def _regressions(self, groups: Groups) -> Regressions:
        slopes, intercepts = self._column_terms()
        zero = jnp.zeros((), slopes.dtype)
        return Regressions(groups, slopes, intercepts, ones=zero, penalty=jnp.ones(2, zero.dtype))

    def _refit_rows(self, groups: Groups, valid: Any) -> "ItemResponse":
        items = jnp.column_stack(self._column_terms())
        posterior = integrate(groups, items, prior(groups.size, items.dtype))
        return self._with_abilities(groups, posterior, valid)

    def _with_abilities(self, groups: Groups, posterior: Posterior, valid: Any) -> "ItemResponse":
        start = jnp.pad(posterior.mean[:, None], ((0, 0), (0, 1)))
        return dataclasses.replace(
            self,
            ability=poison(posterior.mean, valid),
            ability_mode=poison(self._regressions(groups).minimise(start)[:, 0], valid),
            ability_deviation=poison(posterior.deviation, valid),
        )


@on_mesh
def fit_item_response(
    rows: ArrayLike,
    columns: ArrayLike,
    labels: ArrayLike,
    *,
    shape: tuple[int, int],
    l2: ArrayLike = 1.0,
    common_slope: bool = False,
    standard_errors: bool = False,
    max_steps: int = 500,
    tol: ArrayLike = 1e-4,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    progress: bool = True,
) -> Fit[ItemResponse]:
    """Fit P(correct) = sigmoid(a * (ability - b)), with standard normal abilities integrated out.

    The objective is the negative marginal log-likelihood plus `l2/2 * (|a - 1|^2 + |a * b / 3|^2)`.

    Args:
        rows, columns: `(n,)`: each response's student and item, as indices.
        labels: `(n,)`: whether it was correct, as bool, {0, 1} or {-1, +1}.
        shape: the numbers of students and items.
        l2: the default is a weak prior that keeps all-right and all-wrong items finite. 0 gives
            the maximum-likelihood fit.
        common_slope: give all items one fitted discrimination: the 1PL model in place of the 2PL.
        standard_errors: also fill in `Fit.standard_errors.discrimination` and `.difficulty`, from
            the objective's inverse Hessian. They are NaN if the fit did not converge.
        max_steps: the most evaluations of the likelihood.
        tol: stop once the next step would move no `a` or `a * b` further than this.
        weights: `(n,)`. Weight 2 equals a repeated response, not a second student.
        where: `(n,)`, True for the responses to keep.
        progress: show a bar if an untraced fit takes more than two seconds.

    >>> from jaxclf.datasets import lsat
    >>> from jaxclf.factorisation import fit_item_response, to_triples
    >>> fit = fit_item_response(*to_triples(lsat()), shape=(1000, 5), l2=0)
    >>> print(f"{-fit.objective:.2f}", *(f"{b:.2f}" for b in fit.model.difficulty))
    -2466.65 -3.36 -1.37 -0.28 -1.87 -3.13
    """
    shape = check_shape(shape)
    if labels is None:
        raise ValueError("`labels` must say which responses were correct, not be None.")
    if standard_errors:
        check_affordable(shape)
    responses, valid = check_responses(rows, columns, labels, shape, weights, where)
    l2, valid_l2 = check_option("l2", l2, lambda x: (x >= 0) & (x <= 1e15), "from 0 to 1e15")
    max_steps, tol, valid_tol = check_stopping(max_steps, tol)
    valid &= valid_l2 & valid_tol & require_some(responses)
    exam = Exam(
        by_row=group(responses, shape[0]),
        by_column=group(responses.transposed(), shape[1]),
        l2=jnp.asarray(l2, float),
        common_slope=jnp.bool_(common_slope),
    )
    title = "fit_item_response" if progress else None
    end = maximise(exam, valid, tol=tol, steps=max_steps, title=title)
    fit = _report(exam, end, valid)
    if not is_traced(fit) and not fit.converged:
        message = f"fit_item_response did not converge: {_diagnose(exam, end)}"
        warn_unconverged(message)
    if not standard_errors:
        return fit
    slopes, places = (
        poison(errors, fit.converged) for errors in item_errors(exam, end.point, bool(common_slope))
    )
    errors = ItemResponse(discrimination=slopes, difficulty=places)
    return dataclasses.replace(fit, standard_errors=errors)


@jax.jit
def _report(exam: Exam, end: Search, valid: jax.Array) -> Fit[ItemResponse]:
    items, posterior, objective, *_ = end.point
    # A slope of exactly 0 has no difficulty that would give the intercept back.
    slopes = jnp.where(jnp.abs(items[:, 0]) < 1e-12, 1e-12, items[:, 0])
    model = ItemResponse(discrimination=slopes, difficulty=-items[:, 1] / slopes)
    regular = ~exam.unbounded().any() & ~_unlinked(exam)
    return Fit(
        model=model._with_abilities(exam.by_row, posterior, valid),
        converged=end.converged & posterior.accurate & regular,
        steps=end.steps,
        objective=poison(objective, valid),
    )


def _unlinked(exam: Exam) -> jax.Array:
    """Whether nothing can settle a slope: no prior, and no student with a second answer."""
    rows = exam.by_row
    answers = dataclasses.replace(rows, signed=jnp.sign(rows.signed)).mass()
    shared = (answers > 1)[exam.by_column.partners]
    linked = exam.by_column.scaled(lambda *_: shared.astype(exam.l2.dtype)).mass() > 0
    alone = (exam.by_column.mass() > 0) & ~linked
    return (exam.l2 == 0) & jnp.where(exam.common_slope, ~linked.any(), alone.any())


def _diagnose(exam: Exam, end: Search) -> str:
    if _unlinked(exam):
        return "some item's students answered nothing else, so any slope fits it. Set `l2` > 0."
    if exam.unbounded().any():
        return (
            f"the answers to item {np.argmax(exam.unbounded())} are all right or all wrong, so its "
            "difficulty is infinite. Set `l2` > 0, or leave such items out."
        )
    if end.diverged() or not end.point.posterior.accurate:
        return (
            f"item {np.argmax(np.abs(end.point.items[:, 0]))} parts the students almost perfectly, "
            "so its discrimination runs away. Raise `l2`, and check that no item repeats another."
        )
    return "it ran out of steps. Raise `max_steps` or `tol`; if that fails too, raise `l2`."
