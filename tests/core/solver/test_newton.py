"""The plain kernel, used as a researcher would: copied, with another link."""

import functools
import runpy
import shutil

import jax
import numpy as np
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
