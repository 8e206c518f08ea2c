"""What `train` refuses, and what it reports, under a loss that corrects for flipped labels."""

from functools import partial

import numpy as np
import pytest

from jaxclf import ConvergenceWarning, scorers, training
from jaxclf.training._judging import ends_below_zero
from tests.losses.test_noisy import ADAM, CORRECTED, KEY, problem

MODEL = scorers.init_mlp(KEY, inputs=2, hidden=())
train = partial(
    training.train, KEY, MODEL, loss=CORRECTED, optimizer=ADAM, steps=200, batch_size=500
)


def test_what_would_spoil_the_correction_is_refused():
    x, labels, _ = problem("flipped")
    with pytest.raises(ValueError, match="changes the flip rates"):
        train(x, labels, positive_share=0.5)
    with pytest.raises(ValueError, match="Lower the rates"):
        train(x, np.arange(len(x)) < 5)


def test_a_run_away_is_told_from_the_chance_of_batches():
    noise, end = np.random.default_rng(0).normal(size=200), np.full(30, np.nan)
    assert ends_below_zero(np.r_[noise + 9, noise - 1, end])
    assert not ends_below_zero(np.r_[noise - 9, noise - noise[-50:].mean() - 0.1, end])
    assert not ends_below_zero(np.array([-1.0]))
    assert not ends_below_zero(np.zeros(0))


@pytest.mark.ci
def test_a_run_that_runs_away_says_so():
    x, _, chances = problem("flipped", gap=8.0)
    with pytest.warns(ConvergenceWarning, match="train ran away"):
        assert train(x, chances > 0.5).diverged
