"""Functions of arrays through containers, offsets and scales of weights, against a brute force."""

from fractions import Fraction
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.optimize import isotonic_regression

from jaxclf import decisions, losses, metrics, scorers, uncertainty
from tests.support import assert_close, scored
from tests.test_battery import FUNCTIONS, LOSSES, compiled

NS = 1_700_000_000_000_000_000
OFFSETS = [0, 2**40, NS, -NS, 2**63 + 5]


def integer_type(cells):
    return "UInt64" if max(filter(None, cells)) >= 2**63 else "Int64"


def masked(cells):
    values = np.array([cell or 0 for cell in cells], integer_type(cells).lower())
    return np.ma.masked_array(values, [cell is None for cell in cells])


CONTAINERS = {
    "list": list,
    "objects": lambda cells: np.array(cells, object),
    "masked": masked,
    "pandas": lambda cells: pd.Series(cells, dtype=integer_type(cells)),
    "pandas array": lambda cells: pd.array(cells, dtype=integer_type(cells)),
    "pandas arrow": lambda cells: pd.Series(cells, dtype=f"{integer_type(cells).lower()}[pyarrow]"),
    "polars": lambda cells: pl.Series(cells, dtype=getattr(pl, integer_type(cells))),
    "polars Int128": lambda cells: pl.Series(cells, dtype=pl.Int128),
    "pyarrow": lambda cells: pa.array(cells, integer_type(cells).lower()),
    "pyarrow chunks": lambda cells: pa.chunked_array([cells], integer_type(cells).lower()),
}
COUNTING = {
    "delong",
    "delong_test",
    "average_precision_loss",
    "score_histogram",
    "calibration_line",
}
COUNTING |= {"confusion", "confusion_curve", "reliability_curve", "best_threshold"}
MEANS = {name: function for name, function in FUNCTIONS.items() if name not in COUNTING}


def ranked(seed):
    scores, labels, weights, where = scored(seed)
    return np.int64(10 * scores), labels, weights, where


def exact_auc(scores, labels, weights):
    rows = list(zip(scores, labels, map(Fraction, map(float, weights)), strict=True))
    pairs = [(a - b, v * w) for a, y, v in rows if y for b, z, w in rows if not z]
    right = sum(weight * ((gap > 0) + Fraction(gap == 0, 2)) for gap, weight in pairs)
    return float(right / sum(weight for _, weight in pairs))


def predicted(fit, **options):
    def function(x, labels, *, queries, **kept):
        return fit(x, labels, **options, **kept).model.predict_proba(queries)

    return function


FITS = {
    "isotonic": predicted(decisions.fit_isotonic),
    "tree": predicted(scorers.fit_tree, max_depth=3),
    "knn": predicted(scorers.fit_knn, k=5),
    "logistic": predicted(scorers.fit_logistic, l2=0),
    "platt": predicted(decisions.fit_platt),
}


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_integers_with_masked_gaps_keep_their_order(wrap, offset):
    small, labels, weights, where = ranked(1)
    cells = [int(s) + offset if kept else None for s, kept in zip(small, where, strict=True)]
    kept, rows = {"weights": weights, "where": where}, wrap(cells)
    expected = exact_auc(small[where].tolist(), labels[where], weights[where])
    assert_close(metrics.roc_auc(rows, labels, **kept), expected)
    for function in [
        metrics.average_precision,
        partial(metrics.partial_auc, max_fpr=0.4),
        uncertainty.delong,
        losses.auc_loss,
        losses.average_precision_loss,
    ]:
        assert_close(function(rows, labels, **kept), function(small, labels, **kept), 1e-5)
    best = decisions.best_threshold(rows, labels, cost=lambda c: c.error, **kept)
    least = metrics.confusion_curve(small, labels, **kept).confusion.error.min()
    assert_close(metrics.confusion(rows, labels, threshold=best, **kept).error, least)
    queries = wrap([offset + step for step in range(1, 10)])
    for name, fit in FITS.items():
        expected = fit(small, labels, queries=np.arange(1, 10), **kept)
        if name in ("logistic", "platt") and abs(offset) > 2**53:
            with pytest.raises(ValueError, match="Subtract an offset"):
                fit(rows, labels, queries=queries, **kept)
        else:
            assert_close(fit(rows, labels, queries=queries, **kept), expected, 1e-3)


@pytest.mark.parametrize("function", MEANS.values(), ids=MEANS)
def test_a_mean_ignores_the_scale_of_its_weights(function):
    scores, labels, weights, _ = scored()
    expected = function(scores, labels, weights=weights)
    for scale in 1e-300, 1e-60, 1e60, 1e300:
        for given in scores, jnp.asarray(scores):
            assert_close(
                function(given, labels, weights=scale * np.float64(weights)), expected, 1e-5
            )


@pytest.mark.ci
@pytest.mark.parametrize("function", MEANS.values(), ids=MEANS)
def test_a_traced_mean_ignores_it(function):
    scores, labels, weights, _ = scored()
    expected = function(scores, labels, weights=weights)
    for scale in 1e-36, 1e37:
        assert_close(compiled(function)(scores, labels, weights=scale * weights), expected, 1e-5)
    closed_over = partial(function, labels=labels, weights=1e-60 * np.float64(weights))
    assert_close(jax.jit(closed_over)(scores), expected, 1e-5)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_rates_and_thresholds_ignore_it_too_or_refuse(scale):
    scores, labels, weights, _ = scored()
    scaled = {"weights": scale * np.float64(weights)}
    for function in [
        lambda *rows, **kept: metrics.confusion(*rows, threshold=0.5, **kept).f1,
        partial(decisions.best_threshold, cost=lambda c: c.balanced_error),
    ]:
        expected = function(scores, labels, weights=weights)
        assert_close(function(jnp.asarray(scores), labels, **scaled), expected)
        with pytest.raises(ValueError, match="Rescale them"):
            jax.jit(partial(function, **scaled))(scores, labels)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
@pytest.mark.parametrize("name", ["isotonic", "tree", "logistic"])
def test_an_unpenalised_fit_ignores_it(name, scale):
    scores, labels, weights, _ = scored()
    fit = partial(FITS[name], scores, labels, queries=scores)
    assert_close(fit(weights=scale * np.float64(weights)), fit(weights=weights), 1e-4)


@pytest.mark.parametrize("scale", [1e-60, 1e-12, 1e20, 1e60])
def test_a_penalty_keeps_its_proportion_to_the_weights(scale):
    scores, labels, *_ = scored()
    expected = scorers.fit_logistic(scores, labels, l2=2, l1=0.5)
    found = scorers.fit_logistic(
        scores, labels, l2=2 * scale, l1=scale / 2, weights=np.full(60, scale)
    )
    assert_close(found.model, expected.model, 1e-4)
    if 1e-30 < scale < 1e30:
        assert_close(found.objective / scale, expected.objective, 1e-5)
    assert scorers.fit_logistic(scores, labels, weights=np.full(60, scale)).converged


@pytest.mark.parametrize("name", ["auc_loss logistic", "partial_auc_loss", "auc_margin_loss"])
def test_a_faint_class_keeps_its_pairs(name):
    scores, labels, weights, _ = scored()
    faint = weights * np.where(labels, 1e-60, 1e10)
    expected = LOSSES[name](scores, labels, weights=weights)
    assert_close(LOSSES[name](scores, labels, weights=faint), expected, 1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_very_uneven_weights_against_exact_answers(seed):
    rng = np.random.default_rng(seed)
    scores, labels = np.arange(60.0), rng.random(60) < np.linspace(0.1, 0.9, 60)
    weights = 10.0 ** rng.choice([-24, -16, -8, 0], 60) * rng.uniform(1, 2, 60)
    assert_close(
        metrics.roc_auc(scores, labels, weights=weights), exact_auc(range(60), labels, weights)
    )
    fit = decisions.fit_isotonic(scores, labels, weights=weights)
    assert_close(
        fit.model.probabilities, isotonic_regression(labels * 1.0, weights=weights).x, 1e-5
    )


@pytest.mark.ci
def test_a_batch_of_none_gives_no_results():
    scores, labels = np.zeros((0, 4)), np.arange(4) % 2
    assert metrics.decompose(scores, labels).uncertainty.shape == (0,)
    errors = metrics.calibration_error(scores, labels)
    assert isinstance(errors, np.ndarray)
    assert errors.shape == (0,)
    assert decisions.estimate_prior(scores, source=0.5).shape == (0,)
