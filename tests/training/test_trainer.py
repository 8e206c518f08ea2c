"""A loop of one's own, side data for the loss, and what any model or metric may ask for."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.tree_util import Partial

import jaxclf
from jaxclf import losses, metrics
from jaxclf.scorers import Linear, init_mlp
from jaxclf.training import train, train_stream, trainer
from tests.support import assert_close, ci, use_engine
from tests.training.networks import KEY, LABELS, MODELS, OPTIONS, X, batches_of

LINE = Partial(lambda coef, x: x @ coef, jnp.zeros(4))
ROWS, SGD = np.arange(256), optax.sgd(0.01)
TEACHER = X @ np.float32([0.2, -0.2, 0.1, -0.1])
run = partial(train, KEY, x=X, labels=LABELS, steps=6, **OPTIONS)


def distil(scores, labels, *, teacher, weights=None):
    return jnp.average((scores - teacher) ** 2, weights=weights)


def noisy(key, x):
    return x + jax.random.normal(key, x.shape)


def test_a_scan_over_step_gives_what_train_gives():
    own, weights = trainer(**OPTIONS), ROWS % 3.0
    step = partial(own.step, x=X, labels=LABELS, weights=weights)
    state, infos = jax.lax.scan(lambda state, _: step(state), own.init(KEY, LINE), length=6)
    expected = run(LINE, weights=weights)
    assert_close(
        (state, state.model, infos.loss), (expected.state, expected.model, expected.losses)
    )
    assert not infos.diverged.any()
    assert_close(step(expected.state)[0], run(LINE, weights=weights, state=state, steps=1).state)


@pytest.mark.ci
@pytest.mark.usefixtures("lenient")
@pytest.mark.parametrize("library", ["linen", "nnx"])
def test_a_scan_over_batches_gives_what_a_stream_gives(library):
    model, options, kept = MODELS[library](), OPTIONS | {"augment": noisy}, np.arange(32) % 5 > 0
    batches = [(np.where(kept[:, None], x, np.nan), y, None, kept) for x, y in batches_of([32] * 4)]
    own, stacked = trainer(**options), jax.tree.map(lambda *parts: np.stack(parts), *batches)
    state, infos = jax.lax.scan(
        lambda state, batch: own.step(state, *batch[:2], where=batch[3]),
        own.init(KEY, model),
        stacked,
    )
    expected = train_stream(KEY, model, batches, **options)
    assert type(state.model) is type(model)
    assert_close((state.model(X), infos.loss), (expected.model(X), expected.losses), 1e-4)


@pytest.mark.ci
def test_steps_on_the_batches_that_train_draws_give_its_result():
    def reveal(scores, labels, *, row):
        jax.debug.callback(drawn.append, row, ordered=True)
        return losses.logistic_loss(scores, labels)

    drawn, own = [], trainer(**OPTIONS)
    expected = run(LINE, loss=reveal, per_row={"row": ROWS}, batch_size=100, positive_share=0.3)
    state = own.init(KEY, LINE)
    for rows in drawn:
        state, _ = own.step(state, X[rows], LABELS[rows])
    assert_close(state.model, expected.model)


def test_a_step_refuses_bad_input_or_gives_nan():
    own = trainer(**OPTIONS)
    state, labels = own.init(KEY, LINE), np.where(ROWS == 9, 2, LABELS)
    with pytest.raises(ValueError, match="`labels` holds 2 in row 9"):
        own.step(state, X, labels)
    with pytest.raises(ValueError, match="come from `trainer`"):
        own.step(LINE, X, LABELS)
    with pytest.raises(ValueError, match=r"`augment\(key, x\)`"):
        trainer(**OPTIONS, augment=lambda x: x)
    state, info = jax.jit(own.step)(state, X, labels)
    assert info.diverged
    assert np.isnan([info.loss, *state.model.args[0]]).all()


@pytest.mark.ci
def test_a_step_reads_frames_by_name_and_its_state_saves(tmp_path):
    own, frame = trainer(**OPTIONS), pd.DataFrame(X, columns=list("abcd"))
    first = own.init(KEY, init_mlp(KEY, inputs=4, hidden=()))
    jaxclf.save(tmp_path / "state", own.step(first, frame, LABELS)[0])
    state, _ = own.step(jaxclf.load(tmp_path / "state", like=first), frame[list("dabc")], LABELS)
    expected, _ = own.step(own.step(first, X, LABELS)[0], X, LABELS)
    assert_close(state.model(frame[list("badc")]), expected.model(X), 1e-5)


@pytest.mark.parametrize("batch_size", [ci(None), 32])
def test_side_data_stays_with_its_rows(batch_size):
    kept, teacher = ROWS % 7 > 0, Partial(LINE.func, jnp.array([0.2, -0.2, 0.1, -0.1]))
    options = {"per_row": {"teacher": np.where(kept, TEACHER, np.nan)}, "where": kept}
    options["validation"] = {
        "x": X[:9],
        "labels": ROWS[:9] < 4,
        "per_row": {"teacher": TEACHER[:9]},
    }
    options |= {"metrics": {"auc": metrics.roc_auc}, "validate_every": 1}
    result = run(teacher, loss=distil, optimizer=SGD, batch_size=batch_size, **options)
    assert_close(
        np.stack([result.losses, result.history["validation_loss"]]), np.zeros((2, 6)), 1e-8
    )


@pytest.mark.ci
def test_groups_of_any_kind_reach_a_grouped_loss():
    ids, model = ROWS % 5, Partial(LINE.func, jnp.array([1.0, 0, 0, 0]))
    options = {"loss": losses.auc_loss, "optimizer": optax.set_to_zero(), "steps": 1}
    expected = losses.auc_loss(X[:, 0], LABELS, groups=ids)
    assert abs(expected - losses.auc_loss(X[:, 0], LABELS)) > 1e-4
    for groups in ids, pd.Series(ids).map("clinic {}".format), 2**40 + ids, 1e9 + ids:
        result = run(model, per_row={"groups": groups}, batch_size=256, **options)
        assert_close(result.losses[0], expected)
    batch = {"x": X, "labels": LABELS, "per_row": {"groups": ids}}
    options |= {"validation": batch, "validate_every": 1, "steps": 2}
    short = jax.tree.map(lambda array: array[:50], batch)
    result = train_stream(
        KEY, model, [batch, short], metrics={"in": metrics.grouped_auc}, **options
    )
    assert_close(result.losses[1], losses.auc_loss(X[:50, 0], LABELS[:50], groups=ids[:50]))
    assert_close(result.history["in"][0], metrics.grouped_auc(X[:, 0], LABELS, groups=ids))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"per_row": TEACHER}, "must name each array"),
        ({"per_row": {"teacher": TEACHER[1:]}}, "a row for each of 256"),
        ({"per_row": {"teacher": 2**40 + ROWS}}, "past 2"),
        ({"per_row": {"weights": -ROWS}}, "not negative"),
        ({"per_row": {"teacher": TEACHER}, "loss": losses.hinge_loss}, "given `teacher=`"),
        ({"per_row": None}, "teacher"),
        ({"loss": partial(distil, teacher=0.0)}, "`teacher` bound"),
        ({"validation": (X, LABELS)}, "but `validation` has none"),
        ({"per_row": {"teacher": pd.Series(TEACHER)[::-1]}, "labels": pd.Series(LABELS)}, "index"),
    ],
)
def test_bad_side_data_gets_a_clear_error(change, message):
    with pytest.raises(ValueError, match=message):
        run(LINE, **{"loss": distil, "per_row": {"teacher": TEACHER}} | change)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OwnLine(jaxclf.Faces):
    coef: jax.Array
    intercept: jax.Array
    calibration: object = None
    encoder: object = None

    def __call__(self, x):
        x = self.encoder(x) if hasattr(x, "columns") else x
        return jnp.asarray(x) @ self.coef + self.intercept


@jax.tree_util.register_dataclass
class Mirrored(OwnLine):
    def __call__(self, x):
        return -super().__call__(x)


def test_two_classes_with_the_same_fields_share_no_program():
    own, mirrored = (run(kind(jnp.zeros(4), 0.0)).model for kind in (OwnLine, Mirrored))
    assert type(mirrored) is Mirrored
    assert_close(mirrored.coef, -own.coef)


@pytest.mark.ci
def test_no_class_is_taken_for_another_with_the_same_fields():
    """JAX's caches confuse a given pair of them only by chance, so it takes many."""
    own, called = trainer(loss=lambda scores, _: scores.sum(), optimizer=optax.adam(0.1)), []

    def call(model, x):
        called.append(type(model))
        return x @ model.coef

    for _ in range(60):
        kind = type("Twin", (OwnLine,), {"__call__": call})
        model = jax.tree_util.register_dataclass(kind)(jnp.zeros(4), 0.0)
        state, _ = jax.eval_shape(lambda m=model: own.step(own.init(KEY, m), X, LABELS))
        assert called[-1] is kind
        assert type(state.learner.network) is type(state.learner.optimizer_state[0].mu) is kind


@pytest.mark.ci
@use_engine("numpy")
def test_a_model_of_ones_own_gets_all_that_a_built_in_one_does(caplog):
    frame, zeros = pd.DataFrame(X, columns=list("abcd")), {"coef": jnp.zeros(4), "intercept": 0.0}
    own, expected = (
        run(kind(**zeros), x=frame, loss=losses.hinge_loss) for kind in (OwnLine, Linear)
    )
    assert_close(
        own.model.predict_proba(frame[list("dabc")]), expected.model.predict_proba(X), 1e-4
    )
    with jax.log_compiles():
        run(OwnLine(**zeros), x=X[:200], labels=LABELS[:200], loss=losses.hinge_loss)
    assert "Compiling jit(_many)" not in caplog.text


@pytest.mark.parametrize(
    "metric",
    [
        lambda scores, labels: metrics.average_precision(scores, labels),
        lambda scores, labels: ((scores > 0) == (labels > 0)).mean(),
        lambda probabilities, labels: 1 - metrics.brier_score(probabilities, labels),
    ],
)
def test_any_metric_that_is_better_when_higher_is_refused_for_stopping(metric, traced):
    stopping = partial(run, LINE, validation=(X, LABELS), validation_loss=metric, patience=2)
    with pytest.raises(ValueError, match="better when higher"):
        (jax.jit(stopping) if traced else stopping)()


@pytest.mark.ci
def test_runs_under_vmap_stop_once_all_have_stopped():
    def counted(scores, labels):
        jax.debug.callback(lambda: calls.append(1))
        return losses.logistic_loss(scores, labels)

    def trial(rate):
        options = {"validation": (X, ~LABELS), "validation_loss": metrics.pairwise_disagreement}
        options |= {"validate_every": 10, "patience": 2, "steps": 6400, "loss": counted}
        return run(LINE, optimizer=optax.sgd(rate), **options)

    calls, rates = [], jnp.array([[1e-3, 1e-2]])
    results = jax.block_until_ready(jax.jit(jax.vmap(jax.vmap(trial)))(rates))
    assert results.steps.max() <= len(calls) < results.steps.max() + 64
    found, alone = jax.tree.map(lambda leaf: leaf[0, 1], results), trial(1e-2)
    assert_close(found.state, alone.state, 1e-5)
    np.testing.assert_allclose(found.losses, alone.losses, 1e-5)
