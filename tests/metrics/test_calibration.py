import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from jaxclf.metrics import calibration_error, confusion, reliability_curve
from tests.support import assert_close, call, scored


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_they_match_scikit_learn(traced, strategy):
    p, labels, _, _ = scored(rows=700, ties=False)
    frequency, probability = calibration_curve(labels, p, n_bins=7, strategy=strategy)
    options = {"bins": 7, "strategy": strategy, "traced": traced}
    curve = call(reliability_curve, p, labels, **options)
    assert_close([curve.frequency, curve.probability], [frequency, probability])
    expected = np.average(abs(frequency - probability), weights=curve.weight)
    assert_close(call(calibration_error, p, labels, **options), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edges_ties_and_empty_bins(traced, dtype):
    p, labels = np.array([0, 0.1, 0.3, 0.3, 0.3, 1], dtype), [0, 0, 1, 0, 1, 1]
    curve = call(reliability_curve, p, labels, traced=traced)
    assert curve.weight.tolist() == [2, 0, 3, 0, 0, 0, 0, 0, 0, 1]
    assert np.isnan(curve.frequency[1])
    halves = call(reliability_curve, p, labels, bins=2, strategy="quantile", traced=traced)
    assert halves.weight.tolist() == [5, 1]


def test_long_float32_sums_do_not_drift():
    p, labels = np.full(3_000_000, 0.1, np.float32), np.arange(3_000_000) % 10 == 0
    assert call(calibration_error, p, labels, traced=True) < 2e-6


def test_a_decision_curve_follows_the_definition(traced):
    def curve(p, labels, risks):
        return confusion(p, labels, threshold=risks).net_benefit(risks)

    p, labels, _, _ = scored()
    risks = np.linspace(0, 0.95, 20, dtype=np.float32)
    expected = [np.mean((p > r) * np.where(labels, 1, -r / (1 - r))) for r in risks]
    assert_close(call(curve, p, labels, risks, traced=traced), np.array(expected))
