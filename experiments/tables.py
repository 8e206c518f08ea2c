"""Boosting on raw frames beside CatBoost and LightGBM: test log loss, and the whole wait."""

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


def jaxclf(train: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    import jax

    from jaxclf.scorers import fit_boosting

    return np.asarray(fit_boosting(jax.random.key(0), train, labels).model.predict_proba(test))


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


LIBRARIES = {function.__name__: function for function in (jaxclf, catboost, lightgbm)}


def trial(library: str, table: Table, folder: Path) -> tuple[float, float]:
    """The test log loss on the standard split, and the seconds to import, fit and predict."""
    frame, labels = read(table, folder)
    test, train = np.split(np.random.default_rng(0).permutation(len(frame)), [len(frame) // 5])
    start = time.perf_counter()
    chances = LIBRARIES[library](frame.iloc[train], labels[train], frame.iloc[test]).astype(float)
    seconds = time.perf_counter() - start
    return float(-np.log(np.where(labels[test], chances, 1 - chances)).mean()), seconds


def in_a_new_process(library: str, table: Table, folder: Path) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(trial, library, table, folder).result()


def main() -> None:
    from experiments.display import print_table  # Each trial's process would import Matplotlib.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it holds the tables that docs/studies.md names")
    parser.add_argument("--tables", nargs="+", choices=TABLES | OTHERS, default=list(TABLES))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    given = parser.parse_args()
    libraries = [name for name in given.libraries if importlib.util.find_spec(name)]
    results = np.array(
        [
            [in_a_new_process(name, (TABLES | OTHERS)[t], given.folder) for name in libraries]
            for t in given.tables
        ]
    )
    rows = [
        [name, *(f"{loss:.4f} in {wait:.1f} s" for loss, wait in row)]
        for name, row in zip(given.tables, results, strict=True)
    ]
    means, waits = np.exp(np.log(results[..., 0]).mean(axis=0)), results[..., 1].sum(axis=0)
    rows.append(
        [
            "Geometric mean, and sum",
            *(f"{m:.4f} in {w:.1f} s" for m, w in zip(means, waits, strict=True)),
        ]
    )
    print_table(["Table", *libraries], rows)


if __name__ == "__main__":
    main()
