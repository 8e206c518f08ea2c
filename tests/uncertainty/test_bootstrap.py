from functools import partial

import chex
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxclf import metrics
from jaxclf.uncertainty import bootstrap, delong, delong_test, roc_band
from tests.support import assert_close, scored

KEY = jax.random.key(0)
SCORES, LABELS, WEIGHTS, WHERE = scored(rows=400)


def bounds(interval):
    return np.array([interval.low, interval.high])


def mean(scores, labels, weights):
    return (scores * weights).sum() / weights.sum()


def test_it_agrees_with_delong():
    for options in {}, {"weights": 3 * WEIGHTS}, {"where": WHERE}:
        ours = bootstrap(KEY, metrics.roc_auc, SCORES, LABELS, **options)
        assert_close(bounds(ours), bounds(delong(SCORES, LABELS, **options)), 0.004)
        assert ours.estimate == metrics.roc_auc(SCORES, LABELS, **options)
    other = abs(SCORES - 0.3)
    paired = bootstrap(KEY, metrics.roc_auc, SCORES, LABELS, baseline=other)
    assert_close(bounds(paired), bounds(delong_test(SCORES, other, LABELS)), 0.004)


def test_a_metric_in_plain_numpy_serves_work_of_any_size(engine):
    def by_rank(scores, labels, weights):
        order = np.argsort(scores, kind="stable")
        return np.average(np.asarray(scores)[order], weights=weights[order])

    run = partial(bootstrap, KEY, scores=SCORES, labels=LABELS, resamples=50)
    assert_close(run(by_rank), run(mean), 1e-5)


@pytest.mark.ci
def test_every_way_to_state_a_metric_gets_the_same_resamples(engine):
    def several(scores, labels, **options):
        partial_auc = partial(metrics.partial_auc, max_fpr=0.2)
        measures = metrics.roc_auc, metrics.average_precision, metrics.brier_score, partial_auc
        return {str(i): measure(scores, labels, **options) for i, measure in enumerate(measures)}

    run = partial(
        bootstrap, KEY, scores=np.stack([SCORES, 1 - SCORES]), labels=LABELS, resamples=50
    )
    expected = run(several)
    assert expected.low["0"].shape == (2,)
    assert_close(run(lambda s, y: several(s, y)), expected)
    assert_close(run(lambda s, y: several(s + 0, y)), expected)
    assert_close(run(lambda s, y, weights: several(s + 0, y, weights=weights)), expected)


def test_resamples_share_a_sort():
    def sorts(jaxpr, looped=False):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "sort":
                yield equation.invars[0].aval.shape, looped
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from sorts(inner, looped or equation.primitive.name == "scan")

    def metric(scores, labels, weights):
        return metrics.average_precision(-scores, labels, weights=weights)

    program = jax.make_jaxpr(lambda s: bootstrap(KEY, metric, s, LABELS))(SCORES)
    assert {sort for sort in sorts(program.jaxpr) if 400 in sort[0]} == {((400,), False)}


@pytest.mark.release
@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_it_matches_scipy_on_a_skewed_mean(method):
    values = np.random.default_rng(1).lognormal(size=40)
    options = {"n_resamples": 200_000, "method": method, "random_state": 0}
    expected = stats.bootstrap([values], np.mean, **options).confidence_interval
    options = {"resamples": 200_000, "method": method}
    assert_close(
        bounds(bootstrap(KEY, mean, values, LABELS[:40], **options)), np.array(expected), 0.01
    )
    groups = np.repeat([f"patient {i}" for i in range(40)], 3)
    tripled = bootstrap(KEY, mean, values.repeat(3), LABELS[:120], groups=groups, **options)
    assert_close(bounds(tripled), np.array(expected), 0.01)


def test_bca_of_the_auc_matches_scipy():
    rng = np.random.default_rng(0)
    positives, negatives = rng.normal(2, size=25), rng.normal(size=40)

    def auc(a, b, axis):
        return (a[..., :, None] > b[..., None, :]).mean(axis=(-1, -2))

    expected = stats.bootstrap([positives, negatives], auc, n_resamples=20_000, random_state=0)
    scores, labels = np.append(positives, negatives), np.arange(65) < 25
    options = {"method": "bca", "stratified": True, "resamples": 20_000}
    ours = bootstrap(KEY, metrics.roc_auc, scores, labels, **options)
    assert_close(bounds(ours), np.array(expected.confidence_interval), 0.004)


@pytest.mark.ci
def test_masking_equals_deleting_under_jit():
    run = partial(bootstrap, KEY, metrics.roc_auc, resamples=50)
    masked = jax.jit(run)(np.where(WHERE, SCORES, np.nan), np.where(WHERE, LABELS, 7), where=WHERE)
    assert_close(masked, run(SCORES[WHERE], LABELS[WHERE]))
    assert np.isnan(bounds(jax.jit(run)(SCORES * np.nan, LABELS))).all()


def test_strata_keep_their_sizes_and_undefined_resamples_are_counted(engine):
    def positives_and_auc(scores, labels):
        return labels.sum(), metrics.roc_auc(scores, labels)

    labels = np.arange(400) < 1
    fixed = bootstrap(KEY, positives_and_auc, SCORES, labels, stratified=True)
    assert (fixed.low[0], fixed.high[0], fixed.undefined[1]) == (1, 1, 0)
    free = bootstrap(KEY, positives_and_auc, SCORES, labels)
    assert abs(free.undefined[1] / 2000 - np.exp(-1)) < 0.04
    assert free.low[1] < free.high[1]


def test_float64_scores_keep_their_order():
    run = partial(bootstrap, KEY, metrics.roc_auc, labels=LABELS)
    assert_close(run(1 - 1e-10 * (1 - SCORES.astype(float))), run(SCORES))


def test_it_compiles_once(engine):
    @chex.assert_max_traces(2)
    def metric(scores, labels):
        return scores.mean()

    assert (
        len({float(bootstrap(jax.random.key(i), metric, SCORES, LABELS).low) for i in range(3)})
        == 3
    )


@pytest.mark.release
@pytest.mark.parametrize("method", ["adjusted", "percentile", "bca"])
def test_intervals_cover(method):
    labels = np.arange(300) < 100
    scores = np.random.default_rng(0).normal(labels, size=(1000, 300)).astype(np.float32)

    def one(pair):
        return bootstrap(pair[0], metrics.roc_auc, pair[1], labels, resamples=500, method=method)

    interval = jax.lax.map(one, (jax.random.split(KEY, 1000), scores))
    truth = stats.norm.cdf(0.5**0.5)
    assert 0.93 <= np.mean((interval.low < truth) & (truth < interval.high)) <= 0.97


def test_the_band_holds_the_true_curve_at_most_rates():
    labels = np.arange(2000) % 2
    band = roc_band(KEY, np.random.default_rng(0).normal(labels), labels, resamples=300)
    truth = stats.norm.cdf(1 + stats.norm.ppf(band.fpr))
    assert np.mean((band.tpr.low <= truth) & (truth <= band.tpr.high)) > 0.85
    assert 0.03 < (band.tpr.high - band.tpr.low)[30] < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.arange(400)}, "must take `weights`"),
        ({"method": "BCA"}, "`method` must be one of"),
        ({"resamples": 0}, "`resamples`"),
        ({"baseline": SCORES[1:]}, "must match"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap(KEY, lambda s, y: s.mean(), SCORES, LABELS, **options)


def test_float64_scores_stay_on_their_side_of_a_threshold(engine):
    labels = np.arange(40) % 2

    def recall(scores, labels):
        return metrics.confusion(scores, labels, threshold=0.7).tpr

    options = {"resamples": 9, "method": "percentile"}
    interval = bootstrap(KEY, recall, np.where(labels, 0.7, 0.1), labels, **options)
    assert (interval.low, interval.estimate, interval.high) == (0, 0, 0)


@pytest.mark.parametrize("weights", [None, np.arange(400) % 3])
def test_one_baseline_serves_a_stack_of_models(weights):
    stack = SCORES + np.random.default_rng(0).normal(0, 0.1, (5, 400)).astype(SCORES.dtype)
    # As many resamples as models, so that the two axes would broadcast if they were mixed up.
    run = partial(bootstrap, KEY, metrics.roc_auc, labels=LABELS, weights=weights, resamples=5)
    repeated = np.broadcast_to(SCORES, stack.shape)
    assert_close(run(stack, baseline=SCORES), run(stack, baseline=repeated))
    assert_close(run(SCORES, baseline=stack), run(repeated, baseline=stack))


def test_weights_bound_to_the_metric_are_never_dropped():
    metric = partial(metrics.roc_auc, weights=np.array([1, 2, 3]))
    with pytest.raises(ValueError, match="`metric` has `weights` bound"):
        bootstrap(KEY, metric, [0.1, 0.5, 0.3], [0, 1, 0])


@pytest.mark.parametrize("labels", [[-1, -1, 1, 1], [False, False, True, True], [0, 0, 1, 1]])
def test_a_metric_gets_labels_as_the_floats_0_and_1(labels):
    def squared_error(scores, labels, weights):
        assert labels.dtype.kind == "f"
        return (weights * (scores - labels) ** 2).sum() / weights.sum()

    found = bootstrap(KEY, squared_error, [0.1, 0.1, 0.9, 0.9], labels, method="percentile")
    assert_close([found.estimate, found.low, found.high], [0.01] * 3)


@pytest.mark.parametrize("metric", [lambda scores: 0.0, metrics.partial_auc])
def test_a_wrong_signature_is_shown_the_right_one(metric):
    with pytest.raises(ValueError, match=r"the form `f\(scores, labels, weights=None\)`"):
        bootstrap(KEY, metric, SCORES, LABELS)


@pytest.mark.parametrize(
    ("hold", "kind"), [(np.asarray, np.ndarray | np.generic), (jax.device_put, jax.Array)]
)
def test_all_fields_are_of_the_kind_of_the_scores(hold, kind):
    scores = hold(SCORES)
    found = [
        bootstrap(KEY, metrics.roc_auc, scores, LABELS, resamples=9),
        roc_band(KEY, scores, LABELS, resamples=9),
        delong(scores, LABELS),
        delong_test(scores, SCORES[::-1], LABELS),
    ]
    assert all(isinstance(leaf, kind) for leaf in jax.tree.leaves(found))


@pytest.mark.ci
def test_a_metric_may_keep_a_mutable_array():
    def total(scores, labels, weights):
        so_far = jax.new_ref(jnp.zeros(()))
        so_far[...] += (weights * scores).sum()
        return so_far[...]

    def ends(metric):
        options = {"resamples": 20, "method": "percentile"}
        interval = bootstrap(KEY, metric, jnp.arange(4.0), [0, 1, 0, 1], **options)
        return interval.low, interval.high

    assert_close(ends(total), ends(lambda scores, _, weights: (weights * scores).sum()))
