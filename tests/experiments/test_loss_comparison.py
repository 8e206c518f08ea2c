import numpy as np
import pytest
from scipy import stats

from experiments import loss_comparison
from experiments.data import Data
from experiments.display import save_figure


@pytest.mark.ci
def test_both_scorers_reach_the_known_auc(capsys, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.random(2000) < 0.15
    x = rng.normal(size=(2000, 3)) + labels[:, None]
    results = loss_comparison.run(Data(x, labels, np.ones(2000)), 2, ("balanced logistic",))
    assert len(results) == 2
    for aucs in results.values():
        assert aucs.mean() == pytest.approx(stats.norm.cdf(1.5**0.5), abs=0.04)
    loss_comparison.report(results)
    assert "+0.000 ± 0.000" in capsys.readouterr().out
    save_figure(loss_comparison.draw("simulated", results), tmp_path / "figure.png")
