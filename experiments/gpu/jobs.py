"""The programs that the census compiles, with the most kernel launches that each may take."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy.sparse import random_array

from jaxclf import decisions, factorisation, gan, losses, metrics, scorers, training, uncertainty

MILLION = 10**6


class Job(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[jax.ShapeDtypeStruct, ...]
    launches: int
    slow_sorts: int | None = None


def array(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def labelled(rows: int, *row: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    return array(rows, *row), array(rows, dtype=bool)


def triples(count: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    return *[array(count, dtype=np.int32)] * 2, array(count, dtype=bool)


def weighted_auc(scores: jax.Array, labels: jax.Array, weights: jax.Array) -> jax.Array:
    return metrics.roc_auc(scores, labels, weights=weights)


def bootstrap(scores: jax.Array, labels: jax.Array) -> Any:
    return uncertainty.bootstrap(jax.random.key(0), metrics.roc_auc, scores, labels, resamples=1000)


def neighbours(x: jax.Array, labels: jax.Array, queries: jax.Array) -> jax.Array:
    return scorers.fit_knn(x, labels, k=10).model(queries)


def low_rank(*responses: jax.Array) -> Any:
    options = {"shape": (100_000, 10_000), "rank": 32, "l2": 5.0}
    return factorisation.fit_low_rank(jax.random.key(0), *responses, **options).model


def one_tree(fit: Callable[..., Any], x: jax.Array, labels: jax.Array) -> Any:
    return fit(jax.random.key(0), x, labels, trees=1).model


def sparse_logistic(labels: jax.Array) -> Any:
    shape, rng = (len(labels), 100_000), np.random.default_rng(0)
    x = random_array(shape, density=2e-4, dtype=np.float32, random_state=rng)
    return scorers.fit_logistic(x, labels)


def train_step(x: jax.Array, labels: jax.Array) -> Any:
    key, options = jax.random.key(0), {"optimizer": optax.adam(1e-3), "batch_size": 4096}
    start = scorers.init_mlp(key, inputs=x.shape[1])
    return training.train(key, start, x, labels, loss=losses.auc_loss, steps=1, **options).model


def gan_step(x: jax.Array) -> Any:
    key = jax.random.key(0)
    return gan.train_gan(key, gan.init_gan(key, shape=x.shape[1:]), x, steps=1).model


def auc_gradient(surrogate: str) -> Callable[..., jax.Array]:
    return jax.grad(partial(losses.auc_loss, surrogate=surrogate))


JOBS = {
    "AUC, 1e7": Job(metrics.roc_auc, labelled(10 * MILLION), 26, 0),
    "weighted AUC, 1e7": Job(weighted_auc, (*labelled(10 * MILLION), array(10 * MILLION)), 50, 0),
    "squared hinge AUC loss, 1e6": Job(auc_gradient("squared_hinge"), labelled(MILLION), 28, 0),
    "logistic AUC loss, 1e6": Job(auc_gradient("logistic"), labelled(MILLION), 93, 0),
    "isotonic, 1e6": Job(decisions.fit_isotonic, labelled(MILLION), 80, 0),
    "logistic regression, 1e6 x 100": Job(scorers.fit_logistic, labelled(MILLION, 100), 500),
    "sparse logistic, 1e5 x 1e5": Job(sparse_logistic, labelled(100_000)[1:], 500),
    "depth-8 tree, 1e6 x 32": Job(
        partial(scorers.fit_tree, max_depth=8), labelled(MILLION, 32), 1500
    ),
    "boosting, set-up and one tree, 1e6 x 32": Job(
        partial(one_tree, scorers.fit_boosting), labelled(MILLION, 32), 1500
    ),
    "forest, set-up and one tree, 1e6 x 32": Job(
        partial(one_tree, scorers.fit_forest), labelled(MILLION, 32), 1500
    ),
    "1,000 bootstrap AUCs of 1e5": Job(bootstrap, labelled(100_000), 1500),
    "10-NN, 1e6 x 64, 10,000 queries": Job(
        neighbours, (*labelled(MILLION, 64), array(10_000, 64)), 1500, 0
    ),
    "low rank, 1e7 responses, rank 32": Job(low_rank, triples(10 * MILLION), 1500),
    "item response, 1e7 responses": Job(
        partial(factorisation.fit_item_response, shape=(100_000, 100)), triples(10 * MILLION), 1500
    ),
    "train, set-up and one step": Job(train_step, labelled(MILLION, 100), 500),
    "table GAN, set-up and one step": Job(gan_step, (array(100_000, 64),), 1500),
    "image GAN, set-up and one step": Job(gan_step, (array(10_000, 32, 32, 3),), 1500),
}
