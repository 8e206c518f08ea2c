"""Exact tests that a true rate of `mistakes` is not exceeded, each wrong with chance `risk`."""

import functools
from collections.abc import Callable

import numpy as np

from jaxclf._core.backend import namespace, scan, special_functions, with_x64
from jaxclf._core.base import Array
from jaxclf._core.order import running_total, take

_TESTS_PER_STRETCH = 128


def rows_needed(mistakes: Array, risk: Array) -> Array:
    """The least n for which `(1 - mistakes) ** n <= risk`, so that a perfect record passes."""
    xp = namespace(mistakes, risk)
    rows = xp.log(risk) / xp.log1p(-mistakes)
    return xp.ceil(rows * (1 - 4 * float(np.finfo(rows.dtype).eps)))


def _chance_of_so_few(wrong: Array, rows: Array, mistakes: Array) -> Array:
    """The binomial chance of at most `wrong` mistakes, which is a tail of a beta distribution."""
    xp = namespace(wrong, rows, mistakes)
    a, b = (wrong + 1).astype(float), xp.maximum(rows - wrong, 1).astype(float)
    # A chance that equals the risk, such as a half, must pass whichever way it was rounded.
    rounding = 1e-12 + 1e-14 * (a + b)
    return xp.where(wrong < rows, beta_tail(a, b, mistakes) * (1 - rounding), 1)


def beta_tail(a: Array, b: Array, start: Array) -> Array:
    """By Gauss's rule, over the part of the density that has any mass.

    JAX's `betainc` is float32 while x64 is off, and then has no right digit for a million rows.
    """
    xp, gammaln = namespace(a, b, start), special_functions(a).gammaln
    nodes, widths = (each[(None,) * a.ndim] for each in _gauss_rule())
    a, b = a[..., None], b[..., None]
    mean = a / (a + b)
    reach = 9 * xp.sqrt(mean * (1 - mean) / (a + b)) + 30 / (a + b)
    low = xp.maximum(mean - reach, start)
    half = (xp.minimum(xp.maximum(mean, start) + reach, 1) - low) / 2
    x, scale = low + half * (1 + nodes), gammaln(a + b) - gammaln(a) - gammaln(b)
    density = xp.exp((a - 1) * xp.log(x) + (b - 1) * xp.log1p(-x) + scale)
    return (half * widths * density).sum(axis=-1)


@functools.cache
def _gauss_rule() -> tuple[Array, Array]:
    return np.polynomial.legendre.leggauss(64)


def _largest(holds: Callable[[Array], Array], zeros: Array, most: int) -> Array:
    """The largest whole number that `holds`, or 0, found bit by bit. All below it must hold too."""
    xp = namespace(zeros)

    def try_bit(found: Array, bit: Array) -> tuple[Array, None]:
        return xp.where(holds(found + bit), found + bit, found), None

    return scan(try_bit, zeros, 2 ** xp.arange(most.bit_length(), dtype=np.int32), reverse=True)[0]


@with_x64
def mistakes_allowed(members: Array, mistakes: Array, risk: Array) -> Array:
    """`(..., 1)`: the most mistakes among the `members` that pass."""
    xp, mistakes, risk = namespace(members, mistakes), mistakes.astype(float), risk.astype(float)
    rows = members.sum(axis=-1, keepdims=True, dtype=np.int32)
    return _largest(
        lambda wrong: _chance_of_so_few(wrong, rows, mistakes) <= risk,
        xp.zeros_like(rows),
        members.shape[-1],
    )


def _stretches(rows: Array, most: int, mistakes: Array, risk: Array) -> tuple[Array, Array]:
    """`(..., k)`: the rows at which each stretch starts, and its part of the risk.

    They start at the fewest rows that pass with 0, 1, 3, 7, ... mistakes, since any more would be
    harder to pass with no more allowed. The parts are as 1, 1/2, 1/3, ..., because an early stretch
    can hand its part on. Those that need more than all the `rows` start there, and have no part.
    """
    xp, ranks = namespace(rows, mistakes, risk), np.arange(most.bit_length() + 1)
    ranks = ranks[(None,) * (rows.ndim - 1)]
    wrong = np.minimum(2**ranks - 1, most).astype(np.int32)
    wrong, rows = xp.broadcast_arrays(wrong, rows.astype(np.int32))
    useful = _chance_of_so_few(wrong, rows, mistakes) <= risk
    parts = xp.where(useful, 1 / (ranks + 1), 0)
    parts = risk * parts / xp.maximum(parts.sum(axis=-1, keepdims=True), 1)
    too_few = _largest(
        lambda called: (called < rows) & (_chance_of_so_few(wrong, called, mistakes) > parts),
        xp.zeros_like(rows),
        most,
    )
    return xp.where(useful, too_few + 1, xp.maximum(rows, 1)), parts


@with_x64
def most_precise_rows(cuts: Array, hits: Array, rows: Array, mistakes: Array, risk: Array) -> Array:
    """The most rows from the top that are shown to be precise enough, or 0.

    One sequence of tests would often end at its first, for which a single negative is too many. So
    there are several stretches of tests, each with a part of the risk. A stretch stops at its first
    failure, and if it has none, it hands all the risk that it holds to the next.
    """
    xp, mistakes, risk = namespace(cuts, mistakes), mistakes.astype(float), risk.astype(float)
    starts, parts = _stretches(rows, cuts.shape[-1] - 1, mistakes, risk)
    ends = xp.maximum(xp.concatenate([starts[..., 1:] - 1, starts[..., -1:]], axis=-1), starts)
    first, last = (each[..., None].astype(float) for each in (starts, ends))
    along = np.linspace(0, 1, _TESTS_PER_STRETCH)[(None,) * starts.ndim]
    sizes = xp.rint(first * (last / first) ** along).astype(np.int32)
    called = take(cuts, sizes.reshape(*cuts.shape[:-1], -1))
    chances = _chance_of_so_few(called - take(hits, called), called, mistakes)
    called, chances = (each.reshape(sizes.shape) for each in (called, chances))
    # A cut that a tie has moved up into an earlier stretch is skipped. No label decides that.
    skipped = called < starts[..., None]

    def test_stretch(held: Array, stretch: tuple) -> tuple[Array, Array]:
        called, chances, skipped, part = stretch
        held = held + part
        failed = running_total(~skipped & (chances > held[..., None]))[..., 1:] > 0
        passed = xp.where(failed | skipped, 0, called).max(axis=-1)
        return xp.where(failed[..., -1], 0, held), passed

    stretches = [xp.moveaxis(a, starts.ndim - 1, 0) for a in (called, chances, skipped, parts)]
    _, passed = scan(test_stretch, xp.zeros_like(parts[..., 0]), tuple(stretches))
    return passed.max(axis=0)[..., None]
