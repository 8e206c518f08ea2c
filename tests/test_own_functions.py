"""A user's function is run as the built-in ones are."""

import dataclasses
import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxclf
from jaxclf import decisions, losses, metrics, scorers, training, uncertainty
from tests.support import assert_close, use_engine

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(93, 3))
SCORES, LABELS = X[:, 0], RNG.logistic(size=93) < X[:, 0]
FOLDS = np.arange(93) % 3 == np.arange(3)[:, None]
CELLS = {"a": X[:, 0], "far": 1.7e9 + X[:, 1]}
TOWNS = ["Bath", None, *RNG.choice(["Ely", "Rye"], 91).tolist()]

study = partial(training.cross_validate, labels=LABELS, folds=FOLDS)
interval = partial(uncertainty.bootstrap, KEY, scores=SCORES, labels=LABELS, resamples=30)


@pytest.fixture(autouse=True)
def as_users_have_it():
    with use_engine("numpy"):
        yield


def wrapped(function):
    return lambda *arguments, **options: function(*arguments, **options)


def as_fit(model, **fields):
    fields |= {"converged": np.True_, "reason": jaxclf.Reason.CONVERGED}
    return jaxclf.Fit(model=model, steps=1, objective=0.0, **fields)


@pytest.mark.parametrize(
    ("fit", "x", "grid"),
    [
        (scorers.fit_logistic, X, {"l2": [0.1, 10]}),
        (scorers.fit_knn, X, {"k": [1, 5]}),
        (scorers.fit_knn, pd.DataFrame(X), {"k": [3]}),
        (partial(scorers.fit_tree, max_depth=2), pl.DataFrame(CELLS | {"town": TOWNS}), None),
        (decisions.fit_platt, SCORES, None),
    ],
)
def test_a_wrapped_fit_compiles_nothing_and_agrees(fit, x, grid, caplog):
    with jax.log_compiles():
        own = study(wrapped(fit), x, grid=grid, metric=wrapped(metrics.roc_auc))
    assert "Compiling" not in caplog.text
    assert_close(own, study(fit, x, grid=grid), 1e-4)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_fit_that_changes_the_frame_and_the_mask_takes_held_out_levels(make):
    def fit(x, labels, *, weights, where):
        assert type(x) is type(frame)
        return scorers.fit_logistic(x, labels, weights=weights, where=where & (SCORES < 2))

    frame, kept = make({"a": SCORES, "town": TOWNS}), np.arange(93) != 1
    found = np.asarray(study(fit, frame, where=kept).scores)
    for test in FOLDS:
        train, towns = kept & ~test & (SCORES < 2), np.array(TOWNS)
        levels = sorted(set(towns[train]))
        indicators = 1.0 * (towns[:, None] == levels[1:])
        indicators[~np.isin(towns, levels)] = indicators[train].mean(axis=0)
        matrix = np.column_stack([SCORES, indicators])
        model = scorers.fit_logistic(matrix, LABELS, where=train).model
        assert_close(found[test & kept], np.asarray(model(matrix))[test & kept], 1e-4)


@pytest.mark.parametrize(
    "rows",
    [
        lambda where: {"where": jnp.asarray(where)},
        lambda where: {"where": np.asarray(where)},
        lambda where: {"weights": np.where(where, 1.0, 0.0)},
        None,
    ],
)
def test_a_fold_learns_its_encoder_whatever_the_fit_does_with_the_mask(rows):
    def fit(x, labels, *, weights, where):
        if rows is None:
            return scorers.fit_logistic(x[where], labels[where], l2=30.0, encoder=encoder)
        return scorers.fit_logistic(x, labels, l2=30.0, encoder=encoder, **rows(where))

    frame = pd.DataFrame({"a": SCORES + 20 * FOLDS[0]})
    encoder = jaxclf.Encoder(frame, scale=True)
    found, train = np.asarray(study(fit, frame).scores), ~FOLDS[0]
    scaled = ((frame - frame[train].mean()) / frame[train].std(ddof=0)).to_numpy()
    model = scorers.fit_logistic(scaled[train], LABELS[train], l2=30.0).model
    assert_close(found[~train], model(scaled[~train]), 1e-4)


def test_a_fit_that_names_an_encoder_gets_a_frame():
    def fit(x, labels, *, encoder=None, **rows):
        given.append(x)
        return scorers.fit_knn(x, labels, k=3, encoder=encoder, **rows)

    frame, given = pd.DataFrame(CELLS), []
    assert_close(study(fit, frame), study(partial(scorers.fit_knn, k=3), frame))
    assert [type(each) for each in given] == [pd.DataFrame] * 3


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_column_that_the_fit_changes_in_place_is_read_again(dtype):
    def towns(where):
        return np.where(SCORES[where].mean() < SCORES + X[:, 1], "Ely", "Rye")

    def fit(x, labels, *, weights, where):
        x.loc[:, "town"] = towns(where)
        fitted = scorers.fit_logistic(x, labels, where=where)
        return dataclasses.replace(fitted, model=lambda _: fitted.model(x))

    found = study(fit, pd.DataFrame({"town": towns(LABELS)}, dtype=dtype)).scores
    for test in FOLDS:
        x = 1.0 * (towns(~test) == "Rye")
        expected = scorers.fit_logistic(x[~test], LABELS[~test]).model(x[test])
        assert_close(np.asarray(found)[test], expected, 1e-4)


def test_a_weightless_row_of_a_frame_gets_its_own_score():
    towns, weights = ["Ely", "Rye", *TOWNS[2:]], np.arange(93) % 4
    frame = pd.DataFrame({"a": SCORES, "town": towns})
    matrix = np.column_stack([SCORES, frame.town == "Rye"])
    expected = study(scorers.fit_logistic, matrix, weights=weights)
    assert_close(study(scorers.fit_logistic, frame, weights=weights), expected, 1e-4)


@pytest.mark.parametrize("cell", [np.nan, 1e300])
def test_a_masked_row_of_a_frame_may_hold_anything(cell):
    kept, fit = np.arange(93) > 0, partial(scorers.fit_knn, k=3)
    found = study(fit, pd.DataFrame({"a": np.where(kept, SCORES, cell)}), where=kept)
    assert_close(found.metrics, study(fit, X[:, :1], where=kept).metrics)


def test_a_failure_is_explained_with_the_levels_of_the_study():
    frame = pd.DataFrame({"a": SCORES, "town": TOWNS}).fillna("Ely")
    folds = np.array([np.arange(93) == 0])
    with pytest.warns(jaxclf.ConvergenceWarning, match="A metric is NaN"):
        study(scorers.fit_logistic, frame, folds=folds)


def test_a_frame_may_have_unread_dates_and_weightless_rows():
    frame, weights = pd.DataFrame(X), np.arange(93) % 4
    expected = study(scorers.fit_logistic, X, weights=weights)
    assert_close(study(wrapped(scorers.fit_logistic), frame, weights=weights), expected, 1e-5)
    fit = partial(scorers.fit_logistic, encoder=jaxclf.Encoder(frame))
    frame.insert(0, "day", pd.Timestamp("2020-01-01"))
    assert_close(study(fit, frame, weights=weights).metrics, expected.metrics)


@pytest.mark.parametrize("hold", [np.array, pd.DataFrame])
@pytest.mark.parametrize("read", [lambda x: x, jnp.asarray, jnp.nan_to_num])
def test_a_fit_may_be_written_with_jax_numpy(hold, read):
    def fit(x, labels, *, weights, where):
        weights *= 2
        shares = jnp.where((labels > 0) & where, weights, 0) / 100
        coef = shares @ read(x).at[:, 2].set(0)
        return as_fit(scorers.Linear(coef=coef, intercept=0.0))

    found = np.asarray(study(fit, hold(X), weights=np.ones(93)).scores)
    for test in FOLDS:
        assert_close(found[test], X[test, :2] @ X[LABELS & ~test, :2].sum(axis=0) / 50, 1e-5)


@pytest.mark.ci
def test_a_jitted_fit_is_compiled_once(caplog):
    @jax.jit
    def fit(x, labels, *, rate, weights, where):
        pull = jnp.where((labels > 0) & where, rate, 0) @ x
        coef = jax.lax.fori_loop(0, 2, lambda _, coef: coef + pull, 0 * pull)
        return as_fit(scorers.Linear(coef=coef, intercept=0.0))

    with jax.log_compiles():
        study(fit, X, grid={"rate": [1.0, 2.0]})
        assert caplog.text.count("Compiling jit(fit)") == 1
        caplog.clear()
        found = np.asarray(study(fit, X, grid={"rate": [0.5, 3.0]}).scores)
    assert "Compiling" not in caplog.text
    assert_close(found[0, FOLDS[0]], X[FOLDS[0]] @ X[LABELS & ~FOLDS[0]].sum(axis=0), 1e-4)


def test_an_offset_is_added_if_bound_and_otherwise_left_to_the_model():
    def own(*data, **rows):
        fitted = fit(*data, offset=X[:, 1], **rows)
        return dataclasses.replace(fitted, model=lambda x: fitted.model(x) + np.asarray(x)[:, 1])

    fit = wrapped(scorers.fit_logistic)
    expected = study(partial(scorers.fit_logistic, offset=X[:, 1]), X)
    assert_close(study(partial(fit, offset=X[:, 1]), X), expected, 1e-5)
    assert_close(study(own, X), expected, 1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"weights": np.arange(93) % 3}, {"baseline": X[:, 1]}, {"scores": X.T}]
)
def test_a_wrapped_metric_compiles_nothing_and_agrees(options, caplog):
    with jax.log_compiles():
        own = interval(wrapped(metrics.roc_auc), **options)
    assert "Compiling" not in caplog.text
    assert_close(own, interval(metrics.roc_auc, **options))


@pytest.mark.parametrize("disguise", [lambda f: f, functools.wraps(metrics.roc_auc)])
@pytest.mark.parametrize("total", [lambda w: w.sum(), lambda w: w[:93].sum(axis=0)])
def test_a_metric_of_one_vector_of_weights_is_never_given_a_stack(disguise, total):
    @disguise
    def recall(scores, labels, weights):
        return (weights * labels * (scores > 0)).sum(axis=-1) / total(weights * labels)

    options = {"stratified": True, "method": "percentile"}
    counts = interval(partial(metrics.confusion, threshold=0.0), **options)
    found, ill = interval(recall, **options), float(LABELS.sum())
    assert_close([found.low, found.high], [counts.low.tp / ill, counts.high.tp / ill])


def test_a_metric_that_declares_the_conventions_gets_stacks():
    @jaxclf.keeps_conventions
    def auc(scores, labels, weights):
        shapes.append(weights.shape)
        return metrics.roc_auc(scores, labels, weights=weights)

    shapes = []
    assert_close(interval(auc), interval(metrics.roc_auc))
    assert (30, 93) in shapes


def in_place(scores, labels, weights):
    weights *= np.float32(np.arange(len(labels)) > 0)
    return metrics.roc_auc(scores, labels, weights=weights)


def indexed(scores, labels, weights):
    return metrics.roc_auc(scores.at[0].set(0), labels, weights=weights.at[0].set(0))


@pytest.mark.ci
@pytest.mark.parametrize("metric", [in_place, indexed])
def test_a_metric_may_be_written_for_jax_arrays(metric):
    def plain(scores, labels, weights):
        return metrics.roc_auc(scores, labels, weights=weights * (np.arange(len(labels)) > 0))

    scores = np.float32(SCORES)
    assert_close(interval(metric, scores=scores), interval(plain, scores=scores), 1e-5)


@pytest.mark.ci
def test_a_resample_that_makes_a_metrics_input_invalid_is_undefined():
    def balanced(scores, labels, weights):
        ill = labels.astype(weights.dtype)
        shares = ill / (weights * ill).sum() + (1 - ill) / (weights * (1 - ill)).sum()
        return metrics.roc_auc(scores, labels, weights=weights * shares)

    options = {"labels": np.arange(93) < 2}
    expected = interval(metrics.roc_auc, **options)
    assert expected.undefined > 0
    assert_close(interval(balanced, **options), expected, 1e-5)


@pytest.mark.ci
def test_a_loss_is_padded_only_if_it_declares_the_conventions():
    def by_count(scores, labels, weights=1.0):
        rows.append(len(scores))
        return jnp.mean(weights * jax.nn.softplus(scores * (1 - 2 * labels)))

    def lookalike(scores, labels, *, axis=-1, weights=1.0, where=None):
        return by_count(scores, labels, weights)

    @jaxclf.keeps_conventions
    def declared(scores, labels, *, axis=-1, weights=None, where=None):
        rows.append(len(scores))
        return losses.logistic_loss(scores, labels, axis=axis, weights=weights, where=where)

    @functools.wraps(losses.logistic_loss)
    def disguised(*data, **options):
        return by_count(*data, **options)

    model = scorers.fit_logistic(X, LABELS).model
    for loss, size in (by_count, 93), (lookalike, 93), (disguised, 93), (declared, 128):
        rows = []
        run = training.train(KEY, model, X, LABELS, loss=loss, optimizer=optax.sgd(0.1), steps=1)
        assert {each for each in rows if each >= 93} == {size}  # The calibration may probe a few.
        assert_close(run.losses[0], np.logaddexp(0, model(X) * (1 - 2.0 * LABELS)).mean())


@pytest.mark.ci
@pytest.mark.parametrize("loss", [losses.hinge_loss, wrapped(losses.logistic_loss)])
def test_a_hard_loss_refuses_soft_labels_late_in_a_stream(loss):
    model, batches = scorers.fit_logistic(X, LABELS).model, [(X, 1.0 * LABELS), (X, 0.9 * LABELS)]
    with pytest.raises(ValueError, match=r"batch 1 .*soft=True"):
        training.train_stream(KEY, model, batches, loss=loss, optimizer=optax.sgd(0.1))


def test_a_model_gets_its_other_faces_from_its_scores():
    class Shifted(jaxclf.Faces):
        calibration = "a field of its own"

        def __call__(self, x):
            return x[:, 0] - 1

    model, chances = Shifted(), 1 / (1 + np.exp(1 - SCORES))
    assert_close(model.predict_proba(X), chances)
    assert_close(model.predict(X), SCORES > 1)
    assert_close(model.predict(X, probability_threshold=0.2), chances > 0.2)
    assert_close(model.predict(X, score_threshold=-1.0), SCORES > 0)
    with pytest.raises(TypeError, match="__call__"):
        jaxclf.Faces()


def test_a_cost_of_the_wrong_form_is_shown_the_right_one():
    with pytest.raises(ValueError, match=r"`lambda counts: counts\.error`"):
        decisions.best_threshold(SCORES, LABELS, cost=lambda fp, fn: fp + fn)


def test_only_a_function_can_declare_the_conventions():
    with pytest.raises(ValueError, match="must be a loss or a metric"):
        jaxclf.keeps_conventions("auc")
