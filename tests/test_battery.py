"""The properties that every function of scores and labels must have.

`make test` compiles each function for 60 rows with weights and a mask, and its tests share that.
"""

import functools
import itertools
from functools import partial

import jax
import numpy as np
import pytest

from jaxclf import decisions, losses, metrics, uncertainty
from tests.support import assert_close, ci, quick, scored

RATES = ["accuracy", "error", "tpr", "tnr", "fpr", "fnr", "ppv", "npv", "f1", "mcc", "lift"]


def confusion(*arguments, **options):
    counts = metrics.confusion(*arguments, threshold=0.45, **options)
    sums = counts.profit(tp=3, fp=-1, fn=-2, tn=0.5), counts.weighted_error(0.3)
    return [getattr(counts, rate) for rate in RATES], sums, counts.net_benefit(0.2)


def confusion_curve(*arguments, **options):
    """Summaries that repeated points do not change."""
    curve = metrics.confusion_curve(*arguments, **options)
    points = curve.at(fpr=0.3).tpr, curve.at(tpr=0.7).fpr, curve.at(top=0.2).ppv
    least = curve.confusion.balanced_error.min(axis=-1)
    return least, curve.thresholds[..., 0], points, curve.ks, curve.equal_error_rate


def reliability_curve(*arguments, **options):
    return metrics.reliability_curve(*arguments, bins=2, strategy="quantile", **options)


def score_histogram(*arguments, **options):
    histogram = metrics.score_histogram(*arguments, bits=6, **options)
    return histogram.roc_auc(), histogram.average_precision()


def in_groups(function, **bound):
    """The groups follow from the scores, so that they move with their rows."""

    def grouped(scores, labels, **options):
        values = scores if isinstance(scores, jax.core.Tracer) else np.asarray(scores)
        groups = sum((values > edge).astype(np.int32) for edge in (0.25, 0.45, 0.65)) % 2
        return function(scores, labels, groups=groups, **bound, **options)

    return grouped


def delong_test(scores, labels, **options):
    return uncertainty.delong_test(scores, abs(scores - 0.33), labels, **options)


METRICS = {
    "roc_auc": metrics.roc_auc,
    "pairwise_disagreement": metrics.pairwise_disagreement,
    "partial_auc": partial(metrics.partial_auc, max_fpr=0.3),
    "mcclish": partial(metrics.partial_auc, max_fpr=0.3, mcclish=True),
    "average_precision": metrics.average_precision,
    "log_loss": metrics.log_loss,
    "brier_score": metrics.brier_score,
    "confusion": confusion,
    "confusion_curve": confusion_curve,
    "calibration_error": metrics.calibration_error,
    "decompose": metrics.decompose,
    "reliability_curve": reliability_curve,
    "score_histogram": score_histogram,
    "delong": uncertainty.delong,
    "delong_test": delong_test,
    "grouped_auc": in_groups(metrics.grouped_auc),
    "calibration_line": uncertainty.calibration_line,
    "best_threshold": partial(decisions.best_threshold, cost=lambda c: c.fp + 1.37 * c.fn),
}
SURROGATES = ["hinge", "squared_hinge", "square", "exponential", "logistic", "sigmoid"]
LOSSES = {
    "logistic_loss": losses.logistic_loss,
    "hinge_loss": losses.hinge_loss,
    "focal_loss": losses.focal_loss,
    "noise_corrected": losses.noise_corrected(
        losses.logistic_loss, flip_positive=0.2, flip_negative=0.1
    ),
    "positive_unlabelled": losses.positive_unlabelled(losses.logistic_loss, prior=0.3),
    **{f"auc_loss {name}": partial(losses.auc_loss, surrogate=name) for name in SURROGATES},
    "auc_loss in groups": in_groups(losses.auc_loss),
    "partial_auc_loss": partial(losses.partial_auc_loss, max_fpr=0.3),
    "average_precision_loss": losses.average_precision_loss,
    "auc_margin_loss": losses.auc_margin_loss,
}
FUNCTIONS = METRICS | LOSSES
WITHOUT_AXIS = "delong", "delong_test", "best_threshold", "calibration_line"
compiled = functools.cache(jax.jit)
TOLERANCE = 3e-6


BOTH, EVERY_ROW = "weights where", np.ones(60, bool)
ON_THE_HOST = quick(FUNCTIONS, *METRICS)
"""A loss has only one engine, so it compiles for each variant, eagerly too."""


@pytest.fixture(params=FUNCTIONS)
def eager(request):
    return FUNCTIONS[request.param]


@pytest.fixture(params=["eager", "jit"])
def function(eager, request):
    return compiled(eager) if request.param == "jit" else eager


def named(given, weights, where):
    return {name: {"weights": weights, "where": where}[name] for name in given.split()}


def variants(*givens):
    """Each function, eager and jitted, with each set of options."""
    for (name, eager), given in itertools.product(FUNCTIONS.items(), givens):
        for how, function in ("eager", eager), ("jit", compiled(eager)):
            shared = given == BOTH or (how == "eager" and name in METRICS)
            yield (pytest.param if shared else ci)(
                eager, function, given, id=f"{name}-{how}-{given}"
            )


def test_the_battery_covers_every_metric_and_loss():
    public = {name for name in metrics.__all__ + losses.__all__ if name.islower()} - {"pointwise"}
    assert public <= {name.split()[0] for name in FUNCTIONS}


@pytest.mark.parametrize("given", [ci(""), ci("weights"), ci("where"), BOTH])
def test_eager_equals_jit(eager, given):
    for seed in range(4):
        scores, labels, *rest = scored(seed, ties=seed % 2)
        expected = eager(scores, labels, **named(given, *rest))
        assert_close(compiled(eager)(scores, labels, **named(given, *rest)), expected, TOLERANCE)


def test_the_other_variants_trace_to_the_same_shapes_and_dtypes(eager):
    scores, labels, weights, where = scored()
    expected = eager(scores, labels, weights=weights, where=where)

    def check(found, dtype, *stack):
        assert jax.tree.structure(found) == jax.tree.structure(expected)
        for leaf, like in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            assert (leaf.shape, leaf.dtype) == ((*stack, *like.shape), dtype)

    check(jax.eval_shape(eager, scores, labels), np.float32)
    mapped = jax.vmap(lambda where: eager(scores, labels, where=where))
    check(jax.eval_shape(mapped, np.stack([where] * 3)), np.float32, 3)
    with jax.enable_x64(True):
        check(jax.eval_shape(eager, np.float64(scores), labels, weights=weights), np.float64)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda one: one, id="eager"),
        ci(jax.jit, id="jit"),
        ci(lambda one: jax.jit(jax.vmap(one)), id="vmap"),
    ],
)
@pytest.mark.parametrize("name", ON_THE_HOST)
def test_vmap_and_leading_axes_equal_a_loop(name, transform):
    rows = [scored(seed) for seed in range(3)]
    _, labels, weights, _ = rows[0]

    def one(scores, where):
        return FUNCTIONS[name](scores, labels, weights=weights, where=where)

    expected = jax.tree.map(lambda *parts: np.stack(parts), *(one(r[0], r[3]) for r in rows))
    scores, where = (np.stack([row[i] for row in rows]) for i in (0, 3))
    assert_close(transform(one)(scores, where), expected, TOLERANCE)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in WITHOUT_AXIS])
def test_axis_gives_each_label_its_value_or_pools_them(name):
    function, rows = FUNCTIONS[name], [scored(seed) for seed in range(3)]
    scores, labels, weights, where = (np.stack([row[i] for row in rows], axis=1) for i in range(4))
    where[:, 2], weights = False, weights[:, 0]
    found = function(scores, labels, axis=0, weights=weights, where=where)
    for at in 0, 1:
        expected = function(scores[:, at], labels[:, at], weights=weights, where=where[:, at])
        assert_close(
            jax.tree.map(lambda leaf, at=at: np.asarray(leaf)[at], found), expected, TOLERANCE
        )
    absent = np.asarray(jax.tree.leaves(found)[0])[2]
    assert absent == 0 if name in LOSSES else np.isnan(absent).all()
    pooled = function(scores.ravel(), labels.ravel(), weights=weights.repeat(3))
    assert_close(function(scores, labels, axis=None, weights=weights), pooled, TOLERANCE)


@pytest.mark.parametrize(("eager", "function", "given"), [*variants("weights", "where", BOTH)])
def test_weights_repeat_rows_and_masks_delete_them_whatever_they_hold(eager, function, given):
    for seed in range(4):
        (scores, labels, *_), rng = scored(seed, ties=seed % 2), np.random.default_rng(seed)
        # Each draw stands for 40 rows, so that one program serves them all.
        where = rng.permutation(60) < 40 if "where" in given else EVERY_ROW
        rows = rng.choice(np.flatnonzero(where), 40, replace="weights" in given)
        expected, weights = eager(scores[rows], labels[rows]), np.bincount(rows, minlength=60)
        weights = np.float32(weights)
        scores[~where], labels[~where], weights[~where] = np.nan, 7, np.nan
        assert_close(function(scores, labels, **named(given, weights, where)), expected, TOLERANCE)


def test_row_order_is_irrelevant(function):
    scores, labels, weights, where = scored()
    expected = function(scores, labels, weights=weights, where=where)
    for order in np.argsort(labels), np.argsort(-labels), np.argsort(scores):
        actual = function(scores[order], labels[order], weights=weights[order], where=where[order])
        assert_close(actual, expected, TOLERANCE)


def test_label_conventions_agree(eager):
    scores, labels, *rest = scored()
    plain, jitted = (
        partial(each, scores, **named(BOTH, *rest)) for each in (eager, compiled(eager))
    )
    assert_close(jitted(2 * labels - 1), jitted(labels))
    for other in labels == 1, np.uint8(labels), 2 * labels - 1, 2.0 * labels - 1, labels.tolist():
        assert_close(plain(other), plain(labels))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ON_THE_HOST)
def test_x64_changes_nothing_but_precision(name, dtype, traced):
    eager, (scores, labels, weights, where) = FUNCTIONS[name], scored()
    expected = eager(scores, labels, weights=weights, where=where)
    with jax.enable_x64(True):
        function = compiled(eager) if traced else eager
        actual = function(scores.astype(dtype), labels, weights=weights, where=where)
        assert_close(actual, expected, TOLERANCE)
        if dtype is np.float64:
            assert {leaf.dtype for leaf in jax.tree.leaves(actual)} == {np.dtype(dtype)}


def test_jax_arrays_give_jax_arrays(eager):
    columns = scored()
    expected, actual = (
        eager(scores, labels, **named(BOTH, *rest))
        for scores, labels, *rest in (columns, jax.device_put(columns))
    )
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(actual))
    assert_close(actual, expected, TOLERANCE)


@pytest.mark.ci
def test_jit_may_close_over_the_data(eager):
    scores, labels, weights, _ = scored()
    expected = eager(scores, labels, weights=weights)
    assert_close(jax.jit(lambda w: eager(scores, labels, weights=w))(weights), expected, TOLERANCE)


@pytest.mark.parametrize("given", [ci(""), ci("weights"), BOTH])
def test_invalid_values_raise_or_give_nan_when_traced(eager, given):
    faults = [
        (0, np.nan, "`(scores|probabilities)` holds nan in row 5"),
        (1, 2, "`labels` holds 2 in row 5"),
        (1, -1, "both 0 and -1"),
        (2, -1, "`weights` holds -1.0 in row 5"),
        (2, np.inf, "`weights` holds inf in row 5"),
    ]
    for column, value, message in faults if given else faults[:3]:
        scores, labels, weights, _ = columns = scored()
        columns[column][5] = value
        options = named(given, weights, EVERY_ROW)
        with pytest.raises(ValueError, match=message):
            eager(scores, labels, **options)
        assert np.isnan(jax.tree.leaves(compiled(eager)(scores, labels, **options))).all(), message


def test_bad_shapes_always_raise(function):
    scores, labels, _, _ = scored()
    with pytest.raises(ValueError, match="last axis"):
        function(scores[:, None], labels)
    with pytest.raises(ValueError, match="must match"):
        function(scores[1:], labels)
    with pytest.raises(ValueError, match=r"\[:, 1\]"):
        function(np.stack([1 - scores, scores], axis=1), labels)


@functools.cache
def with_gradient(loss):
    return jax.jit(jax.value_and_grad(loss))


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_gradients_skip_masked_rows_and_show_invalid_input(loss):
    def gradient(scores, weights, where):
        return np.asarray(with_gradient(loss)(scores, labels, weights=weights, where=where)[1])

    scores, labels, weights, where = scored()
    expected = gradient(scores, np.where(where, weights, 0), EVERY_ROW)
    scores = np.where(where, scores, np.nan)
    assert_close(gradient(scores, weights, where), expected, TOLERANCE)
    assert not expected[~where].any()
    labels[where.argmax()] = 2
    assert np.isnan(gradient(scores, weights, where)[where]).all()


OF_PAIRS = {name: loss for name, loss in LOSSES.items() if "auc" in name or "precision" in name}
OF_PAIRS["smoothed"] = partial(losses.partial_auc_loss, max_fpr=0.3, smoothing=0.1)


@pytest.mark.parametrize("given", [ci("where"), BOTH])
@pytest.mark.parametrize("loss", OF_PAIRS.values(), ids=OF_PAIRS)
def test_without_pairs_a_loss_and_its_gradient_are_zero(loss, given):
    scores, labels, weights, _ = scored()
    for where in labels == 0, labels == 1, labels == 2:
        value, gradient = with_gradient(loss)(100 * scores, labels, **named(given, weights, where))
        assert value == 0
        assert not np.any(gradient)
    assert loss([], []) == 0


def guaranteed(**goal):
    return lambda scores, labels, weights, where: decisions.guaranteed_threshold(
        scores, labels, level=0.6, where=where, **goal
    )


def estimate_prior(scores, labels, weights, where):
    return decisions.estimate_prior(6 * scores - 3, source=0.4, weights=weights, where=where)


def group_thresholds(scores, labels, weights, where):
    """Each row is in both groups, with another score in the second."""
    xp, count = scores.__array_namespace__(), scores.shape[-1]
    scores = xp.concatenate([scores, abs(scores - 0.33)], axis=-1)
    labels, weights, where = (xp.concatenate([a, a], axis=-1) for a in (labels, weights, where))
    options = {"groups": ["a"] * count + ["b"] * count, "weights": weights, "where": where}
    options |= {"cost": lambda c: c.error, "equal": "tpr", "tolerance": 0.1}
    return decisions.group_thresholds(scores, labels, **options).thresholds


SCORES, LABELS, WEIGHTS = range(3)
OF_OTHER_FORMS = {
    "guaranteed_threshold fpr": (guaranteed(fpr=0.3), [SCORES, LABELS]),
    "guaranteed_threshold tpr": (guaranteed(tpr=0.7), [SCORES, LABELS]),
    "guaranteed_threshold ppv": (guaranteed(ppv=0.25), [SCORES, LABELS]),
    "estimate_prior": (estimate_prior, [SCORES, WEIGHTS]),
    "group_thresholds": (group_thresholds, [SCORES, LABELS, WEIGHTS]),
}
"""Each with the columns that it takes. One program of each serves all its properties."""


@pytest.mark.parametrize("name", OF_OTHER_FORMS)
def test_functions_of_other_forms_have_these_properties_too(name, traced):
    eager, taken = OF_OTHER_FORMS[name]
    stacked = jax.jit(jax.vmap(eager)) if traced else eager
    tables = [scored(seed, ties=seed % 2) for seed in range(4)]
    columns = [np.stack(each) for each in zip(*tables, strict=True)]

    def written_out(scores, labels, weights, where):
        repeats = where * (np.int32(weights) if WEIGHTS in taken else 1)
        rows = np.random.default_rng(0).permutation(np.arange(60).repeat(repeats))
        return eager(scores[rows], 2 * labels[rows] - 1, np.ones(len(rows)), where[rows])

    expected = np.stack([written_out(*table) for table in tables])
    assert isinstance(eager(*jax.device_put(tables[0])), jax.Array)
    for column, fault in (SCORES, np.nan), (LABELS, 7), (WEIGHTS, -1):
        columns[column][~columns[-1]] = fault
    assert_close(stacked(*columns), expected, TOLERANCE)

    for column in taken:
        spoilt = [each.copy() for each in columns]
        spoilt[column][0, columns[-1][0].argmax()] = [np.nan, 7, -1][column]
        if traced:
            found = np.asarray(stacked(*spoilt))
            assert np.isnan(found[0]).all()
            assert_close(found[1:], expected[1:], TOLERANCE)
        else:
            with pytest.raises(ValueError, match=r"` holds \S+ in row"):
                stacked(*spoilt)
