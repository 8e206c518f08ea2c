from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as peer

from jaxclf import metrics, uncertainty
from tests.support import assert_close, call, scored

RNG = np.random.default_rng(0)
LABELS = RNG.random((200, 4)) < 0.3
SCORES, WEIGHTS = RNG.normal(LABELS).round(1), RNG.uniform(0.5, 2, 200)


@pytest.mark.parametrize(("axis", "average"), [(0, None), (None, "micro")])
@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_many_labels_as_in_scikit_learn(name, axis, average):
    expected = getattr(peer, f"{name}_score")(
        LABELS, SCORES, average=average, sample_weight=WEIGHTS
    )
    for wrap in np.asarray, pd.DataFrame:
        assert_close(
            getattr(metrics, name)(wrap(SCORES), wrap(LABELS), axis=axis, weights=WEIGHTS), expected
        )


def test_a_tall_table_or_a_frame_is_refused_unless_the_axis_is_stated():
    for scores, labels in (SCORES, LABELS), (SCORES[:4], pl.DataFrame(LABELS[:4])):
        with pytest.raises(ValueError, match="`axis=0`"):
            metrics.roc_auc(scores, labels)
        assert metrics.roc_auc(scores, labels, axis=-1).shape == (len(scores),)
    with pytest.raises(ValueError, match="one of 2 axes"):
        metrics.roc_auc(SCORES, LABELS, axis=2)
    with pytest.raises(ValueError, match="Say which axis `weights`"):
        metrics.roc_auc(SCORES[:4], LABELS[:4], axis=None, weights=WEIGHTS[:4])


def grouped_by_hand(scores, labels, groups, weights, weighting):
    found = []
    for rows in (groups == group for group in np.unique(groups)):
        p, n = (weights[rows & (labels == side)].sum() for side in (1, 0))
        if p and n:
            auc = peer.roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows])
            found.append((auc, {"rows": p + n, "groups": 1, "pairs": p * n}[weighting]))
    return np.average(*np.transpose(found)[:1], weights=np.transpose(found)[1])


@pytest.mark.parametrize("weighting", ["rows", "groups", "pairs"])
def test_grouped_auc_is_the_mean_of_the_groups(weighting, traced):
    scores, labels, weights, _ = scored(rows=300)
    groups = np.int32(RNG.integers(-20, 20, 300) * 10**8)
    uneven = np.float32(weights * 10.0 ** -(groups // 10**8 % 3 * 12))
    for given in None, weights, uneven:
        expected = grouped_by_hand(
            scores, labels, groups, np.ones(300) if given is None else np.float64(given), weighting
        )
        options = {"groups": groups, "weighting": weighting, "weights": given}
        assert_close(call(metrics.grouped_auc, scores, labels, traced=traced, **options), expected)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda g: g.astype(str).tolist(),
        lambda g: pd.Series(g.astype(str), dtype="category"),
        lambda g: pl.Series(g + 2**62),
        lambda g: np.uint64(g) << 58,
    ],
)
def test_ids_of_any_kind_and_scores_that_differ_in_their_last_bits(wrap):
    groups, labels = RNG.integers(0, 30, 500), RNG.random(500) < 0.5
    scores = RNG.choice([-1e300, 1.0, 7.0], 500) * (1 + RNG.integers(0, 9, 500) * 2.0**-52)
    expected = grouped_by_hand(stats.rankdata(scores), labels, groups, np.ones(500), "rows")
    assert_close(metrics.grouped_auc(scores, labels, groups=wrap(groups)), expected, 1e-12)


def test_bad_groups_are_named():
    auc = partial(metrics.grouped_auc, [1, 2, 3], [0, 1, 1])
    for groups in ["a", None, "b"], [1, np.nan, 2], pd.array([1, None, 2]), [1, "a", "a"]:
        with pytest.raises(ValueError, match="missing or mixed ids"):
            auc(groups=groups)
    with pytest.raises(ValueError, match=r"`groups` has shape \(2,\)"):
        auc(groups=[1, 2])
    assert auc(groups=["a", "a", None], where=[True, True, False]) == 1
    assert np.isnan(auc(groups=[0, 1, 1]))
    assert np.isnan(metrics.grouped_auc([], [], groups=[]))


def test_operating_points_are_what_breaking_ties_at_random_gives():
    scores, labels, *_ = scored()
    curve = metrics.confusion_curve(scores, labels)
    ranked = (
        labels[np.argsort(-scores + RNG.random((20_000, 60)) / 100)].cumsum(axis=1).mean(axis=0)
    )
    np.testing.assert_allclose(curve.at(top=np.arange(1, 61)).tp, ranked, atol=0.03)
    assert_close(curve.at(top=0.1).lift, curve.at(top=6).tp / 6 / labels.mean())
    fpr, tpr, _ = peer.roc_curve(labels, scores)
    rates = RNG.random(50)
    assert_close(curve.at(fpr=rates).tpr, np.interp(rates, fpr, tpr))
    assert_close(curve.at(tpr=rates).fpr, np.interp(rates, tpr, fpr))
    assert_close(curve.equal_error_rate, np.interp(1, fpr + tpr, fpr))
    for sign in 1, -1:
        expected = stats.ks_2samp(scores[labels == 1], scores[labels == 0]).statistic
        assert_close(metrics.confusion_curve(sign * scores, labels).ks, expected)


def test_a_rate_on_a_corner_takes_its_best_point(traced):
    def points(scores, labels, rates):
        curve = metrics.confusion_curve(scores, labels)
        return curve.at(fpr=rates).tp, curve.at(tpr=rates).fp

    found = call(points, -np.arange(200.0), np.arange(200) % 2, np.arange(101) / 100, traced=traced)
    assert_close(found, (np.arange(101), np.arange(101)), 1e-4)


def test_bad_operating_points_are_named_and_good_ones_bootstrap():
    scores, labels, *_ = scored()
    curve = metrics.confusion_curve(scores, labels)
    for options, message in [
        ({"fpr": 0.1, "top": 3}, "one of `fpr`, `tpr` and `top`"),
        ({}, "not none"),
        ({"tpr": 95}, r"`tpr` must lie in \[0, 1\]"),
        ({"top": 61}, "only 60 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            curve.at(**options)

    def summary(scores, labels, weights):
        curve = metrics.confusion_curve(scores, labels, weights=weights)
        return curve.at(fpr=0.2).tpr, curve.at(top=20).lift, curve.ks, curve.equal_error_rate

    found = uncertainty.bootstrap(jax.random.key(0), summary, scores, labels, resamples=200)
    assert (np.less(found.low, found.estimate) & np.less(found.estimate, found.high)).all()


@pytest.mark.parametrize("spread", [1e-4, 1e-2, 1])
def test_a_histogram_bounds_the_average_precision(spread):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        labels, weights = rng.random(3000) < 0.1, rng.lognormal(size=3000) if seed % 2 else None
        scores = 3 + spread * rng.normal(labels).round(seed % 4 + 1)
        bounds = metrics.score_histogram(scores, labels, weights=weights).average_precision()
        assert (
            bounds.low
            <= peer.average_precision_score(labels, scores, sample_weight=weights)
            <= bounds.high
        )
        assert spread < 1 or seed % 4 < 2 or bounds.high - bounds.low < 0.02
