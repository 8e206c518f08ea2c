import jax
import numpy as np
import pytest
from scipy import stats

from jaxclf import metrics
from jaxclf.uncertainty import bootstrap
from jaxclf.uncertainty._resampling import poisson_quantiles
from tests.support import scored

SHARES = ((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


@pytest.mark.parametrize("mean", [0, 0.01, 1, 4, 4.01, 9, 300, 1e6])
def test_poisson_counts_follow_scipys_distribution(mean, traced):
    quantiles = jax.jit(poisson_quantiles) if traced else poisson_quantiles
    counts = np.asarray(quantiles(SHARES, np.full_like(SHARES, mean)), float)
    values, repeats = np.unique(counts, return_counts=True)
    gap = np.abs(repeats.cumsum() / len(counts) - stats.poisson.cdf(values, mean)).max()
    assert gap < (1e-5 if mean <= 4 else 1.2e-3)
    assert counts.var() == pytest.approx(mean, rel=0.005)


@pytest.mark.parametrize("stratified", [False, True])
def test_weights_give_the_interval_of_repeated_rows(stratified):
    scores, labels, _, _ = scored(rows=400)
    weights = np.random.default_rng(0).integers(0, 12, 400)
    key, options = jax.random.key(0), {"stratified": stratified}
    weighted = bootstrap(key, metrics.brier_score, scores, labels, weights=weights, **options)
    rows = scores.repeat(weights), labels.repeat(weights)
    repeated = bootstrap(key, metrics.brier_score, *rows, **options)
    width = repeated.high - repeated.low
    assert abs(weighted.low - repeated.low) < 0.07 * width
    assert abs(weighted.high - repeated.high) < 0.07 * width


def test_the_far_tail_stays_poisson_in_float32():
    means = np.linspace(0.001, 4, 500, dtype=np.float32)
    counts = poisson_quantiles(np.full_like(means, 1 - 2**-24), means)
    assert np.abs(counts - stats.poisson.isf(2**-24, means)).max() <= 2
