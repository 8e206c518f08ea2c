import gc
import itertools
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import jaxclf
from jaxclf import losses, metrics
from jaxclf._core.loop import _loop
from jaxclf.training import train, train_stream
from tests.support import assert_close, ci
from tests.training.networks import KEY, LABELS, OPTIONS, X, assert_same, batches_of, nnx_net

LINE = Partial(lambda coef, x: x @ coef, jnp.zeros(4))
SIZES = [32, 7, 32, 1, 50, 33, 31, 64, 32, 2]
run = partial(train_stream, KEY, **OPTIONS)


@pytest.mark.parametrize(
    "loss",
    [
        losses.logistic_loss,
        ci(losses.auc_loss),
        lambda s, y: ((s - y) ** 2).mean(),
        ci(losses.average_precision_loss),
        ci(lambda s, y, **unused: ((s - y) ** 2).mean()),
    ],
)
def test_padded_batches_equal_a_loop_by_hand(loss):
    batches, coef, expected = batches_of([8, 3, 8, 20]), np.zeros(4, np.float32), []
    for x, labels in batches:
        value, slopes = jax.value_and_grad(loss)(x @ coef, labels.astype(np.float32))
        coef = coef - 0.01 * x.T @ np.asarray(slopes)
        expected.append(value)
    result = run(LINE, iter(batches), loss=loss, optimizer=optax.sgd(0.01))
    assert_close((result.model.args[0], result.losses), (coef, np.array(expected)), 1e-5)


def test_a_mask_leaves_rows_in_the_groups_that_the_loss_has_bound():
    model, kept = Partial(LINE.func, jnp.ones(4)), np.arange(32) >= 3
    loss = partial(losses.auc_loss, groups=np.arange(32) // 8)
    result = run(model, [(X[:32], LABELS[:32], None, kept)], loss=loss)
    assert_close(result.losses[0], loss(model(X[:32]), LABELS[:32], where=kept), 1e-5)


def test_weights_that_the_loss_has_bound_count_or_are_refused():
    model, batch = Partial(LINE.func, jnp.ones(4)), (X[:32], LABELS[:32])
    loss = partial(losses.logistic_loss, weights=np.arange(32.0))
    assert_close(run(model, [batch], loss=loss).losses[0], loss(model(X[:32]), LABELS[:32]), 1e-5)
    with pytest.raises(ValueError, match="`loss` has `weights` bound"):
        run(model, [(*batch, None, np.arange(32) >= 3)], loss=loss)


def test_many_sizes_compile_few_times():
    seen = set()
    model = Partial(lambda coef, x: (seen.add(len(x)), x @ coef)[1], jnp.zeros(4))
    assert run(model, batches_of([40, *range(1, 129)])).steps == 129
    assert seen == {40, 64, 128}


@pytest.mark.ci
@pytest.mark.usefixtures("lenient")
def test_padding_and_masks_leave_batch_statistics_unbiased():
    x = np.vstack([X[:8], np.full((3, 4), np.nan, np.float32)])
    batches = [(X[:32], LABELS[:32]), (x, LABELS[:11], None, np.arange(11) < 8)]
    expected = 0.09 * X[:32].mean(axis=0) + 0.1 * X[:8].mean(axis=0)
    assert_close(run(nnx_net(), batches).model.norm.mean[...], expected, 1e-5)


@pytest.mark.ci
@pytest.mark.usefixtures("lenient")
def test_a_saved_stream_resumes_exactly(tmp_path):
    options = {"validation": (X, LABELS), "validate_every": 2, "patience": 9}
    again = partial(run, nnx_net(), augment=lambda key, x: x + jax.random.normal(key), **options)
    batches = iter(batches_of(SIZES))
    jaxclf.save(tmp_path / "run", again(batches, steps=3))
    loaded = jaxclf.load(tmp_path / "run", like=again([], steps=0))
    resumed, whole = again(batches, state=loaded.state), again(batches_of(SIZES))
    assert_same((resumed.model, resumed.state), (whole.model, whole.state))
    np.testing.assert_array_equal(np.append(loaded.losses, resumed.losses), whole.losses)


def test_a_state_passes_between_the_two_ways_to_train():
    first = train(KEY, LINE, X, LABELS, steps=2, **OPTIONS)
    second = run(LINE, [(X, LABELS)] * 2, state=first.state)
    third = train(KEY, LINE, X, LABELS, steps=2, state=second.state, **OPTIONS)
    assert_close(third.model.args, train(KEY, LINE, X, LABELS, steps=6, **OPTIONS).model.args, 1e-5)


def test_batches_with_one_class_or_no_rows_do_no_harm():
    good, options = batches_of([32, 32]), {"loss": losses.auc_loss, "optimizer": optax.sgd(0.01)}
    poor = [(X[:32], np.ones(32)), (X[:0], LABELS[:0]), (X[:32], LABELS[:32], np.zeros(32))]
    result = run(LINE, [good[0], *poor, good[1]], **options)
    assert (result.steps, result.diverged) == (5, False)
    assert_same(result.model, run(LINE, good, **options).model)


def test_a_batch_is_neither_kept_nor_read_after_the_next_is_asked_for():
    alive = weakref.WeakValueDictionary()

    def reusing():
        buffer = np.empty((32, 4), np.float32)
        for number, (x, labels) in enumerate(batches_of([32] * 40)):
            assert len(alive) <= 2
            buffer[:], alive[number] = x, (labels := labels.copy())
            yield {"x": buffer, "labels": labels}
            buffer[:] = np.nan

    assert_same(run(LINE, reusing()).model, run(LINE, batches_of([32] * 40)).model)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError, OSError),
        (SystemExit, SystemExit),
        (KeyboardInterrupt, jaxclf.Interrupted),
        (None, ValueError),
    ],
)
def test_the_run_so_far_is_kept(fault, raised):
    def failing():
        yield from batches_of(SIZES[:7])
        if fault:
            raise fault
        yield X[:4], [0, 1, 2, 0]

    with pytest.raises(raised, match=None if fault else "In batch 7 .* holds 2") as caught:
        run(LINE, failing())
    assert_same(caught.value.result, run(LINE, batches_of(SIZES[:7])))


@pytest.mark.parametrize("fault", [OSError, SystemExit, KeyboardInterrupt])
def test_a_stream_that_fails_at_once_gives_the_run_that_it_started_from(fault):
    class Failing:
        def __iter__(self):
            raise fault

    first = run(LINE, batches_of([32]))
    with pytest.raises(fault) as caught:
        run(LINE, Failing(), state=first.state)
    assert_same((caught.value.result.model, caught.value.result.state), (first.model, first.state))


def test_ctrl_c_just_after_a_step_has_taken_its_buffers_loses_nothing(monkeypatch):
    step, calls = _loop._one, itertools.count()

    def interrupted(*arguments):
        result = step(*arguments)
        if next(calls) == 5:
            raise KeyboardInterrupt
        return result

    expected = run(LINE, batches_of([32] * 5))
    monkeypatch.setattr(_loop, "_one", interrupted)
    with pytest.raises(jaxclf.Interrupted) as caught:
        run(LINE, batches_of([32] * 9))
    assert_same(caught.value.result, expected)


def test_what_a_caller_or_a_hook_holds_is_never_overwritten():
    first, seen = run(LINE, batches_of([32])), []
    options = {"callback": lambda so_far: seen.append(so_far), "validate_every": 3}
    run(first.model, batches_of([32] * 9)[1:], state=first.state, **options)
    for held, steps in zip([first, *seen], [1, 3, 6, 9], strict=True):
        assert_same(held.state, run(LINE, batches_of([32] * steps)).state)


def test_a_stream_holds_two_states():
    def count():
        return sum(array.shape == (4,) for array in jax.live_arrays())

    def batches():
        for batch in batches_of([32] * 8):
            counts.append(count())
            yield batch

    gc.collect()
    before, counts = count(), []
    state = run(LINE, batches()).state
    assert max(counts) - before == 2 * sum(a.shape == (4,) for a in jax.tree.leaves(state))


def test_stopping_takes_no_spare_batch():
    counter, named = itertools.count(), {"auc": metrics.roc_auc}
    endless = ((X[:32], ~LABELS[:32]) for _ in counter)
    result = run(LINE, endless, validation=(X, LABELS), metrics=named, validate_every=3, patience=2)
    assert result.steps == len(result.history["auc"]) == next(counter) == 9
    assert run(LINE, endless, validate_every=3, callback=lambda _: True).steps == 3
    assert next(counter) == 13


def test_a_stream_that_diverges_stops():
    options = {"loss": lambda s, y: ((s - y) ** 2).mean(), "optimizer": optax.sgd(10.0)}
    with pytest.warns(jaxclf.ConvergenceWarning, match="train_stream diverged"):
        result = run(LINE, itertools.repeat((X, LABELS)), **options)
    assert np.isfinite(result.model(X)).all()


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (X, "an iterable of"),
        (batches_of, "an iterable of"),
        (iter(()), "gave none"),
        ((X, LABELS), r"In batch 0 .* must be `\(x, labels\)`"),
        ([{"image": X, "label": LABELS}], "found the keys"),
        ([(X, LABELS[1:])], "`labels` must have shape"),
    ],
)
def test_bad_batches_get_a_clear_error(batches, message):
    with pytest.raises(ValueError, match=message):
        run(LINE, batches)


def test_a_stream_cannot_be_traced():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda: run(LINE, batches_of([8])))()
