import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from jaxclf.decisions import estimate_prior, shift_prior
from tests.support import assert_close, call


def shifted(seed, share, gap, source, rows=2000):
    """Log-odds that are calibrated for `source`, of rows with another share of positives."""
    rng = np.random.default_rng(seed)
    x = rng.normal(gap * (rng.random(rows) < share))
    return gap * x - gap**2 / 2 + special.logit(source)


def by_brent(log_odds, source):
    ratios = np.exp((log_odds - special.logit(source)).clip(-200, 200))

    def slope(share):
        return np.sum((ratios - 1) / (share * ratios + (1 - share)))

    return 0 if slope(0) <= 0 else 1 if slope(1) >= 0 else optimize.brentq(slope, 0, 1, xtol=1e-15)


def test_it_finds_the_maximum_however_rare_or_plain_the_classes(traced):
    source = 0.3
    cases = [(share, gap) for share in (0, 1e-3, 0.2, 0.9, 0.999, 1) for gap in (0.1, 1, 3, 30)]
    log_odds = np.stack([shifted(seed, *case, source) for seed, case in enumerate(cases)])
    expected = np.array([by_brent(each, source) for each in log_odds])
    assert {0, 1} < set(expected)
    found = call(estimate_prior, log_odds, source=source, traced=traced)
    assert_close(found, expected, 1e-5 if traced else 1e-9)


def test_it_is_the_fixed_point_of_saerens_iteration_and_near_the_truth():
    log_odds = shifted(0, 0.05, 2, source=0.5, rows=50_000)
    share = estimate_prior(log_odds, source=0.5)
    assert abs(share - 0.05) < 0.005
    corrected = special.expit(shift_prior(log_odds, source=0.5, target=share))
    assert_close(corrected.mean(), share, 1e-10)


def test_certain_rows_are_counted_down_to_the_rarest():
    for share in 0.25, 1e-9, 1 - 1e-9:
        found = estimate_prior([np.inf, -np.inf], source=0.9, weights=[share, 1 - share])
        assert_close(special.logit(found), special.logit(share))


def test_rows_that_say_nothing_give_nan():
    assert np.isnan(estimate_prior(np.float32([special.logit(0.3)] * 5), source=0.3))
    assert np.isnan(estimate_prior([1.0, -1.0], source=0.3, where=[False, False]))
    assert np.isnan(estimate_prior([], source=0.3))


@pytest.mark.release
def test_its_second_derivative_is_right():
    log_odds, step = shifted(0, 0.3, 2, 0.5, rows=50), 1e-4

    def share(source):
        return estimate_prior(log_odds, source=source)

    with jax.enable_x64(True):
        found = jax.jit(jax.grad(jax.grad(share)))(0.5)
    assert_close(found, (share(0.5 + step) - 2 * share(0.5) + share(0.5 - step)) / step**2, 1e-2)


@pytest.mark.parametrize(
    ("log_odds", "options", "message"),
    [
        ([1, 2], {"source": 1}, "`source` must be above 0"),
        ([1, None], {}, "`log_odds` holds nan in row 1"),
        ([[1], [2]], {}, r"`log_odds` has shape \(2, 1\)"),
        (pd.DataFrame({"a": [1, 2, 3], "b": [3, 1, 2]}), {}, "Pass one column"),
        ([1, 2], {"weights": [1]}, r"`weights` has shape \(1,\)"),
    ],
)
def test_bad_input_is_explained(log_odds, options, message):
    with pytest.raises(ValueError, match=message):
        estimate_prior(log_odds, **{"source": 0.5} | options)
