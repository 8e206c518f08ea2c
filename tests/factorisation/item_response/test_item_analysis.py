"""Guessing, row weights and item tests, against float64 brute force and statsmodels."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, logit, logsumexp
from statsmodels.stats.contingency_tables import StratifiedTable

import jaxclf
from jaxclf.factorisation import (
    ItemResponse,
    fit_item_response,
    fold_in,
    item_bias,
    item_fit,
    recommend,
    standardised_scores,
    to_triples,
)
from tests.support import assert_close, call

NODES = np.linspace(-7, 7, 281)
LOG_PRIOR = -(NODES**2) / 2 - logsumexp(-(NODES**2) / 2)


def chances(a, b, c, ability):
    return c + (1 - c) * expit(a * (ability[:, None] - b))


def simulate(students, items, guess, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(1, 2, items), np.linspace(-1, 1.5, items), guess * np.ones(items)
    return rng.random((students, items)) < chances(*truth, rng.normal(size=students)), truth


def log_joint(table, a, b, c, nodes=NODES):
    p = chances(a, b, c, nodes).clip(max=1 - 1e-15)
    return table @ np.log(p).T + ~table @ np.log1p(-p).T - nodes**2 / 2


def items_of(model):
    return [np.asarray(p, float) for p in (model.discrimination, model.difficulty, model.guessing)]


TABLE, _ = simulate(300, 5, 0.2)
TRIPLES, WEIGHTS = to_triples(TABLE), np.arange(300) % 3.0


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize(
    "guessing", ["fit", np.array([0, 0.1, 0.2, 0.2, 0.15])], ids=["3PL", "fixed"]
)
def test_the_optimum_and_its_errors_are_those_of_brute_force(guessing):
    fitted = isinstance(guessing, str)
    options = {"guessing": guessing, "row_weights": WEIGHTS, "standard_errors": True}
    fit = fit_item_response(*TRIPLES, shape=TABLE.shape, **options)

    def objective(point):
        a, d, g = point.reshape(-1, 5) if fitted else (*point.reshape(2, 5), -1.4)
        joint = log_joint(TABLE, a, -d / a, expit(g) if fitted else guessing) + NODES**2 / 2
        prior = np.sum((a - 1) ** 2 + (d / 3) ** 2 + (g + 1.4) ** 2) / 2
        return prior - WEIGHTS @ logsumexp(joint + LOG_PRIOR, axis=1)

    a, b, c = items_of(fit.model)
    point = np.concatenate([a, -a * b, logit(c) if fitted else []])
    steps = 1e-3 * np.eye(len(point))

    def gradient(at):
        return np.array([objective(at + step) - objective(at - step) for step in steps]) / 2e-3

    covariance = np.linalg.inv([(gradient(point + s) - gradient(point - s)) / 2e-3 for s in steps])
    assert fit.objective == pytest.approx(objective(point), abs=2e-3)
    assert abs(covariance @ gradient(point)).max() < 2e-3
    errors = np.sqrt(np.diag(covariance))
    assert_close(fit.standard_errors.discrimination, errors[:5], 2e-3)
    if fitted:
        assert_close(fit.standard_errors.guessing, c * (1 - c) * errors[10:], 2e-3)


@pytest.mark.usefixtures("layout")
def test_weight_two_is_a_repeated_student(traced):
    options = {"shape": TABLE.shape, "guessing": "fit", "row_weights": WEIGHTS}
    weighted = call(fit_item_response, *TRIPLES, traced=traced, **options).model
    table = TABLE.repeat(WEIGHTS.astype(int), axis=0)
    repeated = fit_item_response(*to_triples(table), shape=table.shape, guessing="fit").model
    assert_close(items_of(weighted), items_of(repeated), 2e-3)
    variance = np.var(np.asarray(repeated.ability), ddof=1)
    expected = variance / (variance + np.mean(np.asarray(repeated.ability_deviation) ** 2))
    assert_close([weighted.reliability, repeated.reliability], [expected] * 2, 1e-3)
    by_weight = item_fit(repeated, *TRIPLES, row_weights=WEIGHTS)
    assert_close(by_weight.statistic, item_fit(repeated, *to_triples(table)).statistic)


@pytest.mark.usefixtures("layout")
def test_abilities_scores_and_information_follow_the_guessing():
    table, truth = simulate(60, 30, 0.25)
    (a, b, c), triples = truth, to_triples(table)
    items = ItemResponse(discrimination=a, difficulty=b, guessing=c)
    model, nodes = fold_in(items, *triples, count=60), np.linspace(-7, 7, 14001)
    joint = log_joint(table, *truth, nodes)
    posterior, mode = np.exp(joint - logsumexp(joint, axis=1)[:, None]), nodes[joint.argmax(axis=1)]
    assert_close((model.ability, model.ability_mode), (posterior @ nodes, mode), 2e-3)
    expected = chances(*truth, np.asarray(model.ability))
    assert_close(model.predict_proba(np.arange(60)[:, None], np.arange(30)[None]), expected, 1e-5)
    assert_close(recommend(model, k=1, seen=None).scores[:, 0], logit(expected.max(axis=1)), 1e-4)

    slope = (chances(*truth, mode + 1e-4) - chances(*truth, mode - 1e-4)) / 2e-4
    p = chances(*truth, mode)
    assert_close(items.information(mode), slope**2 / (p * (1 - p)), 1e-5)
    around = [np.diag(log_joint(table, *truth, mode + step)) for step in (-1e-3, 0, 1e-3)]
    error = slope.mean(axis=1) / np.sqrt(-np.diff(around, 2, axis=0)[0] / 1e-6)
    scores = standardised_scores(items, *triples, count=60)
    assert_close((scores.share, scores.standard_error), (p.mean(axis=1), error), 1e-3)
    assert_close(items.intercept, -a * b)


def test_the_3pl_recovers_its_parameters():
    table, truth = simulate(4000, 16, 0.2)
    options = {"shape": table.shape, "guessing": "fit", "standard_errors": True}
    fit = fit_item_response(*to_triples(table), **options)
    z = (np.array(items_of(fit.model)) - truth) / items_of(fit.standard_errors)
    assert abs(z).max() < 3.5
    assert 0.6 < z.std() < 1.3
    table = jaxclf.summary(fit, names=[f"q{n}" for n in range(16)])
    assert table.to_dict()["guessing"] == fit.model.guessing.tolist()
    assert "q15" in str(table)


def test_s_x2_is_that_of_summing_over_all_patterns():
    table, truth = simulate(3000, 5, 0.2)
    patterns = np.array(list(itertools.product([False, True], repeat=5)))
    mass, expected = np.exp(log_joint(patterns, *truth)).sum(axis=1), np.zeros(5)
    for total in range(1, 5):
        own, seen = patterns.sum(axis=1) == total, table[table.sum(axis=1) == total]
        share = mass[own] @ patterns[own] / mass[own].sum()
        expected += len(seen) * (seen.mean(axis=0) - share) ** 2 / (share * (1 - share))
    model = ItemResponse(discrimination=truth[0], difficulty=truth[1], guessing=truth[2])
    found = item_fit(model, *to_triples(table))
    assert_close((found.statistic, found.df), (expected, np.full(5, 2)), 1e-4)


def test_item_bias_is_that_of_statsmodels():
    focal, totals = (np.arange(300) % 2 == 0) & ~TABLE[:, 0] | (WEIGHTS == 0), TABLE.sum(axis=1)
    found, counts = item_bias(*TRIPLES, shape=TABLE.shape, focal=focal), np.zeros((2, 2, 6))
    np.add.at(counts, (focal * 1, 1 - TABLE[:, 0], totals), 1)
    peer = StratifiedTable(counts)
    test = peer.test_null_odds(correction=True)
    expected = peer.oddsratio_pooled, test.statistic, test.pvalue
    assert_close((found.odds_ratio[0], found.statistic[0], found.p_value[0]), expected)


@pytest.mark.release
def test_both_tests_hold_their_level():
    p_values = []
    for seed in range(20):
        table, _ = simulate(800, 20, 0, seed)
        triples = to_triples(table)
        model = fit_item_response(*triples, shape=table.shape).model
        bias = item_bias(*triples, shape=table.shape, focal=np.arange(800) < 400)
        p_values.append([item_fit(model, *triples).p_value, bias.p_value])
    rejected = (np.array(p_values) < 0.05).mean(axis=(0, 2))
    assert ((rejected > 0.015) & (rejected < 0.085)).all()


def test_incomplete_rows_are_left_out_with_a_warning():
    options = {"shape": TABLE.shape, "focal": WEIGHTS == 0}
    with pytest.warns(UserWarning, match="1 students have incomplete rows"):
        found = item_bias(*(part[1:] for part in TRIPLES), **options)
    assert_close(found, item_bias(*TRIPLES, where=TRIPLES[0] > 0, **options))
    with pytest.raises(ValueError, match="No student answered every item"):
        item_bias(*TRIPLES, where=TRIPLES[1] > 0, **options)
    with pytest.raises(ValueError, match="item 0 twice"):
        item_bias(*(np.append(part, part[0]) for part in TRIPLES), **options)


@pytest.mark.parametrize(
    "options",
    [{"guessing": 1}, {"guessing": [0.1]}, {"guessing": "3PL"}, {"row_weights": -WEIGHTS}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit_item_response(*TRIPLES, shape=TABLE.shape, **options)


def test_item_fit_takes_the_models_weights():
    table = simulate(200, 5, 0)[0]
    triples, counts = to_triples(table), 1 + np.arange(200) % 3
    model = fit_item_response(*triples, shape=table.shape, row_weights=counts).model
    repeated = to_triples(np.repeat(table, counts, axis=0))
    expected = item_fit(model, *repeated, row_weights=np.ones(counts.sum()))
    assert_close(item_fit(model, *triples), expected)
    with pytest.raises(ValueError, match="for 200 students"):
        item_fit(model, *repeated)


def test_no_degree_of_freedom_gives_no_p_value():
    model = ItemResponse(discrimination=np.ones(1), difficulty=np.zeros(1))
    assert np.isnan(item_fit(model, *to_triples([[1], [0]])).p_value).all()


def test_a_light_total_does_not_swamp_item_bias():
    table = np.array([[1, 0, 0]] * 30 + [[0, 1, 0]] * 30 + [[1, 1, 0], [0, 1, 1]])
    focal = np.r_[np.arange(60) >= 30, False, True]

    def result(light, scale=1.0):
        weights = scale * np.r_[np.ones(60), light, light]
        return item_bias(*to_triples(table), shape=table.shape, focal=focal, row_weights=weights)

    assert_close(result(0.5001).statistic[0], result(0.4999).statistic[0], 1e-2)
    assert result(0.5001).statistic[0] > 50
    assert_close(result(1, 1 / 62), result(1))


def test_a_summary_takes_its_names_from_responses():
    test = jaxclf.factorisation.read_responses(simulate(50, 3, 0)[0])
    fit = fit_item_response(*test.triples, shape=test.shape)
    assert jaxclf.summary(fit, names=test).to_dict()["item"] == ["0", "1", "2"]


@pytest.mark.parametrize("weight", [0.01, 400.5])
def test_a_surveys_equal_weights_change_no_error_or_test(weight):
    table = simulate(400, 5, 0)[0]

    def results(**weights):
        options = {"shape": table.shape, "l2": 0, "standard_errors": True}
        fit = fit_item_response(*to_triples(table), **options, **weights)
        return fit.standard_errors, item_fit(fit.model, *to_triples(table)).p_value

    assert_close(results(row_weights=np.full(400, weight)), results(), 0.01)
