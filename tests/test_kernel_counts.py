"""Ceilings on the kernels that each fit compiles to on a CPU.

The wait inside `jit` follows their number, which does not depend on the machine's speed.
"""

from functools import partial

import jax
import numpy as np
import pytest

from jaxclf import decisions, factorisation, losses, scorers

X, SCORES, IDS = (
    jax.ShapeDtypeStruct(shape, dtype)
    for shape, dtype in [((5822, 85), np.float32), ((5822,), np.float32), ((5822,), np.int32)]
)
LABELS, SHAPE = jax.ShapeDtypeStruct((5822,), bool), (300, 20)


def knn(x, labels):
    fit = scorers.fit_knn(x, labels, k=5)
    return fit, fit.model.predict_proba(x[:1000])


def low_rank(*triples, l2):
    return factorisation.fit_low_rank(jax.random.key(0), *triples, shape=SHAPE, rank=2, l2=l2)


boosting, forest, network = (
    lambda *rows, fit=fit, **options: fit(jax.random.key(0), *rows, **options)
    for fit in (scorers.fit_boosting, scorers.fit_forest, scorers.fit_network)
)
item_response = partial(factorisation.fit_item_response, shape=SHAPE)
hinge = partial(scorers.fit_linear, loss=losses.hinge_loss)
FITS = {
    # The function, its arguments, its traced options, and its ceilings on JAX 0.10 and later.
    "fit_logistic": (scorers.fit_logistic, (X, LABELS), {"l2": 1.0}, 120, 132),
    "fit_logistic, L1": (scorers.fit_logistic, (X, LABELS), {"l2": 1.0, "l1": 1.0}, 312, 335),
    "logistic_path": (partial(scorers.logistic_path, count=10), (X, LABELS), {}, 455, 485),
    "fit_linear": (hinge, (X, LABELS), {"l2": 1.0}, 115, 120),
    "fit_tree": (partial(scorers.fit_tree, max_depth=8), (X, LABELS), {}, 128, 134),
    "fit_boosting": (partial(boosting, trees=100), (X, LABELS), {"rate": 0.1}, 232, 253),
    "fit_forest": (forest, (X, LABELS), {}, 233, 241),
    "fit_network": (network, (X, LABELS), {"rate": 0.01}, 545, 600),
    "fit_knn": (knn, (X, LABELS), {}, 80, 80),
    "fit_platt": (decisions.fit_platt, (SCORES, LABELS), {}, 37, 37),
    "fit_isotonic": (decisions.fit_isotonic, (SCORES, LABELS), {}, 73, 73),
    "fit_item_response": (item_response, (IDS, IDS, LABELS), {"l2": 1.0}, 135, 140),
    "fit_low_rank": (low_rank, (IDS, IDS, LABELS), {"l2": 1.0}, 125, 138),
}


@pytest.mark.ci
@pytest.mark.parametrize("name", FITS)
def test_a_fit_stays_under_its_ceiling(name):
    fit, arguments, options, *ceilings = FITS[name]
    later = jax.__version_info__ >= (0, 11)
    as_users_have_it = {} if later else {"xla_cpu_use_fusion_emitters": True}
    with jax.default_device(jax.devices("cpu")[0]):
        program = jax.jit(fit).lower(*arguments, **options).compile(as_users_have_it)
    kernels = program.as_text().count(" fusion(")
    assert kernels <= ceilings[later]
    assert kernels > 0.8 * ceilings[later], "Lower the ceiling, so that the gain is kept."


def test_every_fit_has_a_ceiling():
    public = scorers.__all__ + decisions.__all__ + factorisation.__all__
    assert {name for name in public if name.startswith("fit_")} <= FITS.keys()
