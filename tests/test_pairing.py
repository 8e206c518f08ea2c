"""Rows meet their own labels, and no fit meets a label that it is tested on."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxclf
from jaxclf import decisions, factorisation, losses, metrics, plot, scorers, training, uncertainty
from tests.support import assert_close, call, use_engine

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(100, 500)).astype(np.float32)
LABELS = np.arange(100) % 2 == 0
FOLDS = np.arange(100) // 20 == np.arange(5)[:, None]


@use_engine("numpy")
def test_a_fit_that_picks_columns_by_the_labels_finds_nothing_in_noise():
    def fit(x, labels, **rows):
        x, labels = np.asarray(x), np.asarray(labels)
        best = np.argsort(-abs((labels - labels.mean()) @ x))[:10]
        fitted = scorers.fit_logistic(x[:, best], labels, **rows)
        return dataclasses.replace(fitted, model=lambda x: fitted.model(np.asarray(x)[:, best]))

    assert abs(training.cross_validate(fit, X, LABELS, folds=FOLDS).metrics.mean() - 0.5) < 0.15


@pytest.mark.parametrize("hold", [np.array, pd.DataFrame, pl.DataFrame, pa.table])
@use_engine("numpy")
def test_a_fit_sees_only_its_training_rows(hold):
    def fit(x, labels, *, encoder=None, weights, where):
        numbers = np.asarray(x if hold is np.array else x["number"]).astype(int)
        seen.append(set(numbers))
        np.testing.assert_array_equal(labels, LABELS[numbers])
        np.testing.assert_array_equal(weights, np.where(where, 1 + LABELS, 0))
        return scorers.fit_logistic(x, labels, weights=weights, where=where)

    seen, numbers = [], np.arange(100.0)
    x = numbers if hold is np.array else hold({"number": numbers})
    folds = training.forward_folds(numbers, folds=3, gap=5)
    training.cross_validate(fit, x, LABELS, folds=folds, weights=1 + LABELS)
    assert seen == [set(np.flatnonzero(train)) for train in folds.train]


def test_a_fit_can_join_its_frame_by_the_index():
    def fit(x, labels, *, encoder=None, **rows):
        return scorers.fit_logistic(x[["a"]].join(x[["b"]]), labels, **rows)

    frame = pd.DataFrame(X[:, :2], index=range(200, 100, -1), columns=["a", "b"])
    study = partial(training.cross_validate, x=frame, labels=LABELS, folds=FOLDS)
    assert_close(study(fit).scores, study(scorers.fit_logistic).scores)


def test_held_out_labels_change_nothing_in_a_fit_that_ignores_its_mask(traced):
    def fit(x, labels, *, weights, where):
        model = scorers.Linear(coef=jnp.where(labels, 1.0, -1.0) @ x, intercept=0.0)
        return jaxclf.Fit(model=model, converged=True, steps=0, objective=0.0, reason=0)

    study = partial(training.cross_validate, fit, X[:, :3], folds=FOLDS)
    ours, other = (call(study, y, traced=traced).scores for y in (LABELS, LABELS ^ FOLDS[1]))
    assert_close(np.asarray(ours)[FOLDS[1]], np.asarray(other)[FOLDS[1]])
    assert not np.allclose(ours, other)


def test_labels_with_a_column_for_each_task_need_an_axis(traced):
    scores, labels = X[:, :3], X[:, 3:6] > 0
    for measure in metrics.roc_auc, losses.hinge_loss:
        with pytest.raises(ValueError, match="`axis=0`"):
            call(measure, scores, labels, traced=traced)


def test_labels_of_one_dimension_are_never_ambiguous():
    assert metrics.roc_auc(X[:, :4], [0, 1, 0, 1]).shape == (100,)


@pytest.mark.parametrize(
    "function",
    [
        metrics.roc_auc,
        losses.logistic_loss,
        scorers.fit_logistic,
        lambda x, labels: scorers.fit_tree(x.to_frame(), labels),
        lambda x, labels: scorers.fit_knn(x.to_numpy(), labels, weights=x + 1),
        decisions.fit_isotonic,
        uncertainty.delong,
        lambda x, labels: uncertainty.delong(x.to_numpy(), labels, groups=x // 2),
        lambda x, labels: jaxclf.report({"ours": x}, labels, resamples=20),
        lambda x, labels: jaxclf.pad_rows(x, labels, multiple=3),
        lambda x, labels: training.cross_validate(scorers.fit_logistic, x, labels, folds=FOLDS),
        lambda x, labels: training.cross_validate(
            partial(scorers.fit_logistic, offset=x / 100), X[:, 0], labels, folds=FOLDS
        ),
        lambda x, labels: plot.roc(x, labels),
        lambda x, labels: uncertainty.bootstrap(
            KEY, partial(metrics.grouped_auc, groups=x // 9), X[:, 0], labels
        ),
        lambda x, labels: scorers.fit_linear(
            X[:, 0], labels, loss=partial(losses.auc_loss, groups=x // 9)
        ),
        lambda x, labels: training.cross_validate(
            scorers.fit_logistic,
            X[:, 0],
            labels,
            folds=FOLDS,
            metric={"within": partial(metrics.grouped_auc, groups=x // 9)},
        ),
        lambda x, labels: factorisation.recall_at_k([[0]] * 100, x.astype(int), labels.astype(int)),
    ],
)
def test_the_same_index_in_another_order_is_refused(function):
    x, labels = pd.Series(np.arange(100.0)).sample(frac=1, random_state=0), pd.Series(LABELS)
    with pytest.raises(ValueError, match="same index in another order"):
        function(x, labels)


@pytest.mark.parametrize("index", [range(200), [f"id{i}" for i in range(200)]])
def test_the_advice_pairs_rows_and_other_indexes_pair_by_position(index):
    ordered = pd.Series(np.arange(200), index)
    x, labels = ordered.sample(frac=1, random_state=0), ordered >= 100
    with pytest.raises(ValueError, match=r"`labels.loc\[scores.index\]`"):
        metrics.roc_auc(x, labels)
    assert metrics.roc_auc(x, labels.loc[x.index]) == 1
    assert metrics.roc_auc(ordered.set_axis(range(500, 300, -1)), labels) == 1


def test_an_index_that_repeats_gets_advice_that_can_work():
    frame = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]}, index=[0, 1, 0, 1])
    ordered = frame.sort_index()
    with pytest.raises(ValueError, match="take both from one frame"):
        metrics.roc_auc(ordered["score"], frame["label"])
    assert metrics.roc_auc(ordered["score"], ordered["label"]) == 1


def test_a_stray_space_splits_no_group_and_letter_case_is_asked_about():
    names = np.array([f"Zoë {row // 5}" for row in range(100)], object)
    untidy = names.copy()
    untidy[::3] = [f" {name.replace('ë', 'e' + chr(0x308))} " for name in names[::3]]
    folds = partial(training.stratified_folds, KEY, LABELS)
    np.testing.assert_array_equal(folds(groups=untidy), folds(groups=names))
    untidy[1] = "ZOË 0"
    with pytest.raises(ValueError, match="both 'ZOË 0' and 'Zoë 0'"):
        folds(groups=untidy)
    assert folds(groups=pd.Series(untidy, dtype="category")).shape == (5, 100)
