"""The plain kernel, used as a researcher would: copied, with another link."""

import functools
import operator
import runpy
import shutil

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.stats import norm

from jaxclf import Reason
from jaxclf._core.solver import _newton, logistic_terms, newton
from tests.support import assert_close

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(300, 3)), np.ones(300)])
SIGN = np.sign(X @ [1, -0.5, 0, 0.3] + RNG.normal(size=300))


def test_a_copy_fits_a_probit_under_jit(tmp_path):
    copy = runpy.run_path(shutil.copy(_newton.__file__, tmp_path / "probit.py"))

    def loss(score, sign):
        return -norm.logcdf(sign * score)

    @jax.jit
    def fit(x, sign, zeros):
        terms = [jax.vmap(each) for each in (loss, jax.grad(loss), jax.grad(jax.grad(loss)))]
        return copy["newton"](lambda s: [term(s, sign) for term in terms], x, zeros, zeros)

    end = fit(X, SIGN, np.zeros(4))
    assert end.status == Reason.CONVERGED
    assert_close(end.theta, sm.Probit(SIGN > 0, X).fit(disp=0).params, 1e-4)


def test_a_start_from_which_whole_steps_diverge_reaches_the_optimum():
    expected = sm.Logit(SIGN > 0, X).fit(disp=0).params
    for start in np.full(4, 5.0), -20 * expected:
        end = newton(lambda s: logistic_terms(s, SIGN, np.ones(300)), X, np.zeros(4), start)
        assert end.status == Reason.CONVERGED
        assert_close(end.theta, expected, 1e-4)


def test_a_solve_that_gains_nothing_ends_long_before_its_limit():
    x, parted = np.sign(X), np.sign(X[:, 0])
    for sign, l2 in (parted, 1e-40), (np.nan * parted, 1.0):
        with np.errstate(all="ignore"):
            loss = functools.partial(logistic_terms, sign=sign, weights=np.ones(300))
            end = newton(loss, x, np.full(4, l2), np.zeros(4), max_steps=1000)
        assert end.status == Reason.ROUNDING
        assert end.steps < 300


@pytest.mark.ci
@pytest.mark.parametrize("gap", [1.0, 2e-2, 1e-4, 0.0])
def test_a_costly_hessian_is_summed_in_float32_only_where_that_loses_nothing(gap):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2400, 30))
    sign = np.sign(x[:, 0] + x[:, 1] + rng.logistic(size=2400)).astype(np.float32)
    x[:, 1] = x[:, 0] + gap * x[:, 1]
    x, penalties = x.astype(np.float32), np.array([0, 100], np.float32)
    ends = grid(x, sign, penalties)
    for end, l2 in zip(ends, penalties, strict=True):
        exact = x.astype(float) @ np.asarray(end.theta)
        _, slope, curvature = logistic_terms(exact, sign, 1.0)
        hessian = x.T * curvature @ x + l2 * np.eye(30)
        step = np.linalg.lstsq(hessian, x.T @ slope + l2 * np.asarray(end.theta), 1e-13)[0]
        assert end.status == Reason.CONVERGED
        rounding = np.finfo(np.float32).eps * (abs(x) @ np.abs(end.theta)).max()
        assert np.abs(x @ step).max() < 1e-4 + rounding
    if not gap:
        assert_close(ends[0].theta[0], ends[0].theta[1])


def ridge(x, sign, l2):
    zeros = 0 * x[0]
    loss = functools.partial(logistic_terms, sign=sign, weights=abs(sign))
    return newton(loss, x, l2 + zeros, zeros, thrifty=True)


@jax.jit
def grid(x, sign, penalties):
    ends = jax.vmap(ridge, (None, None, 0))(x, sign, penalties)
    return [jax.tree.map(operator.itemgetter(place), ends) for place in range(len(penalties))]
