"""Small inputs on which a careless implementation gives a wrong number without a word."""

import itertools
import threading
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import minimize
from sklearn import tree

import jaxclf
from jaxclf import decisions, losses, metrics, scorers, training, uncertainty
from jaxclf.sklearn import DecisionTreeClassifier, KNeighborsClassifier, LogisticRegression
from tests.support import assert_close, call, scored

NS = 1_700_000_000_000_000_000
KEY = jax.random.key(0)


@pytest.mark.parametrize("flipped", [False, True])
def test_grouped_folds_hold_both_classes_wherever_they_can(flipped):
    rng = np.random.default_rng(0)
    layouts = [(2, np.array([(2, 0), (2, 3), (1, 0), (1, 3)]))]
    layouts += [(3, rng.integers(0, 4, (7, 2)) * (rng.random((7, 2)) < 0.6)) for _ in range(30)]
    for folds, counts in layouts:
        if (counts > 0).sum(axis=0).min() < folds:
            continue
        counts = np.vstack([counts, [0, 28 + 14 - counts.sum()]])  # A masked group sets the shape.
        groups = np.repeat(np.arange(len(counts)), counts.sum(axis=1))
        labels = np.repeat(np.tile([True, False], len(counts)), counts.ravel()) ^ flipped
        options = {"folds": folds, "repeats": 50, "groups": groups, "where": groups < groups.max()}
        masks = np.asarray(training.stratified_folds(KEY, labels, **options))
        assert (masks & labels).any(axis=-1).all()
        assert (masks & ~labels).any(axis=-1).all()
        assert (
            np.ptp((masks & labels).sum(axis=-1), axis=1).max() <= counts[:-1, int(flipped)].max()
        )


@pytest.mark.parametrize(
    "scores", [NS + np.arange(4), -NS + np.arange(4), np.uint64([0, 2**63, 2**63 + 1, 2**63 + 2])]
)
def test_isotonic_keeps_wide_integers_apart(scores):
    assert_close(
        decisions.fit_isotonic(scores, [0, 0, 1, 1]).model.predict_proba(scores),
        np.array([0, 0, 1, 1]),
    )


def test_isotonic_keeps_faint_rows(traced):
    weights = np.array([1, 1, 1, 1, 1e-20, 1e-20])
    fit = call(
        decisions.fit_isotonic, np.arange(6.0), [0, 0, 1, 0, 1, 1], weights=weights, traced=traced
    )
    assert_close(fit.model.probabilities, np.array([0, 0, 0.5, 0.5, 1, 1]))


@pytest.mark.parametrize("fit", [scorers.fit_logistic, decisions.fit_platt])
@pytest.mark.parametrize("x", [NS + np.arange(8), NS + 999 * np.arange(8), 2.0**50 + np.arange(8)])
def test_a_line_too_far_from_zero_is_refused(fit, x):
    with pytest.raises(ValueError, match="Subtract an offset"):
        fit(x, [0, 0, 0, 1, 0, 1, 1, 1])


def test_a_line_through_timestamps_that_lie_far_apart_still_fits():
    x, labels = NS + 10**12 * np.arange(8) + 1, [0, 0, 0, 1, 0, 1, 1, 1]
    expected = scorers.fit_logistic(np.arange(8), labels, l2=0).model(np.arange(8))
    assert_close(scorers.fit_logistic(x, labels, l2=0).model(x), expected, 1e-4)


def test_a_traced_line_keeps_host_timestamps_apart():
    x = 1.7e9 + np.arange(2000.0)[:, None] / 8
    model = scorers.Linear(coef=jnp.ones(1), intercept=jnp.float32(-1.7e9))
    assert len(np.unique(jax.jit(lambda model: model(x))(model))) == 2000


def test_training_refuses_a_column_that_float32_would_flatten():
    options = {"loss": losses.logistic_loss, "optimizer": optax.sgd(1), "steps": 1}
    with pytest.raises(ValueError, match="Column 0 of `x` lies too far"):
        training.train(
            KEY, scorers.init_mlp(KEY, inputs=1), 1.7e9 + np.arange(4.0), [0, 1, 0, 1], **options
        )


@pytest.mark.parametrize("scale", [1e9, 1e15, 1e60])
def test_intervals_narrow_as_counts_grow(scale):
    scores, labels, counts = np.float32([1, 2, 3, 4]), [0, 1, 0, 1], np.arange(1.0, 5)
    exact = uncertainty.delong(scores, labels, weights=scale * counts)
    found = uncertainty.bootstrap(
        KEY, metrics.roc_auc, scores, labels, weights=scale * counts, resamples=400
    )
    assert_close([found.low, found.high], [exact.estimate] * 2, 2e-5)
    np.testing.assert_allclose(found.high - found.low, exact.high - exact.low, rtol=0.2, atol=3e-7)


def test_delong_takes_huge_traced_counts():
    scores, labels, *_ = scored()
    options = {"weights": np.full(60, 1e20, np.float32), "traced": True}
    found = call(uncertainty.delong_covariance, scores[None], labels, **options)
    expected = uncertainty.delong_covariance(scores[None], labels, weights=np.full(60, 1e20))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_weighted_bootstrap_takes_any_kind_of_key():
    scores, labels, weights, _ = scored()
    key = jax.random.key(0, impl="rbg")
    found = uncertainty.bootstrap(
        key, metrics.roc_auc, scores, labels, weights=weights, resamples=50
    )
    assert found.low < found.estimate < found.high


@pytest.mark.parametrize("scores", [np.uint64([0, 0, 2**60, 2**60]), np.uint32([0, 0, 9, 9])])
def test_the_best_threshold_may_lie_below_the_lowest_integer(scores, traced):
    labels, traced = np.array([1, 1, 1, 0]), traced and scores.itemsize < 8
    best = call(decisions.best_threshold, scores, labels, cost=lambda c: c.error, traced=traced)
    assert metrics.confusion(scores, labels, threshold=best).error == 0.25


@pytest.mark.usefixtures("either_newton")
@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("cell", [1e6, 1e9, 1e12, 1e15, 1e20, 1e28, -1e9, -1e15, -1e28])
def test_a_fit_with_one_huge_cell_is_the_optimum_or_says_not(cell, l2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 4))
    labels = rng.logistic(size=120) < x.sum(axis=1)
    x[0, 0], labels[0] = cell, True

    def objective(theta):
        # A row so far out holds its column's coefficient at 0, or has no say at all.
        margins = (2 * labels[1:] - 1) * (x[1:] @ theta[:4] + theta[4])
        return np.logaddexp(0, -margins).sum() + l2 * theta[:4] @ theta[:4] / 2

    bounds = [(0, None) if cell > 0 else (None, 0), *[(None, None)] * 4]
    expected = minimize(objective, np.zeros(5), bounds=bounds, tol=1e-14).x
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = scorers.fit_logistic(x, labels, l2=l2)
    if fit.converged:
        assert_close(fit.model.coef, expected[:4], 2e-3)
    else:
        assert abs(cell) > 1e6
        assert "a billion times the rest" in str(caught[0].message)


def test_a_threshold_on_scores_pairs_with_best_threshold(traced):
    x, labels = np.float32(np.random.default_rng(0).normal(size=(60, 1))), scored()[1]
    for model in (
        scorers.fit_logistic(x, labels).model,
        scorers.fit_tree(x, labels, max_depth=2).model,
    ):
        best = np.asarray(
            decisions.best_threshold(model(x), labels, cost=lambda c: c.balanced_error)
        )
        found = call(model.predict, x, score_threshold=best, traced=traced)
        np.testing.assert_array_equal(found, model(x) > best)
    with pytest.raises(ValueError, match="not both"):
        model.predict(x, probability_threshold=0.3, score_threshold=0.0)
    with pytest.raises(ValueError, match="score_threshold="):
        call(model.predict, x, probability_threshold=2.0, traced=traced)


def test_subnormal_scores_exceed_zero_with_x64_on():
    with jax.enable_x64(True):
        for threshold in np.float64(0), np.float32(1e-41):
            counts = call(
                metrics.confusion,
                np.float32([1e-40, 0]),
                [1, 0],
                threshold=np.asarray(threshold),
                traced=True,
            )
            assert (counts.tp, counts.fp) == (1, 0)


def test_a_tie_goes_to_the_earlier_row_in_any_order_of_columns():
    x = np.array([[0, 0.3, 0.3, 0.4], [0.3, 0.3, 0.4, 0]])
    for order in map(list, itertools.permutations(range(4))):
        assert KNeighborsClassifier(1).fit(x[:, order], [0, 1]).predict(np.zeros((1, 4))) == [0]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_neighbours_do_not_depend_on_the_order_of_columns(metric):
    rng = np.random.default_rng(0)
    x, order = rng.integers(1, 5, (1500, 7)) / 10, rng.permutation(7)
    with jax.enable_x64(True):
        found = [
            scorers.fit_knn(each, x[:, 0] > 0.2, k=3, metric=metric).model.neighbours(
                each[:300] + 0.1
            )
            for each in (x, x[:, order])
        ]
    np.testing.assert_array_equal(found[0].indices, found[1].indices)


def test_a_tree_splits_off_faint_rows_on_either_side():
    x, labels = np.arange(6.0), np.array([0, 1, 1, 1, 1, 0])
    weights = np.array([1e-50, 1, 1, 1, 1, 1e-20])
    model = scorers.fit_tree(x, labels, max_depth=None, weights=weights).model
    np.testing.assert_array_equal(model.predict(x), labels)


def test_the_least_leaf_counts_rows_whatever_they_weigh():
    rng = np.random.default_rng(0)
    x, weights = np.float32(rng.normal(size=(200, 3))), rng.lognormal(0, 2, 200)
    labels, options = rng.logistic(size=200) < x[:, 0], {"min_samples_leaf": 15}
    ours, peer = (
        kind(**options).fit(x, labels, weights).predict_proba(x)
        for kind in (DecisionTreeClassifier, tree.DecisionTreeClassifier)
    )
    assert_close(ours, peer)


@pytest.mark.parametrize("kind", [LogisticRegression, DecisionTreeClassifier])
def test_estimators_take_what_scikit_learns_do(kind):
    x, labels = np.zeros((4, 1)), ["1", "2", "1", "2"]
    model = kind(class_weight={"1": 1, "2": 3}).fit(x, labels, sample_weight=2.0)
    assert_close(model.predict_log_proba(x[:1]), np.log([[0.25, 0.75]]))
    with pytest.raises(ValueError, match="among the classes"):
        kind(class_weight={1: 3}).fit(x, labels)
    with pytest.raises(ValueError, match="Subtract an offset"):
        kind().fit(NS + np.arange(4)[:, None], labels)


def test_estimators_in_threads_leave_the_warning_filters_alone():
    scores, labels, *_ = scored()
    before, fit = list(warnings.filters), lambda: LogisticRegression().fit(scores[:, None], labels)
    threads = [threading.Thread(target=fit) for _ in range(8)]
    for method in "start", "join":
        for thread in threads:
            getattr(thread, method)()
    assert warnings.filters == before


def test_digits_that_no_array_can_hold_are_refused():
    for frame in pd.DataFrame, pl.DataFrame:
        with pytest.raises(ValueError, match=r"in column 'time'.*Subtract an offset"):
            scorers.fit_tree(frame({"time": [NS, NS + 1], "size": [0.5, 1]}), [0, 1], max_depth=1)
    for scores in [NS, NS + 1, 0.5], [NS, NS + 1, None], [2**70, 2**70 + 1, 0]:
        with pytest.raises(ValueError, match="Subtract an offset"):
            metrics.roc_auc(scores, [0, 1, 1])
    with pytest.raises(ValueError, match="spans more than"):
        scorers.fit_knn([0, NS, NS + 1], [0, 0, 1], k=1)


def test_vast_requests_are_refused_at_once():
    scores, labels, *_ = scored()
    options = {"loss": losses.logistic_loss, "optimizer": optax.sgd(1), "steps": 10**9}
    model = scorers.fit_knn(scores, labels, k=50).model
    for request in [
        lambda: jaxclf.pad_rows(scores, multiple=10**9),
        lambda: training.stratified_folds(KEY, labels, repeats=10**7),
        lambda: training.forward_folds(np.arange(10**5), folds=9 * 10**4),
        lambda: training.cross_validate(
            scorers.fit_logistic,
            scores,
            labels,
            folds=labels[None] == 1,
            grid=dict.fromkeys(["l1", "l2"], range(10**4)),
        ),
        lambda: model(np.zeros(2 * 10**7, np.float32)),
        lambda: uncertainty.bootstrap(KEY, metrics.roc_auc, scores, labels, resamples=10**9),
        lambda: uncertainty.roc_band(KEY, scores, labels, resamples=10**7),
        lambda: jaxclf.report(scores, labels, resamples=10**9),
        lambda: training.train(KEY, scorers.init_mlp(KEY, inputs=1), scores, labels, **options),
    ]:
        with pytest.raises(
            ValueError, match=r"`(resamples|steps|multiple|repeats|folds|grid|k)` .* [\d,]{6}"
        ):
            request()
