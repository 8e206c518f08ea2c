"""Loaders for the tables that ship in this folder."""

from importlib import resources

import numpy as np


def digits() -> tuple[np.ndarray, np.ndarray]:
    """Handwritten digits (Alpaydin and Kaynak 1998, UCI; CC BY 4.0), in scikit-learn's order.

    Returns:
        `x`, float32 `(1797, 64)`, which holds 8 x 8 pixels from 0 to 16; and `digit`, int32
        `(1797,)`.

    >>> from jaxclf.datasets import digits
    >>> x, digit = digits()
    >>> print(x.shape, digit[:3])
    (1797, 64) [0 1 2]
    """
    return _read("digits.csv.gz")


def caravan() -> tuple[np.ndarray, np.ndarray]:
    """Who bought caravan insurance (van der Putten and van Someren, CoIL 2000; CC BY 4.0).

    Returns:
        `x`, float32 `(5822, 85)`, unscaled and in the ISLP package's order; and `label`, int32
        `(5822,)`, which is 1 for a buyer.

    >>> from jaxclf.datasets import caravan
    >>> x, label = caravan()
    >>> print(x.shape, label.sum())
    (5822, 85) 348
    """
    return _read("caravan.csv.gz")


def lsat() -> np.ndarray:
    """Five questions of the Law School Admission Test, section 6 (Bock and Lieberman 1970).

    Returns:
        An int32 array `(1000, 5)` with a row for each student and 1 for a right answer, sorted by
        pattern.

    >>> from jaxclf.datasets import lsat
    >>> print(lsat().shape, lsat().sum(axis=0))
    (1000, 5) [924 709 553 763 870]
    """
    counts = "3 6 2 11 1 1 3 4 1 8 0 16 0 3 2 15 10 29 14 81 3 28 15 80 16 56 21 173 11 61 28 298"
    patterns = np.indices([2] * 5, np.int32).reshape(5, -1).T
    return np.repeat(patterns, [int(count) for count in counts.split()], axis=0)


def _read(name: str) -> tuple[np.ndarray, np.ndarray]:
    with resources.as_file(resources.files("jaxclf.datasets") / name) as path:
        table = np.loadtxt(path, np.int32, delimiter=",", encoding="ascii")
    return table[:, :-1].astype(np.float32), table[:, -1].copy()
