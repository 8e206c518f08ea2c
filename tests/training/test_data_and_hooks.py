from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.tree_util import Partial
from sklearn.metrics import log_loss, roc_auc_score

from jaxclf import losses, metrics
from jaxclf.scorers import init_mlp
from jaxclf.training import train
from tests.support import assert_close, ci
from tests.training.networks import KEY, LABELS, OPTIONS, X, assert_same

LINE = Partial(lambda coef, x: x @ coef, jnp.zeros(4))
LINES = Partial(LINE.func, jnp.zeros((4, 3)))
MANY = np.stack([LABELS, X[:, 2] > X[:, 3], X[:, 0] > X[:, 3]], axis=1)
KNOWN = np.random.default_rng(1).random(MANY.shape) < 0.7
SOFT = partial(losses.logistic_loss, soft=True)
run = partial(train, KEY, steps=20, **OPTIONS)


@pytest.mark.parametrize("batch_size", [ci(None), 32])
@pytest.mark.parametrize(
    "split",
    [
        lambda x: (x[:, :1], x[:, 1:]),
        lambda x: {"a": pd.DataFrame(x[:, :1]), "b": [jnp.asarray(x[:, 1:])]},
    ],
)
def test_features_may_be_a_pytree(split, batch_size):
    model = Partial(lambda coef, x: jnp.hstack(jax.tree.leaves(x)) @ coef, jnp.zeros(4))
    options = {"batch_size": batch_size, "where": np.arange(256) > 9, "validate_every": 20}
    parts = run(model, split(X), LABELS, validation=(split(X), LABELS), **options)
    whole = run(LINE, X, LABELS, validation=(X, LABELS), **options)
    assert_close(parts.model.args, whole.model.args, 1e-5)
    assert_close(*(each.history["validation_loss"][-1] for each in (parts, whole)), 1e-5)


def test_a_list_of_rows_is_still_one_array():
    assert_same(run(LINE, list(X), LABELS).model, run(LINE, X, LABELS).model)


@pytest.mark.parametrize("loss", [losses.logistic_loss, ci(losses.auc_loss)])
def test_many_labels_equal_one_run_each(loss, traced):
    weights = np.arange(256, dtype=np.float32) % 3

    def together(labels, where):
        options = {"loss": loss, "optimizer": optax.sgd(0.03), "weights": weights}
        return run(LINES, X, labels, where=where, **options).model.args[0]

    found = (jax.jit(together) if traced else together)(np.where(KNOWN, MANY, np.nan), KNOWN)
    options = {"loss": loss, "optimizer": optax.sgd(0.01), "weights": weights}
    for at in range(3):
        alone = run(LINE, X, MANY[:, at], where=KNOWN[:, at], **options).model.args[0]
        assert_close(found[:, at], alone, 1e-5)


def test_many_labels_in_batches_with_one_that_is_never_known():
    known = KNOWN & [True, True, False]
    labels = pd.DataFrame(MANY).astype("boolean").mask(~known)
    options = {"validation": (X, labels, None, known), "metrics": {"auc": metrics.roc_auc}}
    result = run(LINES, X, labels, where=known, batch_size=32, steps=50, **options)
    scores = np.asarray(result.model(X))
    expected = [roc_auc_score(MANY[k, at], scores[k, at]) for at, k in enumerate(known.T[:2])]
    assert_close(result.history["auc"][-1], np.mean(expected))
    assert min(expected) > 0.95
    assert not scores[:, 2].any()


@pytest.mark.parametrize(
    "loss", [SOFT, ci(lambda s, y: optax.sigmoid_binary_cross_entropy(s, y).mean())]
)
def test_soft_labels_recover_their_teacher(loss):
    teacher = np.float32([0.2, -0.2, 0.1, -0.1])
    options = {"loss": loss, "optimizer": optax.lbfgs(), "steps": 15}
    result = run(LINE, X, jax.nn.sigmoid(X @ teacher), **options)
    assert_close(result.model.args[0], teacher, 1e-3)


def test_augment_sees_training_batches_alone_with_a_new_key_each():
    def augment(key, x):
        return x * jax.random.uniform(key)

    model, options = Partial(LINE.func, jnp.ones(4)), {"optimizer": optax.set_to_zero()}
    result = run(
        model, X, LABELS, augment=augment, validation=(X, LABELS), validate_every=1, **options
    )
    assert len(np.unique(result.losses)) == 20
    assert_close(
        result.history["validation_loss"], np.full(20, losses.logistic_loss(X.sum(1), LABELS)), 1e-5
    )


def test_an_augment_that_mixes_rows_meets_no_padding():
    model, x, labels = init_mlp(KEY, inputs=4, hidden=()), X[:37] + 5, LABELS[:37]
    result = run(model, x, labels, augment=lambda key, x: x - x.mean(axis=0, keepdims=True))
    assert_close(result.losses[0], losses.logistic_loss(model(x - x.mean(axis=0)), labels), 1e-5)


@pytest.mark.parametrize("option", [{"axis": -1}, {"reduce": False}])
def test_padding_hides_no_loss_that_leaves_the_rows_unreduced(option):
    model, labels = init_mlp(KEY, inputs=4, hidden=(), outputs=16), np.eye(10, 16)
    with pytest.raises(ValueError, match=r"one mean, not shape \(10,"):
        run(model, X[:10], labels, loss=partial(losses.logistic_loss, **option))


def test_validation_is_scored_in_batches(traced):
    seen, x, labels = [], np.resize(X, (5001, 4)), np.resize(LABELS, 5001)
    model = Partial(lambda coef, x: (seen.append(len(x)), x @ coef)[1], jnp.zeros(4))
    named = {"auc": metrics.roc_auc, "log": metrics.log_loss}
    training = partial(
        run, model, X, LABELS, validation=(x, labels), metrics=named, validate_every=10
    )
    result = (jax.jit(training) if traced else training)()
    scores = x @ result.model.args[0]
    assert max(seen) <= 1024
    assert np.isfinite(result.history["auc"]).nonzero()[0].tolist() == [9, 19]
    assert_close(result.history["auc"][-1], roc_auc_score(labels, scores))
    assert_close(result.history["log"][-1], log_loss(labels, jax.nn.sigmoid(scores)), 1e-5)


def test_a_callback_sees_the_run_so_far_and_can_stop_it():
    seen = []

    def callback(so_far):
        seen.append(so_far)
        return True if so_far.steps == 12 else 7  # Only True stops it.

    options = {"batch_size": 32, "validation": (X, LABELS), "validate_every": 4}
    stopped = run(LINE, X, LABELS, callback=callback, **options)
    assert [len(each.losses) for each in seen] == [4, 8, 12]
    assert np.isfinite(seen[0].history["validation_loss"][-1])
    assert stopped.steps == np.isfinite(stopped.losses).sum() == 12
    resumed = run(LINE, X, LABELS, state=seen[1].state, steps=12, **options)
    assert_same(resumed.state, run(LINE, X, LABELS, **options).state)


def test_an_error_in_a_callback_keeps_the_run():
    with pytest.raises(ZeroDivisionError) as caught:
        run(LINE, X, LABELS, callback=lambda so_far: 1 / (8 - int(so_far.steps)), validate_every=4)
    assert_same(caught.value.result.state, run(LINE, X, LABELS, steps=8).state)


HELD_OUT = {"validation": (X, LABELS), "validate_every": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": {"a": X, "b": X[1:]}}, r"`x\['b'\]` has shape \(255, 4\)"),
        ({"x": {"a": np.where(X > 12, np.nan, X)}}, r"`x\['a'\]` holds nan"),
        ({"labels": LABELS * 0.9}, "soft=True"),
        ({"labels": LABELS * 0.9, "loss": lambda s, y: losses.auc_loss(s, y)}, "soft=True"),
        ({"labels": LABELS * 1.5, "loss": SOFT}, "holds 1.5"),
        ({"labels": MANY}, "one score for each label"),
        ({"labels": MANY, "where": KNOWN[:, :2]}, "an entry for each label or for each row"),
        ({"labels": np.where(KNOWN, MANY, np.nan)}, "`labels` holds nan"),
        ({"labels": MANY, "positive_share": 0.5, "batch_size": 8}, "one label a row"),
        ({"labels": MANY, "model": LINES, "loss": lambda s, y: losses.auc_loss(s, y)}, "axis=0"),
        ({"augment": lambda key, x: x[:1]}, "must return 256 rows"),
        ({"augment": "flip"}, "must be a function"),
        ({"metrics": {"auc": metrics.roc_auc}}, "needs `validation"),
        ({"metrics": [metrics.roc_auc], **HELD_OUT}, "must name each"),
        ({"metrics": {"loss": metrics.roc_auc}, **HELD_OUT}, "already has the name"),
        ({"metrics": {"curve": metrics.confusion_curve}, **HELD_OUT}, "not a Curve"),
        ({"validation": {"image": X}}, r"the keys \['image'\]"),
        ({"validation": (X[:, :3], LABELS), "model": init_mlp(KEY, inputs=4)}, "as in `x`"),
    ],
)
def test_bad_input_gets_a_clear_error(change, message):
    with pytest.raises(ValueError, match=message):
        run(**{"model": LINE, "x": X, "labels": LABELS} | change)


def test_fixed_groups_are_refused_for_shuffled_batches():
    options = OPTIONS | {"loss": partial(losses.auc_loss, groups=np.arange(len(X)) // 8)}
    with pytest.raises(ValueError, match="fixed `groups`"):
        train(KEY, LINE, X, LABELS, steps=1, batch_size=len(X), **options)
