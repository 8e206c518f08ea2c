"""Losses for labels that are not the truth, and the fits under them."""

import itertools
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize
from scipy.special import expit

from jaxclf import ConvergenceWarning, Reason, losses, scorers, training
from jaxclf._core.faces import LabelNoise
from jaxclf._core.inputs import StaticLoss
from jaxclf._core.solver import LossTraits, fit_calibration
from jaxclf.losses import hinge_loss, logistic_loss, noise_corrected, positive_unlabelled
from tests.support import assert_close, scored

RATES = {"flip_positive": 0.3, "flip_negative": 0.1}
CORRECTED = noise_corrected(logistic_loss, **RATES)
UNLABELLED = positive_unlabelled(logistic_loss, prior=0.3)
KEY, ADAM = jax.random.key(0), optax.adam(0.05)


def problem(kind, rows=2000, gap=2.0, seed=0):
    """Gaussian classes, of which 30% are positive: rows, given labels and true probabilities."""
    random = np.random.default_rng(seed)
    known = (np.arange(rows) % 4 == 0) & (kind == "unlabelled")
    truth = known | (random.random(rows) < 0.3)
    x = random.normal(size=(rows, 2)) + np.outer(truth - 0.5, [gap, 0])
    labels = truth ^ (random.random(rows) < np.where(truth, 0.3, 0.1))
    chances = expit(gap * x[:, 0] + np.log(0.3 / 0.7))
    return x.astype(np.float32), known if kind == "unlabelled" else labels, chances


def distance(model, x, chances):
    return np.abs(np.asarray(model.predict_proba(x)) - chances).mean()


def test_the_expectation_over_all_flips_is_the_true_loss():
    scores, truth = np.array([-1.5, 0.3, 2.0, 0.8, -0.2]), np.array([0, 1, 1, 0, 1], bool)
    labels = np.array(list(itertools.product([False, True], repeat=5)))
    rates, weights = np.where(truth, 0.3, 0.1), np.array([1, 2, 0, 0.5, 3])
    chance = np.where(labels != truth, rates, 1 - rates).prod(axis=1)
    loss = noise_corrected(partial(hinge_loss, smoothing=0.5), **RATES)
    each = loss(scores, labels, weights=weights, axis=-1)
    true = 0.5 * np.logaddexp(0, 2 * (1 - np.where(truth, scores, -scores)))
    assert_close(chance @ np.asarray(each), np.average(true, weights=weights), 1e-5)


@pytest.mark.parametrize("prior", [0.2, 0.99])
def test_the_unlabelled_loss_is_kiryos_formula(prior):
    scores, labels, weights, where = scored()
    scores, labels = 6 * (scores - 0.5) + labels, labels.astype(bool)

    def mean(sign, rows):
        return np.average(np.logaddexp(0, -sign * scores), weights=weights * (rows & where))

    negatives = mean(-1, ~labels) - prior * mean(-1, labels)
    assert (negatives < 0) == (prior > 0.5)
    loss, masked = positive_unlabelled(logistic_loss, prior=prior), np.where(where, scores, np.nan)
    expected = prior * mean(1, labels) + max(negatives, 0)
    assert_close(loss(masked, labels, weights=weights, where=where), expected, 1e-5)
    assert loss(scores, labels, weights=weights, where=~labels) == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (partial(noise_corrected, hinge_loss, flip_positive=0.7, flip_negative=0.3), "less than 1"),
        (
            partial(noise_corrected, hinge_loss, flip_positive=-0.1, flip_negative=0),
            "flip_positive",
        ),
        (partial(noise_corrected, hinge_loss, flip_positive=0, flip_negative=np.nan), "negative`"),
        (partial(noise_corrected, hinge_loss, flip_positive=[0, 0], flip_negative=0), "one number"),
        (partial(noise_corrected, losses.auc_loss, **RATES), "each row alone"),
        (partial(noise_corrected, lambda s, y: ((s - y) ** 2).mean(), **RATES), "losses.pointwise"),
        (partial(UNLABELLED, [0.0, 1.0], [0, 1], reduce=False), "clamps a mean"),
        (partial(positive_unlabelled, CORRECTED, prior=0.5), "already corrects"),
        (partial(positive_unlabelled, hinge_loss, prior=1), "`prior` must be above 0 and below 1"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("fit", [scorers.fit_linear, partial(scorers.fit_boosting, KEY)])
def test_rates_that_cannot_have_given_the_labels_are_refused(fit):
    with pytest.raises(ValueError, match=r"between 10\.0% and 70\.0% .* but 5\.0% are"):
        fit(np.arange(100.0), np.arange(100) < 5, loss=CORRECTED)


def test_an_equal_loss_shares_its_programs_and_survives_pickling():
    again = noise_corrected(logistic_loss, flip_positive=np.float64(0.3), flip_negative=0.1)
    for loss in again, pickle.loads(pickle.dumps(CORRECTED)):
        assert StaticLoss("loss", loss) == StaticLoss("loss", CORRECTED)
        assert StaticLoss("loss", loss).is_pointwise


def test_the_calibration_maximises_the_likelihood_of_the_flipped_labels():
    x, labels, _ = problem("flipped")
    scores, weights = 5 * x[:, 0] + 3, np.random.default_rng(0).random(len(x), np.float32)

    def likelihood(line):
        chances = 0.1 + 0.6 * expit(line[0] * scores.astype(float) + line[1])
        return -weights @ np.log(np.where(labels, chances, 1 - chances))

    traits = LossTraits(*np.zeros(4, bool)).declaring(LabelNoise.checked(**RATES))
    line = fit_calibration(scores, labels.astype(np.float32), weights, traits)
    best = optimize.minimize(likelihood, [0.1, 0], method="Nelder-Mead").x
    np.testing.assert_allclose([line.slope, line.intercept], best, rtol=0.02)


@pytest.mark.parametrize(
    ("kind", "loss"),
    [("flipped", CORRECTED), pytest.param("unlabelled", UNLABELLED, marks=pytest.mark.ci)],
)
def test_a_linear_fit_reaches_the_optimum_and_gives_true_probabilities(kind, loss):
    x, labels, chances = problem(kind)

    def objective(theta):
        scores = x @ theta[:2] + theta[2]
        hit, miss = np.logaddexp(0, -scores), np.logaddexp(0, scores)
        target = (labels - 0.1) / 0.6
        mean = (target * hit + (1 - target) * miss).mean()
        if kind == "unlabelled":
            mean = 0.3 * hit[labels].mean() + max(
                miss[~labels].mean() - 0.3 * miss[labels].mean(), 0
            )
        return len(x) * mean + theta[:2] @ theta[:2] / 2

    fit = scorers.fit_linear(x, labels, loss=loss)
    best = optimize.minimize(objective, np.zeros(3)).x
    assert fit.converged
    np.testing.assert_allclose([*fit.model.coef, fit.model.intercept], best, atol=2e-3)
    naive = scorers.fit_logistic(x, labels).model
    assert distance(fit.model, x, chances) < 0.03 < 0.1 < distance(naive, x, chances)


@pytest.mark.parametrize("l2", [0, 0.1])
def test_a_linear_fit_that_runs_away_says_so(l2):
    x, _, chances = problem("flipped", gap=8.0)  # These labels are cleaner than the rates say.
    with pytest.warns(ConvergenceWarning, match="fitting the labels' noise"):
        fit = scorers.fit_linear(x, chances > 0.5, loss=CORRECTED, l2=l2)
    assert not fit.converged
    assert fit.reason == Reason.RAN_AWAY


@pytest.mark.ci
def test_a_users_loss_declares_its_noise_by_the_names_of_its_options():
    @losses.pointwise
    def forward(scores, labels, flip_positive=0.3, flip_negative=0.1):
        chances = flip_negative + (1 - flip_positive - flip_negative) * jax.nn.sigmoid(scores)
        return -jnp.log(jnp.where(labels > 0, chances, 1 - chances))

    x, labels, chances = problem("flipped")
    assert distance(scorers.fit_linear(x, labels, loss=forward).model, x, chances) < 0.03


@pytest.mark.parametrize(
    ("kind", "loss"),
    [
        pytest.param("flipped", CORRECTED, marks=pytest.mark.ci),
        pytest.param("unlabelled", UNLABELLED, marks=pytest.mark.release),
    ],
)
def test_boosting_gives_true_probabilities(kind, loss):
    x, labels, chances = problem(kind)
    fit = scorers.fit_boosting(KEY, x, labels, loss=loss, depth=2)
    assert fit.converged
    assert distance(fit.model, x, chances) < 0.08


@pytest.mark.ci
def test_boosting_that_runs_away_says_so():
    x, labels, _ = problem("flipped")
    with pytest.warns(ConvergenceWarning, match="fit_boosting ran away"):
        fit = scorers.fit_boosting(KEY, x, labels, loss=CORRECTED, trees=20, rate=1.0)
    assert fit.reason == Reason.RAN_AWAY


@pytest.mark.parametrize(
    ("kind", "loss", "share"),
    [
        pytest.param("flipped", CORRECTED, None, marks=pytest.mark.ci),
        pytest.param("unlabelled", UNLABELLED, 0.5, marks=pytest.mark.release),
    ],
)
def test_training_gives_true_probabilities(kind, loss, share):
    x, labels, chances = problem(kind)
    model = scorers.init_mlp(KEY, inputs=2, hidden=())
    options = {"optimizer": ADAM, "steps": 200, "batch_size": 500, "positive_share": share}
    run = training.train(KEY, model, x, labels, loss=loss, **options)
    assert not run.diverged
    assert distance(run.model, x, chances) < 0.04


@pytest.mark.release
@pytest.mark.parametrize("kind", ["flipped", "unlabelled"])
@pytest.mark.parametrize("method", ["linear", "boosting", "train"])
def test_fits_take_traced_rates(kind, method):
    x, labels, chances = problem(kind)

    def fit(rate):
        loss = positive_unlabelled(logistic_loss, prior=rate)
        if kind == "flipped":
            loss = noise_corrected(logistic_loss, flip_positive=rate, flip_negative=0.1)
        if method == "train":
            model = scorers.init_mlp(KEY, inputs=2, hidden=())
            run = training.train(KEY, model, x, labels, loss=loss, optimizer=ADAM, steps=200)
            return run.model.predict_proba(x), ~run.diverged
        boosting = partial(scorers.fit_boosting, KEY, trees=30, depth=2)
        fit = (scorers.fit_linear if method == "linear" else boosting)(x, labels, loss=loss)
        return fit.model.predict_proba(x), fit.converged

    found, converged = jax.jit(jax.vmap(fit))(jnp.array([0.3, 1.0]))
    assert converged.tolist() == [True, False]
    assert np.abs(found[0] - chances).mean() < 0.08
    assert np.isnan(found[1]).all()


@pytest.mark.release
@pytest.mark.parametrize("kind", ["flipped", "unlabelled"])
def test_probabilities_have_a_derivative_in_the_rates(kind):
    x, labels, _ = problem(kind)

    @jax.jit
    @jax.value_and_grad
    def chance(rate):
        loss = positive_unlabelled(logistic_loss, prior=rate)
        if kind == "flipped":
            loss = noise_corrected(logistic_loss, flip_positive=rate, flip_negative=0.1)
        return scorers.fit_linear(x, labels, loss=loss).model.predict_proba(x[:20]).mean()

    slope = (chance(0.305)[0] - chance(0.295)[0]) / 0.01
    np.testing.assert_allclose(chance(0.3)[1], slope, rtol=0.02)
