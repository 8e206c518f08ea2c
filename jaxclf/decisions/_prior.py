"""Finding another share of positives, and correcting log-odds for it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Real

from jaxclf._core.backend import (
    as_float,
    eager_on_host,
    fetch,
    host_tiles,
    namespace,
    on_mesh,
    ratio,
    special_functions,
    stop_gradient,
)
from jaxclf._core.base import Array, Listed, PerExample, Scalar, sigmoid
from jaxclf._core.inputs import (
    Examples,
    as_array,
    check_rows,
    check_share,
    nan_unless,
    paired,
    require_rows,
)
from jaxclf._core.solver import Line, LineProblem, Terms, follow_root
from jaxclf.decisions._scores import read_scores

_SURE = 60.0
"""Evidence past these log-odds changes no share above 1e-19, and float32 would underflow."""
_FAINTEST = 1e-5
"""Less evidence than this is the rounding of `source` or of a constant score."""


@eager_on_host
def shift_prior(
    log_odds: Real[Array, "*shape"] | Listed | float, *, source: Scalar, target: Scalar
) -> Float[Array, "*shape"]:
    """Correct log-odds for another share of positives: `log_odds + logit(target) - logit(source)`.

    This is exact where only the share of positives differs, as after resampling, class weights or
    a case-control design.

    Args:
        log_odds: a model's log-odds, in any shape.
        source: the share of positives, by weight, that the model was trained on.
        target: their share where it will be used, which `estimate_prior` can find.

    Returns:
        The corrected log-odds, in the shape given.

    Raises:
        ValueError: if `log_odds` holds NaN, or `source` or `target` is outside (0, 1). Under `jit`,
            invalid values give NaN instead.

    >>> from jaxclf.decisions import shift_prior
    >>> print(f"{shift_prior(0.0, source=0.5, target=0.1):.4f}")
    -2.1972
    """
    source, valid_source = check_share("source", source)
    target, valid_target = check_share("target", target)
    xp = namespace(source, target)
    shift = xp.log(target) - xp.log1p(-target) - xp.log(source) + xp.log1p(-source)
    scores = as_float(read_scores(log_odds, "log_odds"))
    shifted = namespace(log_odds, shift).asarray(scores) + shift
    return nan_unless(shifted, valid_source & valid_target)


@paired
@on_mesh
def estimate_prior(
    log_odds: PerExample,
    *,
    source: Scalar,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The share of positives among unlabelled rows, by maximum likelihood from their log-odds.

    It is the share that, as the `target` of `shift_prior`, equals the mean of the corrected
    probabilities. The model must be calibrated where it was trained, and only the share of
    positives may have changed since, not the look of either class.

    Args:
        log_odds: `(..., n)`, a calibrated model's log-odds for the new rows.
        source: the share of positives, by weight, among the rows that it was calibrated on.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, from 0 to 1. It is exactly 0 or 1 if one class alone explains the rows best.
        It is NaN if no row is left, or all have the log-odds of `source`, which say nothing.

    Raises:
        ValueError: if `source` is outside (0, 1), the shapes do not match, `log_odds` holds NaN, or
            a weight is negative or not finite. Under `jit`, invalid values give NaN instead.

    References:
        Saerens, Latinne and Decaestecker (2002), "Adjusting the outputs of a classifier to new a
        priori probabilities: a simple procedure".

    A test that is right nine times in ten flags 26 of 100 people, so a fifth of them are ill:

    >>> import numpy as np
    >>> from jaxclf.decisions import estimate_prior
    >>> print(f"{estimate_prior(np.log([9, 1 / 9]), source=0.5, weights=[26, 74]):.3f}")
    0.200
    """
    source, valid = check_share("source", source)
    examples = _check_unlabelled(log_odds, weights, where)
    before = special_functions(source).logit(source)
    return examples.also_valid(valid).evaluate_mean(_estimate_prior, before)


def _check_unlabelled(
    log_odds: PerExample, weights: PerExample | None, where: PerExample | None
) -> Examples:
    """`check_examples` without labels."""
    given = {"log_odds": log_odds, "weights": weights, "where": where}
    arrays = {name: as_array(name, each) for name, each in given.items() if each is not None}
    if isinstance(arrays["log_odds"], np.ndarray):
        arrays = fetch(arrays)
    shapes = [each.shape for each in arrays.values()]
    is_column = len(shapes[0]) > 1 and shapes[0][-1] == 1 < shapes[0][-2]
    is_table = is_column or hasattr(log_odds, "columns")
    if not shapes[0] or is_table or len({shape[-1:] for shape in shapes}) > 1:
        found = ", ".join(f"`{name}` has shape {each.shape}" for name, each in arrays.items())
        advice = " Pass one column." * is_table
        raise ValueError(f"The last axis holds the examples and must match, but {found}.{advice}")
    shape = np.broadcast_shapes(*shapes)
    arrays = {name: namespace(each).broadcast_to(each, shape) for name, each in arrays.items()}
    scores = as_float(arrays.pop("log_odds"))
    positive, weights, where, valid = check_rows(np.broadcast_to(False, shape), **arrays)
    advice = "Mend such rows, or leave them out with `where=`."
    valid &= require_rows("log_odds", scores, scores == scores, where, advice)
    return Examples(
        scores=scores,
        positive=positive,
        weights=weights,
        where=where,
        valid=valid,
        wants_jax=isinstance(log_odds, jax.Array),
    )


def _estimate_prior(examples: Examples, before: Array) -> Array:
    xp, mass = namespace(examples, before), examples.mass()
    evidence = examples.fill_masked(examples.scores - before, 0).clip(-_SURE, _SURE)
    mass = xp.ones_like(evidence) if mass is None else mass.astype(evidence.dtype)
    mass = ratio(mass, mass.sum(axis=-1, keepdims=True))
    share = xp.vectorize(_likeliest_share, signature="(n),(n)->()")(evidence, mass)
    return nan_unless(share, examples.valid)[()]


class _Mixture(NamedTuple):
    """Each row's likelihood in either class, up to a factor, and its share of the weight."""

    if_positive: Array
    if_negative: Array
    mass: Array

    def slope(self, share: Scalar) -> Array:
        """That of the log-likelihood, which is concave in the share."""
        likelihoods = share * self.if_positive + (1 - share) * self.if_negative
        return (self.mass * (self.if_positive - self.if_negative) / likelihoods).sum()

    def terms(self, log_odds: Array) -> Terms:
        """The negative log-likelihood, in the log-odds of the share.

        There it is not convex. The curvature given is exact at the optimum, and limits steps to 4.
        """
        xp, share, rest = namespace(self), sigmoid(log_odds), sigmoid(-log_odds)
        value = pull = bend = xp.zeros_like(log_odds)
        for tile in host_tiles(len(self.mass), xp=xp):
            if_positive, if_negative, mass = (each[tile] for each in self)
            likelihoods = share * if_positive + rest * if_negative
            pulls = (if_positive - if_negative) * (share * rest) / likelihoods
            weighted = mass * pulls
            value = value - (mass * xp.log(likelihoods)).sum()
            pull, bend = pull + weighted.sum(), bend + (weighted * pulls).sum()
        return Terms(value, -pull, bend + abs(pull) / 4)


def _likeliest_share(evidence: Array, mass: Array) -> Array:
    xp, mixture = namespace(evidence), _Mixture(sigmoid(evidence), sigmoid(-evidence), mass)
    fixed, zero = stop_gradient(mixture), xp.zeros((), evidence.dtype)
    leans_up = fixed.slope(0.0) > 0
    within = leans_up & (fixed.slope(1.0) < 0)
    with np.errstate(all="ignore"):
        problem = LineProblem(Partial(_Mixture.terms, fixed), zero[None], held=True)
        end, _ = problem.minimise(Line(zero, zero, zero), within)
    share = sigmoid(xp.where(within, end.taken().level, 0))
    share = follow_root(Partial(_Mixture.slope, mixture), share, _polish)
    share = xp.where(within, share, leans_up.astype(evidence.dtype))
    informative = (mass * xp.abs(evidence)).sum() > _FAINTEST
    return xp.where(informative & end.converged, share, np.nan)


def _polish(slope: Callable[[Array], Array], share: Array) -> Array:
    """One more Newton step, which float32 needs for its last digits."""
    value, bend = jax.value_and_grad(slope)(share)
    return (share - value / bend).clip(share / 2, (1 + share) / 2)
