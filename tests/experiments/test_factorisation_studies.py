"""The exam and film studies, cut down."""

import numpy as np

from experiments import exam, films
from experiments.display import save_figure
from tests.factorisation.reference import RANK, SHAPE, N


def test_standardised_scores_recover_the_full_test_better_than_raw_shares(capsys, tmp_path):
    study = exam.run(repeats=2)
    for dealing in study.deals:
        raw = study.correlations(dealing, exam.RAW)
        for method in exam.LOW_RANK, exam.TWO_PL:
            assert np.all(study.correlations(dealing, method) > raw + 0.07)
    exam.report(study)
    assert "Streamed by ability" in capsys.readouterr().out
    save_figure(exam.draw(study), tmp_path / "figure.png")


def test_the_film_study_beats_popularity_where_tastes_differ(capsys, tmp_path):
    rng = np.random.default_rng(0)
    users = rng.integers(SHAPE[0], size=N)
    likes = films.Likes(users, 12 * (users % 2) + rng.integers(12, size=N), SHAPE)
    tuned = films.Method(films.low_rank, {"l2": (1e4, 0.5)})
    results = films.run(likes, {"Most liked": films.OURS["Most liked"], "tuned": tuned}, rank=RANK)
    assert results["tuned"][0].settings == {"l2": 0.5}
    assert results["tuned"][0].ndcg > results["Most liked"][0].ndcg
    films.report(results)
    assert "l2 0.5" in capsys.readouterr().out
    save_figure(films.draw(results), tmp_path / "figure.png")


def test_films_are_the_ratings_of_four_or_more():
    likes = films.load()
    assert (len(likes.users), likes.shape) == (51_568, (671, 6170))
