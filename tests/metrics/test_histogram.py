import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxclf.metrics import roc_auc, score_histogram
from tests.support import call

RNG = np.random.default_rng(0)
LABELS = RNG.random(50_000) < 0.2
LOGITS = RNG.normal(LABELS)
ORDINARY = {
    "logits": LOGITS,
    "rare events": LOGITS - 7,
    "narrow": LOGITS / 100,
    "wide": LOGITS * 30,
    "probabilities": expit(LOGITS),
    "probabilities near 0": expit(LOGITS - 9),
    "probabilities near 1": expit(LOGITS + 6),
}
ODD = {
    "huge": LOGITS * 1e30,
    "subnormal": LOGITS * 1e-42,
    "ties": LOGITS.round(),
    "far": LOGITS + 1e6,
    "infinite": np.where(abs(LOGITS) > 1, LOGITS * np.inf, LOGITS * 0),
}


@pytest.mark.parametrize("name", ORDINARY | ODD)
def test_the_bounds_hold_and_are_tight(traced, name):
    scores = (ORDINARY | ODD)[name].astype(np.float32)
    auc = (jax.jit(score_histogram) if traced else score_histogram)(scores, LABELS).roc_auc()
    assert auc.low <= roc_auc(scores, LABELS) <= auc.high
    assert name in ODD or auc.high - auc.low < 0.002


def test_batches_add_up_in_a_scan_and_across_an_axis():
    scores, labels = np.float32(LOGITS).reshape(10, -1), LABELS.reshape(10, -1)
    whole = score_histogram(scores.ravel(), LABELS)

    def add(total, batch):
        return total + score_histogram(*batch), None

    scanned, _ = jax.lax.scan(add, score_histogram([], []), (scores, labels))
    summed = jax.vmap(lambda *b: jax.lax.psum(score_histogram(*b), "i"), axis_name="i")
    np.testing.assert_array_equal(scanned.counts, whole.counts)
    np.testing.assert_array_equal(summed(scores, labels).counts[0], whole.counts)
    np.testing.assert_array_equal(sum(map(score_histogram, scores, labels)).counts, whole.counts)
    with pytest.raises(ValueError, match="same `bits`"):
        whole + score_histogram([], [], bits=8)


@pytest.mark.release
def test_counts_stay_exact_past_float32(traced):
    rows = 2**24 + 1
    total = call(score_histogram, np.zeros(rows, np.float32), np.ones(rows, bool), traced=traced)
    for _ in range(9):
        total += total
    assert (total + score_histogram([0], [1])).counts.max() == 512 * rows + 1
