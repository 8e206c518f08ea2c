"""The pair losses by brute force, in float64."""

import numpy as np
from scipy.special import expit

# Each surrogate of z = margin - d, with its first and second derivative.
SURROGATES = {
    "hinge": lambda z: (np.maximum(z, 0), 1.0 * (z > 0), 0 * z),
    "squared_hinge": lambda z: (np.maximum(z, 0) ** 2, 2 * np.maximum(z, 0), 2.0 * (z > 0)),
    "square": lambda z: (z**2, 2 * z, 2 + 0 * z),
    "exponential": lambda z: (np.exp(z),) * 3,
    "logistic": lambda z: (np.logaddexp(0, z), expit(z), expit(z) * expit(-z)),
    "sigmoid": lambda z: (expit(z), expit(z) * expit(-z), expit(z) * expit(-z) * -np.tanh(z / 2)),
}


def pair_terms(scores, labels, weights, surrogate, margin=None):
    if margin is None:
        margin = surrogate in ("hinge", "squared_hinge", "square")
    scores, weights, positive = np.asarray(scores, float), np.asarray(weights, float), labels == 1
    shares = np.outer(weights[positive], weights[~positive])
    with np.errstate(over="ignore", invalid="ignore"):
        z = float(margin) - (scores[positive, None] - scores[None, ~positive])
        return [shares / shares.sum() * term for term in SURROGATES[surrogate](z)]


def value_and_gradient(scores, labels, weights, surrogate, margin=None):
    values, slopes, _ = pair_terms(scores, labels, weights, surrogate, margin)
    gradient = np.zeros(len(scores))
    gradient[labels == 1], gradient[labels != 1] = -slopes.sum(axis=1), slopes.sum(axis=0)
    return values.sum(), gradient


def hessian(scores, labels, weights, surrogate):
    between = np.zeros((len(scores),) * 2)
    between[np.ix_(labels == 1, labels != 1)] = pair_terms(scores, labels, weights, surrogate)[2]
    between += between.T
    return np.diag(between.sum(axis=1)) - between
