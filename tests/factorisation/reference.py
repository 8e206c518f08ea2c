"""Both models in float64, by brute force over dense tables."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp

# Tests keep to one size where they can, so that they share compiled programs.
SHAPE, RANK = (316, 24), 2
N = SHAPE[0] * SHAPE[1]
NODES, SPACING = np.linspace(-8, 8, 1601, retstep=True)


def responses(seed=0, *, signal=1.0, shape=SHAPE, n=N):
    """Skewed triples with repeats. Row 0 has 1,308 or more, and the last row and column none."""
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(size=shape[0] - 1)
    rows = rng.choice(shape[0] - 1, n, p=activity / activity.sum())
    rows[rng.permutation(n)[:1308]] = 0
    columns = rng.integers(shape[1] - 1, size=n)
    u, v = rng.normal(size=(shape[0], 2)), rng.normal([1, 0], [0.3, 1], (shape[1], 2))
    scores = signal * u @ v.T + rng.normal(size=shape[1])
    return rows, columns, rng.logistic(size=n) < scores[rows, columns]


def tables(rows, columns, labels, shape=SHAPE, weights=1.0):
    """The weight of right and of wrong answers in each cell."""
    both = np.zeros((2, *shape))
    np.add.at(both, (1 - np.asarray(labels, int), rows, columns), weights)
    return both


def low_rank_objective(model, right, wrong):
    """Returns the objective and its gradient as a function of a vector, and the model's vector."""
    names = "row_factors", "column_factors", "row_biases", "column_biases", "intercept"
    parts = [np.asarray(getattr(model, name), float) for name in names]
    l2, bias_l2, on, weak = float(model.l2), float(model.bias_l2), model.biases, 0
    if model.negatives is not None:
        mass = (right + wrong).sum(axis=1, keepdims=True)
        right, wrong = (table / np.cbrt(np.where(mass > 0, mass, 1)) for table in (right, wrong))
        weak = float(model.negatives) * mass ** (2 / 3) / right.shape[1]

    def objective(vector):
        pieces = np.split(vector, np.cumsum([part.size for part in parts[:-1]]))
        u, v, b, c, mean = (piece.reshape(p.shape) for piece, p in zip(pieces, parts, strict=True))
        s = u @ v.T + on * (b[:, None] + c + mean)
        value = np.sum(weak * (s + 2) ** 2 / 8 - right * log_expit(s) - wrong * log_expit(-s))
        value += (l2 * (np.sum(u**2) + np.sum(v**2)) + bias_l2 * (b @ b + c @ c)) / 2
        e = weak * (s + 2) / 4 + wrong * expit(s) - right * expit(-s)
        factors = (e @ v + l2 * u).ravel(), (e.T @ u + l2 * v).ravel()
        biases = on * e.sum(axis=1) + bias_l2 * b, on * e.sum(axis=0) + bias_l2 * c
        return value, np.hstack([*factors, *biases, on * e.sum()])

    return objective, np.hstack([part.ravel() for part in parts])


def assert_low_rank_optimum(fit, right, wrong):
    """The objective is as reported, and scipy cannot lower it from nearby."""
    objective, vector = low_rank_objective(fit.model, right, wrong)
    nudge = 0.01 * np.random.default_rng(0).normal(size=len(vector))
    best = minimize(objective, vector + nudge, jac=True, method="L-BFGS-B", tol=1e-10).fun
    assert fit.converged
    np.testing.assert_allclose(fit.objective, objective(vector)[0], rtol=2e-6)
    assert objective(vector)[0] <= best * (1 + 2e-5)
    assert np.all(np.diff(fit.history) <= 0)
    assert np.all(fit.history[int(fit.steps) - 1 :] == fit.objective)


def posteriors(slopes, intercepts, right, wrong):
    """Each student's log-likelihood, and their posterior over `NODES`."""
    scores = np.outer(slopes, NODES) + intercepts[:, None]
    joint = right @ log_expit(scores) + wrong @ log_expit(-scores) - NODES**2 / 2
    total = logsumexp(joint, axis=1)
    return total + np.log(SPACING / np.sqrt(2 * np.pi)), np.exp(joint - total[:, None])


def marginal_objective(vector, right, wrong, l2):
    """The objective and its gradient. `vector` is the slopes, or one for all, then intercepts."""
    count = right.shape[1]
    free, intercepts = vector[:-count], vector[-count:]
    slopes = np.broadcast_to(free, count)
    likelihood, shares = posteriors(slopes, intercepts, right, wrong)
    chances = expit(np.outer(slopes, NODES) + intercepts[:, None])
    excess = ((right + wrong).T @ shares) * chances - right.T @ shares
    by_slope = (excess @ NODES).reshape(len(free), -1).sum(axis=1)
    value = l2 / 2 * (np.sum((free - 1) ** 2) + np.sum(intercepts**2) / 9) - likelihood.sum()
    return value, np.hstack([by_slope + l2 * (free - 1), excess.sum(axis=1) + l2 * intercepts / 9])


def marginal_hessian(vector, *data):
    steps = 1e-5 * np.eye(len(vector))
    gradients = [[marginal_objective(vector + s * h, *data)[1] for h in steps] for s in (1, -1)]
    return np.subtract(*gradients) / 2e-5
