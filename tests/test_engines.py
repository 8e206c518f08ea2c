"""NumPy and XLA give the same results, types, warnings and errors, and NumPy compiles nothing."""

import dataclasses
import io
import re
import warnings
from functools import partial

import chex
import jax
import numpy as np
import optax
import pytest
from scipy.sparse import csr_array

import jaxclf
from jaxclf import decisions, factorisation, losses, metrics, scorers, training, uncertainty
from jaxclf._core.backend import HostLimit, aligned_zeros, choose_engine
from tests import test_battery
from tests.devices.jobs import JOBS, SHAPE, make_rows
from tests.support import assert_close, quick, use_engine

KEY, SGD = jax.random.key(0), optax.sgd(0.1)
ITEMS = factorisation.ItemResponse(
    discrimination=np.linspace(0.5, 2, 5), difficulty=np.linspace(-1, 1, 5), ability=np.zeros(7)
)
FACTORS = factorisation.LowRank(
    row_factors=np.eye(7, 2),
    column_factors=np.sin(np.arange(10.0) ** 2).reshape(5, 2),
    row_biases=np.zeros(7),
    column_biases=np.zeros(5),
)


def fitted(fit, *inputs, change=lambda x: x, **options):
    def call(d):
        given = [change(getattr(d, name)) for name in inputs]
        result = fit(*given, d.labels, **(d.kept | options))
        model = result.model
        return result, model(*given), model.predict_proba(*given), model.predict(*given)

    return call


def with_gaps(x):
    return np.where(np.arange(x.size).reshape(x.shape) % 7 == 0, np.nan, x)


def ensemble(fit):
    """Without its arrays, which only an untraced fit can trim."""

    def call(d):
        result, *outputs = fitted(partial(fit, KEY), "x", trees=3, change=with_gaps)(d)
        return dataclasses.replace(result, model=None), outputs

    return call


def neighbours(d):
    model = scorers.fit_knn(d.x, d.labels, k=4, vote="distance", **d.kept).model
    return model.neighbours(d.x[:50] + 0.1), model.leave_one_out()


def train(d, **options):
    start = scorers.init_mlp(KEY, inputs=3, hidden=(5,))
    options = {"loss": losses.logistic_loss, "optimizer": SGD, "steps": 5} | d.kept | options
    return training.train(KEY, start, d.x, d.labels, **options)


def cross_validate(d):
    folds = training.stratified_folds(KEY, d.labels, folds=2)
    options = {"folds": folds, "grid": {"l2": [1.0, 9.0]}, "metric": metrics.log_loss}
    return training.cross_validate(scorers.fit_logistic, d.x, d.labels, **options, **d.kept)


def report(d, **options):
    options |= {"scale": "probabilities", "resamples": 30, "file": io.StringIO()}
    return jaxclf.report(d.scores, d.labels, where=d.where, **options)


def of_cells(function):
    return lambda d: function(ITEMS, d.students, d.items, d.labels, count=7, **d.kept)


LOW_RANK = partial(factorisation.fit_low_rank, KEY, shape=SHAPE, rank=1)
ITEM_RESPONSE = partial(factorisation.fit_item_response, shape=SHAPE)
CALLS = {
    "fit_logistic": fitted(scorers.fit_logistic, "x", standard_errors=True),
    "fit_logistic L1": fitted(scorers.fit_logistic, "x", l1=9.0, l2=0.0),
    "fit_logistic sparse": fitted(scorers.fit_logistic, "x", change=csr_array),
    "logistic_path": lambda d: scorers.logistic_path(d.x, d.labels, count=3, **d.kept),
    "fit_linear": fitted(scorers.fit_linear, "x", loss=losses.focal_loss),
    "fit_tree": fitted(scorers.fit_tree, "x", max_depth=5, bins=16, change=with_gaps),
    "fit_boosting": ensemble(scorers.fit_boosting),
    "fit_forest": ensemble(scorers.fit_forest),
    "fit_knn": fitted(scorers.fit_knn, "x", k=3, metric="cosine"),
    "fit_knn neighbours": neighbours,
    "init_mlp": lambda d: scorers.init_mlp(KEY, inputs=3, hidden=4, activation="gelu")(d.x),
    "fit_platt": fitted(decisions.fit_platt, "scores"),
    "fit_isotonic": fitted(decisions.fit_isotonic, "scores"),
    "fit_low_rank": fitted(LOW_RANK, "students", "items", l2=0.5),
    "fit_item_response": fitted(ITEM_RESPONSE, "students", "items", standard_errors=True),
    "fit_item_response 3PL": fitted(ITEM_RESPONSE, "students", "items", guessing="fit"),
    "similar_columns": lambda d: factorisation.similar_columns(FACTORS, d.items, k=2),
    **{
        half.__name__: lambda d, half=half: half(FACTORS, d.students, d.items, d.labels, **d.kept)
        for half in (factorisation.update_rows, factorisation.update_columns)
    },
    "fold_in": of_cells(factorisation.fold_in),
    "standardised_scores": of_cells(factorisation.standardised_scores),
    "recommend": lambda d: factorisation.recommend(ITEMS, k=4, seen=(d.students, d.items % 2)),
    "stratified_folds": lambda d: training.stratified_folds(
        KEY, d.labels, repeats=2, groups=np.arange(len(d.x)) // 3, where=d.where
    ),
    "cross_validate": cross_validate,
    "train": train,
    "train in batches": partial(train, batch_size=8, positive_share=0.5),
    "bootstrap": lambda d: uncertainty.bootstrap(
        KEY, metrics.roc_auc, d.x.T, d.labels, resamples=30, groups=d.items, **d.kept
    ),
    "roc_band": lambda d: uncertainty.roc_band(KEY, d.scores, d.labels, points=4, resamples=30),
    "report": report,
    "report, weighted": lambda d: report(d, weights=6 * d.weights),
}
ONE_OF_EACH_FAMILY = [
    *("fit_logistic", "fit_logistic L1", "fit_logistic sparse", "fit_linear", "fit_tree"),
    *("fit_knn neighbours", "init_mlp", "fit_platt", "fit_isotonic", "fit_low_rank"),
    *("fit_item_response", "fold_in", "recommend", "stratified_folds", "cross_validate"),
    *("train in batches", "bootstrap"),
]
NEVER_TRACED = "report", "report, weighted"
COMPILE_AUTODIFF = {"fit_linear", "train", "train in batches"}
FAILURES = {
    "a gap": ("fit_logistic", lambda d: d._replace(x=with_gaps(d.x))),
    "a vast column": ("fit_logistic", lambda d: d._replace(x=d.x * np.float32(1e33))),
    "one class": ("fit_logistic", lambda d: d._replace(labels=d.labels | True)),
    "one class of cells": ("fit_low_rank", lambda d: d._replace(labels=d.labels | True)),
    "a gap in a study": ("cross_validate", lambda d: d._replace(x=with_gaps(d.x))),
    "a study of one class": ("cross_validate", lambda d: d._replace(labels=d.labels | True)),
    "a gap among neighbours": ("fit_knn", lambda d: d._replace(x=with_gaps(d.x))),
}


def on_both(call, rows):
    for name in "numpy", "xla":
        with use_engine(name), warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result, error = call(rows), None
            except ValueError as raised:
                result, error = None, str(raised)
        yield result, error, [(each.category, str(each.message)) for each in caught]


@pytest.mark.parametrize("name", quick(CALLS, *ONE_OF_EACH_FAMILY))
def test_results_and_their_types_agree(name):
    (ours, *complaints), (theirs, *their_complaints) = on_both(CALLS[name], make_rows(400))
    assert complaints == their_complaints == [None, []]
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    pairs = zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True)
    for (path, a), b in pairs:
        place = jax.tree_util.keystr(path)
        assert type(a) is type(b), place
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape), place
        if not place.endswith(".steps"):  # Rounding may add a step.
            np.testing.assert_allclose(a * 1.0, b * 1.0, rtol=2e-4, atol=2e-4, err_msg=place)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - {*ONE_OF_EACH_FAMILY, *NEVER_TRACED}))
def test_the_other_variants_trace_to_the_shapes_and_dtypes_of_numpy(name):
    call = partial(CALLS[name], make_rows(400))
    with use_engine("numpy"):
        expected = jax.device_put(call())  # A metric of host data gives float64.
    chex.assert_trees_all_equal_shapes_and_dtypes(jax.eval_shape(call), expected)


@pytest.mark.parametrize("case", FAILURES)
def test_warnings_and_errors_agree(case):
    name, spoil = FAILURES[case]
    (_, *ours), (_, *theirs) = on_both(CALLS[name], spoil(make_rows(400)))
    assert ours == theirs
    assert any(ours)


@pytest.mark.parametrize("name", CALLS)
def test_a_new_row_count_compiles_nothing_and_spares_the_input(name, caplog):
    rows = make_rows(391)
    with use_engine("numpy"):
        if name in COMPILE_AUTODIFF:
            CALLS[name](make_rows(400))
        with jax.log_compiles():
            repr(CALLS[name](rows))
    # A loss may hold an array for the rows, so boosting cannot pad them.
    the_loss = ["jit(_mean)", "jit(_derivatives)"] if name == "fit_boosting" else []
    assert re.findall(r"Compiling (\S+)", caplog.text) in ([], the_loss)
    np.testing.assert_equal(rows, make_rows(391))


def test_cheap_full_batches_share_a_program_over_a_doubling(caplog):
    def first_loss(count):
        x, labels = rows.x[-count:], rows.labels[-count:]
        run = training.train(KEY, model, x, labels, loss=losses.hinge_loss, optimizer=SGD, steps=1)
        margins = (2.0 * labels - 1) * np.asarray(model(x))
        assert_close(np.asarray(run.losses)[0], np.maximum(1 - margins, 0).mean(), 1e-5)

    rows = make_rows(512)
    with use_engine("numpy"):
        model = scorers.fit_logistic(rows.x, rows.labels).model
        first_loss(257)
        with jax.log_compiles():
            first_loss(512)
    assert "Compiling" not in caplog.text


def test_judging_a_models_scores_compiles_nothing(caplog):
    rows = make_rows(377)
    scores = jax.device_put(rows.scores)
    with jax.log_compiles():
        cut = decisions.best_threshold(scores, rows.labels, cost=lambda c: c.balanced_error)
        counts = metrics.confusion(scores, rows.labels, threshold=cut)
        curve = metrics.confusion_curve(scores, rows.labels).confusion
        results = cut, (counts + counts).f1, counts.profit(tp=3), curve.tpr, curve.net_benefit(0.2)
        results += (decisions.shift_prior(scores, source=0.5, target=0.1),)
        results += JOBS["guaranteed_threshold"](rows._replace(scores=scores))
        results += JOBS["group_thresholds"](rows._replace(scores=scores))[1:]
        results += (decisions.estimate_prior(scores, source=0.5),)
    assert "Compiling" not in caplog.text
    assert all(isinstance(each, jax.Array) for each in results)


def test_every_function_with_two_engines_is_here_or_in_the_battery():
    covered = {
        name.split()[0] for name in CALLS | test_battery.FUNCTIONS | test_battery.OF_OTHER_FORMS
    }
    by_where_the_data_lie = {"shift_prior", "delong_covariance", "precision_at_k", "ndcg_at_k"}
    by_where_the_data_lie |= {"recall_at_k", "compare"}
    gans = {"train_gan", "two_sample_test", "copying_test"}
    networks = {"fit_network", "init_embedding"}  # Their own tests compare the engines.
    assert {name.split()[0] for name in JOBS} - covered == by_where_the_data_lie | gans | networks


@pytest.mark.ci
@pytest.mark.parametrize("name", ["fit_logistic", "fit_tree", "fit_knn"])
def test_a_model_from_numpy_works_under_transformations_and_saves(name, tmp_path):
    rows = make_rows(400)
    with use_engine("numpy"):
        fit, scores, *_ = CALLS[name](rows)
    jaxclf.save(tmp_path / "fit", fit)
    model, x = jaxclf.load(tmp_path / "fit").model, np.nan_to_num(rows.x[1:3])

    @jax.jit
    def transformed(model, x):
        return jax.vmap(model)(x), jax.grad(lambda x: model(x).sum())(x)

    mapped, gradient = transformed(model, x)
    np.testing.assert_allclose(mapped, scores[1:3] if name != "fit_tree" else model(x), atol=1e-5)
    np.testing.assert_allclose(gradient, np.broadcast_to(getattr(model, "coef", 0), x.shape))


def test_numpy_gets_only_small_concrete_work():
    def choice(work, x):
        return choose_engine(work, HostLimit.LINEAR, x).__name__

    x, seen = jax.numpy.zeros(3), []
    with use_engine("numpy"):
        assert choice(1e6, x) == choice(1e6, np.zeros(3)) == "numpy"
        assert choice(1e9, x) == "jax.numpy"
        jax.vmap(lambda traced: seen.append(choice(1, traced)))(x)
        jax.eval_shape(lambda: seen.append(choice(1, x)))
    assert seen == ["jax.numpy"] * 2


@pytest.mark.ci
def test_a_loss_or_a_metric_may_close_over_a_traced_value():
    rows = make_rows(400)

    def coef(scale):
        def loss(scores, labels):
            return scale * losses.logistic_loss(scores, labels)

        return scorers.fit_linear(rows.x, rows.labels, loss=loss).model.coef

    def study(scale):
        def metric(scores, labels, **kept):
            return scale * metrics.roc_auc(scores, labels, **kept)

        options = {"folds": np.arange(400) % 2 == np.arange(2)[:, None], "metric": metric}
        return training.cross_validate(decisions.fit_isotonic, rows.scores, rows.labels, **options)

    two = np.float32([2])
    expected = scorers.fit_logistic(rows.x, rows.labels, l2=0.5).model.coef
    np.testing.assert_allclose(jax.vmap(coef)(two)[0], expected, atol=1e-3)
    np.testing.assert_allclose(jax.vmap(study)(two).metrics[0], study(2).metrics, rtol=1e-5)


@pytest.mark.parametrize("option", ["weights", "where"])
def test_padding_leaves_rows_that_a_loss_has_bound_alone(option):
    rows = make_rows(400)
    bound = partial(losses.logistic_loss, **{option: rows.kept[option]})
    penalty = 400 / rows.kept[option].sum()
    actual = scorers.fit_linear(rows.x, rows.labels, loss=bound, l2=penalty).model
    expected = scorers.fit_logistic(rows.x, rows.labels, **{option: rows.kept[option]}).model
    assert_close((actual.coef, actual.intercept), expected, 1e-3)
    run = training.train(KEY, expected, rows.x, rows.labels, loss=bound, optimizer=SGD, steps=1)
    assert_close(run.losses[0], bound(expected(rows.x), rows.labels), 1e-5)


def test_a_grid_over_k_needs_no_static_on_either_engine():
    def study(d):
        options = {"folds": np.arange(40) % 2 == np.arange(2)[:, None], "grid": {"k": [1]}}
        return training.cross_validate(scorers.fit_knn, d.x, d.labels, **options).metrics

    (ours, error, _), (theirs, their_error, _) = on_both(study, make_rows(40))
    assert error is their_error is None
    assert_close(ours, theirs)


@pytest.mark.ci
def test_a_bootstrap_takes_a_fit_or_a_single_row():
    rows = make_rows(40)
    fit = uncertainty.bootstrap(KEY, decisions.fit_isotonic, rows.scores, rows.labels, resamples=9)
    assert fit.low.objective < fit.high.objective
    assert_close(
        uncertainty.bootstrap(KEY, metrics.brier_score, [0.3], [1], resamples=9).high, 0.49
    )


def test_a_folded_in_model_owns_its_columns():
    slopes = aligned_zeros((5,), np.float32)
    slopes += 1
    items = factorisation.ItemResponse(discrimination=slopes, difficulty=slopes)
    model = factorisation.fold_in(items, [0], [0], [1], count=1)
    slopes[:] = 0
    assert_close(model.discrimination, np.ones(5))


def test_an_empty_stack_of_models_predicts_nothing():
    tree = scorers.fit_tree([0.0, 1.0], [0, 1], max_depth=1).model
    assert jax.tree.map(lambda leaf: np.asarray(leaf)[None][:0], tree)([0.0, 1.0]).shape == (0, 2)


def test_a_study_that_starts_warm_equals_separate_fits():
    rows, folds = make_rows(400), np.arange(400) % 2 == np.arange(2)[:, None]
    grid = {"fit_intercept": [True, False], "l2": [0.1, 50.0]}
    with use_engine("numpy"):
        study = training.cross_validate(
            scorers.fit_logistic, rows.x, rows.labels, folds=folds, grid=grid
        )
        for i, j, fold in np.ndindex(2, 2, 2):
            options = {"fit_intercept": not i, "l2": grid["l2"][j], "where": ~folds[fold]}
            scores = scorers.fit_logistic(rows.x, rows.labels, **options).model(rows.x)
            assert_close(
                np.asarray(study.scores)[i, j, folds[fold]], np.asarray(scores)[folds[fold]], 1e-3
            )


@pytest.mark.ci
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_each_pass_of_a_neighbour_search_chooses_its_engine(monkeypatch, metric):
    """XLA takes the first pass. The tied queries are of so few kinds that NumPy takes the rest."""
    rng = np.random.default_rng(0)
    x, queries = np.split(rng.standard_normal((2700, 3), np.float32), [2000])
    x[:1000], queries[::7] = 1 + (x[:1000] > 0), 1 + (queries[::7] > 0)
    chosen = []

    def record(*arguments, **options):
        chosen.append(choose_engine(*arguments, **options))
        return chosen[-1]

    with use_engine("numpy"):
        model = scorers.fit_knn(x, x[:, 0] > 0, k=5, metric=metric).model
        expected = model.neighbours(queries)
        monkeypatch.setattr(HostLimit, "NEIGHBOURS", 600 * 2000 * 35)
        monkeypatch.setattr("jaxclf._core.backend._engines._BESIDE_ACCELERATOR", 1)
        monkeypatch.setattr("jaxclf.scorers._neighbours._search.choose_engine", record)
        found = model.neighbours(queries)
    assert chosen == [jax.numpy, np, np]
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_array_equal(found.distances, expected.distances)
    first_copies = [np.flatnonzero((x == query).all(axis=1))[:5] for query in queries[::7]]
    if metric == "euclidean":
        np.testing.assert_array_equal(found.indices[::7], first_copies)


@pytest.mark.parametrize(
    ("fit", "data"),
    [(partial(scorers.fit_tree, max_depth=2), "x"), (decisions.fit_platt, "scores")],
)
def test_weighted_float32_traces_with_x64_on(fit, data):
    rows = make_rows(400)
    x = np.float32(getattr(rows, data))
    with jax.enable_x64(True):
        scores = jax.eval_shape(
            lambda x, w: fit(x, rows.labels, weights=w).model(x), x, np.ones(400)
        )
    assert scores.shape == (400,)


@pytest.mark.parametrize(("work", "on_host"), [(25, 9), (30, 3), (100, 1), (101, 0)])
def test_large_work_that_repeats_is_compiled_once_that_would_have_paid(work, on_host, monkeypatch):
    monkeypatch.setattr("jaxclf._core.backend._engines.has_accelerator", lambda: False)
    with use_engine("numpy"):
        engines = [choose_engine(work, 100, shapes=("a test", work)) for _ in range(9)]
    assert [engine is np for engine in engines] == [call < on_host for call in range(9)]
