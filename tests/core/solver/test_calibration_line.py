"""The line that calibrates a fitted model, by the method for few rows and by that for many."""

import numpy as np
import pytest
from scipy.special import expit

from jaxclf._core.solver import LossTraits, _line, fit_calibration
from tests.support import assert_close, logistic_peer

RNG = np.random.default_rng(0)
SCORES = RNG.normal(size=500).astype(np.float32)
LABELS = RNG.logistic(size=500) < 2 * SCORES - 3


@pytest.fixture(params=[500, 0], ids=["few", "many"], autouse=True)
def either_method(request, monkeypatch):
    monkeypatch.setattr(_line, "_FEW_ROWS", request.param)


def probabilities(scores, labels):
    rows = (np.asarray(each, np.float32) for each in (scores, labels, np.ones(len(scores))))
    with np.errstate(all="ignore"):
        line = fit_calibration(*rows, LossTraits(*np.zeros(4, bool)))
    return expit(float(line.slope) * scores + float(line.intercept))


@pytest.mark.parametrize("outlier", [5, 1e4, 1e20])
def test_an_outlier_on_its_own_side_does_not_hold_the_slope_back(outlier):
    peer = logistic_peer(l2=1e-6).fit(SCORES[:, None].astype(float), LABELS)
    found = probabilities(np.append(SCORES, [outlier]), np.append(LABELS, [True]))
    assert np.abs(found[:-1] - peer.predict_proba(SCORES[:, None])[:, 1]).max() < 5e-3


@pytest.mark.parametrize(
    "scores",
    [-SCORES, 0 * SCORES, 1.0 * LABELS, np.exp(9 * SCORES), np.append([-1e9], SCORES[1:])],
    ids=["falling", "constant", "parted", "skewed", "outlier"],
)
def test_the_mean_probability_is_the_share_of_positives(scores):
    assert_close(probabilities(scores, LABELS).mean(), LABELS.mean(), 1e-3)
