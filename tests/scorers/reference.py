"""Logistic regression in float64 by the textbook: full Newton steps, halved until they help."""

import numpy as np
from scipy.special import expit


def objective(x, labels, coef, intercept, *, l2=1.0, l1=0.0, weights=1.0):
    coef = np.asarray(coef, float)
    scores = np.asarray(x, float) @ coef + float(intercept)
    loss = np.sum(weights * np.logaddexp(0, np.where(labels, -scores, scores)))
    return loss + l2 / 2 * coef @ coef + l1 * np.abs(coef).sum()


def optimum(x, labels, *, l2=1.0, weights=1.0):
    """`(coef, intercept)`."""
    x = np.asarray(x, float)
    centre, scale = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    z = np.column_stack([(x - centre) / scale, np.ones(len(x))])
    ridge, theta = np.append(l2 / scale**2, 0), np.zeros(z.shape[1])

    def value(theta):
        return objective(z, labels, theta, 0, l2=0, weights=weights) + ridge @ theta**2 / 2

    for _ in range(60):
        p = expit(z @ theta)
        hessian = z.T * (weights * p * (1 - p)) @ z + np.diag(ridge)
        unit = np.maximum(np.diag(hessian), 1e-300) ** -0.5
        gradient = z.T @ (weights * (p - labels)) + ridge * theta
        step = unit * np.linalg.lstsq(hessian * np.outer(unit, unit), unit * gradient, 1e-13)[0]
        if step @ gradient < 1e-14 * value(theta):
            break
        while value(theta - step) > value(theta):
            step /= 2
        theta -= step
    return theta[:-1] / scale, theta[-1] - centre @ (theta[:-1] / scale)
