import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.calibration import _sigmoid_calibration
from sklearn.isotonic import IsotonicRegression

from jaxclf import ConvergenceWarning, Reason
from jaxclf.decisions import fit_isotonic, fit_platt, shift_prior
from tests.support import assert_close, call, scored

QUERIES = np.linspace(-0.2, 1.2, 57, dtype=np.float32)


def peer(fit, scores, labels, weights):
    if fit is fit_platt:
        slope, intercept = _sigmoid_calibration(scores.astype(float), labels, weights.astype(float))
        return expit(-slope * QUERIES - intercept)
    isotonic = IsotonicRegression(out_of_bounds="clip")
    return isotonic.fit(scores.astype(float), labels, weights).predict(QUERIES)


@pytest.fixture(params=[fit_platt, fit_isotonic])
def fit(request):
    return request.param


def test_they_match_scikit_learn(fit, traced):
    run = jax.jit(fit) if traced else fit
    for seed in range(12):
        scores, labels, weights, where = scored(seed, rows=300, ties=seed % 2)
        weights *= np.random.default_rng(seed).lognormal(size=300).astype(np.float32)
        expected = peer(fit, scores[where], labels[where], weights[where])
        result = run(np.where(where, scores, np.nan), labels, weights=weights, where=where)
        assert result.converged
        assert_close(result.model.predict_proba(QUERIES), expected, 2e-5)


@pytest.mark.ci
def test_a_stack_of_calibrators_predicts_a_row_each(fit):
    scores, labels, _, _ = scored()
    models = jax.vmap(lambda s: fit(s, labels).model)(np.stack([scores, scores**2]))
    expected = np.stack([fit(s, labels).model(QUERIES) for s in (scores, scores**2)])
    assert_close(models(QUERIES), expected, 1e-4)
    assert_close(jax.jit(lambda model, x: model(x))(models, QUERIES), expected, 1e-4)


def test_float64_scores_keep_their_digits(fit):
    scores, labels, _, _ = scored()
    far = 1e9 + scores.astype(float)
    expected = fit(scores, labels).model.predict_proba(scores)
    assert_close(fit(far, labels).model.predict_proba(far), expected, 1e-4)


def test_ties_and_infinite_queries(fit):
    flat = fit(np.zeros(1000), np.arange(1000) < 250).model
    assert_close(flat.predict_proba([-np.inf, 0, np.inf]), np.full(3, 0.25), 1e-3)


def test_bad_input(fit):
    scores, labels, _, _ = scored()
    with pytest.raises(ValueError, match="`x` holds NaN"):
        fit(scores, labels).model([np.nan])
    with pytest.raises(ValueError, match="one score for each row"):
        fit(np.stack([scores, scores]), labels)
    with pytest.raises(ValueError, match="No rows are left"):
        fit(scores, labels, weights=0 * scores)


@pytest.mark.ci
def test_traced_bad_input_gives_nan(fit):
    scores, labels, _, _ = scored()
    result = jax.jit(fit)(scores, 2 * labels)
    assert not result.converged
    assert np.isnan(result.model.predict_proba(QUERIES)).all()


def test_isotonic_is_exact_on_many_rows_in_few_rounds(traced):
    rng = np.random.default_rng(0)
    scores = rng.permutation(200_000).astype(np.float32)
    labels, weights = rng.random(200_000) < (scores / 2e5) ** 3, rng.random(200_000, np.float32)
    result = call(fit_isotonic, scores, labels, weights=weights, traced=traced)
    expected = IsotonicRegression().fit_transform(
        scores.astype(float), labels, sample_weight=weights
    )
    assert_close(result.model.predict_proba(scores), expected)
    assert_close(result.objective, weights @ (expected - labels) ** 2)
    assert result.steps < 20


def test_parted_classes_get_platts_targets():
    model = fit_platt([0, 0, 0, 1, 1], [0, 0, 0, 1, 1]).model
    assert_close(model.predict_proba([0, 1]), np.array([1 / 5, 3 / 4]), 1e-4)


def test_infinite_scores():
    model = fit_isotonic([-np.inf, 0, 1, np.inf], [0, 0, 1, 1]).model
    assert_close(model.predict_proba([-np.inf, -5, 0.5, np.inf]), np.array([0, 0, 0.5, 1]))
    with pytest.raises(ValueError, match="holds inf in row 1"):
        fit_platt([0, np.inf], [0, 1])


def test_shift_prior_is_bayes_rule(traced):
    ratios = np.array([0.1, 1, 7], np.float32)
    shifted = call(shift_prior, np.log(ratios * 0.4 / 0.6), source=0.4, target=0.01, traced=traced)
    assert_close(expit(shifted), 0.01 * ratios / (0.01 * ratios + 0.99))
    with pytest.raises(ValueError, match="`target`"):
        shift_prior(ratios, source=0.5, target=5)


@pytest.mark.parametrize("outlier", [1e7, 1e8, 1e9])
def test_platt_solves_for_its_slope_when_an_outlier_drags_the_mean(outlier, traced):
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=1000).astype(np.float32), np.full(1000, 1e6, np.float32)
    labels = rng.logistic(size=1000) < 2 * scores
    scores[0], labels[0] = outlier, True
    result = call(fit_platt, scores, labels, weights=weights, traced=traced)

    # So far out, a row adds only a linear term, which its target sets.
    pull = outlier / (1e6 * labels.sum() + 2)

    def loss(line):
        margins = np.where(labels, 1, -1) * (line[0] * scores.astype(float) + line[1])
        return np.logaddexp(0, -margins[1:]).sum() + pull * line[0]

    assert result.converged
    assert_close(
        np.array([result.model.slope, result.model.intercept]), minimize(loss, [1, 0]).x, 1e-4
    )


def test_weights_that_sum_to_one_pull_no_probability_towards_a_half():
    scores, labels, _, _ = scored()
    shares = np.full(len(scores), 1 / len(scores))
    assert_close(
        fit_platt(scores, labels, weights=shares).model, fit_platt(scores, labels).model, 1e-4
    )


def test_platt_blames_rounding_for_what_its_floats_cannot_hold():
    with pytest.warns(ConvergenceWarning, match="rounding"):
        result = fit_platt(np.float32([-2, -1, 1, 2]), [0, 0, 1, 1], weights=np.full(4, 1e30))
    assert result.reason == Reason.ROUNDING


@pytest.mark.parametrize("size", [np.float32(2.0**-140), 1e-60, 1e-300])
def test_platt_takes_scores_of_any_smallness(size, engine):
    scores, labels = np.float32([-2, -1, 1, 2]), np.array([0, 1, 0, 1])
    small = scores.astype(type(size)) * size
    expected = fit_platt(scores, labels).model(scores)
    assert_close(fit_platt(small, labels).model(small), expected, 1e-4)


def test_platt_takes_a_soft_label_for_a_row_of_each_class():
    scores, _, weights, where = scored()
    soft = np.where(where, scores**2 / 2, np.nan)
    fit = fit_platt(scores, soft, soft=True, weights=9 * weights, where=where)
    split = 9 * np.tile(weights * where, 2) * np.nan_to_num(np.append(soft, 1 - soft))
    expected = peer(fit_platt, np.tile(scores, 2), np.arange(120) < 60, split)
    assert_close(fit.model.predict_proba(QUERIES), expected, 1e-4)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(fit))
    with pytest.raises(ValueError, match="one class"):
        fit_platt(scores, 0 * scores, soft=True)


@pytest.mark.parametrize("weighted", [False, True])
def test_isotonic_pools_a_long_rise_that_ends_in_a_fall(weighted):
    """Pooling adjacent violators would take a round for each of the rising scores."""
    sizes = np.append(np.full(200, 200), 30_000)
    scores = np.arange(201).repeat(sizes)
    labels = np.concatenate([np.arange(size) < score % 200 for score, size in enumerate(sizes)])
    weights = np.random.default_rng(0).uniform(0.9, 1.1, len(scores)) if weighted else None
    fit = fit_isotonic(scores, labels, weights=weights)
    expected = IsotonicRegression().fit_transform(scores, labels, sample_weight=weights)
    assert_close(fit.model.predict_proba(scores), expected)
    assert fit.steps < 20
