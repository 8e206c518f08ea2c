"""The paired t-test over seeds, splits or folds."""

import math

import numpy as np
from jaxtyping import Real

from jaxclf._core.backend import (
    as_float,
    eager_on_host,
    namespace,
    on_mesh,
    ratio,
    special_functions,
    stop_gradient,
)
from jaxclf._core.base import Array, Listed, Scalar
from jaxclf._core.inputs import (
    as_array,
    check_option,
    check_share,
    nan_unless,
    paired,
    require_rows,
)
from jaxclf.uncertainty._delong import Comparison
from jaxclf.uncertainty._units import normal_quantile, root, to_student


@paired
@on_mesh
@eager_on_host
def compare(
    a: Real[Array, "*#batch runs"] | Listed,
    b: Real[Array, "*#batch runs"] | Listed | Scalar,
    *,
    test_share: Scalar,
    level: Scalar = 0.95,
) -> Comparison:
    """The paired t-test and interval for two methods' results over the same seeds, splits or folds.

    Runs on splits of one table share rows, so they differ less than runs on new data would. The
    variance of the mean of k differences is therefore taken to be
    `var(a - b) * (1 / k + test_share / (1 - test_share))`, with k - 1 degrees of freedom.
    More repeats thus never shrink it to nothing. It is an approximation, with no exact coverage.

    Args:
        a: `(..., runs)`, one method's result in each run, such as its test AUC. Flatten repeats of
            a cross-validation into the last axis.
        b: `(..., runs)`, the other's in the same runs. Or one number, such as 0 for an interval
            around the mean of `a`.
        test_share: the share of the table that each run tested on, such as 0.2 for five folds. Pass
            0 for independent runs, as when each draws new data.
        level: the confidence level, above 0 and below 1.

    Returns:
        A `Comparison` with the mean `difference`, its bounds `low` and `high`, Student's statistic
        as `z`, and the two-sided `p_value`, each of shape `(...)`. If all runs agree but for
        rounding, the p-value is 1.

    Raises:
        ValueError: if the runs are in a frame, do not pair up or are fewer than two, a result is
            not finite, `test_share` is outside [0, 1), or `level` is outside (0, 1). Under `jit`,
            invalid values give NaN instead.

    References:
        Nadeau and Bengio (2003), "Inference for the generalization error".

    >>> from jaxclf.uncertainty import compare
    >>> ours, theirs = [0.81, 0.84, 0.80, 0.83, 0.82], [0.80, 0.81, 0.80, 0.81, 0.79]
    >>> gain = compare(ours, theirs, test_share=1 / 5)
    >>> print(f"{gain.difference:.3f} [{gain.low:.3f}, {gain.high:.3f}] p = {gain.p_value:.2f}")
    0.018 [-0.006, 0.042] p = 0.11
    """
    level, valid = check_share("level", level)
    expected = "a share of the rows, at least 0 and below 1"
    share, valid_share = check_option(
        "test_share", test_share, lambda share: (share >= 0) & (share < 1), expected
    )
    if hasattr(a, "columns") or hasattr(b, "columns"):
        raise ValueError(
            "`a` and `b` hold runs on their last axis, where a frame has its columns. Pass one "
            "column, or for several, `frame.to_numpy().T`."
        )
    advice = "Pass one result for each run, such as the `metrics` of a `CrossValidation`."
    a, b = (as_float(as_array(name, each, advice=advice)) for name, each in (("a", a), ("b", b)))
    shape = _paired_shape(a.shape, b.shape)
    a, b = (namespace(each).broadcast_to(each, shape) for each in (a, b))
    for name, results in ("a", a), ("b", b):
        advice = "Results must be finite. Leave that run out of both `a` and `b`."
        valid &= require_rows(name, results, abs(results) < np.inf, None, advice)
    return _paired_t_test(nan_unless(_differences(a, b), valid & valid_share), share, level)


def _paired_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    message = (
        "`a` and `b` must hold the same two or more runs on their last axis, but have shapes "
        f"{a} and {b}. If the runs are rows of a table, transpose it."
    )
    if not a or a[-1] < 2 or b[-1:] not in ((), a[-1:]):
        raise ValueError(message)
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise ValueError(message) from None


def _differences(a: Array, b: Array) -> Array:
    """0 if every run differs by rounding alone, which would be significant if it never varied."""
    xp = namespace(a, b)
    a, b = xp.asarray(a), xp.asarray(b)
    differences = a - b
    rounding = 2 * float(np.finfo(differences.dtype).eps) * abs(a)
    agree = (abs(differences) <= rounding).all(axis=-1, keepdims=True)
    return differences - stop_gradient(xp.where(agree, differences, 0))


def _paired_t_test(differences: Array, test_share: Array, level: Array) -> Comparison:
    xp, runs = namespace(differences, test_share, level), differences.shape[-1]
    mean = differences.mean(axis=-1)
    error = root(differences.var(axis=-1, ddof=1) * (1 / runs + test_share / (1 - test_share)))
    t = xp.where((mean == 0) & (error == 0), 0, ratio(mean, error))[()]
    reach = _student_quantile(level, runs - 1) * error
    return Comparison(
        difference=mean, low=mean - reach, high=mean + reach, z=t, p_value=_tails(t, runs - 1)
    )


def _tails(t: Array, freedom: int) -> Array:
    """The chance that Student's statistic is further from 0 than `t`."""
    return special_functions(t).betainc(freedom / 2, 0.5, freedom / (freedom + t * t))


def _student_quantile(level: Array, freedom: int) -> Array:
    """The `t` whose tails hold `1 - level`. JAX lacks it, so Newton's method finds it."""
    xp, t = namespace(level), to_student(normal_quantile(level), np.asarray(float(freedom)))
    peak = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    peak /= math.sqrt(freedom * math.pi)
    for _ in range(4):  # On logarithmic scales, where the tails are nearly a line.
        tails, density = _tails(t, freedom), peak * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
        t = t * xp.exp(xp.log(tails / (1 - level)) * tails / (2 * density * t))
    return t
