"""Predict held-out answers in a log of responses, with and without factors."""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from experiments.display import print_table
from jaxclf import metrics
from jaxclf.factorisation import fit_item_response, fit_low_rank, read_responses


def compare(log: pd.DataFrame) -> list[list[str]]:
    responses = read_responses(log, row="user", column="item", label="correct")
    triples = np.stack(responses.triples)
    order = np.random.default_rng(0).permutation(triples.shape[1])
    test, train = np.split(triples[:, order], [len(order) // 5], axis=1)
    key, shape = jax.random.key(0), responses.shape
    fits = {
        "Additive": lambda: fit_low_rank(key, *train, shape=shape, rank=0),
        "2PL": lambda: fit_item_response(*train, shape=shape),
        "Rank 8": lambda: fit_low_rank(key, *train, shape=shape, rank=8),
    }

    def row(name: str) -> list[str]:
        start, fit = time.perf_counter(), jax.block_until_ready(fits[name]())
        seconds, chances = time.perf_counter() - start, fit.model.predict_proba(*test[:2])
        measures = [f"{f(chances, test[2]):.4f}" for f in (metrics.roc_auc, metrics.log_loss)]
        l2 = "" if fit.l2 is None else f"{fit.l2:.1f}"
        return [name, *measures, l2, str(fit.converged), f"{seconds:.0f}"]

    return [row(name) for name in fits]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments.responses", description=__doc__)
    parser.add_argument("file", type=Path, help="a CSV file of user, item and correct")
    try:
        log = pd.read_csv(parser.parse_args().file, usecols=["user", "item", "correct"])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    header = ["Model", "Test AUC", "Log loss", "l2", "Converged", "Seconds, with compiling"]
    print_table(header, compare(log))
