"""Exact tests that a true rate of `mistakes` is not exceeded, each wrong with chance `risk`."""

import numpy as np

from jaxclf._core.backend import namespace, scan, special_functions, with_x64
from jaxclf._core.base import Array
from jaxclf._core.order import running_total, take

_TESTS_PER_DOUBLING = 128


def rows_needed(mistakes: Array, risk: Array) -> Array:
    """The least n for which `(1 - mistakes) ** n <= risk`, so that a perfect record passes."""
    xp = namespace(mistakes, risk)
    rows = xp.log(risk) / xp.log1p(-mistakes)
    return xp.ceil(rows * (1 - 4 * float(np.finfo(rows.dtype).eps)))


def _chance_of_so_few(wrong: Array, rows: Array, mistakes: Array) -> Array:
    """The binomial chance of at most `wrong` mistakes, which is a tail of a beta distribution."""
    xp = namespace(wrong, rows, mistakes)
    a, b = (wrong + 1).astype(float), xp.maximum(rows - wrong, 1).astype(float)
    if xp is np:
        tail = special_functions(a).betainc(b, a, 1 - mistakes)
    else:
        tail = beta_tail(a, b, mistakes)
    # A chance that equals the risk, such as a half, must pass whichever way it was rounded.
    return xp.where(wrong < rows, tail * (1 - 1e-12), 1)


def beta_tail(a: Array, b: Array, start: Array) -> Array:
    """By Gauss's rule, over the part of the density that has any mass.

    JAX's `betainc` is float32 while x64 is off, and then has no right digit for a million rows.
    """
    xp, gammaln = namespace(a, b, start), special_functions(a).gammaln
    nodes, widths = (each[(None,) * a.ndim] for each in np.polynomial.legendre.leggauss(64))
    a, b = a[..., None], b[..., None]
    mean = a / (a + b)
    reach = 9 * xp.sqrt(mean * (1 - mean) / (a + b)) + 30 / (a + b)
    low = xp.maximum(mean - reach, start)
    half = (xp.minimum(xp.maximum(mean, start) + reach, 1) - low) / 2
    x, scale = low + half * (1 + nodes), gammaln(a + b) - gammaln(a) - gammaln(b)
    density = xp.exp((a - 1) * xp.log(x) + (b - 1) * xp.log1p(-x) + scale)
    return (half * widths * density).sum(axis=-1)


@with_x64
def mistakes_allowed(members: Array, mistakes: Array, risk: Array) -> Array:
    """`(..., 1)`: the most mistakes among the `members` that pass, found bit by bit."""
    xp, mistakes, risk = namespace(members, mistakes), mistakes.astype(float), risk.astype(float)
    rows = members.sum(axis=-1, keepdims=True, dtype=np.int32)

    def try_bit(allowed: Array, bit: Array) -> tuple[Array, None]:
        passes = _chance_of_so_few(allowed + bit, rows, mistakes) <= risk
        return xp.where(passes, allowed + bit, allowed), None

    bits = 2 ** xp.arange(members.shape[-1].bit_length(), dtype=np.int32)
    return scan(try_bit, xp.zeros_like(rows), bits, reverse=True)[0]


@with_x64
def most_precise_rows(cuts: Array, hits: Array, rows: Array, mistakes: Array, risk: Array) -> Array:
    """The most rows from the top that are shown to be precise enough, or 0.

    One sequence of tests would often end at its first, for which a single negative is too many. So
    a stretch of tests starts at each halving of the rows, with an equal part of the risk. It stops
    at its first failure, and if it has none, it hands all the risk that it holds to the next.
    """
    xp, mistakes, risk = namespace(cuts, mistakes), mistakes.astype(float), risk.astype(float)
    stretches, batch = (cuts.shape[-1] - 1).bit_length(), cuts.shape[:-1]
    shares = 0.5 ** (np.arange(stretches * _TESTS_PER_DOUBLING)[::-1] / _TESTS_PER_DOUBLING)
    sizes = xp.ceil(rows.astype(float) * shares[(None,) * len(batch)]).astype(np.int32)
    called = take(cuts, sizes)
    chances = _chance_of_so_few(called - take(hits, called), called, mistakes)
    called, chances = (
        xp.moveaxis(each.reshape(*batch, stretches, -1), -2, 0) for each in (called, chances)
    )

    # What even a perfect record would not pass is skipped. The scores alone decide that.
    useful = called[..., -1].astype(float) >= rows_needed(mistakes, risk)
    part = risk / xp.maximum(useful.sum(axis=0), 1).astype(float)
    skipped = called.astype(float) < rows_needed(mistakes, part)[None, ..., None]

    def test_stretch(held: Array, stretch: tuple) -> tuple[Array, Array]:
        called, chances, skipped, useful = stretch
        held = held + xp.where(useful, part, 0)
        failed = running_total(~skipped & (chances > held[..., None]))[..., 1:] > 0
        return xp.where(failed[..., -1], 0, held), xp.where(failed | skipped, 0, called).max(
            axis=-1
        )

    _, passed = scan(test_stretch, xp.zeros_like(part), (called, chances, skipped, useful))
    return passed.max(axis=0)[..., None]
