import jax
import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve, roc_curve

from jaxclf.metrics import confusion, confusion_curve
from tests.support import assert_close, call, scored


@pytest.mark.parametrize("ties", [False, True])
def test_its_distinct_points_are_scikit_learns(traced, ties):
    scores, labels, weights, _ = scored(ties=ties)
    curve = call(confusion_curve, scores, labels, weights=weights, traced=traced)
    assert curve.thresholds.shape == (61,)
    distinct = np.unique(-curve.thresholds, return_index=True)[1]
    counts = jax.tree.map(lambda count: np.asarray(count)[distinct], curve.confusion)
    fpr, tpr, _ = roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)
    assert_close((counts.fpr, counts.tpr), (fpr, tpr))
    precision, _, _ = precision_recall_curve(labels, scores, sample_weight=weights)
    assert_close(counts.ppv[1:], precision[-2::-1])


@pytest.mark.parametrize(
    "transform",
    [
        lambda s: s,
        lambda s: s * np.float32(1e-42),
        lambda s: 1 - s.astype(float) * 1e-12,
        lambda s: (s * 10).astype(np.int32) + 2**30,
        lambda s: np.where(s > 0.7, np.float32(np.inf), s),
    ],
    ids=["float32", "subnormal", "float64", "int32", "infinite"],
)
def test_each_threshold_reproduces_its_counts(traced, transform):
    scores, labels, _, where = scored()
    scores = transform(scores)
    curve = call(confusion_curve, scores, labels, where=where, traced=traced)
    thresholds = np.asarray(curve.thresholds)
    counts = call(confusion, scores, labels, threshold=thresholds, where=where, traced=traced)
    assert_close(counts, curve.confusion, 0)


def test_int64_thresholds_reproduce_their_counts():
    scores, labels = 2**60 + np.arange(4), [0, 1, 0, 1]
    curve = confusion_curve(scores, labels)
    assert curve.confusion.tp.tolist() == [0, 1, 1, 2, 2]
    assert_close(confusion(scores, labels, threshold=curve.thresholds), curve.confusion, 0)


def test_a_row_without_weight_adds_no_point(traced):
    scores, labels, weights = [0.0, 1, 0, 1, 2], [0, 0, 1, 1, 1], [1, 1, 1, 2, 0]
    curve = call(confusion_curve, scores, labels, weights=weights, traced=traced)
    assert set(curve.thresholds.tolist()) == {1, 0, -np.inf}


def test_small_weights_survive_beside_large_ones(traced):
    curve = call(confusion_curve, [2.0, 1.0], [1, 1], weights=[1e20, 1], traced=traced)
    assert curve.confusion.fn[1] == 1
