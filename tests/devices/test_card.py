"""What differs on a GPU. It runs on a real one, or on the one that `card.py` emulates."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxclf import decisions, losses, metrics, scorers, training
from jaxclf._core.backend import HostLimit, _engines, choose_engine, ratio
from jaxclf.training import _scoring, _stream
from tests import test_battery, test_engines
from tests.devices.jobs import make_rows
from tests.support import assert_close, scored, use_engine

KEY = jax.random.key(0)
AWKWARD = 41
"""41 * (1 / 41) is not 1 in float32."""


@pytest.fixture(autouse=True)
def as_users_have_it():
    with use_engine("numpy"):
        yield


@pytest.fixture
def large(monkeypatch):
    """Arrays of over 8 numbers count as too large to fetch."""
    monkeypatch.setattr(_engines, "_QUICK_TO_FETCH", 8)


def test_a_ratio_is_rounded_rightly_where_division_is_not():
    part, whole = np.float32(np.triu_indices(1001))[:, 1:]
    plain, mended = jax.jit(lambda a, b: (a / b, ratio(a, b)))(part, whole)
    assert np.any(plain != part / whole)
    np.testing.assert_array_equal(mended, part / whole)


def test_a_constraint_at_a_rate_is_met_by_that_rate():
    def threshold(scores, labels, least):
        cost = lambda c: jnp.where(c.tpr >= least, c.fp + c.tp, np.inf)  # noqa: E731
        return decisions.best_threshold(scores, labels, cost=cost)

    scores, find = np.arange(300, dtype=np.float32), jax.jit(threshold)
    for positives, least in (AWKWARD, 1), (2 * AWKWARD, 0.5), (5 * AWKWARD, 0.8):
        assert (scores > find(scores, scores >= 300 - positives, least)).sum() == round(
            least * positives
        )


@pytest.mark.parametrize(
    "fit",
    [
        partial(scorers.fit_knn, k=2 * AWKWARD),
        partial(scorers.fit_tree, max_depth=1),
        decisions.fit_isotonic,
    ],
    ids=["knn", "tree", "isotonic"],
)
def test_a_tied_share_is_a_half_and_a_pure_one_is_1(fit):
    x = np.repeat(np.float32([0, 1]), 2 * AWKWARD)
    with use_engine("xla"):
        model = fit(x, np.arange(len(x)) >= AWKWARD).model
        np.testing.assert_array_equal(model.predict_proba(np.float32([0, 1])), [0.5, 1])


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("name", sorted(test_battery.METRICS))
def test_host_scores_keep_their_digits_beside_rows_on_the_card(name):
    scores, *rows = scored(ties=False)
    scores = 0.45 + 1e-10 * (scores.astype(float) - 0.5)

    def measure(labels, weights, where):
        return test_battery.METRICS[name](scores, labels, weights=weights, where=where)

    found, expected = map(jax.tree.leaves, (measure(*jax.device_put(rows)), measure(*rows)))
    np.testing.assert_equal(found, expected)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    "fit",
    [
        scorers.fit_logistic,
        partial(scorers.fit_tree, max_depth=2),
        partial(scorers.fit_knn, k=3),
        decisions.fit_platt,
        decisions.fit_isotonic,
    ],
)
def test_host_features_keep_their_digits_beside_rows_on_the_card(fit):
    scores, labels, _, where = scored(ties=False)
    x = 1e4 + 1e-4 * scores.astype(float)
    found, expected = (
        jax.device_get(fit(x, put(labels), where=put(where)).model)
        for put in (jax.device_put, np.asarray)
    )
    np.testing.assert_equal(*map(jax.tree.leaves, (found, expected)))


@pytest.mark.parametrize(
    "name", sorted(test_engines.CALLS.keys() - {*test_engines.COMPILE_AUTODIFF, "fit_boosting"})
)
def test_small_work_and_the_use_of_its_results_compile_nothing(name, caplog):
    with jax.log_compiles():
        repr(test_engines.CALLS[name](make_rows(391)))
    assert re.findall(r"Compiling (\S+)", caplog.text) == []


def test_judging_a_small_fit_of_rows_on_the_card_compiles_nothing(caplog):
    x, labels = jax.device_put(make_rows(377)[:2])
    with jax.log_compiles():
        model = scorers.fit_logistic(x, labels).model
        cut = decisions.best_threshold(model(x), labels, cost=lambda c: c.error)
        results = cut, model.predict(x, score_threshold=cut), metrics.roc_auc(model(x), labels)
    assert "Compiling" not in caplog.text
    assert all(isinstance(each, jax.Array) for each in results)


def test_the_card_gets_large_host_tables_and_its_own_large_arrays():
    def choice(share, *inputs):
        return choose_engine(share * HostLimit.LINEAR, HostLimit.LINEAR, *inputs)

    assert choice(0.1, KEY, np.zeros(2**21)) is np
    assert choice(0.5, np.zeros(3)) is jnp
    assert choice(0.1, jax.device_put(np.zeros(2**21, bool))) is jnp


TRAINING = {"loss": losses.logistic_loss, "optimizer": optax.sgd(0.1)}
LINE = scorers.Linear(coef=np.zeros(3, np.float32), intercept=np.float32(0))


def spy(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or function(*a, **k))
    return calls


def test_a_validation_is_one_call(monkeypatch):
    (x, labels), calls = make_rows(200_000)[:2], spy(monkeypatch, _scoring, "_score_all")
    options = TRAINING | {"validation": (x, labels), "validate_every": 1}
    run = training.train_stream(KEY, LINE, [(x[::5000], labels[::5000])] * 2, **options)
    assert len(calls) == 2
    margins = (2.0 * labels - 1) * np.asarray(run.model(x))
    assert_close(np.asarray(run.history["validation_loss"])[-1], np.logaddexp(0, -margins).mean())


def test_batches_on_the_card_are_checked_there_and_train_as_the_hosts_do(monkeypatch):
    rows = make_rows(200)
    x, labels, where = rows.x.reshape(40, 5, 3).T, rows.labels.reshape(40, 5).T, rows.where[::5]
    batches = [{"x": x[:, i].T, "labels": labels[i], "where": where} for i in range(5)]
    batches[3]["where"] = where & False
    expected = training.train_stream(KEY, LINE, batches, **TRAINING)
    calls = spy(monkeypatch, _stream._Stream, "_from_anywhere")
    found = training.train_stream(KEY, LINE, jax.device_put(batches), **TRAINING)
    assert len(calls) == 2  # The first, and the empty one.
    assert_close(found.model, expected.model)
    batches[2]["x"] = batches[2]["x"] + np.inf
    with pytest.raises(ValueError, match=r"In batch 2 of `batches`: `x` holds inf in row 10"):
        training.train_stream(KEY, LINE, jax.device_put(batches), **TRAINING)
