import numpy as np

from experiments import guarantees, loans
from experiments.display import save_figure


def test_each_fair_rule_equalises_its_rate_on_new_rows_at_a_price(capsys, tmp_path):
    outcome = loans.run(seeds=2, rows=8000)
    shares, opportunities = (np.ptp(each.mean(axis=1), axis=1) for each in outcome[2:])
    assert shares[2] < 0.04 < shares[[0, 1, 3]].min()
    assert opportunities[3] < 0.04 < opportunities[:3].min()
    assert outcome.profit[0].mean() > outcome.profit[2].mean() > 0

    loans.report(outcome)
    assert "Equal opportunity" in capsys.readouterr().out
    save_figure(loans.draw(outcome), tmp_path / "figure.png")


def test_a_constraint_breaks_its_goal_far_more_often_than_a_guarantee():
    plain, safe = guarantees.trial("fpr", step=0, rows=300, repeats=60)[:, 0]
    assert safe < 0.15 < 0.35 < plain
