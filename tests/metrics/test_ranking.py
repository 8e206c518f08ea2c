import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from jaxclf.metrics import average_precision, pairwise_disagreement, partial_auc, roc_auc
from tests.support import assert_close, call, scored


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("rows", "ties"), [(50, True), (200_000, True), (200_000, False)])
def test_matches_scikit_learn(traced, rows, ties, weighted):
    scores, labels, _, _ = scored(1, rows, ties=ties)
    weights = np.random.default_rng(0).lognormal(size=rows) if weighted else None

    def ours(scores, labels, weights):
        ranking = (roc_auc, pairwise_disagreement, average_precision)
        mcclish = partial_auc(scores, labels, max_fpr=0.1, mcclish=True, weights=weights)
        return [*(metric(scores, labels, weights=weights) for metric in ranking), mcclish]

    auc = roc_auc_score(labels, scores, sample_weight=weights)
    expected = [
        auc,
        1 - auc,
        average_precision_score(labels, scores, sample_weight=weights),
        roc_auc_score(labels, scores, sample_weight=weights, max_fpr=0.1),
    ]
    assert_close(call(ours, scores, labels, weights=weights, traced=traced), expected, 5e-7)


def test_auc_is_the_share_of_ordered_pairs(traced):
    rng = np.random.default_rng(0)
    values = np.array([-np.inf, -3e38, -1, -1e-45, -0.0, 0, 1e-45, 1, 3e38, np.inf], np.float32)
    scores, labels = rng.choice(values, (20, 40)), rng.random((20, 40)) < 0.5
    above, tied = (op(scores[:, :, None], scores[:, None]) for op in (np.greater, np.equal))
    pairs = labels[:, :, None] & ~labels[:, None]
    expected = ((above + tied / 2) * pairs).sum(axis=(1, 2)) / pairs.sum(axis=(1, 2))
    assert_close(call(roc_auc, scores, labels, traced=traced), expected)


@pytest.mark.parametrize(
    ("metric", "labels", "scores", "options", "expected"),
    [
        (roc_auc, [0, 1, 1], [0.5, 0.9, 0.5], {}, 0.75),
        (roc_auc, [1, 1, 0], [0.5, 0.9, 0.5], {}, 0.75),
        (roc_auc, [1, 0], [0.5, 0.5], {}, 0.5),
        (roc_auc, [0, 1], [0.5, 0.5], {}, 0.5),
        (average_precision, [1, 0], [0.5, 0.5], {}, 0.5),
        (average_precision, [0, 1], [0.5, 0.5], {}, 0.5),
        (roc_auc, [1, 0, 0], [1e-10, 0, 0], {}, 1),
        (roc_auc, [0, 1], [98, 99], {}, 1),
        (roc_auc, [0, 1], [0.001, 0.002], {}, 1),
        (roc_auc, [0, 0, 1, 1], [np.inf] * 4, {}, 0.5),
        (
            average_precision,
            [0, 0, 1, 1, 1],
            [0, 1, 0, 1, 2],
            {"weights": [1, 1, 1, 2, 0]},
            29 / 45,
        ),
        (partial_auc, [1, 0, 1, 0], [0.4, 0.3, 0.2, 0.1], {"max_fpr": 0.2}, 0.1),
        (
            partial_auc,
            [1, 0, 1, 0],
            [0.4, 0.3, 0.2, 0.1],
            {"max_fpr": 0.2, "mcclish": True},
            13 / 18,
        ),
        (partial_auc, [0, 1, 1], [0.5, 0.9, 0.5], {"max_fpr": 1}, 0.75),
    ],
)
def test_small_cases(traced, metric, labels, scores, options, expected):
    assert_close(call(metric, scores, labels, traced=traced, **options), expected)


@pytest.mark.parametrize("labels", [[], [0], [1], [0, 0], [1, 1]])
def test_without_both_classes_areas_are_nan(traced, labels):
    scores = np.arange(len(labels), dtype=np.float32)
    assert np.isnan(call(roc_auc, scores, labels, traced=traced))
    assert np.isnan(call(pairwise_disagreement, scores, labels, traced=traced))
    assert np.isnan(call(partial_auc, scores, labels, max_fpr=0.5, traced=traced))
    precision = call(average_precision, scores, labels, traced=traced)
    np.testing.assert_equal(float(precision), 1.0 if any(labels) else np.nan)


def test_a_perfect_ranking_gives_exactly_one(traced):
    scores, weights = np.arange(99_991.0), np.random.default_rng(0).random(99_991)
    for options in {}, {"weights": weights}:
        assert call(roc_auc, scores, scores > 33_333, traced=traced, **options) == 1
        assert call(average_precision, scores, scores > 33_333, traced=traced, **options) == 1
        assert call(pairwise_disagreement, scores, scores > 33_333, traced=traced, **options) == 0


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_the_scale_of_weights_is_irrelevant(traced, factor):
    scores, labels, weights, _ = scored()
    for metric in roc_auc, average_precision:
        actual = call(metric, scores, labels, weights=weights * factor, traced=traced)
        assert_close(actual, metric(scores, labels, weights=weights))


@pytest.mark.parametrize("offset", [1 - 1e-9, np.int64(2**60), np.uint64(2**63 + 5)])
def test_wide_host_scores_keep_their_order(offset):
    _, labels, weights, _ = scored()
    ranks = np.random.default_rng(0).permutation(60) + 20 * labels
    scores = offset + (1e-12 * ranks if isinstance(offset, float) else ranks.astype(offset.dtype))
    expected = roc_auc_score(labels, ranks, sample_weight=weights)
    assert_close(roc_auc(scores, labels, weights=weights), expected)
    assert_close(jax.jit(lambda w: roc_auc(scores, labels, weights=w))(weights), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8", "uint32", "int32", "bool"])
def test_any_real_dtype_ranks(traced, dtype):
    scores, labels, _, _ = scored()
    scores = np.asarray(jnp.asarray(np.floor(scores * 4), dtype))
    expected = roc_auc_score(labels, scores.astype(float))
    assert_close(call(roc_auc, scores, labels, traced=traced), expected)


@pytest.mark.parametrize("max_fpr", [0.0, 1.5, np.nan])
def test_max_fpr_is_checked(max_fpr):
    with pytest.raises(ValueError, match=r"`max_fpr` must be in \(0, 1\]"):
        partial_auc([0, 1], [0, 1], max_fpr=max_fpr)
    assert np.isnan(call(partial_auc, [0, 1], [0, 1], max_fpr=np.array(max_fpr), traced=True))


def test_an_invalid_batch_member_spoils_only_itself():
    areas = jax.jit(roc_auc)(np.array([[0, 1], [np.nan, 1]]), np.array([0, 1]))
    np.testing.assert_equal(np.asarray(areas), [1, np.nan])


@pytest.mark.release
def test_forty_million_unit_weights_give_the_unweighted_auc():
    rng = np.random.default_rng(0)
    labels = rng.random(40_000_000, np.float32) < 0.5
    scores = rng.standard_normal(len(labels), np.float32) + labels
    expected, weights = roc_auc(scores, labels), np.ones_like(scores)
    assert abs(expected - 0.76025) < 3e-4  # The normal distribution function at 1 / sqrt(2).
    for traced in False, True:
        assert_close(call(roc_auc, scores, labels, weights=weights, traced=traced), expected, 5e-7)
