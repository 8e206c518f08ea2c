import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from jaxclf import losses, metrics
from jaxclf.losses import _series, auc_loss
from tests.losses import reference
from tests.support import assert_close, ci, quick, release, scored

SCORES = {
    "normal": lambda z, y: z + y,
    "all equal": lambda z, y: 0 * z + 0.3,
    "all equal and huge": lambda z, y: 0 * z + 1e30,
    "tied": lambda z, y: np.round(z + y),
    "tied in tenths": lambda z, y: np.round(z + y, 1),
    "far from zero": lambda z, y: 1e6 + z + y,
    "coarser than the margin": lambda z, y: -1e8 + 8 * z,
    "widely spread": lambda z, y: 1e4 * z,
    "spread": lambda z, y: 10 * z,
    "narrow": lambda z, y: 1e-6 * z,
    "far apart": lambda z, y: z + 40 * y,
    "wrong way round": lambda z, y: z - 40 * y,
    "just apart": lambda z, y: z / 1e4 + y,
    "a right outlier": lambda z, y: np.where(np.arange(len(y)) == y.argmax(), 1e12, z),
    "a wrong outlier": lambda z, y: np.where(np.arange(len(y)) == y.argmin(), 1e12, z),
    "two clusters": lambda z, y: z + 1e7 * (np.arange(len(y)) % 2),
}


@pytest.fixture(params=reference.SURROGATES)
def surrogate(request):
    return request.param


@pytest.fixture(params=[0, 400], ids=["short", "long"])
def lengthened(request):
    """Short batches have their own programs. This adds rows of weight 0 to reach the others."""

    def loss(scores, labels, *, weights=None, **options):
        rows = scores, labels, np.ones(len(labels), np.float32) if weights is None else weights
        scores, labels, weights = (jnp.pad(values, (0, request.param)) for values in rows)
        return auc_loss(scores, labels, weights=weights, **options)

    return loss


@functools.cache
def compiled(surrogate):
    return jax.jit(jax.value_and_grad(partial(auc_loss, surrogate=surrogate)))


def assert_within_bars(actual, expected):
    (value, gradient), (true_value, true_gradient) = actual, expected
    if true_value > 1e38:
        assert value == np.inf
        return
    np.testing.assert_allclose(value, true_value, rtol=1e-5, atol=1e-37)
    largest = np.abs(true_gradient).max()
    np.testing.assert_allclose(gradient, true_gradient, rtol=1e-4, atol=1e-4 * largest + 1e-37)


@pytest.mark.parametrize("margin", [None, 0.1, -0.7])
@pytest.mark.parametrize("rows", [319, 400])
def test_value_and_gradient_match_a_pair_sum(surrogate, margin, rows):
    rng = np.random.default_rng(0)
    for draw in SCORES.values():
        labels, weights = 1 * (rng.random(rows) < 0.3), rng.random(rows, np.float32)
        scores = draw(rng.normal(size=rows), labels).astype(np.float32)
        given = None if margin is None else np.float32(margin)
        actual = compiled(surrogate)(scores, labels, weights=weights, margin=given)
        expected = reference.value_and_gradient(scores, labels, weights, surrogate, given)
        assert_within_bars(actual, expected)


@pytest.mark.parametrize("surrogate", ["logistic", "sigmoid"])
@pytest.mark.parametrize("rows", [ci(2), 7, ci(8)])
def test_the_pair_matrix_holds_every_balance_of_classes(surrogate, rows):
    rng = np.random.default_rng(0)
    labels = 1 * rng.permuted(np.tri(rows - 1, rows, dtype=bool), axis=1)
    scores = rng.standard_normal(labels.shape, np.float32)
    actual = jax.vmap(compiled(surrogate))(scores, labels)
    for *both, row_scores, row_labels in zip(*actual, scores, labels, strict=True):
        expected = reference.value_and_gradient(row_scores, row_labels, np.ones(rows), surrogate)
        assert_within_bars(both, expected)


@pytest.mark.release
def test_a_million_rows_lose_no_accuracy(surrogate):
    """On a grid, the pair sum over distinct scores is small enough to enumerate."""
    rng = np.random.default_rng(0)
    labels, cells = 1 * (rng.random(10**6) < 0.3), rng.integers(0, 500, 10**6)
    for spacing in 0, 1e-5, 1 / 256, 0.006:
        grid = (np.arange(500) * spacing).astype(np.float32)
        counts = np.bincount(cells + 500 * labels)
        value, gradient = reference.value_and_gradient(
            np.tile(grid, 2), np.arange(1000) // 500, counts, surrogate
        )
        expected = value, (gradient / counts)[cells + 500 * labels]
        assert_within_bars(compiled(surrogate)(grid[cells], labels), expected)


@pytest.mark.ci
@pytest.mark.parametrize("surrogate", ["logistic", "sigmoid"])
def test_even_gaps_do_not_add_up_their_rounding(surrogate):
    scores, labels = np.arange(2**18, dtype=np.float32) / 2**17, np.zeros(2**18, int)
    labels[[5, 2**17, -5]] = 1
    expected = reference.value_and_gradient(scores, labels, np.ones(2**18), surrogate)
    assert_within_bars(compiled(surrogate)(scores, labels), expected)


@pytest.mark.parametrize("surrogate", quick(reference.SURROGATES, "squared_hinge"))
def test_second_derivatives_are_right_at_ties_too(surrogate, lengthened):
    scores, labels, weights, _ = scored(rows=25)
    scores = 7.3 * scores
    expected = reference.hessian(scores, labels, weights, surrogate)
    loss = partial(lengthened, labels=labels, weights=weights, surrogate=surrogate)
    for hessian in jax.hessian(loss), jax.jacrev(jax.grad(loss)):
        actual = jax.jit(hessian)(scores)
        np.testing.assert_allclose(actual, expected, atol=3e-4 * np.abs(expected).max())


@pytest.mark.ci
def test_float64_gradients_in_scores_weights_and_margin(surrogate, lengthened):
    scores, labels, weights, _ = scored(rows=20, ties=False)
    point = np.concatenate([3.0 * scores, weights, [0.4]], dtype=float)

    def brute(p):
        return reference.value_and_gradient(p[:20], labels, p[20:40], surrogate, p[40])[0]

    def loss(p):
        return lengthened(p[:20], labels, weights=p[20:40], margin=p[40], surrogate=surrogate)

    with jax.enable_x64(True):
        value, gradient = jax.jit(jax.value_and_grad(loss))(point)
    assert_close(value, brute(point), 1e-12)
    differences = [(brute(point + h) - brute(point - h)) / 2e-6 for h in 1e-6 * np.eye(41)]
    assert_close(gradient, np.array(differences), 1e-7)


@pytest.mark.ci
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("rows", [40_009])
def test_tails_stay_exact_over_many_rows(rows, dtype, tolerance):
    rng = np.random.default_rng(rows)
    tails = jax.jit(partial(_series.tails_ahead, derivatives=(0, 1), transposable=False))
    some = np.r_[:40, rng.integers(rows, size=40), rows // 2 - 20 : rows // 2 + 20, -40:0] % rows
    for spacing in 0, 1e-7, 3e-4, 1e-3, 0.1, 3:
        gaps, mass = rng.exponential([[spacing], [1]], (2, rows)).astype(dtype)
        with jax.enable_x64(True):
            actual = np.asarray(tails(gaps, mass))
        for row in some:
            distances, later = np.cumsum(gaps[row:-1], dtype=float), mass[row + 1 :]
            expected = np.logaddexp(0, -distances) @ later, -expit(-distances) @ later
            np.testing.assert_allclose(actual[:, row], expected, rtol=tolerance)


@pytest.mark.release
@pytest.mark.parametrize("surrogate", ["logistic", "sigmoid"])
def test_hessian_products_of_long_batches_match_the_pairs(surrogate):
    rng = np.random.default_rng(0)
    scores, direction = rng.normal(size=(2, 2, 5000)).astype(np.float32)
    labels = np.arange(5000) % 100 == 0
    of_gap = {"logistic": jax.nn.softplus, "sigmoid": jax.nn.sigmoid}[surrogate]

    def pairs(s):
        return of_gap(s[None, ~labels] - s[labels, None]).mean()

    def products(loss):
        backwards = jax.grad(lambda s, v: jax.grad(loss)(s) @ v)
        return jax.jit(jax.vmap(backwards))(scores, direction)

    expected = products(pairs)
    actual = products(partial(auc_loss, labels=labels, surrogate=surrogate))
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_the_accelerator_route_agrees(monkeypatch):
    monkeypatch.setattr(_series, "loop_on_cpu", lambda _, tree, *arguments: tree(*arguments))
    rng = np.random.default_rng(0)
    gaps, mass = rng.exponential(0.1, (2, 37)).astype(np.float32)
    places = np.cumsum(gaps, dtype=float) - gaps
    expected = np.triu(np.logaddexp(0, places[:, None] - places[None]), 1) @ mass
    tails = partial(_series.tails_ahead, derivatives=(0,), transposable=False)
    assert_close(jax.jit(tails)(gaps, mass)[0], expected)


@pytest.mark.parametrize(
    "surrogate", ["hinge", "squared_hinge", "exponential", "logistic", "sigmoid"]
)
@pytest.mark.parametrize("rows", [319, 400])
def test_infinite_scores_on_the_right_side_cost_nothing(surrogate, rows):
    labels, weights = 1 * (np.arange(rows) < 2), np.float32(np.arange(rows) < 4)
    scores = np.pad(np.float32([np.inf, 0.25, 0.5, -np.inf]), (0, rows - 4))
    expected = reference.value_and_gradient(scores.clip(-1e9, 1e9), labels, weights, surrogate)
    assert_within_bars(compiled(surrogate)(scores, labels, weights=weights, margin=None), expected)


def test_host_float64_scores_keep_their_differences(surrogate):
    scores, labels, _, _ = scored(ties=False)
    far = auc_loss(1.7e9 + scores.astype(float), labels, surrogate=surrogate)
    assert_close(far, auc_loss(scores, labels, surrogate=surrogate), 1e-5)


@pytest.mark.parametrize("rows", [319, 400])
def test_equal_scores_far_from_zero_cost_just_the_margin(rows):
    rng = np.random.default_rng(0)
    scores = np.geomspace(1e8, 1e30, 40, dtype=np.float32)[:, None].repeat(rows, axis=1)
    labels, weights = rng.random(scores.shape) < 0.3, rng.random(scores.shape, np.float32)
    assert_close(auc_loss(scores, labels, weights=weights, surrogate="square"), np.ones(40))


def test_a_confident_mistake_is_not_clipped():
    assert auc_loss(np.float32([0, 100]), [1, 0], surrogate="logistic") == 100


@pytest.mark.parametrize("max_fpr", [0.01, 0.25, 0.4, 1.0])
def test_partial_auc_loss_takes_the_hardest_negatives(max_fpr):
    scores, labels, weights, _ = scored()
    kept, left = weights.astype(float), max_fpr * weights[labels == 0].sum()
    for level in np.unique(scores)[::-1]:
        tied = (scores == level) & (labels == 0)
        share = min(1, left / max(weights[tied].sum(), 1e-9))
        kept[tied] *= share
        left -= kept[tied].sum()
    for surrogate in "hinge", "square", "logistic":
        loss = partial(losses.partial_auc_loss, max_fpr=max_fpr, surrogate=surrogate)
        actual = jax.value_and_grad(loss)(jnp.asarray(scores), labels, weights=weights)
        assert_within_bars(actual, reference.value_and_gradient(scores, labels, kept, surrogate))


def test_smoothing_tends_to_the_exact_loss():
    scores, labels, weights, _ = scored(ties=False)
    partial_hinge = partial(losses.partial_auc_loss, max_fpr=0.3, surrogate="hinge")
    for loss in losses.hinge_loss, partial(auc_loss, surrogate="hinge"), partial_hinge:
        at = partial(loss, 4 * scores, labels, weights=weights)
        assert abs(at(smoothing=0.5) - at()) > 1e-2
        assert_close(at(smoothing=1e-4), at(), 1e-4)


def test_average_precision_loss_is_smooth_ap():
    scores, labels, weights, _ = scored(ties=False)

    def brute(scores):
        above = expit((scores[None] - scores[labels == 1, None]) / 0.2)
        return 1 - np.mean((0.5 + above @ labels) / (0.5 + above.sum(axis=1)))

    loss = partial(losses.average_precision_loss, labels=labels, temperature=0.2)
    steps = 1e-6 * np.eye(len(scores))
    gradient = np.array([brute(scores + h) - brute(scores - h) for h in steps]) / 2e-6
    actual = jax.value_and_grad(loss)(jnp.asarray(scores))
    assert_within_bars(actual, (brute(scores.astype(float)), gradient))
    exact = metrics.average_precision(scores, labels, weights=weights / 10)
    assert_close(loss(scores, temperature=1e-7, weights=weights / 10), 1 - exact)


@pytest.mark.parametrize("margin", [0.01, 2.0])
def test_auc_margin_loss_is_the_saddle_value(margin):
    scores, labels, _, _ = scored()
    high, low = scores[labels == 1].astype(float), scores[labels == 0].astype(float)
    spreads = minimize(lambda p: np.mean((high - p[0]) ** 2) + np.mean((low - p[1]) ** 2), [0, 0])
    pull = margin - high.mean() + low.mean()
    dual = minimize(lambda a: a[0] ** 2 - 2 * a[0] * pull, [1], bounds=[(0, None)])
    assert_close(losses.auc_margin_loss(scores, labels, margin=margin), spreads.fun - dual.fun)


def test_margin_loss_with_positives_scored_alike():
    value, gradient = jax.value_and_grad(losses.auc_margin_loss)(
        jnp.array([1.0, 1, 0.5]), [1, 1, 0]
    )
    assert_close((value, gradient), (0.25, np.array([-0.5, -0.5, 1])))


@pytest.mark.parametrize(
    ("loss", "option"),
    [
        (auc_loss, {"margin": np.inf}),
        (auc_loss, {"smoothing": 0.0}),
        (losses.partial_auc_loss, {"max_fpr": 0.0}),
        (losses.average_precision_loss, {"temperature": -1.0}),
        (losses.focal_loss, {"gamma": -1.0}),
    ],
)
def test_bad_options_raise_or_give_nan(loss, option):
    arguments = np.float32([0, 1]), np.array([0, 1])
    with pytest.raises(ValueError, match=next(iter(option))):
        loss(*arguments, **option)
    assert np.isnan(jax.jit(loss)(*arguments, **option))


def test_an_unknown_surrogate_lists_the_known_ones():
    with pytest.raises(ValueError, match="squared_hinge"):
        auc_loss([0, 1], [0, 1], surrogate="huber")


@pytest.mark.ci
@pytest.mark.parametrize(
    "loss",
    [
        losses.average_precision_loss,
        partial(losses.partial_auc_loss, max_fpr=0.3, surrogate="logistic", smoothing=0.3),
    ],
)
def test_composite_losses_have_second_derivatives(loss):
    scores, labels, weights, _ = scored(rows=12)
    scores, direction = 5.0 * scores.astype(float), np.random.default_rng(0).normal(size=12)

    @jax.jit
    def along(step):
        def value(t):
            return loss(scores + t * direction, labels, weights=weights)

        return jax.jvp(jax.value_and_grad(value), (step,), (1.0,))

    with jax.enable_x64(True):
        change = (np.array(along(1e-4)[0]) - np.array(along(-1e-4)[0])) / 2e-4
        assert_close(np.array(along(0.0)[1]), change, 1e-7)


@pytest.mark.ci
@pytest.mark.parametrize("surrogate", ["squared_hinge", "logistic", release("sigmoid")])
def test_hessian_products_pass_through_a_scan(surrogate, lengthened):
    scores, labels, weights, _ = scored(rows=25)
    expected = reference.hessian(7.3 * scores, labels, weights, surrogate) @ scores
    loss = partial(lengthened, labels=labels, weights=weights, surrogate=surrogate)
    gradient = jax.grad(lambda rows: jax.lax.map(loss, rows).sum())
    _, actual = jax.jit(lambda rows: jax.jvp(gradient, (7.3 * rows,), (rows,)))(scores[None])
    np.testing.assert_allclose(actual[0], expected, atol=1e-3 * np.abs(expected).max())


def test_rows_at_infinity_add_nothing_to_a_hessian_product():
    gradient = jax.grad(partial(auc_loss, labels=[1, 1, 0, 0], surrogate="logistic"))
    scores, direction = np.float32([np.inf, 0.25, 0.5, -np.inf]), np.float32([0, 1, 2, 3])
    curvature = 1 / (2 + 2 * np.cosh(0.25)) / 4
    assert_close(jax.jvp(gradient, (scores,), (direction,))[1], curvature * np.r_[0, -1, 1, 0])
