"""One table of a model's three faces, with intervals."""

from collections.abc import Mapping
from typing import Any, TextIO

import chex
import jax
import numpy as np

from jaxclf._core.backend import (
    as_float,
    dot,
    fetch,
    is_traced,
    namespace,
    on_mesh,
    ratio,
    softplus,
)
from jaxclf._core.base import Array, Ids, Interval, PerRow, Scalar, keeps_conventions
from jaxclf._core.inputs import Examples, check_choice, check_examples, paired
from jaxclf._core.order import exceeds
from jaxclf.metrics import Confusion, average_precision, confusion
from jaxclf.uncertainty import delong
from jaxclf.uncertainty._bootstrap import bootstrap_together
from jaxclf.uncertainty._calibration_line import fit_calibration_line
from jaxclf.uncertainty._units import Units

_EVEN_ODDS = {"log_odds": 0.0, "probabilities": 0.5}
_RATES = {
    "error": "error",
    "balanced_error": "balanced_error",
    "recall": "tpr",
    "precision": "ppv",
    "f1": "f1",
}
_OUTCOMES = (True, True), (True, False), (False, True), (False, False)
"""Each as (called positive, is positive)."""
_TITLES = {"roc_auc": "ROC AUC", "brier_score": "Brier score", "f1": "F1"}


@paired
@on_mesh
def report(
    scores: PerRow | Mapping[str, PerRow],
    labels: PerRow,
    *,
    scale: str | None = None,
    threshold: Scalar | Mapping[str, Scalar] | None = None,
    level: float = 0.95,
    resamples: int = 2000,
    stratified: bool = False,
    groups: Ids | None = None,
    key: chex.PRNGKey | None = None,
    file: TextIO | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> dict[str, dict[str, Interval]]:
    """Print ranking, probability and decision measures, beside the trivial classifier's.

    The trivial classifier gives every row the share of positives, and calls the larger class. The
    AUC's interval is `uncertainty.delong`'s, those of the calibration slope and intercept are
    `uncertainty.calibration_line`'s, and the others are `uncertainty.bootstrap`'s.

    Args:
        scores: `(n,)`, or a dict or frame of them by model name.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        scale: `"log_odds"` or `"probabilities"`. Without it the probability measures are left out.
        threshold: on the scale of the scores, or a dict of them. With a `scale` it defaults to even
            odds; with neither, the decision measures are left out.
        level: the confidence level, above 0 and below 1.
        resamples: how many the bootstrap draws.
        stratified: True if the sizes of the classes were fixed, as in a case-control study.
        groups: `(n,)` ids of rows that belong together. None takes the rows as independent.
        key: a JAX random key for the bootstrap. None uses a fixed one, so a report repeats.
        file: where to print; by default, standard output.
        weights: `(n,)`. Whole numbers count rows. Other weights, and any with `groups`, are
            sampling weights. None counts each row once.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        The table, with an `Interval` of floats at `result[model][measure]`. A lone model is
        `"model"`, and the last column is `"trivial"`.

    Raises:
        ValueError: if it is called under `jit`, an option is invalid, the shapes do not match, a
            score is NaN, a label is not binary, or a weight is negative or not finite.

    >>> import io, jaxclf
    >>> table = jaxclf.report([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], resamples=20, file=io.StringIO())
    >>> print(table["model"]["roc_auc"].estimate, table["trivial"]["roc_auc"].estimate)
    0.75 0.5
    """
    if is_traced(scores, labels, weights, where):
        raise ValueError("`report` prints, so call it outside `jit`, `vmap` and `grad`.")
    if scale is not None:
        check_choice("scale", scale, _EVEN_ODDS)
    named = _by_model(scores)
    if not named or "trivial" in named:
        raise ValueError("`scores` must hold a model, and none may be named 'trivial'.")
    default = _EVEN_ODDS.get(scale or "") if threshold is None else threshold
    cuts: Mapping[str, Any] = (
        threshold if isinstance(threshold, Mapping) else dict.fromkeys(named, default)
    )
    if cuts.keys() != named.keys():
        raise ValueError(f"`threshold` must name the models {list(named)}, not {list(cuts)}.")
    if len({cut is None for cut in cuts.values()}) > 1:
        raise ValueError("`threshold` must give a number for every model, or for none.")

    if key is None:  # This is `jax.random.key(0)`, which would compile.
        key = jax.random.wrap_key_data(jax.device_put(np.zeros(2, np.uint32)), impl="threefry2x32")
    sampling = {"resamples": resamples, "stratified": stratified, "groups": groups}
    table, notes = {}, []
    for name, each in named.items():
        rows = check_examples(each, labels, weights, where, probabilities=scale == "probabilities")
        if rows.scores.ndim != 1:
            raise ValueError(f"Pass several models as a dict, not as shape {rows.scores.shape}.")
        rows = jax.device_get(rows)
        called = None
        if cuts[name] is not None:
            cut = np.asarray(cuts[name], rows.scores.dtype if type(cuts[name]) is float else None)
            counts = confusion(each, labels, threshold=cuts[name], weights=weights, where=where)
            called = exceeds(rows.scores, cut)
            if counts.tp + counts.fp == 0:
                notes.append(
                    f"The threshold {cut:g} calls nothing positive for {name}, so precision is "
                    "undefined. Choose one with `decisions.best_threshold`."
                )
        table[name] = _measure(key, rows, scale, called, level, sampling)
        if scale is not None:
            table[name] |= _calibration(rows, scale, level, groups)
    share = float(rows.mean(as_float(rows.positive)))
    trivial = _trivial(share)
    table["trivial"] = {name: _as_floats(*[trivial[name]] * 3) for name in table[name]}
    if scale is not None and any(
        np.isnan(table[m]["calibration_intercept"].estimate) for m in named
    ):
        notes.append("A calibration line needs both classes, and no probability of 0 or 1.")
    if scale is None:
        notes.append('For probability measures, pass `scale="log_odds"` or `"probabilities"`.')
    if called is None:
        notes.append("For decision measures, pass `threshold=`.")
    if weights is not None and Units.read(rows, groups).are_counted:
        notes.append("Whole weights count rows. For sampling weights, pass `groups=np.arange(n)`.")
    count = len(rows.scores) if rows.where is None else rows.where.sum()
    title = f"{count:,} rows, {share:.1%} positive; {100 * level:g}% intervals"
    print(title, "", *_lines(table), *[""][: len(notes)], *notes, sep="\n", file=file)
    return table


def _by_model(scores: Any) -> dict[str, PerRow]:
    if len(columns := list(getattr(scores, "columns", ()))) > 1:
        return {name: scores[name] for name in columns}
    return dict(scores) if isinstance(scores, Mapping) else {"model": scores}


def _measure(
    key: chex.PRNGKey,
    rows: Examples,
    scale: str | None,
    called: Array | None,
    level: float,
    sampling: dict[str, Any],
) -> dict[str, Interval]:
    options: dict[str, Any] = {"level": level, "weights": rows.weights, "where": rows.where}
    auc = delong(rows.scores, rows.positive, groups=sampling["groups"], **options)
    jobs: list[tuple] = [(average_precision, rows.scores)]
    names = ["average_precision"]
    if scale is not None:
        jobs.append((_LOSSES[scale], rows.scores))
        names += ["log_loss", "brier_score"]
    if called is not None:
        jobs.append((_rates_of_calls, np.asarray(called, np.float32)))
        names += list(_RATES)
    found = bootstrap_together(key, jobs, jax.tree.leaves, rows.positive, **sampling, **options)
    intervals = dict(
        zip(names, map(_as_floats, found.estimate, found.low, found.high), strict=True)
    )
    return {"roc_auc": _as_floats(auc.estimate, auc.low, auc.high)} | intervals


def _calibration(
    rows: Examples, scale: str, level: float, groups: Ids | None
) -> dict[str, Interval]:
    z = as_float(rows.scores)
    with np.errstate(all="ignore"):
        z = z if scale == "log_odds" else np.log(z) - np.log1p(-z)
    units, z = fetch(Units.read(rows, groups)), np.where(np.isfinite(z), z, np.nan)
    line = fit_calibration_line(units.in_range(rows), units, z, np.asarray(level))
    return {
        f"calibration_{k}": _as_floats(v.estimate, v.low, v.high) for k, v in vars(line).items()
    }


@keeps_conventions
def _losses_of_log_odds(scores: Array, positive: Array, weights: Array) -> list[Array]:
    scores = as_float(scores)
    return _mean_losses(softplus(namespace(scores).where(positive, -scores, scores)), weights)


@keeps_conventions
def _losses_of_probabilities(scores: Array, positive: Array, weights: Array) -> list[Array]:
    xp, scores = namespace(scores), as_float(scores)
    return _mean_losses(-xp.where(positive, xp.log(scores), xp.log1p(-scores)), weights)


_LOSSES = {"log_odds": _losses_of_log_odds, "probabilities": _losses_of_probabilities}


def _mean_losses(losses: Array, weights: Array) -> list[Array]:
    """The log loss and the Brier score. A row with an infinite loss may have no weight."""
    xp = namespace(losses, weights)
    infinite = xp.isinf(losses)
    terms = [xp.where(infinite, 0, losses), infinite, xp.expm1(-losses) ** 2]
    log_loss, any_infinite, brier_score = _means(terms, weights)
    return [xp.where(any_infinite > 0, np.inf, log_loss), brier_score]


@keeps_conventions
def _rates_of_calls(called: Array, positive: Array, weights: Array) -> list[Array]:
    outcomes = [((called > 0) == call) & (positive == truth) for call, truth in _OUTCOMES]
    return _rates(*_means(outcomes, weights))


def _means(terms: list[Array], weights: Array) -> list[Array]:
    """One product takes them all, for a stack of weights too."""
    xp = namespace(terms, weights)
    weights = xp.asarray(weights, float)
    totals = dot(xp.stack([xp.asarray(term, float) for term in terms]), weights.T)
    return list(ratio(totals, weights.sum(axis=-1)[None]))


def _rates(tp: Array, fp: Array, fn: Array, tn: Array) -> list[Array]:
    counts = Confusion(tp=tp, fp=fp, fn=fn, tn=tn)
    return [getattr(counts, rate) for rate in _RATES.values()]


def _trivial(share: float) -> dict[str, Any]:
    weights = np.array([share, 1 - share])
    entropy = sum(part * np.log(1 / part) for part in weights if part > 0)
    rates = _rates(*weights * (share > 0.5), *weights * (share <= 0.5))
    return dict(zip(_RATES, rates, strict=True)) | {
        "roc_auc": ratio(weights.prod(), 2 * weights.prod()),
        "average_precision": share or np.nan,
        "calibration_slope": np.nan,
        "calibration_intercept": 0 if 0 < share < 1 else np.nan,
        "log_loss": entropy,
        "brier_score": weights.prod(),
    }


def _as_floats(estimate: Scalar, low: Scalar, high: Scalar) -> Interval:
    return Interval(estimate=float(estimate), low=float(low), high=float(high))


def _lines(table: dict[str, dict[str, Interval]]) -> list[str]:
    def cell(model: str, value: Interval) -> str:
        if np.isnan(value.estimate):
            return "undefined"
        bare = model == "trivial" or np.isnan(value.low)
        return f"{value.estimate:.3f}" + ("" if bare else f" [{value.low:.3f}, {value.high:.3f}]")

    titles = [_TITLES.get(name, name.replace("_", " ").capitalize()) for name in table["trivial"]]
    columns = [["", *titles]]
    columns += [[str(m), *(cell(m, value) for value in table[m].values())] for m in table]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    return ["   ".join(line).rstrip() for line in zip(*padded, strict=True)]
