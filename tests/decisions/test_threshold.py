import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclf.decisions import best_threshold
from jaxclf.metrics import Confusion, confusion
from tests.support import assert_close, call, scored

COSTS = {
    "error": lambda c: c.error,
    "balanced": lambda c: c.balanced_error,
    "f1": lambda c: -c.f1,
    "mcc": lambda c: -c.mcc,
    "constrained": lambda c: jnp.where(c.ppv >= 0.61, -c.tpr, jnp.inf),
}


def count(called, labels, weights):
    (tn, fp), (fn, tp) = np.bincount(2 * labels + called, weights, 4).reshape(2, 2)
    return Confusion(tp=tp, fp=fp, fn=fn, tn=tn)


@pytest.mark.parametrize("cost", COSTS.values(), ids=COSTS)
def test_matches_trying_every_threshold(traced, cost):
    batch = [scored(seed, ties=seed % 2)[:3] for seed in range(10)]
    scores, labels, weights = map(np.stack, zip(*batch, strict=True))
    found = call(best_threshold, scores, labels, cost=cost, weights=weights, traced=traced)
    for (s, y, w), threshold in zip(batch, np.asarray(found), strict=True):
        least = np.nanmin([cost(count(s > t, y, w)) for t in [-np.inf, *s]])
        if np.isfinite(least):
            assert_close(cost(count(s > threshold, y, w)), least)
        else:
            assert np.isnan(threshold)


def test_the_textbook_loan(traced):
    rng = np.random.default_rng(0)
    p = rng.random(200_000)
    repaid = rng.random(len(p)) < p
    for cost, expected in (lambda c: -c.profit(tp=300, fp=-700), 0.7), (COSTS["error"], 0.5):
        assert abs(call(best_threshold, p, repaid, cost=cost, traced=traced) - expected) < 0.02


def test_it_can_call_everything_or_nothing_positive(traced):
    assert call(best_threshold, [1.0, 2.0], [1, 1], cost=COSTS["error"], traced=traced) == -np.inf
    assert call(best_threshold, [1.0, 2.0], [0, 0], cost=COSTS["error"], traced=traced) == 2


def test_an_impossible_constraint_gives_nan(traced):
    cost = COSTS["constrained"]
    assert np.isnan(call(best_threshold, [1.0, 2.0], [1, 0], cost=cost, traced=traced))


@pytest.mark.parametrize(
    "scores",
    [
        np.array([1, np.nextafter(np.float32(1), 2)], np.float32),
        np.array([1 - 2e-16, 1 - 1e-16]),
        np.array([2**60, 2**60 + 1]),
        np.array([-3e38, 3e38], np.float32),
        np.array([0, np.inf]),
        np.array([-np.inf, np.inf]),
    ],
)
def test_the_threshold_parts_neighbouring_and_extreme_scores(scores):
    threshold = best_threshold(scores, [0, 1], cost=COSTS["error"])
    assert confusion(scores, [0, 1], threshold=threshold).error == 0


def test_vmap_over_the_costs():
    scores, labels, _, _ = scored(ties=False)

    def best(w):
        return best_threshold(scores, labels, cost=lambda c: c.weighted_error(w))

    assert_close(jax.vmap(best)(np.array([0.21, 0.83])), np.array([best(0.21), best(0.83)]))


@pytest.mark.parametrize(("cost", "message"), [("f1", "function"), (lambda c: 1.0, "elementwise")])
def test_a_bad_cost_is_explained(cost, message):
    with pytest.raises(ValueError, match=message):
        best_threshold([1.0, 2.0], [0, 1], cost=cost)
