"""Ranking metrics beside scors, scikit-learn and torchmetrics."""

import importlib
from functools import cache, partial

import jax
import numpy as np

from experiments.benchmarks.harness import Job, Peer
from experiments.benchmarks.training import torch_device
from jaxclf import metrics


def scored_rows(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Normal float32 scores, one deviation higher for the 30% of positives, and weights."""
    rng = np.random.default_rng(0)
    labels = rng.random(rows, np.float32) < 0.3
    return rng.standard_normal(rows, np.float32) + labels, labels, rng.random(rows, np.float32)


def ranking(name: str, rows: int, *, jit: bool = False, weighted: bool = False) -> Job:
    scores, labels, weights = scored_rows(rows)
    weights = weights if weighted else None

    def scors() -> float:
        return getattr(importlib.import_module("scors"), name)(labels, scores, weights=weights)

    def sklearn() -> float:
        metric = getattr(importlib.import_module("sklearn.metrics"), f"{name}_score")
        return metric(labels, scores, sample_weight=weights)

    ours, arrays = getattr(metrics, name), (scores, labels, weights)
    if jit:
        ours, arrays = jax.jit(ours), jax.device_put(arrays)
    peers = (Peer("scors", "scors", scors), Peer("scikit-learn", "sklearn", sklearn))
    peers = peers if rows <= 10**6 else ()
    if jit and name == "roc_auc" and not weighted and (rows < 10**8 or torch_device() != "cpu"):
        peers += (_torchmetrics(scores, labels),)
    size = sum(array.nbytes for array in jax.tree.leaves(arrays)) if jit else None
    return Job(partial(ours, *arrays[:2], weights=arrays[2]), peers, input_bytes=size)


def _torchmetrics(scores: np.ndarray, labels: np.ndarray) -> Peer:
    @cache
    def on_device() -> list:
        import torch

        return [torch.tensor(array, device=torch_device()) for array in (scores, labels)]

    def run() -> float:
        from torchmetrics.functional.classification import binary_auroc

        return float(binary_auroc(*on_device(), validate_args=False))

    return Peer("torchmetrics", "torchmetrics", run)


def grouped(rows: int, groups: int) -> Job:
    scores, labels, _ = scored_rows(rows)
    ids = np.random.default_rng(1).integers(groups, size=rows)

    def pandas() -> float:
        import pandas as pd

        table = pd.DataFrame({"id": ids, "score": scores, "label": labels})
        table["rank"] = table.groupby("id")["score"].rank() * table["label"]
        sums = table.groupby("id").agg(
            rank=("rank", "sum"), p=("label", "sum"), n=("label", "size")
        )
        sums = sums[(sums.p > 0) & (sums.p < sums.n)]
        auc = (sums["rank"] - sums.p * (sums.p + 1) / 2) / (sums.p * (sums.n - sums.p))
        return np.average(auc, weights=sums.n)

    ours = partial(metrics.grouped_auc, scores, labels, groups=ids)
    return Job(ours, (Peer("pandas", "pandas", pandas),))


JOBS = {
    "grouped AUC, 1e6 in 30,000 groups, NumPy": partial(grouped, 10**6, 30_000),
    "ROC AUC, 1e6, NumPy": partial(ranking, "roc_auc", 10**6),
    "ROC AUC, 1e7, NumPy": partial(ranking, "roc_auc", 10**7),
    "ROC AUC, 1e6, jit": partial(ranking, "roc_auc", 10**6, jit=True),
    "ROC AUC, 1e7, jit": partial(ranking, "roc_auc", 10**7, jit=True),
    "ROC AUC, 1e8, jit": partial(ranking, "roc_auc", 10**8, jit=True),
    "weighted AUC, 1e6, NumPy": partial(ranking, "roc_auc", 10**6, weighted=True),
    "weighted AUC, 1e6, jit": partial(ranking, "roc_auc", 10**6, weighted=True, jit=True),
    "average precision, 1e6, NumPy": partial(ranking, "average_precision", 10**6),
    "average precision, 1e6, jit": partial(ranking, "average_precision", 10**6, jit=True),
    "weighted average precision, 1e6, NumPy": partial(
        ranking, "average_precision", 10**6, weighted=True
    ),
}
