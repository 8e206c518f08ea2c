"""Doing once what a function does without its argument, as a metric sorts without its weights."""

from collections.abc import Callable

import jax
from jax.extend.core import Var

from jaxclf._core.base import Array


def hoisted(function: Callable[[Array], Array], like: Array) -> Callable[[Array], Array]:
    """The same function, for a loop to call. XLA would repeat that work in each turn."""
    traced = jax.make_jaxpr(function)(like)
    whole, before, within = traced.jaxpr, [], []
    if any(equation.effects for equation in whole.eqns):  # Their order and number matter.
        return function
    varying = set(whole.invars)
    for equation in whole.eqns:
        if varying.isdisjoint(each for each in equation.invars if isinstance(each, Var)):
            before.append(equation)
        else:
            within.append(equation)
            varying.update(equation.outvars)
    shared = [each for equation in before for each in equation.outvars]
    unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
    first = whole.replace(eqns=before, outvars=shared, debug_info=unnamed)
    rest = whole.replace(eqns=within, invars=[*shared, *whole.invars], debug_info=unnamed)
    values = jax.core.eval_jaxpr(first, traced.consts, like)
    return lambda argument: jax.core.eval_jaxpr(rest, traced.consts, *values, argument)[0]
