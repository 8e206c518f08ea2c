"""Sweeps of the low-rank model beside implicit's ALS, and the 2PL model beside mirt."""

import warnings
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import log_expit, logsumexp

from experiments.benchmarks.harness import Job, Peer, on_device
from jaxclf import ConvergenceWarning
from jaxclf.factorisation import fit_item_response, fit_low_rank, to_triples

RANK, SWEEPS = 16, 10


def skewed_responses(n: int, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`n` distinct cells in random order. Both sides have log-normal counts."""
    rng = np.random.default_rng(0)

    def draw(size: int) -> np.ndarray:
        activity = rng.lognormal(size=size)
        counts = rng.multinomial(n * 5 // 4, activity / activity.sum())
        return rng.permutation(np.repeat(np.arange(size), counts))

    cells = np.sort(draw(shape[0]) * shape[1] + draw(shape[1]))
    cells = rng.permutation(cells[np.diff(cells, prepend=-1) > 0])[:n]
    rows, columns = (side.astype(np.int32) for side in np.divmod(cells, shape[1]))
    u, v = (rng.standard_normal((4, size), np.float32) for size in shape)
    scores = sum(a[rows] * b[columns] for a, b in zip(u, v, strict=True))
    return rows, columns, rng.logistic(size=n) < scores


def sweeps(n: int, shape: tuple[int, int]) -> Job:
    """The two fit different models, so they can agree only on the number of sweeps."""
    rows, columns, labels = skewed_responses(n, shape)
    data = on_device(rows, columns, labels)

    def ours() -> jax.Array:
        options = {"shape": shape, "rank": RANK, "l2": 4.0, "max_steps": SWEEPS, "tol": 0}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return fit_low_rank(jax.random.key(0), *data, progress=False, **options).steps

    def implicit() -> int:
        from implicit.cpu.als import AlternatingLeastSquares
        from scipy.sparse import csr_matrix
        from threadpoolctl import threadpool_limits

        table, taken = csr_matrix((np.full(n, 2, np.float32), (rows, columns)), shape), []
        with threadpool_limits(1, "blas"):  # As it asks. Its own threads use every core.
            model = AlternatingLeastSquares(RANK, 4.0, iterations=SWEEPS, random_state=0)
            model.fit(table, show_progress=False, callback=lambda *step: taken.append(step))
        return len(taken)

    return Job(ours, (Peer("implicit ALS", "implicit", implicit),) if n <= 10**6 else ())


def two_parameter(students: int, items: int) -> Job:
    rng = np.random.default_rng(0)
    slopes, places = rng.lognormal(0, 0.3, items), rng.normal(size=items)
    scores = slopes * (rng.normal(size=(students, 1)) - places)
    table = (rng.logistic(size=scores.shape) < scores).astype(int)
    triples = on_device(*to_triples(table))

    def ours() -> tuple:
        model = fit_item_response(*triples, shape=table.shape, l2=0, progress=False).model
        return model.discrimination, model.difficulty, model.ability_mode

    def mirt(**options: str) -> tuple:
        from mirt import fit_mirt

        fit = fit_mirt(table, "2PL", n_quadpts=61, compute_standard_errors=False, **options)
        return fit.model.parameters["discrimination"], fit.model.parameters["difficulty"]

    def log_likelihood(answer: Any) -> float:
        a, b = (np.asarray(part, float).reshape(-1, 1) for part in answer[:2])
        nodes, spacing = np.linspace(-7, 7, 281, retstep=True)
        scores = a * (nodes - b)
        joint = table @ scores + log_expit(-scores).sum(axis=0) - nodes**2 / 2
        return logsumexp(joint, axis=1, b=spacing / (2 * np.pi) ** 0.5).sum()

    accelerated = Peer("mirt with SQUAREM", "mirt", partial(mirt, accelerate="squarem"))
    peers = (Peer("mirt", "mirt", mirt), accelerated) if students <= 20_000 else ()
    return Job(ours, peers, log_likelihood, tolerance=1e-7)


JOBS = {
    "low rank, 10 sweeps, 6e5 in 15,000 x 4,000": partial(sweeps, 600_000, (15_000, 4_000)),
    "low rank, 10 sweeps, 1e6 in 2e4 x 5e3": partial(sweeps, 10**6, (20_000, 5_000)),
    "low rank, 10 sweeps, 1e6 in 1e5 x 1e4": partial(sweeps, 10**6, (100_000, 10_000)),
    "low rank, 10 sweeps, 1e7 in 2e5 x 5e4": partial(sweeps, 10**7, (200_000, 50_000)),
    "item response, 2PL, 2e4 x 100": partial(two_parameter, 20_000, 100),
    "item response, 2PL, 2e5 x 100": partial(two_parameter, 200_000, 100),
}
