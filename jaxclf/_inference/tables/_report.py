"""One table of a model's three faces, with intervals."""

import functools
from collections.abc import Callable, Mapping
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
    to_device,
)
from jaxclf._core.base import Array, Ids, Interval, Metric, PerRow, Scalar, keeps_conventions
from jaxclf._core.inputs import Examples, StaticLoss, check_choice, check_examples, paired
from jaxclf._core.order import exceeds
from jaxclf.metrics import Confusion, average_precision, confusion
from jaxclf.uncertainty import bootstrap, delong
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
_USUAL = "average_precision", "log_loss", "brier_score", *_RATES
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
    metrics: Mapping[str, Metric] | None = None,
    level: float = 0.95,
    resamples: int = 1000,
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
        metrics: your own measures by name, each a `metric(scores, labels, weights=)` that gives one
            number. One whose first argument is named `probabilities` gets those, by the `scale`.
            None adds no rows.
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
    own = _check_metrics(metrics, scale)

    if key is None:  # This is `jax.random.key(0)`, which would compile.
        key = jax.random.wrap_key_data(jax.device_put(np.zeros(2, np.uint32)), impl="threefry2x32")
    resample = functools.partial(bootstrap, key, resamples=resamples, stratified=stratified)
    table, notes = {}, []
    for name, each in named.items():
        rows = check_examples(each, labels, weights, where, probabilities=scale == "probabilities")
        if rows.scores.ndim != 1:
            raise ValueError(f"Pass several models as a dict, not as shape {rows.scores.shape}.")
        rows, cut = jax.device_get(rows), cuts[name]
        if cut is not None:
            counts = confusion(each, labels, threshold=cut, weights=weights, where=where)
            cut = np.asarray(cut, rows.scores.dtype if type(cut) is float else None).item()
            if counts.tp + counts.fp == 0:
                notes.append(
                    f"The threshold {cut:g} calls nothing positive for {name}, so precision is "
                    "undefined. Choose one with `decisions.best_threshold`."
                )
        table[name] = _measure(rows, scale, cut, own, level, groups, resample)
    share = float(rows.mean(as_float(rows.positive)))
    trivial = _trivial(share) | {k: _of_constant(m, rows, share, scale) for k, m in own.items()}
    table["trivial"] = {name: _as_floats(*[trivial[name]] * 3) for name in table[name]}
    if scale is not None and any(
        np.isnan(table[m]["calibration_intercept"].estimate) for m in named
    ):
        notes.append("A calibration line needs both classes, and no probability of 0 or 1.")
    if scale is None:
        notes.append('For probability measures, pass `scale="log_odds"` or `"probabilities"`.')
    if cut is None:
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


def _check_metrics(
    metrics: Mapping[str, Metric] | None, scale: str | None
) -> dict[str, StaticLoss]:
    if metrics is not None and not isinstance(metrics, Mapping):
        raise ValueError('`metrics` must be a dict by name, such as `{"gini": gini}`.')
    own = {k: StaticLoss(f"metrics[{k!r}]", metric) for k, metric in (metrics or {}).items()}
    for name, metric in own.items():
        if not isinstance(name, str) or name in _trivial(0.5):
            raise ValueError(f"Rename {name!r} in `metrics`, to a string that the report lacks.")
        if metric.takes_probabilities and scale is None:
            raise ValueError(f"`metrics[{name!r}]` takes probabilities, so pass `scale=`.")
    return own


def _measure(
    rows: Examples,
    scale: str | None,
    cut: float | None,
    own: dict[str, StaticLoss],
    level: float,
    groups: Ids | None,
    resample: Callable[..., Interval],
) -> dict[str, Interval]:
    options: dict[str, Any] = {"labels": rows.positive, "level": level, "groups": groups}
    options |= {"weights": rows.weights, "where": rows.where}
    found = {"roc_auc": delong(rows.scores, **options)}
    usual = resample(functools.partial(_usual, scale=scale, cut=cut), rows.scores, **options)
    for name in filter(usual.low.__contains__, _USUAL):
        found[name] = Interval(**{end: values[name] for end, values in vars(usual).items()})
    if scale is not None:
        found |= _calibration(rows, scale, level, groups)
    for name, metric in own.items():
        scores, function = rows.scores, metric.function
        if metric.takes_probabilities and scale == "log_odds":
            scores, told = metric.as_probabilities(scores)
            function = functools.partial(function, **told) if told else function
        found[name] = resample(function, scores, **options)
        if getattr(found[name].low, "shape", None) != ():
            raise ValueError(f"`metrics[{name!r}]` must give one number. Make a metric of each.")
    return {name: _as_floats(each.estimate, each.low, each.high) for name, each in found.items()}


def _of_constant(metric: StaticLoss, rows: Examples, share: float, scale: str | None) -> Any:
    """A user's metric of the trivial classifier. Without a `scale`, its score is unknown."""
    if scale is None:
        return np.nan
    is_log_odds = scale == "log_odds" and not metric.takes_probabilities
    with np.errstate(divide="ignore"):
        score = np.log(share) - np.log1p(-share) if is_log_odds else share
    weights = None if (mass := rows.mass()) is None else as_float(mass)
    scores, labels = to_device((np.full(len(rows.scores), score), rows.positive))
    return metric(scores, labels, weights)


def _calibration(
    rows: Examples, scale: str, level: float, groups: Ids | None
) -> dict[str, Interval]:
    z = as_float(rows.scores)
    with np.errstate(all="ignore"):
        z = z if scale == "log_odds" else np.log(z) - np.log1p(-z)
    units, z = fetch(Units.read(rows, groups)), np.where(np.isfinite(z), z, np.nan)
    line = fit_calibration_line(units.in_range(rows), units, z, np.asarray(level))
    return {f"calibration_{name}": value for name, value in vars(line).items()}


@keeps_conventions
def _usual(
    scores: Array, labels: Array, weights: Array, *, scale: str | None, cut: float | None
) -> dict[str, Array]:
    """One product takes all the means over rows, for a stack of weights too."""
    xp, positive = namespace(scores, weights), labels > 0
    found, terms = {"average_precision": average_precision(scores, labels, weights=weights)}, []
    if scale is not None:
        wide = as_float(scores)
        if scale == "log_odds":
            losses = softplus(xp.where(positive, -wide, wide))
        else:
            losses = -xp.where(positive, xp.log(wide), xp.log1p(-wide))
        # A row with an infinite loss may have no weight.
        terms += [xp.where(xp.isinf(losses), 0, losses), xp.isinf(losses), xp.expm1(-losses) ** 2]
    if cut is not None:
        called = exceeds(scores, np.asarray(cut))
        terms += [(called == call) & (positive == truth) for call, truth in _OUTCOMES]
    matrix = xp.stack([xp.asarray(term, float) for term in [*terms, xp.ones_like(labels)]])
    totals = dot(matrix, weights.T)
    means = ratio(totals[:-1], totals[-1:])
    if scale is not None:
        found |= {"log_loss": xp.where(means[1] > 0, np.inf, means[0]), "brier_score": means[2]}
    if cut is not None:
        counts = Confusion(tp=means[-4], fp=means[-3], fn=means[-2], tn=means[-1])
        found |= {name: getattr(counts, rate) for name, rate in _RATES.items()}
    return found


def _trivial(share: float) -> dict[str, Any]:
    rows = np.full(2, share), np.array([1.0, 0.0]), np.array([share, 1 - share])
    with np.errstate(divide="ignore"):
        usual = _usual(*rows, scale="probabilities", cut=0.5)
    zero = 0 if 0 < share < 1 else np.nan
    return usual | {
        "roc_auc": zero + 0.5,
        "calibration_slope": np.nan,
        "calibration_intercept": zero,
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
