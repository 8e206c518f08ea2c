"""Rare-event data sets, the standard split, and standardising on training rows."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxclf import datasets

# The published sample keeps few non-donors. This weight restores the mailing's 5.08% response.
NON_DONOR_WEIGHT = 6.2337


class Data(NamedTuple):
    """Features `(n, d)` with NaN for a missing value, bool labels `(n,)` and weights `(n,)`."""

    x: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Data":
        return Data(*(array[rows] for array in self))


def caravan() -> Data:
    x, bought = datasets.caravan()
    return _encode(pd.DataFrame(x), bought == 1)


def kdd98_donor(file: Path) -> Data:
    table = pd.read_csv(file)
    donated = table.pop("Donate") == "Yes"
    # The amount gives the label away.
    features = table.drop(columns=["ID", "Donation.Amount"])
    return _encode(features, donated, negative_weight=NON_DONOR_WEIGHT)


def bank_additional_full(file: Path) -> Data:
    table = pd.read_csv(file, sep=";")
    subscribed = table.pop("y") == "yes"
    # A call's duration is known only once the call has been made.
    return _encode(table.drop(columns="duration"), subscribed)


def mammography(file: Path) -> Data:
    table = pd.read_csv(file)
    calcified = table.pop("calcification") == 1
    return _encode(table, calcified)


_READERS: dict[str, Callable[[Path], Data]] = {
    "kdd98_donor": kdd98_donor,
    "bank-additional-full": bank_additional_full,
    "mammography": mammography,
}


def load(name: str, folder: Path | None = None) -> Data:
    """The bundled caravan, or another data set from `folder`'s NAME.csv.gz or NAME.csv."""
    if name == "caravan":
        return caravan()
    if name not in _READERS:
        raise ValueError(f"`name` must be one of {['caravan', *_READERS]}, not {name!r}.")
    files = f"{name}.csv.gz", f"{name}.csv"
    wanted, sources = " or ".join(files), "docs/studies.md names its public source."
    if folder is None:
        raise FileNotFoundError(f"{name} needs `--data FOLDER`, holding {wanted}. {sources}")
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Name one that holds {wanted}.")
    for file in files:
        if (folder / file).is_file():
            return _READERS[name](folder / file)
    raise FileNotFoundError(f"The folder {folder} holds no {wanted}. {sources}")


def standard_split(data: Data) -> tuple[Data, Data]:
    """Training and test rows, both shuffled: a fixed random fifth is the test."""
    n = len(data.labels)
    test, train = np.split(np.random.default_rng(0).permutation(n), [n // 5])
    return data.take(train), data.take(test)


def standardise(train: Data, test: Data) -> tuple[Data, Data]:
    """Give the training columns mean 0 and variance 1. A missing value becomes that mean."""
    mean = np.nanmean(train.x, axis=0, dtype=float)
    spread = np.nanstd(train.x, axis=0, dtype=float)

    def rescale(data: Data) -> Data:
        x = (data.x - mean) / np.where(spread > 0, spread, 1)
        return data._replace(x=np.nan_to_num(x).astype(np.float32))

    return rescale(train), rescale(test)


def _encode(features: pd.DataFrame, labels: pd.Series, *, negative_weight: float = 1) -> Data:
    """Text columns become one indicator for each of their values."""
    return Data(
        x=pd.get_dummies(features).to_numpy(np.float32),
        labels=np.asarray(labels),
        weights=np.where(labels, 1, negative_weight).astype(np.float32),
    )
