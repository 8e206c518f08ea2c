"""The table that suits each kind of fit."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Fit, Reason
from jaxclf._core.frames import Encoder, term_names, term_units, terms_by_column
from jaxclf._core.inputs import check_share
from jaxclf._inference.tables._table import Summary
from jaxclf._inference.terms import MAX_COLUMNS
from jaxclf.factorisation import IdMap, ItemResponse, Responses
from jaxclf.scorers import Linear, Tree


def summary(
    fit: Fit, *, level: float = 0.95, names: Iterable[Any] | IdMap | Responses | None = None
) -> Summary:
    """A fit as a table, to print or to show in a notebook.

    For `fit_logistic`, each term has its `estimate`, `standard_error`, Wald's `z` and two-sided
    `p_value`, the interval from `low` to `high`, and `odds_ratio` with `odds_low` and `odds_high`.
    A penalised fit gets no errors, tests, intervals or odds ratios, and nor does a separated or
    repeated term. The notes name each reference level. If the encoder scales, a term's figures are
    `per` so many of its own units. For a tree, each term has its `importance`. For
    `fit_item_response`, each item has its parameters and any standard errors.

    Args:
        fit: one untraced `Fit`. For errors, fit with `l2=0, standard_errors=True`.
        level: the confidence level, above 0 and below 1.
        names: a name for each column of an array, or for each item, as in `responses.column_ids`.
            None takes a frame's names, or else numbers them.

    Returns:
        A `Summary`, with `.log_likelihood`, `.aic` and `.to_dict()`.

    Raises:
        ValueError: if `fit` is not one untraced `Fit` of a `Linear`, a `Tree` or an `ItemResponse`,
            `level` is outside (0, 1), or `names` has the wrong length.

    >>> import jaxclf
    >>> x, labels = [0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 1, 1]
    >>> fit = jaxclf.scorers.fit_logistic(x, labels, l2=0, standard_errors=True)
    >>> table = jaxclf.summary(fit, names=["dose"])
    >>> print(table.to_dict()["term"], f"{table.to_dict()['odds_ratio'][1]:.1f} {table.aic:.2f}")
    ['intercept', 'dose'] 4.0 11.64
    """
    if not isinstance(fit, Fit) or is_traced(fit) or np.ndim(fit.converged):
        raise ValueError("`fit` must be one `Fit`, outside `jit`: not its model, and not a stack.")
    level, fit = float(check_share("level", level)[0]), jax.device_get(fit)
    model = fit.model
    if isinstance(model, Linear):
        return _of_linear(fit, level, _names(names, model, len(model.coef)))
    if isinstance(model, Tree):
        terms, order = _names(names, model, len(model.importances)), np.argsort(-model.importances)
        columns = {
            "term": [terms[i] for i in order],
            "importance": model.importances[order].tolist(),
        }
        return Summary(columns=columns, log_likelihood=math.nan, aic=math.nan)
    if isinstance(model, ItemResponse):
        count = len(model.difficulty)
        return _of_items(fit, _names(list(range(count)) if names is None else names, model, count))
    advice = " Use its `contributions`." if hasattr(model, "contributions") else ""
    raise ValueError(f"`summary` has no table for the model {type(model).__name__}.{advice}")


def _names(names: Any, model: Any, count: int) -> list[str]:
    if names is None:
        return term_names(model.encoder, count)
    names = names.column_ids if isinstance(names, Responses) else names
    names = names.ids if isinstance(names, IdMap) else names
    titles = [names] if isinstance(names, str) else list(map(str, names))
    if len(titles) != count:
        raise ValueError(f"`names` must hold {count} names, not {len(titles)}.")
    return titles


def _of_linear(fit: Fit[Linear], level: float, names: list[str]) -> Summary:
    def flat(model: Linear) -> np.ndarray:
        return np.append(model.intercept, model.coef).astype(float)

    details: dict[str, Any] = fit.details or {}
    estimates, penalised = flat(fit.model), bool(details.get("penalised", True))
    spread = None if penalised else fit.standard_errors
    errors = np.full_like(estimates, np.nan) if spread is None else flat(spread)
    estimated, lost = _estimated(fit, errors) if not penalised else np.zeros((2, len(errors)), bool)
    usable = np.where(np.isfinite(errors), errors, np.nan)
    reach = NormalDist().inv_cdf((1 + level) / 2) * usable
    columns: dict[str, Any] = {"term": np.array(["intercept", *names], object)}
    if (units := term_units(fit.model.encoder)) is not None:
        columns["per"] = np.append(np.nan, units)
    with np.errstate(all="ignore"):
        z, low, high = estimates / usable, estimates - reach, estimates + reach
        p = np.array([math.erfc(abs(each) / math.sqrt(2)) for each in z])
        odds = np.exp(np.where(estimated, [estimates, low, high], np.nan))
    columns |= {"estimate": estimates, "standard_error": errors, "z": z, "p_value": p}
    columns |= {"low": low, "high": high}
    columns |= zip(("odds_ratio", "odds_low", "odds_high"), odds, strict=True)
    likelihood = -float(details.get("log_loss", math.nan))
    parameters = math.nan if penalised else float(details.get("parameters", math.nan))
    notes = [
        *_notes(fit, level),
        *_meanings(fit.model.encoder, names, (lost & (estimates == 0))[1:]),
    ]
    if lost.any():
        terms = ", ".join(columns["term"][lost])
        notes.append(f"Repeated or separated, so the data give no estimate: {terms}.")
    return Summary(
        columns={name: values.tolist() for name, values in columns.items()},
        log_likelihood=likelihood,
        aic=2 * parameters - 2 * likelihood,
        notes=tuple(notes),
    )


def _estimated(fit: Fit[Linear], errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms that are known to have an estimate, and those that are known to have none."""
    details: dict[str, Any] = fit.details or {}
    if "estimated" not in details:
        return np.isfinite(errors), np.isinf(errors)
    lost = np.isinf(errors) | details["lost"]
    return details["estimated"] & ~lost, lost


def _of_items(fit: Fit[ItemResponse], names: list[str]) -> Summary:
    details: dict[str, Any] = fit.details or {}
    columns: dict[str, list] = {"item": names}
    for name in "discrimination", "difficulty", "guessing":
        for title, source in (name, fit.model), (f"{name}_error", fit.standard_errors):
            if (values := getattr(source, name, None)) is not None:
                columns[title] = values.tolist()
    notes = [*_failure(fit), f"Empirical reliability {float(fit.model.reliability):.3f}."]
    likelihood = -float(details.get("log_loss", math.nan))
    aic = 2 * float(details.get("parameters", math.nan)) - 2 * likelihood
    if details.get("penalised"):
        aic, notes = math.nan, [*notes, "The estimates and any errors include the items' prior."]
    return Summary(columns=columns, log_likelihood=likelihood, aic=aic, notes=tuple(notes))


def _failure(fit: Fit) -> Iterable[str]:
    if not fit.converged:
        reason = Reason(int(fit.reason))
        yield f"The fit did not converge: {reason.name.lower().replace('_', ' ')}."


def _notes(fit: Fit[Linear], level: float) -> Iterable[str]:
    details: dict[str, Any] = fit.details or {}
    yield from _failure(fit)
    if not details:
        yield "This fit records no likelihood, which tests and odds need. Use `fit_logistic`."
    elif details["penalised"]:
        yield (
            "The fit is penalised, which biases its estimates, so standard errors, tests, "
            "intervals and odds ratios are left out. Fit with `l2=0, l1=0, standard_errors=True` "
            "for those."
        )
    elif fit.standard_errors is None and "estimated" in details:
        yield "For standard errors, tests and intervals, fit with `standard_errors=True`."
    elif fit.standard_errors is None:
        yield (
            "This fit does not record which terms have an estimate. For odds ratios, standard "
            f"errors, tests and intervals, fit a dense table of at most {MAX_COLUMNS:,} columns "
            "with `standard_errors=True`."
        )
    elif np.isnan(fit.standard_errors.coef).all() and not fit.converged:
        yield "The estimates are only where it stopped, so they have no errors, tests or intervals."
    else:
        kind = "clustered " * bool(details["clustered"]) + "sandwich " * bool(details["sandwich"])
        yield f"{100 * level:g}% Wald intervals, from {kind or 'classical '}standard errors."
        if details["clustered"] and np.isnan(fit.standard_errors.coef).any():
            yield "A term whose variance the clusters cannot show has no error."


def _meanings(encoder: Encoder | None, names: list[str], held: np.ndarray) -> Iterable[str]:
    """What the terms are measured against, and in which units. Those `held` were fixed at 0."""
    references, end = [], 0
    for _, titles, reference in terms_by_column(encoder) if encoder else ():
        end += len(titles)
        if reference is not None:
            references.append(reference)
        elif len(titles) > 1 and held[end - 1]:  # Its last level took that place.
            references.append(names[end - 1])
    if references:
        yield f"Reference level{'s' * (len(references) > 1)}: {', '.join(references)}."
    if term_units(encoder) is not None:
        yield (
            "The terms are scaled: each figure is per standard deviation, which `per` gives in the "
            "term's own units, and the intercept is at their means. Divide an estimate by `per` "
            "for one unit, or for a level against its reference."
        )
