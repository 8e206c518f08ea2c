"""From the Bank Marketing file to a table of terms and a lasso path, beside the peers.

Each time is the whole wait in a new process, after imports. Peers run if they are installed.
"""

import argparse
import importlib.util
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxclf
from experiments.display import print_table
from jaxclf import scorers

FOLDS = 10


def read(file: Path) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_csv(file, sep=";").drop(columns=["duration", "loan", "default"])
    return frame, frame.pop("y") == "yes"


def our_table(file: Path) -> float:
    fit = scorers.fit_logistic(*read(file), l2=0, standard_errors=True)
    str(table := jaxclf.summary(fit))
    with tempfile.TemporaryDirectory() as folder:
        jaxclf.save(Path(folder, "bank.safetensors"), fit.model)
    return table.log_likelihood


def statsmodels_table(file: Path) -> float:
    from statsmodels.formula.api import logit

    frame, bought = read(file)
    terms = " + ".join(f"Q({name!r})" for name in frame)
    fit = logit(f"y ~ {terms}", frame.assign(y=bought * 1)).fit(disp=False)
    str(fit.summary())
    return fit.llf


def our_path(x: np.ndarray, y: np.ndarray, held_out: np.ndarray, penalties: np.ndarray) -> float:
    path = scorers.logistic_path(x, y, folds=held_out, penalties=penalties, progress=False)
    return float(np.min(np.asarray(path.log_loss)))


def splits(held_out: np.ndarray) -> list[tuple]:
    return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in held_out]


def glum_path(x: np.ndarray, y: np.ndarray, held_out: np.ndarray, penalties: np.ndarray) -> float:
    from glum import GeneralizedLinearRegressorCV

    options = {"family": "binomial", "l1_ratio": 1, "alphas": penalties, "cv": splits(held_out)}
    fit = GeneralizedLinearRegressorCV(**options).fit(x, y * 1.0)
    return fit.deviance_path_.mean(axis=0).min() / 2


def timed(module: str, job: Callable[..., float], *arguments: Any) -> list[str]:
    importlib.import_module(module)
    start, result = time.perf_counter(), job(*arguments)
    return [f"{time.perf_counter() - start:.2f}", f"{result:.8g}"]


def race(title: str, measure: str, jobs: dict[str, Callable[..., float]], *arguments: Any) -> None:
    rows = []
    for module, job in jobs.items():
        if importlib.util.find_spec(package := module.partition(".")[0]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append([package, *pool.submit(timed, module, job, *arguments).result()])
    print_table([title, "Seconds", measure], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="bank-additional-full.csv, perhaps gzipped")
    file = parser.parse_args().file
    jobs = {"jaxclf": our_table, "statsmodels.formula.api": statsmodels_table}
    race("From the file to the table", "Log-likelihood", jobs, file)
    frame, bought = read(file)
    x, y = jaxclf.Encoder(frame, scale=True)(frame), bought.to_numpy()
    held_out = np.arange(len(x)) % FOLDS == np.arange(FOLDS)[:, None]
    penalties = np.asarray(scorers.logistic_path(x, y).penalties, float)
    jobs = {"jaxclf": our_path, "glum": glum_path}
    race("100 penalties x 10 folds", "Least held-out log loss", jobs, x, y, held_out, penalties)


if __name__ == "__main__":
    main()
