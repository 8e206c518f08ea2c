from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.tree_util import Partial
from scipy import stats

from jaxclf import ConvergenceWarning, losses, metrics
from jaxclf._core.loop import Cursor, _loop, _progress
from jaxclf.scorers import Linear, fit_logistic, init_mlp
from jaxclf.training import train
from tests.support import assert_close

KEY, ADAM = jax.random.key(0), optax.adam(0.01)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)).astype(np.float32)
LABELS = X[:, 0] * X[:, 1] + RNG.normal(size=300) / 4 > 0.3
MLP = init_mlp(KEY, inputs=4, hidden=(16,))
LINEAR = Linear(coef=jnp.zeros(4), intercept=jnp.zeros(()))
run = partial(train, loss=losses.logistic_loss, optimizer=ADAM, steps=100, batch_size=32)


def times_drawn(labels, **options):
    """Each row has a parameter of its own, which rises by 1 whenever the row is in a batch."""
    model, rows = Partial(lambda tally, row: tally[row], jnp.zeros(len(labels))), len(labels)
    options |= {"loss": lambda scores, _: -scores.sum(), "optimizer": optax.sgd(1.0)}
    return train(KEY, model, np.arange(rows), labels, **options).model.args[0]


def test_full_batch_steps_equal_a_loop_by_hand():
    weights = np.arange(300, dtype=np.float32) % 3

    @jax.jit
    def step(model, state):
        loss, gradient = jax.value_and_grad(
            lambda m: losses.auc_loss(m(X), LABELS, weights=weights)
        )(model)
        with jax.numpy_dtype_promotion("standard"):
            updates, state = ADAM.update(gradient, state)
        return optax.apply_updates(model, updates), state, loss

    model, state, history = MLP, ADAM.init(MLP), []
    for _ in range(5):
        model, state, loss = step(model, state)
        history.append(loss)
    result = run(
        KEY, MLP, X, LABELS, loss=losses.auc_loss, steps=5, batch_size=None, weights=weights
    )
    assert_close(
        (result.model(X) - result.model.biases[-1], result.losses),
        (model(X) - model.biases[-1], np.array(history)),
        1e-5,
    )


def test_an_optimiser_with_a_line_search_reaches_the_logistic_optimum():
    result = run(KEY, LINEAR, X, LABELS, optimizer=optax.lbfgs(), steps=15, batch_size=None)
    found, best = result.model, fit_logistic(X, LABELS, l2=0).model
    assert_close(*((m.coef, m.intercept, m.predict_proba(X)) for m in (found, best)), 1e-3)


def test_an_mlp_learns_what_no_line_can():
    result = run(KEY, MLP, pd.DataFrame(X.astype(float)), pd.Series(LABELS), steps=1500)
    assert metrics.roc_auc(result.model(X), LABELS) > 0.95
    assert result.steps == 1500
    assert not result.diverged
    assert np.isfinite(result.losses).all()


def test_each_epoch_draws_each_kept_row_once():
    where = np.arange(300) % 10 > 0
    drawn = times_drawn(LABELS, steps=18, batch_size=45, where=where)
    np.testing.assert_array_equal(drawn, 3 * where)


def test_a_chosen_share_of_each_batch_is_positive():
    labels = np.arange(300) < 4
    drawn = times_drawn(labels, steps=37, batch_size=32, positive_share=0.25)
    np.testing.assert_array_equal(drawn, np.where(labels, 74, 3))


@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_shuffles_are_uniform_and_independent(count):
    slots = jnp.arange(2000 * count)
    epochs = np.asarray(jax.jit(Cursor.first(KEY).draw)(count, slots, 0)[0]).reshape(-1, count)
    assert (np.sort(epochs) == np.arange(count)).all()
    if count > 2:
        for draws in epochs[:, 0], (epochs[1:, 0] - epochs[:-1, 0]) % count:
            assert stats.chisquare(np.bincount(draws, minlength=count)).pvalue > 1e-3
        assert stats.chisquare(np.bincount(np.diff(epochs).ravel() % count)[1:]).pvalue > 1e-3


def test_masking_equals_deleting():
    where = np.arange(300) % 3 > 0
    for batch_size in 32, None:
        holed = np.where(where[:, None], X, np.nan)
        masked = run(KEY, MLP, holed, LABELS, where=where, batch_size=batch_size, steps=20)
        deleted = run(KEY, MLP, X[where], LABELS[where], batch_size=batch_size, steps=20)
        assert_close(masked.model, deleted.model, 1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"positive_share": 0.5, "validation": (X, LABELS), "patience": 99}]
)
def test_two_resumed_runs_equal_one(options):
    whole = run(KEY, MLP, X, LABELS, steps=1000, **options)
    first = run(KEY, MLP, X, LABELS, steps=500, **options)
    second = run(KEY, first.model, X, LABELS, steps=500, state=first.state, **options)
    chex.assert_trees_all_equal((second.model, second.state), (whole.model, whole.state))
    np.testing.assert_array_equal(np.append(first.losses, second.losses), whole.losses)


def test_it_compiles_once_whatever_the_length():
    loss = chex.assert_max_traces(losses.logistic_loss, n=1)
    x, labels = np.resize(X, (10_000, 4)), np.resize(LABELS, 10_000)
    first = run(KEY, MLP, x, labels, loss=loss, batch_size=256, steps=90)
    compiled = _loop._many.__wrapped__._cache_size()
    run(KEY, MLP, x, labels, loss=loss, batch_size=256, steps=1100, state=first.state)
    assert _loop._many.__wrapped__._cache_size() == compiled


@pytest.mark.ci
def test_jit_and_vmap_over_seeds_and_learning_rates():
    def trial(key, rate):
        return run(key, MLP, X, LABELS, optimizer=optax.sgd(rate), steps=30)

    keys, rates = jax.random.split(KEY), jnp.array([0.1, 0.01])
    expected = jax.tree.map(lambda *parts: np.stack(parts), *map(trial, keys, rates))
    assert_close(jax.jit(jax.vmap(trial))(keys, rates), expected, 1e-5)
    assert_close(jax.vmap(partial(trial, keys[0]))(rates).losses[0], expected.losses[0], 1e-5)


def test_early_stopping_returns_the_best_model(traced):
    held_out = X[60:], LABELS[60:]
    options = {"validation": held_out, "validate_every": 10, "patience": 3, "steps": 2000}
    stopping = partial(run, KEY, MLP, X[:60], LABELS[:60], **options)
    result = (jax.jit(stopping) if traced else stopping)()
    curve = np.asarray(result.history["validation_loss"])
    assert result.steps == np.nanargmin(curve) + 31 < 2000
    assert np.isfinite(curve).sum() * 10 == np.isfinite(result.losses).sum() == result.steps
    assert_close(losses.logistic_loss(result.model(held_out[0]), held_out[1]), np.nanmin(curve))
    assert not result.diverged


def test_divergence_is_reported_and_the_last_good_model_kept():
    loss = partial(losses.auc_loss, surrogate="square")
    diverging = partial(run, KEY, MLP, X, LABELS, loss=loss, optimizer=optax.sgd(10.0))
    with pytest.warns(ConvergenceWarning, match="diverged after step"):
        eager = diverging()
    for result in eager, jax.jit(diverging)():
        assert result.diverged
        assert np.isnan(result.losses[-1])
        assert np.isfinite(result.model(X)).all()


def test_traced_bad_input_gives_nan():
    result = jax.jit(partial(run, KEY, MLP, X))(np.where(np.arange(300) == 9, 2, LABELS))
    assert result.diverged
    assert np.isnan(result.losses).all()
    assert np.isnan(result.model.weights[0]).all()


def test_only_long_runs_show_progress(monkeypatch, capsys):
    run(KEY, MLP, X, LABELS, steps=3)
    assert not capsys.readouterr().err
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    run(KEY, MLP, X, LABELS, progress=False)
    assert not capsys.readouterr().err
    run(KEY, MLP, X, LABELS)
    assert "train:" in capsys.readouterr().err


@pytest.mark.ci
def test_convolutions_stay_out_of_compiled_loops():
    def network(kernel, images):
        return jax.lax.conv(images, kernel, (1, 1), "VALID").mean(axis=(1, 2, 3))

    model = Partial(network, jnp.ones((1, 1, 2, 2)))
    training = partial(run, KEY, model, X.reshape(-1, 1, 2, 2), LABELS, steps=20)
    compiled = _loop._many.__wrapped__._cache_size()
    assert_close(training(), jax.jit(training)(), 1e-5)
    assert _loop._many.__wrapped__._cache_size() == compiled or jax.default_backend() != "cpu"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": lambda x: x[:, 0]}, "is a function. Wrap"),
        ({"model": {"w": jnp.ones(4)}}, "must be callable"),
        ({"model": init_mlp(KEY, inputs=4, outputs=1)}, "one score for each row"),
        ({"x": np.where(X > 3, np.nan, X)}, "`x` holds nan in row"),
        ({"loss": optax.sigmoid_binary_cross_entropy}, "one mean"),
        ({"loss": "hinge"}, "losses.hinge_loss"),
        ({"optimizer": optax.adam}, r"optax.adam\(1e-3\)"),
        ({"steps": 2.5}, "whole number"),
        ({"batch_size": 0}, "whole number"),
        ({"positive_share": 1.0}, "between 0 and 1"),
        ({"positive_share": 0.5, "where": LABELS}, "one class"),
        ({"patience": 3}, "needs `validation"),
        ({"validation": (X, LABELS[1:])}, "In `validation`"),
        ({"state": MLP}, "`state` must be"),
    ],
)
def test_bad_input_gets_a_clear_error(change, message):
    with pytest.raises(ValueError, match=message):
        run(KEY, **{"model": MLP, "x": X, "labels": LABELS} | change)


def test_a_state_from_another_run_is_refused():
    state = run(KEY, MLP, X, LABELS, steps=0).state
    with pytest.raises(ValueError, match="another `model` or optimiser"):
        run(KEY, LINEAR, X, LABELS, state=state)
    with pytest.raises(ValueError, match="another `model` or optimiser"):
        run(KEY, MLP, X, LABELS, state=state, optimizer=optax.sgd(0.1))


@pytest.mark.ci
def test_x64_is_honoured():
    with jax.enable_x64(True):
        model = init_mlp(KEY, inputs=4)
        options = {"validation": (X, LABELS), "patience": 2, "positive_share": 0.5}
        result = run(KEY, model, X.astype(float), LABELS, **options)
    assert result.losses.dtype == result.model.weights[0].dtype == np.float64
    assert result.losses[-1] < result.losses[0]


def test_batches_draw_rows_in_proportion_to_their_weights():
    weights = np.array([19, 1, 0, 1, 1, 2.5, 0.5])
    drawn = times_drawn(np.arange(7) < 1, weights=weights, batch_size=1, steps=5000)
    np.testing.assert_allclose(drawn, 200 * weights, atol=30)
    assert drawn[2] == 0


def test_wide_integers_and_accumulated_gradients():
    x, options = np.arange(300) * 50_000_000, {"optimizer": optax.MultiSteps(ADAM, 2)}
    model = Partial(lambda slope, x: slope * (x / 7.5e9 - 1), jnp.zeros(()))
    assert run(KEY, model, x, x > 7.5e9, **options).model.args[0] > 0.3


def test_runs_that_could_only_mislead_are_refused():
    with pytest.raises(ValueError, match="better when higher"):
        run(
            KEY, MLP, X, LABELS, validation=(X, LABELS), validation_loss=metrics.roc_auc, patience=3
        )
    with pytest.raises(ValueError, match=r"In `validation`: .* one class"):
        run(KEY, MLP, X, LABELS, validation=(X[LABELS], LABELS[LABELS]))
