"""Standard errors of a linear model, from the curvature of its objective."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    Tile,
    bincount,
    dot,
    fold_tiles,
    indexed,
    invert_upper,
    namespace,
    triangular_factor,
)
from jaxclf._core.base import Array
from jaxclf._core.design import DenseDesign, NarrowDesign, Scaled, StoredDesign
from jaxclf._core.solver import Iterate, Problem

MAX_COLUMNS = 2000
_MOST_MISSED = 0.6
"""Of a variance. Two equal clusters miss a half of an intercept's, which G / (G - 1) restores."""
_CANCELLED = 1e-8
"""Clusters that leave this little of the rows' variance have left only rounding."""


class Errors(NamedTuple):
    errors: Array
    correlations: Array
    rank: Array
    """How many parameters the data can tell apart."""


class Residuals(NamedTuple):
    """For a sandwich: each row's slope of the loss, with its weight or its cluster."""

    slope: Array
    weights: Array
    groups: Array | None
    sampled: Any
    """Whether a row is one unit, whatever its weight."""
    wanted: Any
    """If not, the errors come from the Hessian alone."""


def errors_at_optimum(
    problem: Problem,
    data: Scaled,
    end: Iterate,
    left: Array,
    kind: str,
    groups: Array | None,
    sampled: Array | None,
) -> Errors:
    """In the user's units, from the rows that are `left`. The `kind` is "hessian" or "sandwich".

    Weights that are `sampled` always get the sandwich. None stands for False.
    """
    xp, design, dtype = namespace(end.theta), problem.design, end.theta.dtype
    assert isinstance(design, DenseDesign | StoredDesign)
    fitted = indexed(xp.ones(design.width, bool))[-1].set(design.ones != 0)
    if problem.l1 is not None:
        fitted &= (end.theta != 0) | (problem.l1 == 0)
    centre = (design.centre + data.origin.astype(dtype)) / design.scale
    curvature = xp.where(left, end.loss.curvature, 0)
    residuals = None
    by_row = False if sampled is None else sampled
    if kind == "sandwich" or sampled is not None:
        slope = end.loss.slope * left.astype(dtype)
        residuals = Residuals(slope, data.weights, groups, by_row, by_row | (kind == "sandwich"))
    scaled = _standard_errors(design, curvature, problem.l2, fitted, end.theta, centre, residuals)
    errors = scaled.errors / xp.pad(design.scale, (0, 1), constant_values=1)
    unit = xp.where(by_row | (groups is not None), 1, 1 / xp.sqrt(data.unit)).astype(dtype)
    return scaled._replace(errors=errors * unit)


def _standard_errors(
    design: NarrowDesign,
    curvature: Array,
    l2: Array,
    fitted: Array,
    theta: Array,
    centre: Array,
    residuals: Residuals | None,
) -> Errors:
    """Those of `theta[:-1]` and, last, of the intercept `theta[-1] - centre @ theta[:-1]`.

    A QR factorisation of the rows keeps twice the digits that inverting the Hessian would.
    Parameters that are not `fitted` get NaN, and those that the data cannot tell apart get inf.
    Those whose variance the clusters cannot show get NaN.
    """
    xp = namespace(curvature)
    eps = float(jnp.finfo(curvature.dtype).eps)
    diagonal, _ = design.map_blocks(
        lambda block, h: (block.squared().transposed_times(h), ()), curvature
    )
    seen = fitted & (diagonal + l2 > 0)
    unit = xp.where(seen, 1 / xp.sqrt(diagonal + l2), 0)

    def local(part: NarrowDesign, curvature: Array) -> tuple[Array, tuple]:
        rows = len(curvature)
        size = min(rows, max(1024, 4 * design.width))

        def add_tile(tile: Tile, factor: Array) -> Array:
            index = tile.rows()
            root = xp.where(index < rows, xp.sqrt(curvature[index]), 0)
            weighted = part.rows(index).dense() * root[:, None] * unit[None]
            return triangular_factor(xp.concatenate([factor, weighted]))

        empty: Array = xp.zeros((design.width, design.width), unit.dtype)
        return fold_tiles(add_tile, empty, rows, size), ()

    # This ridge is above rounding, so collinear columns leave the errors of the others alone.
    ridge = 16 * eps
    penalty = xp.diag(xp.where(seen, xp.sqrt(l2 * unit * unit + ridge**2), 1))
    factor = triangular_factor(xp.concatenate([penalty, *design.by_device(local, curvature)[0]]))

    identity = xp.eye(design.width, dtype=unit.dtype)
    contrasts = indexed(identity)[-1, :-1].set(-centre) * unit[None]
    lengths = xp.abs(contrasts).max(axis=1)
    inverse = invert_upper(factor)
    spread = dot(contrasts / lengths[:, None], inverse)
    errors = xp.linalg.norm(spread, axis=1)
    from_ridge = ridge * xp.linalg.norm(dot(spread, inverse.T), axis=1) > errors / 4
    known = fitted & seen & ~from_ridge
    # A separated term that is not 0 in the rows that are left takes the intercept with it.
    adrift = ((fitted & ~seen & (theta != 0))[:-1] & (centre != 0)).any()
    known = indexed(known)[-1].set(known[-1] & ~adrift)
    unit_spread, hidden = spread / errors[:, None], xp.zeros_like(known)
    products = dot(unit_spread, unit_spread.T)
    if residuals is not None:
        whitened = dot(design.dense() * unit[None], inverse)
        sandwich = dot(dot(unit_spread, _meat(whitened, residuals)), unit_spread.T)
        products = xp.where(residuals.wanted, sandwich, products)
        if residuals.groups is not None:
            hidden = _hidden_by_clusters(whitened, unit_spread, curvature, residuals, products)
    ratios = xp.where(hidden, np.nan, xp.sqrt(xp.diagonal(products)))
    correlations = products * (1 / xp.where(ratios > 0, ratios, 1))[None]
    correlations = correlations.T * (1 / xp.where(ratios > 0, ratios, 1))[None]
    unseen = xp.round(xp.sum(xp.where(seen[:, None], ridge * inverse, 0) ** 2))
    return Errors(
        xp.where(fitted, xp.where(known, errors * lengths * ratios, np.inf), np.nan),
        xp.where(known[:, None] & known[None], correlations, np.nan),
        seen.sum(dtype=unseen.dtype) - unseen,
    )


def _meat(rows: Array, residuals: Residuals) -> Array:
    """The sum of the outer products of the rows' gradients, or of the clusters'."""
    xp, (slope, weights, groups, sampled, _) = namespace(rows), residuals
    if groups is None:
        counts = xp.where(sampled | (weights == 0), 1, weights)
        gradients = rows * (slope / xp.sqrt(counts))[:, None]
        return dot(gradients.T, gradients)
    size = len(groups)
    totals = indexed(xp.zeros_like(rows))[groups].add(rows * slope[:, None])
    count = (bincount(groups, weights > 0, size) > 0).sum().astype(rows.dtype)
    return dot(totals.T, totals) * xp.where(count > 1, count / (count - 1), np.nan)


def _hidden_by_clusters(
    rows: Array, directions: Array, curvature: Array, residuals: Residuals, products: Array
) -> Array:
    """Which parameters have a clustered variance of 0, or nearly, whatever the labels are.

    The fit sets a cluster's residuals to 0 along any column that the cluster has to itself, such as
    its own indicator. The sandwich then misses the share `sum(|H[g] @ direction|^2)` of a
    parameter's variance, where `H[g]` is a cluster's part of the whitened Hessian. Each term has
    two cheap lower bounds: along the cluster's mean row, and along the direction itself.
    """
    xp, influence = namespace(rows), dot(rows, directions.T)

    def by_cluster(values: Array) -> Array:
        return indexed(xp.zeros_like(values))[residuals.groups].add(curvature[:, None] * values)

    sizes = by_cluster(xp.ones_like(rows[:, :1]))
    means = by_cluster(rows) / xp.sqrt(xp.where(sizes > 0, sizes, 1))
    along_means = (means**2).sum(axis=1, keepdims=True) * dot(means, directions.T) ** 2
    shares = by_cluster(influence**2)
    missed = xp.maximum(along_means, shares**2).sum(axis=0)
    unclustered = ((influence * residuals.slope[:, None]) ** 2).sum(axis=0)
    return (missed > _MOST_MISSED * shares.sum(axis=0)) | (
        xp.diagonal(products) < _CANCELLED * unclustered
    )
