import jax
import numpy as np
import pytest
from sklearn import metrics as peer

from jaxclf.metrics import Confusion, confusion
from tests.support import assert_close, call, scored


def test_rates_match_scikit_learn(traced):
    scores, labels, weights, _ = scored(rows=500)
    counts = call(confusion, scores, labels, threshold=0.45, weights=weights, traced=traced)

    def theirs(name, **options):
        return getattr(peer, name)(labels, scores > 0.45, sample_weight=weights, **options)

    (tn, fp), (fn, tp) = theirs("confusion_matrix")
    assert_close(counts, Confusion(tp=tp, fp=fp, fn=fn, tn=tn))
    expected = {
        "accuracy": theirs("accuracy_score"),
        "error": theirs("zero_one_loss"),
        "tpr": theirs("recall_score"),
        "tnr": theirs("recall_score", pos_label=0),
        "fnr": 1 - theirs("recall_score"),
        "fpr": 1 - theirs("recall_score", pos_label=0),
        "ppv": theirs("precision_score"),
        "npv": theirs("precision_score", pos_label=0),
        "f1": theirs("f1_score"),
        "mcc": theirs("matthews_corrcoef"),
        "balanced_error": 1 - theirs("balanced_accuracy_score"),
    }
    assert_close({name: getattr(counts, name) for name in expected}, expected)


def test_costs_follow_their_definitions():
    counts = Confusion(tp=6, fp=2, fn=4, tn=8)
    assert_close(counts.weighted_error(0.9), 0.9 * 0.4 + 0.1 * 0.2)
    assert counts.profit(tp=1000, fp=100, fn=10, tn=-1) == 6232
    assert_close(counts.net_benefit(0.2), (6 - 2 / 4) / 20)
    with pytest.raises(ValueError, match="`w` must be in"):
        counts.weighted_error(2)


def test_undefined_rates_are_nan(traced):
    counts = call(confusion, [0.1, 0.2], [0, 0], threshold=0.5, traced=traced)
    assert np.isnan([counts.ppv, counts.tpr, counts.f1, counts.mcc, counts.balanced_error]).all()
    assert counts.accuracy == 1


def test_a_score_at_the_threshold_is_negative(traced):
    for dtype in np.float32, np.float64:
        assert call(confusion, np.array([0.3], dtype), [1], threshold=0.3, traced=traced).fn == 1


def test_thresholds_broadcast(traced):
    thresholds = np.array([-np.inf, 1, 2.5, np.inf])
    counts = call(confusion, [1, 2, 3], [1, 1, 1], threshold=thresholds, traced=traced)
    assert counts.tp.tolist() == [3, 2, 1, 0]


def test_batches_add(traced):
    scores, labels, _, _ = scored()
    halves = zip(np.split(scores, 2), np.split(labels, 2), strict=True)
    parts = [call(confusion, *half, threshold=0.5, traced=traced) for half in halves]
    assert_close(sum(parts), confusion(scores, labels, threshold=0.5))


def test_an_invalid_traced_batch_spoils_the_sum():
    bad = call(confusion, [np.nan, 1], [0, 1], threshold=0.5, traced=True)
    total = bad + confusion([0, 1, 0, 1], [0, 0, 1, 1], threshold=0.5)
    assert jax.tree.leaves(total) == [-1] * 4
    assert np.isnan(total.accuracy)


def test_counts_are_exact_past_float32(traced):
    scores = np.ones(2**24 + 1, np.float32)
    assert int(call(confusion, scores, scores > 0, threshold=0, traced=traced).tp) == 16_777_217


def test_mcc_does_not_overflow():
    counts = Confusion(tp=2 * 10**9, fp=10**9, fn=10**9, tn=2 * 10**9)
    assert_close(jax.jit(lambda c: c.mcc)(counts), 1 / 3)


def test_a_nan_threshold_is_refused():
    with pytest.raises(ValueError, match=r"`threshold` must be a number .*no threshold meets"):
        confusion([0, 1], [0, 1], threshold=np.nan)
