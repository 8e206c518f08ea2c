import jax
import numpy as np
import pytest
from scipy import optimize, stats

from jaxclf import decisions, metrics
from jaxclf.decisions import guaranteed_threshold
from jaxclf.decisions._binomial import beta_tail
from tests.support import call

VALUES = np.arange(6.0)
OF_NEGATIVES = np.array([0.4, 0.3, 0.15, 0.098, 0.04, 0.012])
OF_POSITIVES = np.array([0.02, 0.082, 0.098, 0.2, 0.3, 0.3])


@pytest.mark.parametrize("rate", [1e-5, 0.05, 0.5, 0.999])
@pytest.mark.parametrize("rows", [1, 2, 7, 59, 300, 10**4, 10**6, 10**8])
def test_the_compiled_formula_for_binomial_chances_matches_scipy(rows, rate):
    wrong = np.r_[0, 1, rows, stats.binom.ppf([1e-9, 1e-3, 0.05, 0.5, 0.999], rows, rate)]
    wrong = wrong.clip(max=rows - 1)
    found = beta_tail(wrong + 1, rows - wrong, np.array(rate))
    expected = stats.binom.cdf(wrong, rows, rate)
    np.testing.assert_allclose(found, expected, rtol=1e-9 + 1e-14 * rows, atol=1e-15)


@pytest.mark.parametrize(("rate", "level"), [(0.05, 0.95), (0.3, 0.5), (0.01, 0.999), (0.5, 0.75)])
@pytest.mark.parametrize("rows", [700, 701, 20_000])
def test_it_is_the_order_statistic_of_tong_feng_and_li(rows, rate, level):
    scores = np.random.default_rng(rows).permutation(rows)
    allowed = np.flatnonzero(stats.binom.cdf(np.arange(rows), rows, rate) <= 1 - level)[-1]
    cut = guaranteed_threshold(scores, np.zeros(rows), fpr=rate, level=level)
    assert cut == rows - 1 - allowed
    cut = guaranteed_threshold(scores + 1, np.ones(rows), tpr=1 - rate, level=level)
    assert allowed + 0.99 < cut < allowed + 1


def test_a_chance_that_equals_the_risk_passes():
    for rows in [*range(1, 2000, 50), 20_001, 100_001]:  # By symmetry, the median's is a half.
        assert (
            guaranteed_threshold(np.arange(rows), np.zeros(rows), fpr=0.5, level=0.5) == rows // 2
        )


@pytest.mark.release
def test_a_compiled_search_of_many_rows_finds_the_same_rank():
    rng = np.random.default_rng(0)
    labels = rng.random(200_000) < 0.3
    scores = np.float32(rng.normal(2.0 * labels))

    def both(scores, labels):
        return [guaranteed_threshold(scores, labels, **{goal: 0.9}) for goal in ("fpr", "ppv")]

    assert jax.jit(both)(scores, labels) == both(scores, labels)


@pytest.mark.parametrize(
    ("goal", "label", "needed", "kind"),
    [
        ({"fpr": 0.05}, 0, 59, "negatives"),
        ({"fpr": 0.5, "level": 0.75}, 0, 2, "negatives"),
        ({"tpr": 0.99, "level": 0.99}, 1, 459, "positives"),
        ({"ppv": 0.9}, 1, 29, "positives"),
    ],
)
@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.release)])
def test_it_says_how_many_rows_are_needed(goal, label, needed, kind, traced):
    labels = np.r_[np.full(needed, label), np.full(10, 1 - label)]
    scores = (2 * labels - 1) * np.arange(1.0, len(labels) + 1)
    enough, too_few = np.arange(len(labels)) >= [[0], [1]]
    if traced:
        where = np.stack([enough, too_few])
        found = call(guaranteed_threshold, scores, labels, where=where, **goal, traced=True)
        assert np.isnan(found).tolist() == [False, True]
        return
    assert np.isfinite(guaranteed_threshold(scores, labels, where=enough, **goal))
    with pytest.raises(ValueError, match=f"at least {needed} {kind}, but .* {needed - 1} among"):
        guaranteed_threshold(scores, labels, where=too_few, **goal)


def normal(rng, labels):
    return rng.normal(2.0 * labels), lambda t: (stats.norm.sf(t - 2), stats.norm.sf(t))


def six_values(rng, labels):
    """Some thresholds miss a goal of 0.05, 0.9 or 0.83 narrowly, which is the hard case."""
    scores = [rng.choice(VALUES, labels.shape, p=p) for p in (OF_POSITIVES, OF_NEGATIVES)]

    def rates(t):
        return ((t[:, None] < VALUES) @ p for p in (OF_POSITIVES, OF_NEGATIVES))

    return np.where(labels, *scores), rates


def useless(rng, labels):
    """Every threshold has a precision of 0.4."""
    return rng.normal(size=labels.shape), lambda t: (stats.norm.sf(t),) * 2


def true_rates(source, rows, repeats, **goal):
    rng = np.random.default_rng(rows)
    labels = rng.random((repeats, rows)) < 0.4
    scores, rates = source(rng, labels)
    parts = (np.array_split(each, -(-repeats // rows)) for each in (scores, labels))
    cuts = np.concatenate(
        [guaranteed_threshold(*part, **goal) for part in zip(*parts, strict=True)]
    )
    tpr, fpr = rates(np.where(np.isnan(cuts), np.inf, cuts))
    return metrics.Confusion(tp=0.4 * tpr, fn=0.4 * (1 - tpr), fp=0.6 * fpr, tn=0.6 * (1 - fpr))


@pytest.mark.parametrize(
    ("rows", "repeats"),
    [(400, 100), *(pytest.param(n, 3000, marks=pytest.mark.release) for n in (150, 2000))],
)
@pytest.mark.parametrize(
    ("source", "name", "goal"),
    [
        *(
            (source, *goal)
            for source in (normal, six_values)
            for goal in [("fpr", 0.05), ("tpr", 0.9), ("ppv", 0.8)]
        ),
        (useless, "ppv", 0.401),
    ],
)
def test_it_holds_its_level(source, name, goal, rows, repeats):
    rate = getattr(true_rates(source, rows, repeats, **{name: goal}), name)
    broken = np.sum(rate > goal if name == "fpr" else rate < goal)
    assert stats.binom.sf(broken - 1, repeats, 0.05) > 0.005


def test_a_guaranteed_precision_costs_little_recall():
    best = stats.norm.sf(
        optimize.brentq(lambda t: stats.norm.sf(t - 2) - 6 * stats.norm.sf(t), 0, 3) - 2
    )
    assert true_rates(normal, 10_000, 20, ppv=0.8).tpr.mean() > best - 0.025


def test_a_small_sample_keeps_most_of_the_recall_that_one_well_placed_sequence_would():
    rng = np.random.default_rng(0)
    labels = rng.random((300, 300)) < 0.3
    ranked = np.take_along_axis(labels, np.argsort(-rng.normal(2.0 * labels)), axis=1)
    called = np.arange(1, 301)
    passes = stats.binom.cdf(called - ranked.cumsum(axis=1), called, 0.2) <= 0.05

    def found(rows):
        return np.sum(ranked & (called <= rows[:, None]))

    runs = {start: passes[:, start:].cumprod(axis=1).sum(axis=1) for start in range(100)}
    best = max(found(np.where(run > 0, start + run, 0)) for start, run in runs.items())
    assert found(np.nan_to_num(-guaranteed_threshold(-called, ranked, ppv=0.8) - 1)) > 0.75 * best


def test_negatives_at_the_very_top_do_not_end_the_search():
    labels = np.r_[np.zeros(10), np.ones(1000), np.zeros(2000)]
    cut = guaranteed_threshold(-np.arange(3010), labels, ppv=0.9)
    assert -1111 < cut < -1070


def test_a_precision_out_of_reach_gives_nan_and_one_that_all_rows_have_gives_minus_infinity():
    scores, labels = np.arange(400), np.arange(400) % 2
    assert np.isnan(guaranteed_threshold(scores, labels, ppv=0.6))
    assert guaranteed_threshold(scores, labels, ppv=0.3) == -np.inf


@pytest.mark.parametrize(
    "pair",
    [
        np.array([np.nextafter(np.float32(1), 0), 1], np.float32),
        np.array([1 - 2e-16, 1 - 1e-16]),
        np.array([-1.0, 0.0]),
        np.array([0, np.inf]),
        np.array([-np.inf, -3e38], np.float32),
        np.array([False, True]),
        np.array([2**40, 2**40 + 1]),
    ],
)
@pytest.mark.parametrize("goal", [{"fpr": 0.1}, {"tpr": 0.9}, {"ppv": 0.9}])
def test_it_parts_two_tied_scores_however_close_or_extreme(pair, goal):
    labels = np.arange(100) % 2
    cut = guaranteed_threshold(pair[labels], labels, **goal)
    assert metrics.confusion(pair[labels], labels, threshold=cut).error == 0


def test_the_guarantee_survives_float32():
    scores = np.repeat(np.int32([2**24 + 1]), 100)
    assert float(guaranteed_threshold(jax.device_put(scores), np.zeros(100), fpr=0.1)) > 2**24
    assert float(guaranteed_threshold(jax.device_put(scores), np.ones(100), tpr=0.9)) <= 2**24
    model = decisions.Isotonic(scores=np.array([0.0, 1.0]), probabilities=np.array([0, 0.3]))
    for x in np.zeros(100), np.ones(100):
        cut = guaranteed_threshold(np.float64(model.predict_proba(x)), np.ones(100), tpr=0.9)
        assert model.predict(x, probability_threshold=cut).all()


def test_no_threshold_recalls_scores_of_minus_infinity():
    assert np.isnan(guaranteed_threshold(np.full(100, -np.inf), np.ones(100), tpr=0.9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give one of"),
        ({"fpr": 0.1, "tpr": 0.9}, "Give one of"),
        ({"fpr": 5}, "`fpr` must be above 0 and below 1"),
        ({"tpr": 1}, "`tpr` must be above 0 and below 1"),
        ({"ppv": 0.5, "level": 95}, "`level` must be"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        guaranteed_threshold([1, 2], [0, 1], **options)
