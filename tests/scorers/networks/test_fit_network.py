from functools import partial

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxclf
from jaxclf import ConvergenceWarning, Reason, losses, metrics, scorers
from jaxclf.scorers._networks._reading import learn_means
from jaxclf.scorers._networks._training import deal
from tests.support import assert_close
from tests.test_interrupts import ctrl_c

KEY = jax.random.key(0)
fit_network = partial(scorers.fit_network, KEY, members=2, hidden=32, rate=0.01)


def table(seed, rows=3000):
    """A frame, its labels, and their true chances."""
    rng = np.random.default_rng(seed)
    size, kind, shop = rng.normal(size=rows), rng.integers(0, 3, rows), rng.integers(0, 50, rows)
    gap = rng.random(rows) < 0.1
    chances = expit(np.where(gap, 2, 2 * abs(size) - 3) + (kind == 1) * size + 2 * (shop % 2) - 1)
    columns = {
        "time": 1.7e9 + np.where(gap, np.nan, size),
        "kind": np.array(["a", "b", "c"])[kind],
        "shop": [f"s{number}x" for number in shop],
        "constant": 1,
    }
    return pd.DataFrame(columns), rng.random(rows) < chances, chances


(FRAME, LABELS, _), (NEW, _, CHANCES) = table(0), table(1)


def error(fit):
    return np.abs(np.asarray(fit.model.predict_proba(NEW)) - CHANCES).mean()


@pytest.fixture(scope="module")
def fit():
    return fit_network(FRAME, LABELS)


def test_it_finds_the_true_chances_in_a_raw_frame(fit):
    assert fit.converged
    assert error(fit) < 0.06
    assert abs(fit.objective - metrics.log_loss(CHANCES, table(1)[1])) < 0.06


def test_a_key_gives_one_model_and_masked_labels_are_not_read(fit):
    chex.assert_trees_all_equal(fit_network(FRAME, LABELS), fit)
    kept = np.arange(3000) % 5 > 0
    one, other = (fit_network(FRAME, y, where=kept) for y in (LABELS, LABELS ^ ~kept))
    chex.assert_trees_all_equal(one, other)


@pytest.mark.filterwarnings("ignore:fit_network does no better")
def test_labels_that_are_noise_get_their_share():
    """A level's share of positives must not give away the labels of held-out rows."""
    labels = np.random.default_rng(0).random(3000) < 0.3
    fit = fit_network(FRAME, labels)
    assert np.abs(np.asarray(fit.model.predict_proba(NEW)) - 0.3).mean() < 0.03
    assert fit.objective > 0.59


def test_unseen_levels_and_gaps_get_chances_among_the_known_ones(fit):
    row = pd.DataFrame(
        {"time": 1.7e9 + 1, "constant": np.nan, "kind": "a", "shop": ["s0x", "new", "s1x"]}
    )
    low, unseen, high = np.asarray(fit.model.predict_proba(row))
    assert low < unseen < high
    assert np.isfinite(fit.model(row.assign(kind=["z", None, "A"]))).all()
    assert fit.model(NEW[:0]).shape == (0,)


def test_it_saves(fit, tmp_path):
    jaxclf.save(tmp_path / "fit", fit)
    loaded = jaxclf.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.model.predict_proba(NEW), fit.model.predict_proba(NEW))


def test_ctrl_c_keeps_the_best_model_so_far(fit):
    with ctrl_c(after=3) as caught:
        fit_network(FRAME, LABELS)
    assert caught.value.result.reason == Reason.INTERRUPTED
    assert caught.value.result.objective >= fit.objective
    assert np.isfinite(caught.value.result.model.predict_proba(NEW)).all()


@pytest.mark.parametrize(
    ("options", "message", "reason"),
    [
        ({"max_steps": 18}, "not settled", Reason.MAX_STEPS),
        ({"max_steps": 180, "rate": 1e-6}, "not settled", Reason.MAX_STEPS),
        ({"rate": 10.0}, "no better", Reason.STALLED),
        ({"rate": 1e30}, "diverged", Reason.DIVERGED),
    ],
)
def test_a_fit_that_fails_says_why(options, message, reason):
    with pytest.warns(ConvergenceWarning, match=message):
        fit = fit_network(FRAME, LABELS, **options)
    assert (fit.converged, fit.reason) == (False, reason)
    assert np.isfinite(fit.model.predict_proba(NEW)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": np.zeros(3000)}, "one class"),
        ({"where": np.arange(3000) < 15}, "16 rows at least"),
        ({"members": 10**9}, "`members`"),
        ({"hidden": (2**14, 2**13)}, r"2\^28"),
        ({"batch_size": 10**9}, "`batch_size`"),
        ({"dropout": 1}, "`dropout`"),
        ({"rate": 0}, "`rate`"),
        ({"loss": metrics.brier_score}, "must take scores"),
        ({"loss": partial(losses.auc_loss, groups=LABELS)}, "fixed `groups`"),
        ({"loss": lambda scores, labels: scores @ np.float32(LABELS)}, "an entry for each row"),
        ({"validation": (NEW[["time"]], LABELS)}, "In `validation`"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_network(FRAME, **{"labels": LABELS} | options)


@pytest.mark.parametrize("seed", range(5))
def test_folds_share_each_class_evenly(seed):
    rng = np.random.default_rng(seed)
    positive, live = rng.random(203) < 0.1, rng.random(203) < 0.5 + seed / 8
    fold, rows = deal(np.uint32(seed), positive, live, 8, 3)
    assert (fold[~live] == -1).all()
    assert (fold[live] == -1).sum() <= 3
    assert np.ptp(np.bincount(fold[positive & live], minlength=8)) <= 1
    for number, own in enumerate(rows.T):
        assert sorted(own[own >= 0]) == np.flatnonzero(fold == number).tolist()


@pytest.mark.parametrize("rare_class", [False, True])
@pytest.mark.parametrize("count", [1, 5, 9])
def test_even_one_member_holds_out_some_of_a_rare_class(rare_class, count):
    rare = np.arange(207) < count
    for seed in np.arange(8, dtype=np.uint32):
        fold, rows = deal(seed, rare == rare_class, np.ones(207, bool), 8, 1)
        assert (fold[rare] >= 0).all()
        assert rare[rows].any()


def test_a_regular_mask_does_not_hide_every_row_from_the_means():
    positions, odd = np.ones((8192, 1), np.float32), np.float32(np.arange(8192) % 2)
    assert learn_means(positions, odd, 2, masked=True).tolist() == [[1, 0, 0]]


def test_masked_rows_do_not_hide_that_float32_blurs_a_column():
    kept = np.arange(3000) % 5 > 0
    frame = FRAME.assign(time=FRAME["time"].where(kept, 0))
    assert fit_network(frame, LABELS, where=kept).model.needs_float64


def test_a_number_in_a_column_that_held_only_gaps_changes_nothing():
    model = fit_network(FRAME.assign(constant=np.nan), LABELS).model
    np.testing.assert_array_equal(model(NEW), model(NEW.assign(constant=np.nan)))


@pytest.mark.release
def test_a_fit_waits_out_the_plateau_before_an_interaction():
    x = np.sign(np.random.default_rng(0).normal(size=(2007, 10)))
    assert scorers.fit_network(KEY, x, x[:, :5].prod(axis=1) > 0).objective < 0.01


@pytest.mark.release
def test_it_takes_a_key_of_any_kind():
    key = jax.random.key(0, impl="rbg")
    assert error(scorers.fit_network(key, FRAME, LABELS, members=2, hidden=32)) < 0.09


@pytest.mark.parametrize("name", ["x", "weights", pytest.param("rate", marks=pytest.mark.ci)])
def test_a_derivative_is_refused(name):
    given = {"x": np.float32(np.arange(32)), "weights": np.ones(32, np.float32), "rate": 0.1}

    def objective(value):
        return fit_network(labels=np.arange(32) % 2, max_steps=1, **given | {name: value}).objective

    with pytest.raises(ValueError, match="has no derivative"):
        jax.eval_shape(jax.jacfwd(objective), given[name])


def exponential(scores, labels):
    return jax.numpy.exp((1 - 2 * labels) * scores).mean()


@pytest.mark.parametrize(
    "loss",
    [
        pytest.param(losses.auc_loss, marks=pytest.mark.ci),
        *(
            pytest.param(loss, marks=pytest.mark.release)
            for loss in (losses.hinge_loss, exponential)
        ),
    ],
)
def test_any_loss_gives_calibrated_probabilities(loss):
    assert error(fit_network(FRAME, LABELS, loss=loss)) < 0.09


@pytest.mark.ci
def test_flipped_labels_are_corrected_for_and_rates_too_high_run_away():
    flipped = LABELS & (np.random.default_rng(0).random(3000) > 0.3)
    corrected = partial(losses.noise_corrected, losses.logistic_loss, flip_negative=0.0)
    assert error(fit_network(FRAME, flipped, loss=corrected(flip_positive=0.3))) < 0.09
    with pytest.warns(ConvergenceWarning, match="ran away"):
        fit = fit_network(FRAME, LABELS, loss=corrected(flip_positive=0.55), rate=0.03)
    assert fit.reason == Reason.RAN_AWAY


@pytest.mark.ci
def test_weights_count_as_rows_and_validation_rows_stop_the_fit():
    validation = NEW, table(1)[1], 1 + 2.0 * table(1)[1]
    fit = fit_network(FRAME, LABELS, weights=1 + 2.0 * LABELS, validation=validation)
    expected = 3 * CHANCES / (1 + 2 * CHANCES)
    assert np.abs(np.asarray(fit.model.predict_proba(NEW)) - expected).mean() < 0.06


@pytest.mark.ci
def test_jit_and_vmap_give_the_eager_fit_and_nan_for_bad_input():
    x = np.float32(np.random.default_rng(0).normal(size=(200, 2)))
    labels, options = x[:, 0] * x[:, 1] > 0, {"max_steps": 32, "hidden": 8}
    x[::9, 0] = np.nan
    fits = jax.jit(
        jax.vmap(lambda x, rate: fit_network(x, labels, rate=rate, **options), (None, 0))
    )(x, np.float32([0.01, -1]))
    with pytest.warns(ConvergenceWarning):
        eager = fit_network(x, labels, **options)
    assert fits.reason.tolist() == [Reason.MAX_STEPS, Reason.INVALID_INPUT]
    scores = np.asarray(fits.model(x))
    assert_close(scores[0], eager.model(x), 2e-3)
    assert np.isnan(scores[1]).all()


@pytest.mark.release
@pytest.mark.parametrize(("rows", "positives"), [(16, 8), (30, 1), (40, 3), (60, 30)])
@pytest.mark.filterwarnings("ignore:fit_network does no better")
def test_a_few_dozen_rows_get_a_sensible_model(rows, positives):
    labels = np.arange(rows) < positives
    x = np.random.default_rng(0).normal(2.0 * labels[:, None], size=(rows, 2))
    chances = np.asarray(scorers.fit_network(KEY, x, labels).model.predict_proba(x))
    assert (
        metrics.log_loss(chances, labels)
        <= metrics.log_loss(labels.mean() + 0 * chances, labels) + 0.01
    )
    assert abs(chances.mean() - labels.mean()) < 0.1


def test_classes_that_can_be_parted_end_the_fit():
    fit = fit_network(FRAME, FRAME["kind"] == "a")
    assert fit.converged
    assert fit.steps < 1000
    assert (fit.model.predict(NEW) == (NEW["kind"] == "a").to_numpy()).all()
