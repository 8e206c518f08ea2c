"""Folds in time, and scikit-learn's splitters."""

import datetime
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import model_selection

from jaxclf import metrics, scorers, training
from tests.support import assert_close, logistic_peer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(203, 3))
LABELS = X[:, 0] + RNG.normal(size=203) > 0


def test_distinct_times_give_time_series_split():
    folds = training.forward_folds(np.arange(203), folds=4, gap=3)
    theirs = model_selection.TimeSeriesSplit(4, gap=3).split(X)
    for *masks, indices in zip(folds.train, folds.test, theirs, strict=True):
        np.testing.assert_equal(tuple(map(np.flatnonzero, masks)), indices)


@pytest.mark.parametrize("seed", range(20))
def test_equal_times_stay_together_and_no_fold_sees_the_future(seed):
    rng = np.random.default_rng(seed)
    times = rng.permutation(np.repeat(np.arange(7), rng.zipf(1.5, 7).clip(max=99)))
    folds = training.forward_folds(times, folds=seed % 6 + 1)
    for train, test in zip(np.asarray(folds.train), np.asarray(folds.test), strict=True):
        assert (train == (times < times[test].min())).all()
        assert not np.isin(times[~test], times[test]).any()
    assert (np.asarray(folds.test).sum(axis=0) == ~np.asarray(folds.train)[0]).all()


@pytest.mark.parametrize(
    "hold",
    [
        pd.Series,
        lambda days: pd.Series(days).dt.tz_localize("Asia/Tokyo"),
        lambda days: pl.Series(days.to_numpy()).dt.date(),
        lambda days: list(days.date),
    ],
)
def test_dates_take_a_duration_as_the_gap(hold):
    days = hold(pd.date_range("2020-01-01", periods=30))
    by_number = training.forward_folds(np.arange(30), gap=2)
    assert_close(training.forward_folds(days, gap=datetime.timedelta(days=2)), by_number)
    with pytest.raises(ValueError, match="must be a duration"):
        training.forward_folds(days, gap=2)


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        ([1, 1, 2], {}, "6 distinct"),
        ([1, np.nan, 2], {"folds": 1}, "row 1"),
        (["May", "June"], {"folds": 1}, "Convert text"),
        ([1, 2, 3], {"folds": 1, "gap": 5}, "no rows to train on"),
    ],
)
def test_bad_times_are_refused(times, options, message):
    with pytest.raises(ValueError, match=message):
        training.forward_folds(times, **options)


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.TimeSeriesSplit(3, gap=9),
        model_selection.StratifiedKFold(3),
        model_selection.ShuffleSplit(3, train_size=0.3, test_size=0.4, random_state=0),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_a_splitter_gives_the_scores_of_cross_val_score(splitter):
    expected = model_selection.cross_val_score(
        logistic_peer(), X, LABELS, cv=splitter, scoring="neg_log_loss"
    )
    for folds in splitter, splitter.split(X, LABELS):
        options = {"folds": folds, "metric": metrics.log_loss}
        study = training.cross_validate(scorers.fit_logistic, X, LABELS, **options)
        assert_close(study.metrics, -expected, 1e-4)


def test_a_bound_offset_reaches_the_held_out_scores():
    folds, offset = training.forward_folds(np.arange(203), folds=1), X[:, 1]
    fit = partial(scorers.fit_logistic, offset=offset)
    study, test = training.cross_validate(fit, X, LABELS, folds=folds), np.asarray(folds.test)[0]
    expected = np.asarray(fit(X, LABELS, where=~test).model(X)) + offset
    assert_close(np.asarray(study.scores)[test], expected[test], 1e-4)


def test_folds_that_leak_or_need_groups_are_refused():
    everything = np.ones((1, 203), bool)
    cases = {
        "rows that it trains on": training.Folds(train=everything, test=everything),
        "needs groups": model_selection.GroupKFold(2),
    }
    for message, folds in cases.items():
        with pytest.raises(ValueError, match=message):
            training.cross_validate(scorers.fit_logistic, X, LABELS, folds=folds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", [1, 3, 7])
def test_rounding_lets_no_row_into_the_gap(gap, dtype):
    tenths = training.forward_folds((np.arange(40) / 10).astype(dtype), folds=3, gap=gap / 10)
    whole = training.forward_folds(np.arange(40), folds=3, gap=gap)
    np.testing.assert_array_equal(tenths.train, whole.train)


@pytest.mark.filterwarnings("ignore:The 'generic' unit:DeprecationWarning")
@pytest.mark.parametrize("unit", ["M", "generic"])
def test_a_gap_of_no_certain_length_is_refused(unit):
    with pytest.raises(ValueError, match="`gap`"):
        training.forward_folds(np.arange(400).astype("datetime64[D]"), gap=np.timedelta64(7, unit))
