import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import exceptions, neighbors, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxclf.sklearn import (
    DecisionTreeClassifier,
    GradientBoostingClassifier,
    KNeighborsClassifier,
    LogisticRegression,
    RandomForestClassifier,
)
from tests.support import assert_close, logistic_peer

RNG = np.random.default_rng(0)
X, NEW = (pd.DataFrame(RNG.normal(size=(200, 3)), columns=list("abc")) for _ in range(2))
Y = np.where(X.a - X.b + RNG.logistic(size=200) > 0.5, "ill", "well")
WEIGHTS = RNG.integers(0, 4, 200)


@pytest.mark.release
@pytest.mark.parametrize("kind", [LogisticRegression, KNeighborsClassifier, DecisionTreeClassifier])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(), on_fail=None, on_skip=None)
    assert len(results) > 50
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize(
    ("ours", "peer", "options"),
    [
        (LogisticRegression(C=0.1), logistic_peer(10), {"sample_weight": WEIGHTS}),
        (
            LogisticRegression(class_weight="balanced"),
            logistic_peer(class_weight="balanced"),
            {"sample_weight": WEIGHTS},
        ),
        (
            KNeighborsClassifier(7, weights="distance"),
            neighbors.KNeighborsClassifier(7, weights="distance"),
            {},
        ),
        (
            DecisionTreeClassifier(max_depth=2, min_samples_leaf=0.2, criterion="log_loss"),
            tree.DecisionTreeClassifier(max_depth=2, min_samples_leaf=0.2, criterion="log_loss"),
            {},
        ),
        (
            DecisionTreeClassifier(max_depth=1, class_weight="balanced"),
            tree.DecisionTreeClassifier(max_depth=1, class_weight="balanced"),
            {"sample_weight": 1 + WEIGHTS * (Y == "ill")},
        ),
    ],
)
def test_the_same_parameters_give_scikit_learns_answers(ours, peer, options):
    ours.fit(X, Y, **options), peer.fit(X, Y, **options)
    assert_close(ours.predict_proba(NEW), peer.predict_proba(NEW))
    np.testing.assert_array_equal(ours.predict(NEW), peer.predict(NEW))
    with pytest.raises(ValueError, match="feature names should match"):
        ours.predict(NEW[["c", "b", "a"]])


def test_a_search_over_a_pipeline_calibrates_and_pickles(tmp_path):
    def build(model):
        grid = {"standardscaler__with_std": [True, False]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring="neg_log_loss")
        return CalibratedClassifierCV(search, cv=2).fit(X, Y)

    joblib.dump(build(LogisticRegression()), tmp_path / "model")
    expected = build(logistic_peer()).predict_proba(NEW)
    assert_close(joblib.load(tmp_path / "model").predict_proba(NEW), expected, 1e-5)


def test_leaf_sizes_do_not_depend_on_the_unit_of_the_weights():
    model = DecisionTreeClassifier(min_samples_leaf=20)
    expected = model.fit(X, Y).predict_proba(NEW)
    assert_close(model.fit(X, Y, np.full(200, 1 / 200)).predict_proba(NEW), expected)


def test_failures_are_told_as_scikit_learn_tells_them():
    with pytest.warns(exceptions.ConvergenceWarning, match="steps"):
        LogisticRegression(max_iter=1).fit(X, Y)
    with pytest.raises(ValueError, match="holds 3 classes"):
        LogisticRegression().fit(X, np.arange(200) % 3)
    with pytest.raises(ValueError, match="`C` must be above 0"):
        LogisticRegression(C=-1).fit(X, Y)


ENSEMBLES = [GradientBoostingClassifier(n_estimators=10), RandomForestClassifier(10)]


@pytest.mark.release
@pytest.mark.parametrize("model", ENSEMBLES)
def test_the_ensembles_pass_the_checks_that_scikit_learns_own_do(model):
    exempt = {"check_sample_weight_equivalence_on_dense_data": "They resample."}
    results = check_estimator(model, on_fail=None, on_skip=None, expected_failed_checks=exempt)
    assert len(results) > 50
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("model", ENSEMBLES)
def test_the_ensembles_take_text_and_gaps(model):
    frame = X.assign(a=X.a.where(X.c < 1), ward=np.where(Y == "ill", "east", "west"))
    assert (model.fit(frame, Y).predict(frame.assign(b=np.nan)) == Y).mean() > 0.9
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[["ward", "c", "b", "a"]])
    with pytest.raises(ValueError, match="must be a frame"):
        model.predict(np.zeros((1, 4)))  # The numbers would pass for codes.


@pytest.mark.parametrize("model", ENSEMBLES)
@pytest.mark.parametrize("name", ["n_estimators", "max_depth", "max_features", "max_bins"])
def test_the_ensembles_errors_name_their_own_parameters(model, name):
    with pytest.raises(ValueError, match=f"`{name}` must be .*, not 0"):
        type(model)(**{name: 0}).fit(X, Y)
