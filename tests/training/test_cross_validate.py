import dataclasses
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from scipy import sparse
from sklearn.model_selection import cross_val_predict, cross_val_score

import jaxclf
from jaxclf import ConvergenceWarning, losses, metrics
from jaxclf.decisions import fit_isotonic
from jaxclf.factorisation import fit_low_rank
from jaxclf.scorers import fit_knn, fit_logistic
from jaxclf.training import cross_validate, stratified_folds, train
from tests.support import assert_close, call, logistic_peer, use_engine

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(203, 3)).astype(np.float32)
LABELS = RNG.logistic(size=203) < X[:, 0] - 1.5


@pytest.fixture(scope="module")
def folds():
    return np.asarray(stratified_folds(KEY, LABELS, folds=3))


def test_folds_share_out_each_class(traced):
    where = np.arange(203) % 9 > 0
    deal = partial(stratified_folds, KEY, repeats=4)
    masks = np.asarray(call(deal, LABELS, where=where, traced=traced))
    assert (masks.sum(axis=1) == where).all()
    for rows in LABELS, ~LABELS, where:
        assert np.ptp((masks & rows).sum(axis=-1)) <= 1
    assert len(np.unique(masks, axis=0)) == 4


def test_groups_stay_together(traced):
    groups = RNG.integers(-20, 20, 203) * 1000
    ids = groups if traced else np.char.add("clinic ", groups.astype(str))
    masks = np.asarray(call(partial(stratified_folds, KEY), LABELS, groups=ids, traced=traced))
    assert (masks.sum(axis=0) == 1).all()
    assert all(masks[:, groups == group].any(axis=1).sum() == 1 for group in groups)
    largest = max(LABELS[groups == group].sum() for group in groups)
    assert np.ptp((masks & LABELS).sum(axis=1)) <= largest
    with pytest.raises(ValueError, match="fewer rows or groups"):
        stratified_folds(KEY, LABELS, groups=groups > 0)
    with pytest.raises(ValueError, match="missing"):
        stratified_folds(KEY, LABELS, groups=np.where(LABELS, np.nan, groups))


def test_it_matches_scikit_learn(folds):
    both = {"auc": metrics.roc_auc, "loss": metrics.log_loss}
    grid = {"l2": [0.1, 3, 30]}
    study = cross_validate(
        fit_logistic, X, LABELS, folds=folds, grid=grid, metric=both, batch_size=2
    )
    cv = [(np.flatnonzero(~fold), np.flatnonzero(fold)) for fold in folds]
    for i, l2 in enumerate(grid["l2"]):
        data = logistic_peer(l2), X.astype(float), LABELS
        assert_close(
            study.scores[i], cross_val_predict(*data, cv=cv, method="decision_function"), 1e-4
        )
        assert_close(study.metrics["auc"][i], cross_val_score(*data, cv=cv, scoring="roc_auc"))
        loss = -cross_val_score(*data, cv=cv, scoring="neg_log_loss")
        assert_close(study.metrics["loss"][i], loss, 1e-5)


def test_axes_follow_the_grid_and_compile_once(engine):
    @chex.assert_max_traces(2)
    def fit(x, labels, *, power, sign, **rows):
        return fit_isotonic({"+": 1, "-": -1}[sign] * abs(x) ** power, labels, **rows)

    where = np.arange(203) > 2
    masks = stratified_folds(KEY, LABELS, folds=4, repeats=5)
    for powers in [1.0, 2, 3], [0.5, 1, 2]:
        grid = {"power": powers, "sign": ["+", "-"]}
        study = cross_validate(fit, X[:, 0], LABELS, folds=masks, grid=grid, where=where)
    assert study.metrics.shape == (3, 2, 5, 4)
    kept = where & ~np.asarray(masks[3, 1])
    model = fit_isotonic(-(X[:, 0] ** 2), LABELS, where=kept).model
    assert_close(study.scores[2, 1, 3, where & ~kept], model(X[where & ~kept, 0]), 1e-4)
    assert np.isnan(study.scores[..., :3]).all()


def test_static_options_and_factorisations(folds):
    study = cross_validate(fit_knn, X, LABELS, folds=folds, grid={"k": [1, 9]}, static=["k"])
    model = fit_knn(X[~folds[0]], LABELS[~folds[0]], k=9).model
    assert_close(study.scores[1, folds[0]], model(X[folds[0]]), 1e-5)

    cells, fit = (
        (np.arange(203) % 7, np.arange(203) % 5),
        partial(fit_low_rank, KEY, shape=(7, 5), rank=0, l2=1),
    )
    expected = fit(*cells, LABELS, where=~folds[1]).model(*cells)[folds[1]]
    assert_close(cross_validate(fit, cells, LABELS, folds=folds).scores[folds[1]], expected, 1e-3)


def test_failures_name_their_cause(folds):
    run = partial(cross_validate, fit_logistic, folds=folds, grid={"l2": [1.0, 0.0]})
    with pytest.warns(ConvergenceWarning, match="3 fits .* l2=0.0.* separation"):
        run(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="`x` holds nan"):
        run(np.where(X > 2, np.nan, X), LABELS)
    with pytest.raises(ValueError, match="Column 1 of `x` lies too far from 0"):
        run(X + np.array([0, 1.7e9, 0]), LABELS)
    with pytest.raises(ValueError, match="bool masks"):
        run(X, LABELS, folds=5)


def test_undefined_metrics_and_training_masks_are_pointed_out():
    scores, labels = np.arange(12.0) - 6, np.isin(np.arange(12), [3, 8])
    ids = np.where(np.arange(12) > 0, np.arange(12), np.nan)
    folds = stratified_folds(jax.random.key(0), labels, folds=3, groups=ids, where=ids > 0)
    study = partial(cross_validate, fit_isotonic, scores, labels)
    with pytest.warns(ConvergenceWarning, match="NaN for 1 fits"):
        study(folds=folds)
    with pytest.raises(ValueError, match="named `probabilities`"):
        study(folds=folds, metric=lambda p, y, **rows: metrics.log_loss(p, y, **rows))
    with pytest.raises(ValueError, match="True for held-out rows"):
        study(folds=~folds)


@pytest.mark.parametrize("option", ["weights", "where"])
def test_rows_bound_to_the_fit_or_the_metric_are_never_dropped(folds, option):
    bound = {option: X[:, 1] > -1}
    study = partial(cross_validate, x=X, labels=LABELS, folds=folds)
    with pytest.raises(ValueError, match=f"`fit` has `{option}` bound"):
        study(partial(fit_logistic, **bound))
    metric = partial(metrics.roc_auc, **bound)
    if option == "weights":
        with pytest.raises(ValueError, match="`metric` has `weights` bound"):
            study(fit_logistic, metric={"auc": metric})
    else:
        found = study(fit_logistic, metric=metric)
        assert_close(
            found.metrics, metrics.roc_auc(found.scores, LABELS, where=folds & bound[option])
        )
    both = study(partial(fit_logistic, **bound), metric=metric, **bound)
    assert_close(both.metrics, study(fit_logistic, **bound).metrics)


def test_an_offset_that_the_study_cannot_see_is_refused(folds):
    def fit(x, labels, **rows):
        return fit_logistic(x, labels, offset=X[:, 0], **rows)

    with pytest.raises(ValueError, match=r"functools.partial\(fit_logistic, offset="):
        cross_validate(fit, X[:, 1:], LABELS, folds=folds)


@pytest.mark.parametrize("outlier", [25, 150])
def test_a_far_held_out_row_has_its_finite_log_loss(folds, outlier, engine):
    def own(probabilities, labels, **rows):
        return metrics.log_loss(probabilities, labels, **rows)

    x, row = X.copy(), np.flatnonzero(folds[0] & ~LABELS)[0]
    x[row, 0], both = outlier, {"log_loss": metrics.log_loss, "own": own}
    study = cross_validate(fit_logistic, x, LABELS, folds=folds, metric=both)
    scores = np.asarray(study.scores, float)[folds[0]]
    assert scores.max() > 17
    losses = np.logaddexp(0, np.where(LABELS[folds[0]], -scores, scores))
    assert_close(study.metrics["log_loss"][0], losses.mean(), 1e-5)
    assert np.isfinite(study.metrics["own"]).all()
    model = fit_logistic(x, LABELS, where=~folds[0]).model
    assert np.isfinite(metrics.log_loss(model.predict_proba(x), LABELS))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_features_equal_dense_ones(folds, kind):
    x = np.where(X > 0, X, 0)
    study = partial(cross_validate, fit_logistic, labels=LABELS, folds=folds, grid={"l2": [1, 9]})
    assert_close(study(kind(x)), study(x), 1e-4)
    with pytest.raises(ValueError, match="sparse `x` cannot be traced"):
        jax.jit(lambda weights: study(kind(x), weights=weights))(np.ones(203))


@pytest.mark.ci
def test_a_fit_may_give_a_run(folds, engine):
    def fit(x, labels, *, rate, **rows):
        options = {"loss": losses.logistic_loss, "optimizer": optax.sgd(rate), "steps": 3}
        return train(KEY, Partial(jnp.inner, jnp.zeros(3)), x, labels, **options, **rows)

    with pytest.warns(ConvergenceWarning, match="3 fits .* rate=inf"):
        study = cross_validate(jax.jit(fit), X, LABELS, folds=folds, grid={"rate": [1.0, np.inf]})
    assert study.converged.tolist() == [[True] * 3, [False] * 3]
    expected = fit(X[~folds[1]], LABELS[~folds[1]], rate=1.0).model(X[folds[1]])
    assert_close(study.scores[0, folds[1]], expected, 1e-5)


@use_engine("numpy")
def test_own_functions_get_labels_of_0_and_1_and_a_metric_only_weights(folds):
    def squared(scores, labels, weights):
        return (weights * (scores - labels) ** 2).sum() / weights.sum()

    def fit(x, labels, **rows):
        assert set(np.unique(labels)) == {0, 1}
        assert labels.dtype == np.float32
        return fit_logistic(x, labels, **rows)

    study = partial(cross_validate, x=X, labels=2 * LABELS - 1, folds=folds)
    found = study(fit, metric=squared)
    errors = (np.asarray(found.scores) - LABELS) ** 2
    assert_close(found.metrics, np.array([errors[fold].mean() for fold in folds]), 1e-5)
    for options, message in [
        ({"fit": fit, "metric": lambda scores, labels: 0}, "must take `weights=`"),
        ({"fit": lambda x, labels: 0}, r"`fit\(x, labels, \*, weights, where"),
        ({"fit": fit_logistic, "grid": {"l3": [1]}}, "l3"),
        ({"fit": lambda *data, **rows: fit(*data, **rows).model}, "a `Fit` or a `Run`"),
    ]:
        with pytest.raises(ValueError, match=message):
            study(**options)


def test_a_small_study_scores_only_held_out_rows_if_that_changes_nothing():
    class First(jaxclf.Faces):
        def __call__(self, x):
            sizes.append(len(x))
            return np.asarray(x)[:, 0]

    def fit(*data, **rows):
        return dataclasses.replace(fit_logistic(*data, **rows), model=First())

    sizes, folds = [], np.arange(203) // 80 == np.arange(3)[:, None]
    study = partial(cross_validate, fit, X, LABELS, folds=folds, weights=np.arange(203) % 3)
    with use_engine("numpy"):
        assert_close(
            study(), study(metric=lambda *data, weights: metrics.roc_auc(*data, weights=weights))
        )
    assert sizes == [80] * 3 + [203] * 3
