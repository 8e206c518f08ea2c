"""The path of penalties, against its optimality conditions and separate fits."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.metrics import log_loss

import jaxclf
from jaxclf.scorers import fit_logistic, logistic_path
from tests.support import assert_close, call

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6)) @ (np.eye(6) + 0.3)
LABELS = RNG.random(300) < expit(X[:, 0] - X[:, 1])
OFFSET, WEIGHTS = RNG.normal(size=300), RNG.integers(0, 3, 300).astype(float)
FOLDS = np.arange(300) % 3 == np.arange(3)[:, None]


@pytest.mark.parametrize("ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("hold", [np.asarray, csr_array])
def test_every_model_meets_the_optimality_conditions(ratio, hold):
    factor = np.array([1, 2, 0, 1, 0.5, 1])
    options = {"offset": OFFSET, "weights": WEIGHTS, "penalty_factor": factor}
    path = logistic_path(hold(X), LABELS, l1_ratio=ratio, count=12, **options)
    coef, each = np.asarray(path.models.coef), np.outer(path.penalties, factor)
    residuals = WEIGHTS * (LABELS - expit(np.asarray(path.models(X)) + OFFSET)) / WEIGHTS.sum()
    pull = residuals @ X - (1 - ratio) * each * coef
    excess = np.where(coef != 0, abs(pull - ratio * each * np.sign(coef)), abs(pull) - ratio * each)
    assert max(excess.max(), abs(residuals.sum(axis=1)).max()) < 2e-5
    assert_close(path.penalties[-1] / path.penalties[0], 1e-3)
    if ratio:
        assert np.flatnonzero(coef[0]).tolist() == [2]
        assert (abs(pull[0]) / np.where(factor, ratio * each[0], 1)).max() == pytest.approx(1, 1e-4)


def test_the_choice_is_that_of_separate_fits(traced):
    path = call(logistic_path, X, LABELS, folds=FOLDS, count=8, min_ratio=0.01, traced=traced)
    losses = np.zeros((3, 8))
    for fold, place in np.ndindex(losses.shape):
        test, l1 = FOLDS[fold], 200 * float(path.penalties[place])
        model = fit_logistic(X[~test], LABELS[~test], l2=0, l1=l1).model
        losses[fold, place] = log_loss(LABELS[test], model.predict_proba(X[test]))
    mean, error = losses.mean(axis=0), losses.std(axis=0, ddof=1) / 3**0.5
    assert_close((path.log_loss, path.standard_error), (mean, error), 2e-5)
    assert path.best == mean.argmin()
    assert path.simplest == np.flatnonzero(mean <= mean.min() + error[mean.argmin()])[0]
    assert_close(path.model(path.best).coef, path.models.coef[path.best])


def test_a_frame_is_scaled_by_fold_and_the_path_saves(tmp_path):
    frame = pd.DataFrame(X * np.linspace(1, 9, 300)[:, None], columns=list("abcdef"))
    test = np.arange(300) >= 150
    options = {"encoder": jaxclf.Encoder(frame, scale=True), "penalties": [0.1, 0.02]}
    jaxclf.save(tmp_path / "path", logistic_path(frame, LABELS, folds=test[None], **options))
    path = jaxclf.load(tmp_path / "path")
    encoder = jaxclf.Encoder(frame[:150], scale=True)
    model = fit_logistic(frame[:150], LABELS[:150], l2=0, l1=3.0, encoder=encoder).model
    assert_close(path.log_loss[1], log_loss(LABELS[150:], model.predict_proba(frame[150:])), 1e-4)
    assert_close(path.model(1)(frame.iloc[:, ::-1]), path.models(frame)[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 2}, "`l1_ratio`"),
        ({"min_ratio": 0}, "`min_ratio`"),
        ({"penalties": [1, 2]}, "largest first"),
        ({"folds": 5}, "stratified_folds"),
        ({"penalty_factor": np.zeros(6)}, "some column penalised"),
        ({"where": LABELS}, "one class"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        logistic_path(X, LABELS, count=2, **options)


def test_repeated_folds_do_not_shrink_the_standard_error():
    once, often = (logistic_path(X, LABELS, count=4, folds=f) for f in (FOLDS, [FOLDS] * 3))
    assert_close(often.standard_error, once.standard_error)


def test_a_fold_that_trains_on_one_class_is_blamed():
    with pytest.raises(ValueError, match="A fold of `folds` lacks a class"):
        logistic_path(X, FOLDS[0], count=2, folds=FOLDS)


@pytest.mark.parametrize("factor", [[1, 50, 50], {"job[b]": 50, "job[c]": 50}])
def test_penalty_factors_follow_a_level_that_a_fold_pools(factor):
    jobs = np.where(np.arange(300) < 6, "c", np.where(OFFSET > 0, "a", "b"))
    frame = pd.DataFrame({"x": X[:, 0], "job": jobs})
    encoder = jaxclf.Encoder(frame, min_count=5)

    def results(factor):
        options = {"encoder": encoder, "penalty_factor": factor}
        fit = functools.partial(fit_logistic, **options)
        study = jaxclf.training.cross_validate(fit, frame, LABELS, folds=FOLDS)
        return study.scores, logistic_path(frame, LABELS, count=3, folds=FOLDS, **options).log_loss

    for ours, by_column in zip(results(factor), results({"job": 50}), strict=True):
        assert_close(ours, by_column)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_named_factors_reach_their_columns_through_a_users_own_fit(kind):
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    fit = functools.partial(fit_logistic, penalty_factor=kind({"b": 0, "a": 500}))
    bound, own = (
        jaxclf.training.cross_validate(each, frame, LABELS, folds=FOLDS).scores
        for each in (fit, lambda *data, **rows: fit(*data, **rows))
    )
    assert_close(own, bound)
