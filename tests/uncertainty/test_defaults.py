"""Intervals hold their level on their defaults: in perfect samples, and with sampling weights."""

import io
from functools import partial

import jax
import numpy as np
import pytest
from scipy import stats

import jaxclf
from experiments import coverage
from jaxclf import metrics, uncertainty
from jaxclf.uncertainty import bootstrap
from tests.support import assert_close, scored

KEY = jax.random.key(0)
RANKED = np.arange(10.0) - 4.5
SCORES, LABELS, _, WHERE = scored(rows=120)
SURVEY = np.float32(np.random.default_rng(0).uniform(300, 500, 120))


def recall(scores, labels, weights=None, **options):
    return metrics.confusion(scores, labels, threshold=0.0, weights=weights, **options).tpr


def precision(scores, labels):
    return metrics.confusion(scores, labels, threshold=0.0).ppv


def wilson(hits, rows, level=0.95):
    return stats.binomtest(hits, rows).proportion_ci(level, "wilson")


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("metric", [metrics.roc_auc, metrics.average_precision, recall, precision])
def test_ten_perfect_rows_prove_little(metric, stratified):
    found = bootstrap(KEY, metric, RANKED, RANKED > 0, stratified=stratified, resamples=50)
    assert 0.4 < found.low < 0.75 < found.high == 1


def test_nor_do_they_in_the_report_or_the_band():
    table = jaxclf.report(RANKED, RANKED > 0, scale="log_odds", file=io.StringIO())["model"]
    del table["calibration_slope"]
    assert all(each.high - each.low > 0.25 for each in table.values())
    band = uncertainty.roc_band(KEY, RANKED, RANKED > 0, points=5).tpr
    assert band.low[0] == 0
    assert (np.asarray(band.low)[:-1] < 0.75).all()


@pytest.mark.parametrize("others", [0, 300])
@pytest.mark.parametrize("level", [0.9, 0.95])
@pytest.mark.parametrize("found", [0, 20])
def test_a_rate_of_0_or_1_gets_wilsons_bound(found, level, others):
    """With no other rows, no score in the sample lies on the other side of the threshold."""
    scores = np.append(np.arange(1, 21) * (1 if found else -1), -np.arange(others))
    interval = bootstrap(KEY, recall, scores, np.arange(len(scores)) < 20, level=level, resamples=9)
    assert_close([interval.low, interval.high], list(wilson(found, 20, level)), 0.01)


@pytest.mark.parametrize("rows", [20, 100])
def test_the_exact_coverage_of_a_recall(rows):
    hits, labels = np.arange(rows + 1), np.arange(rows + 20) < rows
    scores = np.where(np.arange(len(labels)) < hits[:, None], 1.0, -1.0)
    metric = jaxclf.keeps_conventions(lambda s, y, weights: recall(s, y, weights))
    found = bootstrap(KEY, metric, scores, labels)
    rates = np.linspace(0.002, 0.998, 499)[:, None]
    held = (np.asarray(found.low) <= rates) & (rates <= np.asarray(found.high))
    assert (stats.binom.pmf(hits, rows, rates) * held).sum(axis=1).min() >= 0.92


def test_counts_and_copies_are_as_many_rows_as_they_say():
    table = bootstrap(KEY, recall, [1, -1], [1, 0], weights=[20, 300], resamples=9)
    groups = np.arange(200) // 5
    copies = bootstrap(KEY, recall, groups - 19.5, groups >= 20, groups=groups, resamples=9)
    assert_close([table.low, copies.low], [wilson(20, 20).low] * 2, 0.002)
    assert np.isnan(bootstrap(KEY, recall, RANKED, RANKED > 0, groups=[0] * 10, resamples=9).low)


def test_a_metric_that_holds_a_mask_allows_for_unseen_rows_too(engine):
    def of_subgroup(scores, labels, weights):
        return recall(scores, labels, weights, where=np.arange(10) > 0)

    assert 0.5 < bootstrap(KEY, of_subgroup, RANKED, RANKED > 0, resamples=9).low < 0.6


def test_models_are_treated_alone_and_a_difference_both_ways_alike():
    run = partial(bootstrap, KEY, metrics.roc_auc, labels=LABELS, resamples=50)
    models = np.stack([SCORES + LABELS / 2, np.sin(9 * SCORES)])
    assert_close(run(models), jax.tree.map(lambda *each: np.stack(each), *map(run, models)))
    forth, back = (run(a, baseline=b) for a, b in (models, models[::-1]))
    assert_close([forth.low, forth.high], [-back.high, -back.low])


WEIGHTED = {
    "delong": uncertainty.delong,
    "delong_test": lambda s, y, **rows: uncertainty.delong_test(s, abs(s - 0.3), y, **rows).z,
    "delong_covariance": lambda s, y, **rows: uncertainty.delong_covariance(s[None], y, **rows),
    "calibration_line": uncertainty.calibration_line,
    "bootstrap": partial(bootstrap, KEY, metrics.brier_score, resamples=30),
    "bca": partial(bootstrap, KEY, metrics.brier_score, resamples=30, method="bca"),
    "roc_band": partial(uncertainty.roc_band, KEY, points=4, resamples=30),
    "report": lambda *data, **rows: jaxclf.report(
        *data, scale="probabilities", resamples=30, file=io.StringIO(), **rows
    )["model"],
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.release] * (n == "bca")) for n in WEIGHTED]
)
def test_weights_that_are_not_whole_are_sampling_weights(name):
    run = partial(WEIGHTED[name], SCORES, LABELS, where=WHERE)
    expected = run(weights=SURVEY, groups=np.arange(120))
    for scale in 1, 1e-6:
        assert_close(run(weights=scale * SURVEY), expected, 1e-5)


@pytest.mark.ci
@pytest.mark.parametrize("name", ["delong", "calibration_line", "bootstrap"])
def test_traced_weights_are_told_apart_too(name):
    compiled = jax.jit(WEIGHTED[name])
    for weights in SURVEY, SURVEY // 100:
        expected = WEIGHTED[name](SCORES, LABELS, weights=weights)
        assert_close(compiled(SCORES, LABELS, weights=weights), expected, 1e-5)


def test_a_masked_weight_does_not_say_what_the_others_are():
    whole = uncertainty.delong(SCORES, LABELS, weights=3 * WHERE)
    masked = uncertainty.delong(SCORES, LABELS, weights=np.where(WHERE, 3, 0.5), where=WHERE)
    assert_close(masked, whole)


def test_delong_covers_an_auc_near_1_and_with_survey_weights():
    rng, labels = np.random.default_rng(0), np.arange(320) < 20
    scores = rng.normal(2**0.5 * stats.norm.ppf(0.99) * labels, size=(500, 320))
    for weights in None, rng.uniform(300, 500, 320):
        found = uncertainty.delong(scores, labels, weights=weights)
        assert np.mean((found.low <= 0.99) & (found.high >= 0.99)) >= 0.92


@pytest.mark.release
def test_the_brier_score_is_covered_though_the_share_of_positives_varies():
    def held(seed):
        labels = np.random.default_rng(seed).random(500) < 0.1
        found = bootstrap(jax.random.key(seed), metrics.brier_score, np.full(500, 0.1), labels)
        return found.low <= 0.09 <= found.high

    assert np.mean([held(seed) for seed in range(400)]) >= 0.92


@pytest.mark.release
@pytest.mark.parametrize("auc", coverage.AUCS)
@pytest.mark.parametrize("design", coverage.DESIGNS)
def test_every_interval_covers_with_20_positives(design, auc):
    cell = coverage.Cell(design, 20, auc)
    ends = coverage.by_formula(cell, 4000) | coverage.by_resampling(cell, 2400)
    assert min(coverage.coverage(cell, ends).values()) >= 0.92


def test_drawn_rows_never_meet_a_mask_that_was_made_for_the_sample():
    run = partial(bootstrap, KEY, scores=SCORES, labels=LABELS, resamples=20)
    with pytest.raises(ValueError, match="Let it take `weights`"):
        run(lambda s, y: metrics.roc_auc(s[WHERE], y[WHERE]))
    mended = run(lambda s, y, weights: metrics.roc_auc(s, y, weights=weights, where=WHERE))
    assert mended.low < metrics.roc_auc(SCORES[WHERE], LABELS[WHERE]) < mended.high

    discounts = 1 / np.arange(1, 121)
    by_rank = run(lambda s, y: y[(-s).argsort()] @ discounts, scores=np.arange(120.0))
    among_ties = run(lambda s, y: y[(-s.round()).argsort()[:40]].mean())
    assert by_rank.low < by_rank.high
    assert among_ties.low < among_ties.high
