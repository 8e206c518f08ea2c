import jax
import numpy as np
import pytest
from scipy.special import logit
from sklearn import metrics as peer
from sklearn.dummy import DummyClassifier
from statsmodels.discrete.discrete_model import Logit

import jaxclf
from tests.support import assert_close, scored

P, LABELS, _, _ = scored(rows=300, ties=False)


def expected(p):
    return {
        "roc_auc": peer.roc_auc_score(LABELS, p),
        "average_precision": peer.average_precision_score(LABELS, p),
        "log_loss": peer.log_loss(LABELS, p),
        "brier_score": peer.brier_score_loss(LABELS, p),
        "error": peer.zero_one_loss(LABELS, p > 0.5),
        "balanced_error": 1 - peer.balanced_accuracy_score(LABELS, p > 0.5),
        "recall": peer.recall_score(LABELS, p > 0.5),
        "precision": peer.precision_score(LABELS, p > 0.5, zero_division=np.nan),
        "f1": peer.f1_score(LABELS, p > 0.5),
    }


def expected_line(p):
    ones = np.ones_like(p)
    intercept = Logit(LABELS, ones, offset=logit(p)).fit(disp=False).params[0]
    if not np.ptp(p):
        return [np.nan, intercept]
    return [Logit(LABELS, np.stack([logit(p), ones], 1)).fit(disp=False).params[0], intercept]


def test_the_contents_match_scikit_learn(capsys):
    table = jaxclf.report({"good": P, "timid": P / 2}, LABELS, scale="probabilities")
    prior = DummyClassifier().fit(P, LABELS).predict_proba(P)[:, 1]
    for name, p in ("good", P), ("timid", P / 2), ("trivial", prior):
        found = {measure: value.estimate for measure, value in table[name].items()}
        line = [found.pop(f"calibration_{part}") for part in ("slope", "intercept")]
        assert found == pytest.approx(expected(p), abs=1e-6, nan_ok=True)
        assert line == pytest.approx(expected_line(p), abs=1e-5, nan_ok=True)
    assert all(value.low < value.estimate < value.high for value in table["good"].values())
    printed = capsys.readouterr().out
    assert "calls nothing positive for timid" in printed
    assert f"{table['good']['f1'].estimate:.3f} [" in printed
    assert_close(jaxclf.report(logit(P), LABELS, scale="log_odds")["model"], table["good"], 1e-5)


def test_nothing_is_guessed(capsys):
    assert list(jaxclf.report(P, LABELS)["model"]) == ["roc_auc", "average_precision"]
    assert "pass `scale=" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        jaxclf.report(logit(P), LABELS, scale="probabilities")
    with pytest.raises(ValueError, match="must name the models"):
        jaxclf.report({"a": P}, LABELS, threshold={"b": 0.5})


def test_the_share_of_positives_is_uncertain_too():
    error = jaxclf.report(P, LABELS, threshold=2.0)["model"]["error"]
    spread = 1.96 * (LABELS.var() / len(LABELS)) ** 0.5
    assert (error.high - error.low) / 2 == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize(
    "sampling", [{}, {"groups": np.arange(300) // 3}, {"weights": 1 + LABELS}, {"weights": 9 + P}]
)
def test_each_interval_is_that_of_its_own_bootstrap(sampling):
    key, options = jax.random.key(1), sampling | {"resamples": 1000}
    table = jaxclf.report(P, LABELS, scale="probabilities", key=key, **options)["model"]
    for name in "average_precision", "brier_score":
        alone = jaxclf.uncertainty.bootstrap(
            key, getattr(jaxclf.metrics, name), P, LABELS, **options
        )
        assert_close([table[name].low, table[name].high], [alone.low, alone.high], 1e-5)


def test_copies_in_one_group_add_no_certainty():
    groups = np.arange(len(P)).repeat(4)
    copied = jaxclf.report(P.repeat(4), LABELS.repeat(4), groups=groups)["model"]["roc_auc"]
    once = jaxclf.uncertainty.delong(P, LABELS)
    assert copied.high - copied.low == pytest.approx(once.high - once.low, rel=0.15)


def test_a_single_row_is_measured():
    table = jaxclf.report([0.3], [1], scale="probabilities", resamples=9)["model"]
    assert_close([table["brier_score"].estimate, table["error"].high], [0.49, 1])
    assert table["error"].low < 0.5


@pytest.mark.parametrize(("scale", "scores"), [("probabilities", P), ("log_odds", logit(P))])
def test_metrics_of_your_own_join_the_table(scale, scores, capsys):
    def gini(scores, labels, weights):
        return 2 * jaxclf.metrics.roc_auc(scores, labels, weights=weights) - 1

    def squared(probabilities, labels, weights):
        return (weights * (probabilities - labels) ** 2).sum() / weights.sum()

    own = {"gini": gini, "squared": squared, "nats": jaxclf.metrics.log_loss}
    options = {"scale": scale, "where": np.arange(300) > 9, "resamples": 50}
    for found in jaxclf.report(scores, 2 * LABELS - 1, metrics=own, **options).values():
        assert_close(found["gini"].estimate, 2 * found["roc_auc"].estimate - 1)
        assert_close(found["squared"], found["brier_score"], 1e-5)
        assert_close(found["nats"], found["log_loss"], 1e-5)
    assert "\nGini " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([jaxclf.metrics.roc_auc], "must be a dict"),
        ({"f1": jaxclf.metrics.roc_auc}, "Rename 'f1'"),
        ({"own": jaxclf.metrics.brier_score}, "pass `scale=`"),
        ({"own": lambda scores: 0.0}, r"`metrics\['own'\]` must have the form"),
        ({"own": lambda scores, labels: (scores.min(), scores.max())}, "must give one number"),
    ],
)
def test_a_bad_metric_is_named(metrics, message):
    with pytest.raises(ValueError, match=message):
        jaxclf.report(P, LABELS, metrics=metrics, resamples=9)
