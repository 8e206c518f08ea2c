import numpy as np
import pytest
from scipy import special, stats

from jaxclf.uncertainty import delong, delong_covariance, delong_test
from tests.support import assert_close, call, scored


def by_definition(models, labels):
    """AUCs and their covariance, from the whole table of pairs."""
    gaps = models[:, labels == 1, None].astype(float) - models[:, None, labels == 0]
    wins = (gaps > 0) + (gaps == 0) / 2
    parts = (np.cov(wins.mean(axis=axis)) / wins.shape[3 - axis] for axis in (1, 2))
    return wins.mean(axis=(1, 2)), sum(parts)


@pytest.mark.parametrize("ties", [False, True])
def test_all_three_match_the_definition(traced, ties):
    scores, labels, weights, where = scored(rows=200, ties=ties)
    models = np.stack([scores, abs(scores - 0.3), scored(1, rows=200)[0]])
    copies = (weights * where).astype(int)
    auc, covariance = by_definition(models.repeat(copies, axis=1), labels.repeat(copies))
    options = {"weights": weights, "where": where, "traced": traced}
    assert_close(1e3 * call(delong_covariance, models, labels, **options), 1e3 * covariance, 1e-5)

    interval = call(delong, models, labels, level=0.9, logit=False, **options)
    bounds = stats.norm.interval(0.9, auc, covariance.diagonal() ** 0.5)
    assert_close([interval.estimate, interval.low, interval.high], [auc, *bounds])

    test = call(delong_test, models[0], models[1], labels, **options)
    error = np.sqrt([1, -1, 0] @ covariance @ [1, -1, 0])
    z = (auc[0] - auc[1]) / error
    assert_close([test.z, test.p_value], [z, 2 * stats.norm.sf(abs(z))], 1e-5)
    assert_close([test.low, test.high], stats.norm.interval(0.95, auc[0] - auc[1], error))


@pytest.mark.parametrize("logit", [False, True])
def test_intervals_cover(logit):
    labels = np.arange(1000) < 100
    interval = delong(
        np.random.default_rng(0).normal(labels, size=(1000, 1000)), labels, logit=logit
    )
    truth = stats.norm.cdf(0.5**0.5)
    assert 0.93 <= np.mean((interval.low < truth) & (truth < interval.high)) <= 0.97


def test_large_classes_do_not_overflow(traced):
    labels = np.arange(100_000) % 2
    scores = np.random.default_rng(0).normal(labels).astype(np.float32)
    interval = call(delong, scores, labels, traced=traced)
    assert 0.002 < interval.estimate - interval.low < 0.004
    assert_close(interval, delong(scores.astype(float), labels))


def test_small_and_degenerate_samples(traced):
    lone = call(delong, [0.0, 1.0], [0, 1], traced=traced)
    assert lone.estimate == 1
    assert np.isnan([lone.low, lone.high]).all()
    perfect = call(delong, [0.0, 1, 2, 3], [0, 0, 1, 1], traced=traced)
    assert perfect.low < 0.5 < perfect.high == 1
    tied = call(delong_test, [1.0, 2, 3, 4], [0.0] * 4, [0, 0, 1, 1], traced=traced)
    assert tied.p_value > 0.1
    assert tied.low < 0 < tied.high <= 1
    scores, labels, _, _ = scored()
    same = call(delong_test, scores, 2 * scores, labels, traced=traced)
    assert (same.difference, same.z, same.p_value) == (0, 0, 1)
    assert np.isnan(call(delong_test, scores, scores, 0 * labels, traced=traced).p_value)


def test_bad_arguments_are_named():
    scores, labels, _, _ = scored()
    with pytest.raises(ValueError, match="`level` must be above 0 and below 1, not 95"):
        delong(scores, labels, level=95)
    with pytest.raises(ValueError, match=r"\(models, n\)"):
        delong_covariance(scores, labels)
    with pytest.raises(ValueError, match="share their labels"):
        delong_covariance(scores, np.stack([labels, 1 - labels]))


def test_the_default_is_students_interval_on_the_log_odds():
    scores, labels, _, _ = scored(rows=200)
    (auc, _), variances = by_definition(np.stack([scores] * 2), labels)
    freedom = 4 / (1 / labels.sum() + 1 / (1 - labels).sum()) - 1
    error = variances[0, 0] ** 0.5 / (auc * (1 - auc))
    expected = special.expit(stats.t.interval(0.95, freedom, special.logit(auc), error))
    interval = delong(scores, labels)
    assert_close([interval.low, interval.high], list(expected), 1e-5)


def test_few_groups_get_students_p_value():
    rng, groups = np.random.default_rng(0), np.arange(600) // 50
    labels = groups < 6
    test = delong_test(*rng.normal([labels, 0.7 * labels]), labels, groups=groups)
    assert test.p_value == pytest.approx(2 * stats.t.sf(abs(test.z), 5), rel=0.05)
