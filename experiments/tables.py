"""Boosting and the network on raw frames, beside CatBoost and LightGBM: test log loss and wait."""

import argparse
import importlib.util
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Table(NamedTuple):
    file: str
    label: str
    positive: object
    dropped: tuple[str, ...] = ()
    codes: tuple[str, ...] | None = ()
    """The columns of integers that are categories. None for all."""
    separator: str = ","


TABLES = {
    "adult": Table("adult", "income", ">50K", ("split",)),
    "amazon": Table("amazon_access", "ACTION", 0, codes=None),
    "coupon": Table("coupon", "Y", 1),
    "credit": Table("credit_default", "default", 1, ("ID",)),
    "shoppers": Table("shoppers", "Revenue", True),
    "bank": Table("bank-additional-full", "y", "yes", ("duration",), separator=";"),
    "mammography": Table("mammography", "calcification", 1),
}
OTHERS = {
    "flights": Table("flights", "late", 1, codes=("flight",)),
    "donors": Table("kdd98_donor", "Donate", "Yes", ("ID", "Donation.Amount")),
}


def read(table: Table, folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    files = sorted(folder.glob(f"{table.file}.csv*"))
    if not files:
        raise FileNotFoundError(f"{folder} holds no {table.file}.csv. See docs/studies.md.")
    frame = pd.read_csv(files[0], sep=table.separator).drop(
        columns=list(table.dropped), errors="ignore"
    )
    labels = (frame.pop(table.label) == table.positive).to_numpy()
    codes = frame.columns if table.codes is None else table.codes
    levels = [name for name in frame if name in codes or frame[name].dtype.kind not in "biuf"]
    return frame.astype(dict.fromkeys(levels, "category")), labels


def boosting(train: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    import jax

    from jaxclf.scorers import fit_boosting

    return np.asarray(fit_boosting(jax.random.key(0), train, labels).model.predict_proba(test))


def network(train: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    import jax

    from jaxclf.scorers import fit_network

    return np.asarray(fit_network(jax.random.key(0), train, labels).model.predict_proba(test))


def catboost(train: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    from catboost import CatBoostClassifier

    levels = list(train.select_dtypes("category"))
    train, test = (f.assign(**{name: f[name].cat.codes for name in levels}) for f in (train, test))
    model = CatBoostClassifier(cat_features=levels, verbose=False, allow_writing_files=False)
    return model.fit(train, labels).predict_proba(test)[:, 1]


def lightgbm(train: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    from lightgbm import Dataset
    from lightgbm import train as fit

    return fit({"objective": "binary", "verbose": -1}, Dataset(train, labels)).predict(test)


OURS, PEERS = (boosting, network), (catboost, lightgbm)
MODELS = {function.__name__: function for function in OURS + PEERS}


class Trial(NamedTuple):
    chances: np.ndarray
    """That each test row gets for its own label."""
    seconds: float
    """To import, fit and predict."""

    @property
    def loss(self) -> float:
        return float(-np.log(self.chances).mean())


def trial(model: str, table: Table, folder: Path) -> Trial:
    """On the standard split."""
    frame, labels = read(table, folder)
    test, train = np.split(np.random.default_rng(0).permutation(len(frame)), [len(frame) // 5])
    start = time.perf_counter()
    chances = MODELS[model](frame.iloc[train], labels[train], frame.iloc[test]).astype(float)
    return Trial(np.where(labels[test], chances, 1 - chances), time.perf_counter() - start)


def trials(models: list[str], table: Table, folder: Path) -> dict[str, Trial]:
    """Each in a new process. The mean of our two waits for one after the other."""
    found = {}
    for model in models:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found[model] = pool.submit(trial, model, table, folder).result()
    if found.keys() >= {"boosting", "network"}:
        one, other = found["boosting"], found["network"]
        found["their mean"] = Trial((one.chances + other.chances) / 2, one.seconds + other.seconds)
    return found


def main() -> None:
    from experiments.display import print_table  # Each trial's process would import Matplotlib.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it holds the tables that docs/studies.md names")
    parser.add_argument("--tables", nargs="+", choices=TABLES | OTHERS, default=list(TABLES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    given = parser.parse_args()
    models = [m for m in given.models if MODELS[m] in OURS or importlib.util.find_spec(m)]
    found = [trials(models, (TABLES | OTHERS)[name], given.folder) for name in given.tables]
    results = np.array([[(each.loss, each.seconds) for each in row.values()] for row in found])
    overall = zip(np.exp(np.log(results[..., 0]).mean(0)), results[..., 1].sum(0), strict=True)
    rows = [
        [name, *(f"{loss:.4f} in {wait:.1f} s" for loss, wait in row)]
        for name, row in [
            *zip(given.tables, results, strict=True),
            ("Geometric mean, and sum", overall),
        ]
    ]
    print_table(["Table", *found[0]], rows)


if __name__ == "__main__":
    main()
