from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from jax.tree_util import Partial

import jaxclf
from jaxclf import losses, metrics
from jaxclf.training import Network, train
from tests.support import assert_close, quick
from tests.training.networks import (
    ADAM,
    KEY,
    LABELS,
    MODELS,
    OPTIONS,
    EquinoxNet,
    LinenNet,
    X,
    arrays,
    assert_same,
)

pytestmark = pytest.mark.usefixtures("lenient")
run = partial(train, KEY, x=X, labels=LABELS, steps=60, batch_size=32, **OPTIONS)


@pytest.mark.parametrize("library", quick(MODELS, "linen", "equinox"))
def test_it_learns_infers_and_leaves_the_users_model_alone(library):
    model = MODELS[library]()
    before, structure = arrays(model), jax.tree.structure(model)
    result = run(model, validation=(X, LABELS), validate_every=60, metrics={"auc": metrics.roc_auc})
    scores = result.model(X)
    assert_close(result.history["auc"][-1], metrics.roc_auc(scores, LABELS))
    assert result.history["auc"][-1] > 0.95
    assert_close(result.model(X[:3]), scores[:3], 1e-5)
    assert_close(result.history["validation_loss"][-1], losses.logistic_loss(scores, LABELS), 1e-5)
    assert jax.tree.structure(model) == structure
    np.testing.assert_equal(arrays(model), before)


@pytest.mark.ci
@pytest.mark.parametrize("library", MODELS)
def test_a_saved_run_resumes_exactly(library, tmp_path):
    options = {"validation": (X, LABELS), "validate_every": 20, "patience": 9}
    again = partial(run, MODELS[library](), **options)
    jaxclf.save(tmp_path / "run", again(steps=25))
    for like in again(steps=0), jax.eval_shape(again):
        loaded = jaxclf.load(tmp_path / "run", like=like)
        resumed, whole = run(loaded.model, state=loaded.state, steps=35, **options), again()
        assert_same((resumed.model, resumed.state), (whole.model, whole.state))


@pytest.mark.ci
@pytest.mark.parametrize("library", MODELS)
def test_dropout_gets_a_new_key_at_each_step(library):
    still = {"optimizer": optax.set_to_zero(), "batch_size": None, "steps": 8}
    assert len(np.unique(run(MODELS[library](), **still).losses)) == 8


def test_the_trained_equinox_model_can_be_taken_out():
    model = eqx.nn.MLP(4, 1, 8, 1, key=KEY)
    network = run(Network.from_equinox(model), steps=3).model
    assert_close(jax.vmap(eqx.combine(network.params, model))(X)[:, 0], network(X))


@pytest.mark.ci
def test_frozen_batch_statistics_may_stay_in_a_partial():
    model = Partial(lambda v, x: LinenNet().apply(v, x)[:, 0], LinenNet().init(KEY, X))
    mask = jax.tree.map_with_path(lambda path, _: "batch_stats" in str(path), model)
    optimizer = optax.chain(ADAM, optax.masked(optax.set_to_zero(), lambda _: mask))
    assert run(model, optimizer=optimizer, steps=2).steps == 2


ALWAYS_DROPS = linen.Sequential([linen.Dropout(0.5, deterministic=False), linen.Dense(1)])
ALWAYS_NORMS = linen.Sequential([linen.BatchNorm(use_running_average=False), linen.Dense(1)])
REFUSED = {
    "Pass a `Network` itself": lambda: Partial(lambda m, x: m(x), MODELS["linen"]()),
    "no float parameters": lambda: Partial(lambda x: x[:, 0]),
    "from_linen": LinenNet,
    "from_equinox": lambda: eqx.nn.make_with_state(EquinoxNet)()[0],
    "make_with_state": lambda: Network.from_equinox(EquinoxNet()),
    "holds batch statistics": lambda: Partial(LinenNet().apply, LinenNet().init(KEY, X)),
    "`model` failed": lambda: Partial(ALWAYS_DROPS.apply, ALWAYS_DROPS.init(KEY, X)),
    "as it infers": lambda: Network.from_linen(ALWAYS_DROPS, ALWAYS_DROPS.init(KEY, X)),
    "cannot be told its mode": lambda: Network.from_linen(ALWAYS_NORMS, ALWAYS_NORMS.init(KEY, X)),
    'the key "params"': lambda: Network.from_linen(LinenNet(), LinenNet().init(KEY, X)["params"]),
    r"\(scores, state\)": lambda: Network(apply=lambda p, s, x, **_: x @ p, params=jnp.ones(4)),
    "a state like": lambda: Network(apply=lambda p, s, x, **_: (x @ p, x), params=jnp.ones(4)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_trained_rightly_is_refused(message):
    with pytest.raises(ValueError, match=message):
        run(REFUSED[message](), steps=1)


class Sowing(LinenNet):
    @linen.compact
    def __call__(self, x, train=False):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.9)(x)
        self.sow("intermediates", "x", x)
        self.sow("losses", "size", jnp.mean(x**2))
        self.sow("features", "last", x, reduce_fn=lambda _, new: new)
        return linen.Dense(1)(x)


@pytest.mark.ci
def test_a_linen_module_may_sow():
    network = Network.from_linen(Sowing(), Sowing().init(KEY, X[:1]))
    trained = run(network, steps=300, validation=(X, LABELS)).model
    assert metrics.roc_auc(trained(X), LABELS) > 0.95
    assert_close(trained.state["batch_stats"]["BatchNorm_0"]["mean"], X.mean(axis=0), 0.1)
