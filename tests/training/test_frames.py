"""Training reads frames by name, and so does the model that it gives."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.tree_util import Partial

import jaxclf
from jaxclf.scorers import Linear, init_mlp
from jaxclf.training import Network, train, train_stream
from tests.support import assert_close, ci
from tests.training.networks import KEY, LABELS, OPTIONS, X, assert_same

FRAME = pd.DataFrame(X, columns=list("abcd"))
TURNED = FRAME[list("dabc")]
MLP = init_mlp(KEY, inputs=4, hidden=())
LINE = Linear(coef=jnp.zeros(4), intercept=jnp.zeros(()))
run = partial(train, KEY, labels=LABELS, steps=4, validate_every=1, **OPTIONS)
stream = partial(train_stream, KEY, validate_every=1, **OPTIONS)


@pytest.mark.parametrize("model", [MLP, ci(LINE)])
def test_validation_and_the_trained_model_read_by_name(model, tmp_path):
    result = run(model, FRAME, validation=(TURNED, LABELS))
    expected = run(model, X, validation=(X, LABELS))
    assert_close(result.history, expected.history)
    jaxclf.save(tmp_path / "model", result.model)
    trained = jaxclf.load(tmp_path / "model")
    for x in TURNED.assign(extra="text"), pl.DataFrame(TURNED.to_dict("list")), X:
        assert_close(trained.predict_proba(x), expected.model.predict_proba(X), 1e-5)
    assert_close(trained(TURNED.iloc[3]), expected.model(X[3]), 1e-5)
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        trained(FRAME.rename(columns={"a": "z"}))
    with pytest.raises(ValueError, match=r"In `validation`.*lacks the column 'a'"):
        run(model, FRAME, validation=(FRAME.rename(columns={"a": "z"}), LABELS))


def test_going_on_keeps_the_first_order(tmp_path):
    first = run(MLP, FRAME)
    jaxclf.save(tmp_path / "run", first)
    state = jaxclf.load(tmp_path / "run", like=run(MLP, X, steps=0)).state
    assert_close(run(MLP, TURNED, state=state).model, run(MLP, X, steps=8).model, 1e-5)
    assert_close(run(MLP, TURNED, state=state).model(TURNED), run(MLP, X, steps=8).model(X), 1e-5)


@pytest.mark.parametrize("model", [Partial(lambda coef, x: x @ coef, jnp.zeros(4)), ci(MLP)])
def test_a_stream_goes_by_the_names_of_its_first_frame(model):
    result = stream(model, [(FRAME, LABELS), (TURNED, LABELS)], validation=(TURNED, LABELS))
    expected = stream(model, [(X, LABELS)] * 2, validation=(X, LABELS))
    assert_close((result.history, result.model), (expected.history, expected.model))


@pytest.mark.ci
def test_a_network_reads_each_frame_of_a_pytree_in_its_own_dtype(tmp_path):
    def apply(params, state, x, **_):
        return x["numbers"] @ params[0] + params[1][x["ids"][:, 0]], state

    network = Network(apply=apply, params=(jnp.zeros(4), jnp.zeros(2)))
    ids = pd.DataFrame({"own": 1 * LABELS, "other": 0})
    jaxclf.save(tmp_path / "model", run(network, {"numbers": FRAME, "ids": ids}).model)
    model = jaxclf.load(tmp_path / "model", like=network)
    turned = {"numbers": TURNED, "ids": ids[["other", "own"]]}
    assert_same(model(turned), model({"numbers": X, "ids": ids.to_numpy()}))


def test_many_labels_in_another_order_are_refused():
    labels, model = FRAME[["a", "b"]] > 5, Partial(lambda coef, x: x @ coef, np.zeros((4, 2)))
    with pytest.raises(ValueError, match=r"in the order \['a', 'b'\]"):
        run(model, X, labels=labels, validation=(X, labels[["b", "a"]]))
    with pytest.raises(ValueError, match="same columns in another order"):
        run(model, X, labels=labels, where=labels[["b", "a"]] | True)


def test_rows_whose_index_is_in_another_order_are_refused():
    x, labels = FRAME[::-1], pd.Series(LABELS)
    for call in (
        lambda: run(MLP, {"table": x}, labels=labels),
        lambda: run(MLP, FRAME, validation=(x, labels)),
        lambda: stream(MLP, [{"x": x, "labels": labels}]),
        lambda: LINE(x, offset=FRAME["a"]),
    ):
        with pytest.raises(ValueError, match="same index in another order"):
            call()
