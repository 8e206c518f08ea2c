"""The studies give the published figures."""

import numpy as np
import pytest

from experiments import data, default_table, rare_events, three_faces
from experiments.display import save_figure


def test_three_faces_match_the_lecture(capsys, tmp_path):
    study = three_faces.run()
    assert (study.counts.fp + study.counts.fn, len(study.even)) == (30, 450)
    assert study.disagreement == pytest.approx(0.026, abs=5e-4)
    assert study.decision_disagreement == pytest.approx(0.066, abs=5e-4)
    assert study.first_score == pytest.approx(5.813, abs=5e-4)
    assert study.first_probability == pytest.approx(0.9970, abs=5e-5)

    three_faces.report(study)
    assert "6.7% (30 of 450)" in capsys.readouterr().out
    save_figure(three_faces.draw(study), tmp_path / "figure.png")


def test_default_table_matches_the_book(capsys, tmp_path):
    def four_digits(model):
        return [float(f"{term:.4g}") for term in default_table.terms(model)]

    customers = default_table.load()
    fit = default_table.run(customers)
    assert four_digits(fit.model) == [-10.87, 0.005737, 3.033e-6, -0.6468]
    assert four_digits(fit.standard_errors) == [0.4923, 0.0002319, 8.203e-6, 0.2363]

    default_table.report(fit)
    assert "-10.87" in capsys.readouterr().out
    save_figure(default_table.draw(customers, fit), tmp_path / "figure.png")


@pytest.fixture(scope="module")
def caravan():
    return rare_events.run("caravan", data.caravan(), penalties=[300, 30_000])


def test_caravan_prefers_the_moderate_penalty(caravan):
    assert caravan.l2 == 300


def test_caravan_has_a_low_error_by_mailing_almost_nobody(caravan):
    counts = caravan.counts(0.5)
    assert counts.tp + counts.fp <= 2
    assert counts.error == pytest.approx(0.06, abs=0.005)
    assert counts.balanced_error == pytest.approx(0.5, abs=0.005)


def test_tuned_thresholds_make_caravan_useful(caravan):
    balanced, profitable = (
        caravan.counts(caravan.thresholds[rule]) for rule in ("least balanced error", "most profit")
    )
    assert balanced.balanced_error == pytest.approx(0.34, abs=0.015)
    assert caravan.campaign.profit(profitable) > 0 > caravan.campaign.profit(caravan.counts(0))


def test_rare_events_are_reported_and_drawn(caravan, capsys, tmp_path):
    rare_events.report(caravan)
    assert "gains 10 and a contact costs 1." in capsys.readouterr().out
    save_figure(rare_events.draw(caravan), tmp_path / "figure.png")


def test_standardising_learns_from_training_rows_alone():
    def rows(*x):
        return data.Data(np.array(x), np.ones(len(x), bool), np.ones(len(x)))

    train, test = data.standardise(rows([0, 7], [4, 7], [np.nan, 7]), rows([8, 9], [np.nan, 7]))
    np.testing.assert_array_equal(train.x, [[-1, 0], [1, 0], [0, 0]])
    np.testing.assert_array_equal(test.x, [[3, 2], [0, 0]])


@pytest.mark.parametrize(
    ("name", "text", "negative_weight"),
    [
        ("kdd98_donor", "Donate,Donation.Amount,ID,a,b\nYes,9,1,3,u\nNo,,2,4,v", 6.2337),
        ("bank-additional-full", "a;b;duration;y\n3;u;60;yes\n4;v;5;no", 1),
        ("mammography", "x1,x2,x3,calcification\n3,1,0,1\n4,0,1,0", 1),
    ],
)
def test_loaders_keep_only_honest_features(name, text, negative_weight, tmp_path):
    (tmp_path / f"{name}.csv").write_text(text)
    x, labels, weights = data.load(name, tmp_path)
    np.testing.assert_array_equal(x, [[3, 1, 0], [4, 0, 1]])
    np.testing.assert_array_equal(labels, [True, False])
    np.testing.assert_allclose(weights, [1, negative_weight])


def test_missing_data_says_what_is_wanted(tmp_path):
    for folder, cause in (
        (None, "--data"),
        (tmp_path / "absent", "no folder"),
        (tmp_path, "holds no"),
    ):
        with pytest.raises(FileNotFoundError, match=rf"{cause}.*kdd98_donor\.csv\.gz"):
            data.load("kdd98_donor", folder)
