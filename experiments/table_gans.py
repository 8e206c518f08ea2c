"""A GAN on real tables, judged by LightGBM beside independent columns and a Gaussian copula."""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import cross_val_score

from experiments import tables
from experiments.display import print_table
from jaxclf.gan import copying_test, init_gan, train_gan

NAMES = "adult-numbers", "adult", "shoppers", "credit", "bank"
TRAINING_ROWS, JUDGED_ROWS, STEPS = 10_000, 2000, 10_000


def split(name: str, folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The label is one more column."""
    table = tables.TABLES[name.removesuffix("-numbers")]
    frame, labels = tables.read(table, folder)
    numbers = name.endswith("-numbers")
    frame = frame.select_dtypes("number") if numbers else frame.assign(**{table.label: labels})
    test, train = np.split(np.random.default_rng(0).permutation(len(frame)), [len(frame) // 5])
    return frame.iloc[train[:TRAINING_ROWS]], frame.iloc[test[:JUDGED_ROWS]]


def from_copula(train: pd.DataFrame, seed: int, *, independent: bool = False) -> pd.DataFrame:
    """Levels are ordered by their frequency, and ties are broken at random."""
    rng, orders = np.random.default_rng(seed), []
    for name in train:
        column = train[name]
        if column.dtype == "category":
            column = column.cat.codes.map(column.cat.codes.value_counts().rank(method="first"))
        orders.append(np.lexsort([rng.random(len(train)), column]))
    scores = stats.norm.ppf((np.argsort(orders, axis=1) + 0.5) / len(train))
    correlations = np.eye(len(orders)) if independent else np.corrcoef(scores)
    drawn = rng.multivariate_normal(np.zeros(len(orders)), correlations, JUDGED_ROWS)
    ranks = (stats.norm.cdf(drawn.T) * len(train)).astype(int)
    columns = zip(train, orders, ranks, strict=True)
    return pd.DataFrame({name: train[name].array[order[own]] for name, order, own in columns})


def detection(test: pd.DataFrame, samples: pd.DataFrame) -> float:
    """The cross-validated AUC of a default LightGBM."""
    from lightgbm import LGBMClassifier

    samples = samples.astype(test.dtypes)  # A GAN's categories lack the rare levels.
    both, judge = pd.concat([test, samples]), LGBMClassifier(verbose=-1, n_jobs=1)
    real = np.arange(len(both)) < len(test)
    return cross_val_score(judge, both, real, cv=3, scoring="roc_auc").mean()


def row(name: str, folder: Path, seed: int) -> list[str]:
    (train, test), keys = split(name, folder), jax.random.split(jax.random.key(seed), 5)
    began = time.process_time()
    gan = train_gan(keys[0], init_gan(keys[1], like=train), train, steps=STEPS).model
    seconds, samples = time.process_time() - began, [gan.sample(k, JUDGED_ROWS) for k in keys[2:]]
    peers = (from_copula(train, seed, independent=independent) for independent in (True, False))
    aucs = [detection(test, peer) for peer in peers] + [
        np.mean([detection(test, s) for s in samples])
    ]
    copying = copying_test(samples[0], training=train, held_out=test)
    cells = f"{copying.distance_ratio:.2f}", f"{copying.too_close:.1%}", f"{seconds:.0f}"
    return [name, str(train.shape[1]), *(f"{auc:.3f}" for auc in aucs), *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments.table_gans", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the tables lie")
    parser.add_argument("--tables", nargs="+", default=NAMES, choices=[NAMES[0], *tables.TABLES])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    header = ["Table", "Columns", "Independent", "Copula", "GAN", "Distance ratio", "Too close"]
    rows = [row(name, options.folder, options.seed) for name in options.tables]
    print_table([*header, "Processor seconds"], rows)
