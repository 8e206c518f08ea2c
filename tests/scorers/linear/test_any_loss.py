from functools import partial, wraps

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

from jaxclf import ConvergenceWarning, Reason, datasets, keeps_conventions, losses
from jaxclf.scorers import fit_linear, fit_logistic
from tests.losses import reference
from tests.support import assert_close, call, ci

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 4)) * [1, 30, 0.2, 1] + [0, 1000, 0, 0]
LABELS = 1 * (X[:, 0] - 4 * X[:, 2] + RNG.normal(size=80) > 0.7)
WEIGHTS = RNG.integers(0, 4, 80)


def svm_objective(x, labels, coef, intercept, l2, weights=1):
    margins = (2 * labels - 1) * (x @ coef + intercept)
    return np.sum(weights * np.maximum(1 - margins, 0)) + l2 / 2 * coef @ coef


@pytest.mark.parametrize("l2", [0.01, 1, 100])
def test_the_hinge_loss_gives_scikit_learns_svm(l2):
    x, labels = load_breast_cancer(return_X_y=True)
    x, weights = (x - x.mean(axis=0)) / x.std(axis=0), 1 + np.arange(len(x)) % 3
    peer = SVC(kernel="linear", C=1 / l2, tol=1e-7).fit(x, labels, sample_weight=weights)
    fit = fit_linear(x, labels, loss=losses.hinge_loss, l2=l2, weights=weights)
    coef, intercept = (np.asarray(part, float) for part in (fit.model.coef, fit.model.intercept))
    ours = svm_objective(x, labels, coef, intercept, l2, weights)
    theirs = svm_objective(x, labels, peer.coef_[0], peer.intercept_[0], l2, weights)
    assert fit.converged
    assert theirs * (1 - 1e-3) < ours < theirs * (1 + 2e-5)
    assert_close(fit.objective, ours, 1e-5)


def test_an_svm_with_every_negative_on_its_margin_converges():
    x, bought = datasets.caravan()
    fit = fit_linear(x, bought, loss=losses.hinge_loss, l2=100)
    assert fit.converged
    assert_close(fit.objective, 2 * bought.sum(), 2e-5)


def test_the_penalty_scales_as_in_fit_logistic():
    def own_loss(scores, labels, weights):
        return jnp.average(jax.nn.softplus(scores) - labels * scores, weights=weights)

    fit = fit_linear(X, LABELS, loss=own_loss, l2=3, weights=WEIGHTS)
    expected = fit_logistic(X, LABELS, l2=3, weights=WEIGHTS)
    assert_close((fit.model(X), fit.objective), (expected.model(X), expected.objective), 1e-4)


@pytest.mark.parametrize("surrogate", ["hinge", ci("squared_hinge"), ci("sigmoid")])
def test_auc_maximisers_match_a_float64_optimiser(surrogate):
    def objective(coef):
        value, gradient = reference.value_and_gradient(X @ coef, LABELS, WEIGHTS, surrogate)
        return WEIGHTS.sum() * value + coef @ coef, WEIGHTS.sum() * gradient @ X + 2 * coef

    best = minimize(objective, np.zeros(4), jac=True, method="BFGS", tol=1e-10)
    loss = partial(losses.auc_loss, surrogate=surrogate)
    fit = fit_linear(X, LABELS, loss=loss, l2=2, weights=WEIGHTS)
    assert fit.converged
    assert_close(
        [fit.objective, objective(np.asarray(fit.model.coef, float))[0]], [best.fun] * 2, 2e-5
    )
    assert abs(np.average(fit.model(X), weights=WEIGHTS)) < 1e-4


@pytest.mark.ci
@pytest.mark.parametrize(
    "loss", [partial(losses.partial_auc_loss, max_fpr=0.3), losses.average_precision_loss]
)
def test_no_nearby_point_is_better(loss):
    fit = fit_linear(X, LABELS, loss=loss)
    steps = RNG.normal(size=(600, 4)) / X.std(axis=0) * np.logspace(-4, -1, 600)[:, None]
    nearby = np.asarray(fit.model.coef, float) + steps
    objectives = (
        80 * np.asarray(loss(nearby @ X.T, LABELS, axis=-1)) + np.sum(nearby**2, axis=1) / 2
    )
    assert fit.converged
    assert fit.objective * (1 - 2e-5) < objectives.min() < fit.objective * (1 + 1e-3)


@pytest.mark.ci
def test_vmap_over_penalties_and_masks_equals_deleting():
    masks, l2 = RNG.random((2, 80)) < 0.8, jnp.array([1.0, 10.0])
    fit = partial(fit_linear, loss=losses.hinge_loss)
    both = jax.jit(jax.vmap(lambda l2, where: fit(X, LABELS, l2=l2, where=where)))(l2, masks)
    assert both.converged.all()
    for index, where in enumerate(masks):
        peer = SVC(kernel="linear", C=1 / float(l2[index]), tol=1e-7)
        x = X[where] - X.mean(axis=0)
        peer.fit(x, LABELS[where])
        expected = svm_objective(x, LABELS[where], peer.coef_[0], peer.intercept_[0], l2[index])
        assert_close(both.objective[index], expected, 2e-4)


@pytest.mark.parametrize(
    "loss", [losses.focal_loss, partial(losses.auc_loss, surrogate="exponential")]
)
def test_separation_is_reported(loss):
    with pytest.warns(ConvergenceWarning, match="separation"):
        assert not fit_linear(X, X[:, 0] > 0.5, loss=loss, l2=0).converged


def test_a_kink_that_cannot_be_smoothed_is_reported():
    with pytest.warns(ConvergenceWarning):
        assert not fit_linear(X, LABELS, loss=lambda s, y: losses.hinge_loss(s, y)).converged


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="one class"):
        fit_linear(X, LABELS, loss=losses.auc_loss, where=LABELS)


def test_a_soft_label_equals_a_row_of_each_class(traced):
    soft = np.random.default_rng(1).uniform(0, 0.4, 80).astype(np.float32)
    loss = partial(losses.logistic_loss, soft=True)
    fit = call(fit_linear, X - X.mean(axis=0), soft, loss=loss, traced=traced)
    both = np.tile(X - X.mean(axis=0), (2, 1)), np.arange(160) < 80
    expected = fit_logistic(*both, weights=np.append(soft, 1 - soft))
    assert_close((fit.model.coef, fit.objective), (expected.model.coef, expected.objective), 1e-4)
    assert_close(fit.model.predict_proba(both[0]), expected.model.predict_proba(both[0]), 1e-4)


@pytest.mark.parametrize("loss", [losses.logistic_loss, losses.auc_loss])
def test_soft_labels_are_refused_where_the_loss_refuses_them(loss):
    with pytest.raises(ValueError, match=r"`labels` holds 0\.5"):
        fit_linear(X, np.append(0.5, LABELS[1:]), loss=loss)


@pytest.mark.ci
def test_a_loss_that_only_claims_to_be_pointwise_never_passes_as_converged():
    @keeps_conventions
    @wraps(losses.logistic_loss)
    def balanced(scores, labels, weights=1, **options):
        share = labels.mean(axis=options.get("axis"), keepdims=True).clip(0.01, 0.99)
        weights = weights / jnp.where(labels > 0, share, 1 - share)
        return losses.logistic_loss(scores, labels, weights=weights, **options)

    fit = jax.jit(partial(fit_linear, loss=balanced))(X, LABELS)
    assert fit.reason == Reason.INVALID_INPUT


def test_without_an_intercept_only_fit_linear_shifts_the_probabilities():
    x = X - X.mean(axis=0)
    stated = fit_logistic(x, LABELS, fit_intercept=False).model
    shifted = fit_linear(x, LABELS, loss=losses.logistic_loss, fit_intercept=False).model
    assert_close(stated.predict_proba(-x), 1 - stated.predict_proba(x))
    assert_close(shifted.coef, stated.coef, 1e-4)
    assert_close(shifted.predict_proba(x).mean(), LABELS.mean(), 1e-4)


@pytest.mark.ci
def test_a_compiled_fit_heeds_a_formulas_options_and_what_is_wrapped_round_it():
    @keeps_conventions
    @wraps(losses.focal_loss)
    def doubled(*data, **options):
        return 2 * losses.focal_loss(*data, **options)

    def fit(loss, gamma, l2):
        return fit_linear(X, LABELS, loss=partial(loss, gamma=gamma), l2=l2)

    bare, expected = jax.jit(partial(fit, losses.focal_loss, l2=1.0)), fit_logistic(X, LABELS)
    assert_close(bare(0.0).objective, expected.objective, 1e-4)
    assert bare(-1.0).reason == Reason.INVALID_INPUT
    assert_close(jax.jit(lambda: fit(doubled, 0.0, 2.0).objective)(), 2 * expected.objective, 1e-4)
