"""Correcting log-odds for another share of positives."""

from jaxtyping import Float, Real

from jaxclf._core.backend import as_float, eager_on_host, namespace
from jaxclf._core.base import Array, Listed, Scalar
from jaxclf._core.inputs import check_share, nan_unless
from jaxclf.decisions._scores import read_scores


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
        target: their share where it will be used.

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
