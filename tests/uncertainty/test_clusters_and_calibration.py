import io

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats

import jaxclf
from jaxclf import uncertainty
from tests.support import assert_close, call, scored

SCORES, LABELS, WEIGHTS, _ = scored(rows=120)
OTHER, GROUPS = scored(1, rows=120)[0], np.int32(np.random.default_rng(0).integers(0, 40, 120))


def obuchowski(models, labels, groups):
    """The covariance of the AUCs, term by term as published."""
    hit, ids = labels == 1, np.unique(groups)
    members = [groups[side][None] == ids[:, None] for side in (hit, ~hit)]
    wins = (np.sign(models[:, hit, None] - models[:, None, ~hit]) + 1) / 2
    auc = wins.mean(axis=(1, 2), dtype=float)[:, None]
    x, y = (
        wins.mean(axis=over, dtype=float) @ rows.T - auc * rows.sum(axis=1)
        for over, rows in zip((2, 1), members, strict=True)
    )
    (m, with_m), (n, with_n) = ((rows.sum(), rows.any(axis=1).sum()) for rows in members)
    s10, s01 = with_m / (with_m - 1) / m * x @ x.T, with_n / (with_n - 1) / n * y @ y.T
    s11 = len(ids) / (len(ids) - 1) * x @ y.T
    return s10 / m + s01 / n + (s11 + s11.T) / (m * n)


def test_clustered_variances_are_obuchowskis(traced):
    models, options = np.stack([SCORES, OTHER]), {"groups": GROUPS, "traced": traced}
    expected = obuchowski(models, LABELS, GROUPS)
    assert_close(call(uncertainty.delong_covariance, models, LABELS, **options), expected, 1e-8)
    auc = call(uncertainty.delong, SCORES, LABELS, logit=False, **options)
    assert_close(auc.high - auc.estimate, stats.norm.ppf(0.975) * expected[0, 0] ** 0.5)
    test = call(uncertainty.delong_test, SCORES, OTHER, LABELS, **options)
    assert_close(test.z, test.difference / (np.array([1, -1]) @ expected @ [1, -1]) ** 0.5, 1e-5)


def test_copies_within_a_group_change_nothing():
    plain = uncertainty.delong(SCORES, LABELS)
    thrice = [np.repeat(column, 3) for column in (SCORES, LABELS, np.arange(120).astype(str))]
    assert_close(uncertainty.delong(*thrice[:2], groups=thrice[2]), plain, 1e-12)
    shares = np.full(120, 1e-60)
    assert_close(uncertainty.delong(SCORES, LABELS, groups=np.arange(120), weights=shares), plain)
    with pytest.raises(ValueError, match="one id for each of 120 rows"):
        uncertainty.delong(SCORES, LABELS, groups=GROUPS[1:])


def regressions(log_odds, fit=None, **options):
    designs = [{"exog": sm.add_constant(log_odds)}, {"exog": np.ones(120), "offset": log_odds}]
    family = sm.families.Binomial()
    fits = [
        sm.GLM(LABELS, family=family, **each, **options).fit(tol=1e-12, **fit or {})
        for each in designs
    ]
    return [(each.params[-1], *each.conf_int(0.1)[-1]) for each in fits]


def test_the_calibration_line_is_statsmodels(traced):
    expected = regressions(special.logit(np.float64(SCORES)), freq_weights=WEIGHTS)
    found = call(
        uncertainty.calibration_line, SCORES, LABELS, level=0.9, weights=WEIGHTS, traced=traced
    )
    assert_close(found, expected, 1e-5)


def test_an_undefined_line_is_nan_and_a_certainty_is_refused():
    for probabilities in [0.2, 0.3, 0.7, 0.8], [0.5] * 4:
        line = uncertainty.calibration_line(probabilities, [0, 0, 1, 1])
        assert np.isnan(line.slope.estimate)
        assert_close(line.intercept.estimate, 0)
    assert np.isnan(uncertainty.calibration_line([0.2, 0.3], [1, 1]).intercept.low)
    with pytest.raises(ValueError, match=r"holds 1.0 in row 1. Its log-odds are infinite"):
        uncertainty.calibration_line([0.2, 1.0], [0, 1])


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_the_report_shows_the_line(groups):
    log_odds, file = special.logit(np.float64(SCORES)), io.StringIO()
    options = {"level": 0.9, "groups": groups, "resamples": 20, "file": file}
    found = jaxclf.report(log_odds, LABELS, scale="log_odds", **options)["model"]
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    expected = regressions(log_odds, None if groups is None else clustered)
    found = [found["calibration_slope"], found["calibration_intercept"]]
    if groups is None:
        assert_close(found, expected, 1e-5)
    for ours, (estimate, low, high) in zip(found, expected, strict=True):
        assert_close([ours.estimate, (ours.low + ours.high) / 2], [estimate] * 2, 1e-5)
        assert 0.999 < (ours.high - ours.low) / (high - low) < 1.12
    jaxclf.report(SCORES > 0.5, LABELS, scale="probabilities", **options)
    assert "Calibration slope" in file.getvalue()
    assert "no probability of 0 or 1" in file.getvalue()


def test_many_groups_give_statsmodels_clustered_line():
    rng, groups = np.random.default_rng(0), np.arange(8000) // 4
    log_odds = rng.normal(size=2000)[groups] + rng.normal(0, 0.1, 8000)
    labels = rng.logistic(size=2000)[groups] < log_odds
    peer = sm.GLM(labels, sm.add_constant(log_odds), family=sm.families.Binomial())
    low, high = peer.fit(cov_type="cluster", cov_kwds={"groups": groups}).conf_int()[1]
    slope = uncertainty.calibration_line(special.expit(log_odds), labels, groups=groups).slope
    assert slope.high - slope.low == pytest.approx(high - low, rel=0.02)


@pytest.mark.ci
def test_the_slope_has_its_derivative():
    def slope(power):
        probabilities = jax.nn.sigmoid(power * special.logit(SCORES))
        return uncertainty.calibration_line(probabilities, LABELS).slope.estimate

    value, derivative = jax.jit(jax.value_and_grad(slope))(1.0)
    assert_close(derivative, -value, 1e-4)


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("sites", [2, 5])
def test_a_variance_that_clusters_cannot_show_is_nan(sites, l2):
    site = np.arange(50 * sites) // 50
    labels, noise = np.arange(len(site)) % 50 < 24 + 2 * site, np.sin(np.arange(len(site)))
    indicators = site[:, None] == np.arange(1, sites)
    options = {"groups": site, "standard_errors": "sandwich", "l2": l2}
    errors = jaxclf.scorers.fit_logistic(indicators, labels, **options).standard_errors
    assert np.isnan([*errors.coef, errors.intercept]).all()
    both = np.column_stack([indicators, noise])
    errors = jaxclf.scorers.fit_logistic(both, labels, **options).standard_errors
    assert np.isnan(errors.coef).tolist() == [True] * (sites - 1) + [False]


def test_one_treated_cluster_has_no_error_and_several_have():
    options = {"groups": GROUPS // 2, "standard_errors": "sandwich", "l2": 0}
    for treated, unknown in (GROUPS < 2, True), (GROUPS < 20, False):
        fit = jaxclf.scorers.fit_logistic(np.column_stack([treated, SCORES]), LABELS, **options)
        assert np.isnan(fit.standard_errors.coef).tolist() == [unknown, False]
        assert np.isnan(jaxclf.summary(fit).columns["p_value"][1]) == unknown
