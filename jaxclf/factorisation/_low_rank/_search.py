"""Running the search for `l2`, with its progress bars, and keeping its work in case of Ctrl-C."""

from collections.abc import Callable
from typing import Any

import chex
import numpy as np
from jax import lax

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Array
from jaxclf._core.loop import run_in_stages
from jaxclf.factorisation._cell_model import iterate
from jaxclf.factorisation._low_rank._alternation import Descent, LowRankProblem, resume, sweep
from jaxclf.factorisation._low_rank._penalty import CANDIDATES, SWEEPS, Path, best, record, split
from jaxclf.factorisation._responses import Triples


def choose_penalty(
    key: chex.PRNGKey,
    responses: Triples,
    problem: LowRankProblem,
    start: Descent,
    progress: bool,
    keep: Callable[..., None],
) -> Array:
    """Each candidate is fitted from the one before, for a few sweeps."""
    train, held_out, path = split(key, responses, problem, start.theta)

    def keep_unfinished(candidate: LowRankProblem, end: Descent) -> None:
        keep(candidate, end._replace(converged=np.asarray(False)))

    def try_next(path: Path) -> Path:
        candidate = train._replace(l2=path.penalty(path.tried))
        title = "trying an l2" if progress else None
        warm = resume(start, candidate, path.theta)
        end = iterate(sweep, candidate, warm, steps=SWEEPS, title=title, keep=keep_unfinished)
        return record(path, held_out, end.theta)

    def advance(path: Path, stop: int) -> tuple[Path, Any]:
        def unfinished(path: Path) -> Array:
            return (path.tried < stop) & ~path.done

        if is_traced(path, start):
            path = lax.while_loop(unfinished, try_next, path)
        else:  # A loop in Python shares the final fit's compiled sweep.
            while unfinished(path):
                path = try_next(path)
        return path, path.done

    title = "choosing l2" if progress else None
    return best(run_in_stages(advance, path, steps=CANDIDATES, inputs=start, title=title))
