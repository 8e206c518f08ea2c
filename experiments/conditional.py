"""Does a conditional GAN draw the digit asked for, and do its rare rows help a classifier?"""

import jax
import numpy as np
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from experiments.display import print_table
from jaxclf import gan, metrics, scorers, uncertainty

RARE_DIGIT, RARE_ROWS, SEEDS = 8, 20, range(5)


def trained(x: np.ndarray, labels: np.ndarray, seed: int, steps: int) -> gan.GAN:
    key = jax.random.key(seed)
    start = gan.init_gan(key, shape=x.shape[1], classes=labels.max() + 1)
    return gan.train_gan(key, start, x, labels=labels, steps=steps).model


def agreement(x: np.ndarray, digits: np.ndarray, seed: int) -> float:
    asked = np.arange(1000) % 10
    samples = trained(x, digits, seed, 6000).sample(jax.random.key(9), 1000, labels=asked)
    return np.mean(SVC().fit(x, digits).predict(np.asarray(samples)) == asked)


def rare_class(x: np.ndarray, digits: np.ndarray, seed: int) -> dict[str, float]:
    """The test AUC of logistic regression, by how the classes are balanced."""
    test, pool = np.split(np.random.default_rng(seed).permutation(len(x)), [len(x) // 2])
    rare = digits == RARE_DIGIT
    rows = np.append(pool[rare[pool]][:RARE_ROWS], pool[~rare[pool]])
    own, labels, lacking = x[rows], rare[rows], len(rows) - 2 * RARE_ROWS
    drawn = trained(own, labels * 1, seed, 3000).sample(jax.random.key(9), lacking, labels=1)
    fits = {
        "Class weights": (own, labels, np.where(labels, 1 + lacking / RARE_ROWS, 1)),
        "Nothing": (own, labels, None),
        "Generated rows": (np.vstack([own, drawn]), np.append(labels, [True] * lacking), None),
    }
    models = {k: scorers.fit_logistic(a / 16, b, weights=w).model for k, (a, b, w) in fits.items()}
    return {
        k: float(metrics.roc_auc(model(x[test] / 16), rare[test])) for k, model in models.items()
    }


def main() -> None:
    x, digits = load_digits(return_X_y=True)
    print("An SVM agrees in", *(f"{agreement(x, digits, seed):.1%}" for seed in range(3)), "\n")
    results, rows = [rare_class(x, digits, seed) for seed in SEEDS], []
    aucs = {name: [each[name] for each in results] for name in results[0]}
    for name, own in aucs.items():
        gain = uncertainty.compare(own, aucs["Class weights"], test_share=1 / 2)
        reach = gain.high - gain.difference
        rows.append([name, f"{np.mean(own):.3f}", f"{gain.difference:+.3f} ± {reach:.3f}"])
    print_table(["Balanced by", "Test AUC", "Gain on class weights"], rows)


if __name__ == "__main__":
    main()
