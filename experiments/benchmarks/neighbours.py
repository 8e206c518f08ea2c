"""Exact nearest neighbours beside faiss's flat index and scikit-learn, indexing included."""

from functools import partial

import numpy as np

from experiments.benchmarks.harness import Job, Peer, on_device
from jaxclf.scorers import fit_knn

K, COLUMNS = 10, 64


def neighbours(rows: int, queries: int) -> Job:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, COLUMNS), np.float32)
    points, labels = rng.standard_normal((queries, COLUMNS), np.float32), x[:, 0] > 0
    *data, asked = on_device(x, labels, points)

    def ours() -> np.ndarray:
        return np.asarray(fit_knn(*data, k=K).model.neighbours(asked).indices)

    def faiss() -> np.ndarray:
        from faiss import IndexFlatL2

        index = IndexFlatL2(COLUMNS)
        index.add(x)
        return index.search(points, K)[1]

    def sklearn() -> np.ndarray:
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier(K, algorithm="brute").fit(x, labels).kneighbors(points)[1]

    def distances(indices: np.ndarray) -> np.ndarray:
        return np.linalg.norm(x[indices] - points[:, None].astype(float), axis=-1)

    peers = (Peer("faiss", "faiss", faiss), Peer("scikit-learn", "sklearn", sklearn))
    return Job(ours, peers if rows <= 100_000 else (), distances)


JOBS = {
    "10-NN, 1e5 x 64, 2,048 queries": partial(neighbours, 100_000, 2048),
    "10-NN, 1e6 x 64, 10,000 queries": partial(neighbours, 1_000_000, 10_000),
}
