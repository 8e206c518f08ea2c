"""Offsets, penalty factors, sandwiches and the summary, against statsmodels."""

import time
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxclf
from jaxclf import ConvergenceWarning, Reason
from jaxclf.scorers import Linear, fit_logistic, fit_tree
from tests.support import assert_close, call

RNG = np.random.default_rng(0)
X = RNG.normal([0, 50, 0], [1, 10, 0.1], size=(400, 3))
OFFSET, GROUPS = RNG.normal(1, size=400), RNG.integers(40, size=400)
LABELS = RNG.random(400) < 1 / (1 + np.exp(-X[:, 0] - OFFSET + 1))
WEIGHTS = RNG.integers(0, 3, 400).astype(float)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(job=RNG.choice(list("pqr"), 400))


def peer(x, rows=slice(None), offset=0 * OFFSET, **options):
    design = np.column_stack([x, np.ones(len(x))])[rows]
    family = sm.families.Binomial()
    return sm.GLM(LABELS[rows] * 1, design, family, offset=offset[rows]).fit(tol=1e-12, **options)


def flat(model):
    return np.append(model.coef, model.intercept)


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster"])
def test_estimates_and_covariances_with_an_offset_and_weights(kind, traced):
    repeated = np.repeat(np.arange(400), WEIGHTS.astype(int))
    clusters = {"groups": GROUPS[repeated], "use_correction": False} if kind == "cluster" else None
    expected = peer(X, repeated, OFFSET, cov_type=kind, cov_kwds=clusters)
    covariance = expected.cov_params() * (40 / 39 if clusters else 1)
    options = {"standard_errors": kind == "nonrobust" or "sandwich", "l2": 0}
    options |= {"groups": GROUPS} if clusters else {}
    fit = call(fit_logistic, X, LABELS, offset=OFFSET, weights=WEIGHTS, traced=traced, **options)
    assert_close(flat(fit.model), expected.params, 1e-4)
    errors = np.sqrt(np.diag(covariance))
    assert_close(flat(fit.standard_errors) / errors, np.ones(4), 1e-4)
    assert_close(
        (np.asarray(fit.covariance) - covariance) / np.outer(errors, errors), np.zeros((4, 4)), 2e-4
    )
    assert jaxclf.summary(fit).aic == pytest.approx(expected.aic, abs=1e-3)


@pytest.mark.usefixtures("either_newton")
def test_a_penalty_factor_is_a_change_of_units_and_zero_frees_a_term():
    factor = np.array([4.0, 1.0, 0.25])
    for name, units in ("l2", factor**0.5), ("l1", factor):
        options = {"l2": 0} | {name: 3.0}
        ours = fit_logistic(X, LABELS, penalty_factor=factor, **options).model
        assert_close(ours(X), fit_logistic(X / units, LABELS, **options).model(X / units), 1e-4)
    freed = fit_logistic(FRAME, LABELS, l2=0, l1=1e5, penalty_factor={"a": 0}).model
    assert_close(flat(freed)[[0, -1]], peer(X[:, :1]).params, 1e-4)
    assert not np.asarray(freed.coef)[1:].any()


@pytest.mark.usefixtures("either_newton")
def test_a_freed_term_that_separates_is_found():
    x = np.column_stack([X, (np.arange(400) < 20) & LABELS])
    with pytest.warns(ConvergenceWarning, match=r"separation by `x\[3\]`"):
        assert fit_logistic(x, LABELS, penalty_factor=[1, 1, 1, 0]).reason == Reason.SEPARATION
    assert fit_logistic(x, LABELS, penalty_factor=[0, 1, 1, 1]).converged


@pytest.mark.ci
def test_the_derivative_in_the_offset():
    def intercept(shift):
        return fit_logistic(X, LABELS, offset=shift + np.float32(OFFSET)).model.intercept

    assert jax.grad(intercept)(0.0) == pytest.approx(-1, abs=1e-3)


@pytest.mark.usefixtures("either_newton")
@pytest.mark.parametrize("level", ["z", "a"], ids=["a later level", "the reference"])
def test_a_separated_level_is_named_and_the_others_keep_their_answers(level):
    rare = np.flatnonzero(~LABELS)[:3]
    frame = FRAME.copy()
    frame.loc[rare, "job"] = level
    with pytest.warns(ConvergenceWarning, match=rf"by `job\[{level}\]`, which predicts 3 rows"):
        fit = fit_logistic(frame, LABELS, l2=0, standard_errors=True)
    expected = peer(jaxclf.Encoder(FRAME)(FRAME), np.setdiff1d(np.arange(400), rare))
    assert fit.reason == Reason.SEPARATION
    assert_close(flat(fit.model)[:3], expected.params[:3], 2e-4)
    assert_close(flat(fit.standard_errors)[:3], expected.bse[:3], 2e-4)
    assert np.isinf(flat(fit.standard_errors)[-2])
    assert jaxclf.summary(fit).log_likelihood == pytest.approx(expected.llf, abs=1e-3)


@pytest.mark.usefixtures("either_newton")
def test_a_repeated_column_is_named_and_held_at_zero():
    frame = FRAME.assign(again=FRAME.job == "q", total=FRAME.a + 3 * FRAME.b, one=1)
    message = r"`again` repeats `job\[q\]`; `total` is a combination of `a`, `b`; `one` is constant"
    with pytest.warns(ConvergenceWarning, match=message):
        fit = fit_logistic(frame, LABELS, l2=0, standard_errors=True)
    expected, kept = peer(jaxclf.Encoder(FRAME)(FRAME)), [0, 1, 2, 3, 4, -1]
    assert_close(flat(fit.model)[kept], expected.params, 2e-4)
    assert_close(flat(fit.standard_errors)[kept], expected.bse, 2e-4)
    assert jaxclf.summary(fit).aic == pytest.approx(expected.aic, abs=1e-3)
    array = fit_logistic(fit.model.encoder(frame), LABELS, l2=0, standard_errors=True)
    assert jaxclf.summary(array).aic == pytest.approx(expected.aic, abs=1e-3)


@pytest.mark.usefixtures("either_newton")
def test_the_summary_is_that_of_statsmodels(tmp_path):
    frame = FRAME.rename(columns={"a": "<b>$a$"})
    jaxclf.save(tmp_path / "fit", fit_logistic(frame, LABELS, l2=0, standard_errors=True))
    table = jaxclf.summary(jaxclf.load(tmp_path / "fit"), level=0.9)
    ours, expected = table.to_dict(), peer(jaxclf.Encoder(FRAME)(FRAME))
    assert ours["term"] == ["intercept", "<b>$a$", "b", "c", "job[q]", "job[r]"]
    low, high = expected.conf_int(0.1).T
    columns = {"z": expected.tvalues, "p_value": expected.pvalues, "low": low, "high": high}
    columns |= {"odds_ratio": np.exp(expected.params), "odds_high": np.exp(high)}
    for name, values in columns.items():
        assert_close(np.array(ours[name]), np.roll(values, 1), 3e-4)
    assert "job[q]" in str(table)
    assert "<td>&lt;b&gt;$a$</td>" in table._repr_html_()


def test_a_penalised_fit_gets_no_tests_and_a_tree_its_importances():
    table = jaxclf.summary(fit_logistic(FRAME, LABELS, standard_errors=True))
    assert np.isnan([table.aic, *table.to_dict()["p_value"]]).all()
    assert "penalised" in str(table)
    assert jaxclf.summary(fit_tree(FRAME, LABELS, max_depth=1)).to_dict()["term"][0] == "a"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": OFFSET[:9]}, "`offset` must have shape"),
        ({"offset": OFFSET * np.nan}, "`offset` holds nan in row 0"),
        ({"penalty_factor": [1, 1]}, r"shape \(5,\)"),
        ({"penalty_factor": {"d": 0}}, "names 'd'"),
        ({"penalty_factor": {"a": -1}}, "not negative"),
        ({"groups": GROUPS}, "needs `standard_errors="),
        ({"groups": 0 * GROUPS, "standard_errors": "sandwich"}, "two clusters"),
        ({"standard_errors": "robust"}, "must be one of"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit_logistic(FRAME, LABELS, **options)


@pytest.mark.parametrize("usual", [0, 1])
def test_separation_takes_the_intercept_unless_the_term_is_zero_elsewhere(usual, traced):
    x = np.column_stack([X, usual + ((np.arange(400) < 30) & ~LABELS)])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = call(fit_logistic, x, LABELS, l2=0, standard_errors=True, traced=traced)
    assert np.isinf(flat(fit.standard_errors)).tolist() == [False] * 3 + [True, bool(usual)]


def test_a_repeated_term_has_no_odds_ratio_even_without_errors():
    with pytest.warns(ConvergenceWarning, match="repeats"):
        table = jaxclf.summary(fit_logistic(FRAME.assign(twin=FRAME.a), LABELS, l2=0))
    assert np.isnan(table.to_dict()["odds_ratio"]).tolist() == [False] * 6 + [True]
    assert table.notes[-1].endswith("no estimate: twin.")


def test_a_summary_claims_no_intervals_that_it_lacks():
    with pytest.warns(ConvergenceWarning, match="separation"):
        fit = fit_logistic(X, X[:, 0] > 0, l2=0, standard_errors=True)
    assert "Wald" not in str(jaxclf.summary(fit))


def odds(fit):
    return np.array(jaxclf.summary(fit).to_dict()["odds_ratio"])


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit_logistic(*arguments, **options)


with_errors_or_not = pytest.mark.parametrize("errors", [False, True])


@with_errors_or_not
@pytest.mark.parametrize("options", [{}, {"l2": 0, "l1": 1}, {"l2": 0, "max_steps": 1}])
def test_a_penalised_or_unfinished_fit_has_no_odds_ratios(options, errors):
    fit = quietly(FRAME, LABELS, standard_errors=errors, **options)
    assert np.isnan(odds(fit)).all()
    assert "odds" not in str(jaxclf.summary(fit)).splitlines()[0]


@with_errors_or_not
def test_a_full_separation_has_no_odds_ratios(errors):
    assert np.isnan(odds(quietly(X, X[:, 0] > 0, l2=0, standard_errors=errors))).all()


@with_errors_or_not
@pytest.mark.parametrize(
    ("extra", "lost"),
    [
        (np.zeros((400, 0)), []),
        (X[:, 0], [1, 4]),
        (X[:, 0] - 2 * X[:, 2], [1, 3, 4]),
        (X[:, 1] + 7, [0, 2, 4]),
        (np.full(400, 3.0), [0, 4]),
        (np.zeros(400), [4]),
    ],
    ids=["none", "twice", "a sum", "shifted", "constant", "zero"],
)
def test_an_arrays_collinear_columns_have_no_odds_ratios(extra, lost, errors):
    found = odds(fit_logistic(np.column_stack([X, extra]), LABELS, l2=0, standard_errors=errors))
    assert np.flatnonzero(np.isnan(found)).tolist() == lost
    kept = np.flatnonzero(~np.isnan(found))
    assert_close(found[kept], np.exp(np.roll(peer(X).params, 1))[kept], 1e-3)


def test_a_rare_column_of_a_long_array_has_its_odds_ratio_unless_it_is_repeated():
    x, labels = np.zeros((9000, 4)), np.arange(9000) % 3 == 0
    x[[1, 3, 5], 0], x[[7, 9], 1:3], x[:, 3] = 1, 1, np.sin(np.arange(9000))
    assert np.isnan(odds(fit_logistic(x, labels, l2=0))).tolist() == [0, 0, 1, 1, 0]


@with_errors_or_not
@pytest.mark.parametrize(
    ("level", "scale", "lost"), [("z", False, [6]), ("z", True, [0, 6]), ("a", False, [0, 4, 5, 6])]
)
def test_a_separated_level_has_no_odds_ratio(level, scale, lost, errors):
    frame = FRAME.copy()
    frame.loc[np.flatnonzero(~LABELS)[:3], "job"] = level
    options = {"encoder": jaxclf.Encoder(frame, scale=scale), "where": np.arange(400) < 390}
    fit = quietly(frame, LABELS, l2=0, standard_errors=errors, **options)
    assert np.flatnonzero(np.isnan(odds(fit))).tolist() == lost


def test_an_intercept_that_was_not_fitted_has_no_odds():
    table = jaxclf.summary(fit_logistic(X, LABELS, l2=0, fit_intercept=False))
    assert np.isnan(table.to_dict()["odds_ratio"]).tolist() == [True, False, False, False]
    assert "Repeated" not in str(table)


@pytest.mark.ci
@with_errors_or_not
def test_a_traced_fit_has_odds_ratios_only_where_its_errors_vouch_for_them(errors):
    x = np.column_stack([X, X[:, 0]])
    fit = call(fit_logistic, x, LABELS, l2=0, standard_errors=errors, traced=True)
    assert np.flatnonzero(~np.isnan(odds(fit))).tolist() == [0, 2, 3] * errors


def test_the_summary_names_each_reference_level():
    frame = FRAME.assign(shift=np.where(np.arange(400) % 2, "day", "night"))
    for l2 in 0, 1:
        notes = jaxclf.summary(fit_logistic(frame, LABELS, l2=l2)).notes
        assert "Reference levels: job[p], shift[day]." in notes
    fit = quietly(frame, LABELS, l2=0, encoder=jaxclf.Encoder(frame, drop_first=False))
    assert "Reference levels: job[r], shift[night]." in jaxclf.summary(fit).notes


def test_a_scaled_summary_says_per_what():
    table = jaxclf.summary(
        fit_logistic(FRAME, LABELS, l2=0, encoder=jaxclf.Encoder(FRAME, scale=True))
    )
    assert "per standard deviation" in str(table)
    per_unit = np.divide(table.to_dict()["estimate"], table.to_dict()["per"])[1:]
    assert_close(per_unit, peer(jaxclf.Encoder(FRAME)(FRAME)).params[:-1], 1e-3)


def test_a_long_summary_prints_in_linear_time():
    model = Linear(coef=np.linspace(-1, 1, 15_000), intercept=np.zeros(()))
    fit = jaxclf.Fit(model=model, converged=True, steps=1, objective=0.0, reason=0)
    start = time.process_time()
    assert str(jaxclf.summary(fit)).count("\nx[") == 15_000
    assert time.process_time() - start < 2


@pytest.mark.parametrize("size", [1e-30, 400])
def test_weights_that_are_not_whole_get_a_surveys_errors(size, traced):
    weights = np.random.default_rng(1).lognormal(size=400)
    surveyed = partial(fit_logistic, l2=0, standard_errors=True)
    fit = call(surveyed, X, LABELS, weights=size * weights, traced=traced)
    design, p = np.column_stack([X, np.ones(400)]), np.asarray(fit.model.predict_proba(X), float)
    bread = np.linalg.inv(design.T * (weights * p * (1 - p)) @ design)
    pulls = design * (weights * (LABELS - p))[:, None]
    assert_close(fit.covariance, bread @ pulls.T @ pulls @ bread, 1e-4)
