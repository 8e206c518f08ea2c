"""Scores that come from shares: a tree's, k-NN's and an isotonic fit's."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors, tree
from sklearn.calibration import CalibratedClassifierCV

from jaxclf import decisions, metrics, scorers
from jaxclf.sklearn import DecisionTreeClassifier, KNeighborsClassifier
from tests.support import assert_close, call

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6000, 3))
LABELS = RNG.logistic(size=6000) < 1.5 * X[:, 0] - X[:, 1]
TRAIN, HELD_OUT, TEST = np.split(np.arange(6000), 3)


@pytest.mark.parametrize(
    "fit", [partial(scorers.fit_tree, max_depth=7), partial(scorers.fit_knn, k=9)]
)
def test_platts_line_fits_the_scores_as_well_as_a_free_curve_fits_the_shares(fit):
    model = fit(X[TRAIN], LABELS[TRAIN]).model

    def loss(calibrate, face):
        calibrator = calibrate(face(X[HELD_OUT]), LABELS[HELD_OUT]).model
        probabilities = np.clip(calibrator.predict_proba(face(X[TEST])), 0.01, 0.99)
        return metrics.log_loss(probabilities, LABELS[TEST])

    free = loss(decisions.fit_isotonic, model.predict_proba)
    assert loss(decisions.fit_platt, model) < free + 0.005


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_only_a_pure_leaf_leaves_its_log_odds(unit):
    x, labels = [0] + [1] * 20 + [2] * 30, [1] + [1] * 19 + [0] * 31
    model = scorers.fit_tree(x, labels, max_depth=2, min_leaf=0, weights=np.full(51, unit)).model
    assert_close(model([0, 1, 2]), np.log([3, 19, 1 / 61]), 1e-5)
    assert_close(model.predict_proba([0, 1, 2]), np.array([1, 0.95, 0]))


def test_votes_by_distance_keep_their_order():
    model = scorers.fit_knn(X[TRAIN, 0], LABELS[TRAIN], k=3, vote="distance").model
    scores, shares = (np.asarray(face(X[TEST, 0])) for face in (model, model.predict_proba))
    assert (np.diff(scores[np.argsort(shares)]) >= 0).all()
    assert_close(abs(scores).max(), np.log(7), 1e-5)


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (
            DecisionTreeClassifier(max_depth=3, max_bins=400),
            tree.DecisionTreeClassifier(max_depth=3),
        ),
        (KNeighborsClassifier(), neighbors.KNeighborsClassifier()),
    ],
)
def test_scikit_learn_calibrates_the_estimators_as_its_own(ours, peer):
    assert not hasattr(ours, "decision_function")
    fitted = (
        CalibratedClassifierCV(each, cv=2).fit(X[:400], LABELS[:400]) for each in (ours, peer)
    )
    assert_close(*(metrics.log_loss(each.predict_proba(X)[:, 1], LABELS) for each in fitted), 0.01)


def test_knots_that_float32_merged_give_no_answer(traced):
    scores = 1 - 1e-9 * RNG.random(200)
    model = decisions.fit_isotonic(scores, scores > np.median(scores)).model
    if traced:
        assert np.isnan(call(model.predict_proba, scores, traced=True)).all()
    else:
        with pytest.raises(ValueError, match="rounded to float32"):
            jax.device_put(model).predict_proba(scores)
    centred = decisions.fit_isotonic(scores - 1, scores > np.median(scores)).model
    found = call(jax.device_put(centred).predict_proba, scores - 1, traced=traced)
    assert_close(found, model.predict_proba(scores), 1e-3)


@pytest.mark.parametrize(
    "fit",
    [
        scorers.fit_logistic,
        partial(scorers.fit_tree, max_depth=2),
        decisions.fit_platt,
        decisions.fit_isotonic,
    ],
)
def test_one_class_and_a_missing_label_are_called_that(fit):
    x = [1.0, 2.0, 3.0]
    with pytest.raises(ValueError, match="one class"):
        fit(x, [False] * 3)
    for labels in [True, None, False], pd.Series([1, None, 0], dtype="Int8"):
        with pytest.raises(ValueError, match="That label is missing"):
            fit(x, labels)
    assert fit(x, [True, None, False], where=[True, False, True]).converged


def test_neighbours_of_one_class_can_still_be_searched():
    with pytest.warns(UserWarning, match="one class"):
        model = scorers.fit_knn([1.0, 2.0], [0, 0], k=1).model
    assert model.neighbours([[3.0]]).indices == 1
