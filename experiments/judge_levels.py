"""How often does each judge tell apart two samples from one source? It should be 5% at most."""

import jax
import numpy as np
from scipy import stats

from experiments.display import print_table
from experiments.images import JUDGES
from jaxclf import datasets
from jaxclf.gan import two_sample_test

REPEATS = 400


def p_values(classifier: str, repeats: int) -> np.ndarray:
    """Each repeat deals 80 and 120 of the digits at random."""
    digits = datasets.digits()[0]
    digits = digits.reshape(-1, 8, 8) if classifier == "convolutional" else digits

    def one(seed: int) -> float:
        real, other = np.split(np.random.default_rng(seed).permutation(digits)[:200], [80])
        return float(
            two_sample_test(jax.random.key(seed), real, other, classifier=classifier).p_value
        )

    return np.array([one(seed) for seed in range(repeats)])


def row(classifier: str) -> list[str]:
    found = p_values(classifier, REPEATS)
    low, high = stats.binomtest(int(np.sum(found < 0.05)), REPEATS).proportion_ci()
    shares = [f"{np.mean(found < level):.1%}" for level in (0.01, 0.05)]
    return [classifier, *shares, f"{low:.1%} to {high:.1%}"]


if __name__ == "__main__":
    print_table(
        ["Judge", "p < 0.01", "p < 0.05", "Its 95% interval"], map(row, (*JUDGES, "boosting"))
    )
