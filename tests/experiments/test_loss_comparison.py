import numpy as np
import pytest
from scipy import stats

from experiments import loss_comparison
from experiments.data import Data
from experiments.display import save_figure


def test_folds_have_one_size_and_test_no_row_twice():
    rows = np.arange(23)
    folds = list(loss_comparison.splits(Data(rows, rows % 2 == 0, np.ones(23))))
    assert [len(test.x) for _, test in folds] == [4] * 5
    assert len({row for _, test in folds for row in test.x}) == 20
    for train, test in folds:
        assert sorted([*train.x, *test.x]) == list(rows)


def test_gains_have_the_corrected_interval(capsys):
    linear, gains = np.array([0.7, 0.8, 0.6, 0.7, 0.7]), np.array([0.0, 0.01, 0.02, 0.03, 0.04])
    trees = {("boosting", "logistic"): linear + 0.1, ("boosting", "focal"): linear + 0.1 + gains}
    loss_comparison.report({loss_comparison.BASELINE: linear} | trees)
    error = stats.t.ppf(0.975, 4) * (gains.var(ddof=1) * (1 / 5 + 1 / 4)) ** 0.5
    cells = [cell.strip() for cell in capsys.readouterr().out.splitlines()[4].split("|")]
    assert cells[2:5] == ["0.820", f"+0.120 ± {error:.3f}", f"+0.020 ± {error:.3f}"]


@pytest.mark.ci
def test_every_scorer_nears_the_known_auc(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.random(2000) < 0.3
    data = Data(rng.normal(size=(2000, 3)) + labels[:, None], labels, np.ones(2000))
    halves = np.arange(2000).reshape(2, -1)
    two_folds = [(data.take(a), data.take(b)) for a, b in (halves, halves[::-1])]
    monkeypatch.setattr(loss_comparison, "splits", lambda _: two_folds)
    results = loss_comparison.run(data, ("logistic",))
    assert len(results) == 3
    for aucs in results.values():
        assert aucs.mean() == pytest.approx(stats.norm.cdf(1.5**0.5), abs=0.04)
    save_figure(loss_comparison.draw("simulated", results), tmp_path / "figure.png")
