"""`train_stream`: the training loop, fed by any iterable of batches."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import numpy as np
import optax

from jaxclf._core.backend import fetch, is_transformed, on_mesh, to_device
from jaxclf._core.base import Loss, Metric, Run, Scalar, Scorer
from jaxclf._core.faces import Calibration
from jaxclf._core.inputs import NoRowsLeft
from jaxclf._core.loop import Cursor, Learner, Rows, check_steps
from jaxclf.training._calibration import Calibrator, sample_of
from jaxclf.training._dataset import name_parts, try_soft_labels
from jaxclf.training._models import check_inference
from jaxclf.training._step import Best, Data
from jaxclf.training._trainer import Trainer

Model = TypeVar("Model", bound=Scorer)

_LEAST_GROWN_SIZE = 64
_MOST_SHAPES = 64


class StreamState(NamedTuple):
    """A `State`, with what a resumed run needs to pad its batches as an unbroken one would."""

    learner: Learner
    cursors: tuple[Cursor, ...]
    steps: jax.Array
    best: Best | None
    usual_rows: jax.Array
    """The size of the first batch, or 0 before it."""
    columns: Any = None


@on_mesh
def train_stream(
    key: chex.PRNGKey,
    model: Model,
    batches: Iterable[Any],
    *,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    steps: int | None = None,
    augment: Callable[[chex.PRNGKey, Any], Any] | None = None,
    validation: Any = None,
    validation_loss: Loss | None = None,
    metrics: Mapping[str, Metric] | None = None,
    validate_every: int = 50,
    patience: Scalar | None = None,
    callback: Callable[[Run[Model]], Any] | None = None,
    progress: bool = True,
    state: Any = None,
) -> Run[Model]:
    """Take a step of `optimizer` down `loss(model(x), labels)` for each batch of a stream.

    The next batch is fetched while a step runs. A batch that is smaller than the first is padded to
    its size, and a larger one to a power of two. The padding repeats the batch's own rows with
    weight 0, so it is gone from the loss. Batch statistics and `augment` see those copies, which
    leaves them unbiased if the rows come in random order.

    The trained model's `predict_proba` is calibrated on `validation`, whose share of positives may
    differ from the batches'. Without that, only the log loss gives it probabilities.

    Args:
        key: a JAX random key, for dropout and `augment`.
        model: a callable pytree of arrays, a `Network` or a Flax NNX module. It is not changed.
        batches: any iterable, such as a generator or a PyTorch `DataLoader`, which is read once.
            Each item is `(x, labels)`, perhaps with `weights` and then `where`, or a dict with
            those keys. `x` is `(n, ...)` or a pytree of such; `labels` is `(n,)` or `(n, labels)`.
            After the first frame, all frames are read by name.
        loss: any of `jaxclf.losses`, or your own `loss(scores, labels, weights=)`, in which
            weight 0 must equal a deleted row: divide by `weights.sum()`, not by the number of
            rows. One without `weights` compiles for each size of batch.
        optimizer: an optax optimiser.
        steps: the most batches to take. None takes all.
        augment: `augment(key, x)` changes each training batch, inside the compiled step. None
            leaves batches as they are.
        validation: held-out rows, in the form of a batch. They are scored a part at a time, at each
            multiple of `validate_every` steps. None skips this, and rules out `metrics` and
            `patience`.
        validation_loss: what `patience` minimises. By default it is `loss`.
        metrics: named functions of the held-out scores and labels, to record in `history`. One
            whose first argument is named `probabilities` gets those. None adds no record.
        validate_every: the steps between validations, and between calls of `callback`.
        patience: stop after this many validations without a new best, and return the best model.
            None never stops early, and returns the last.
        callback: gets the `Run` so far after each `validate_every` steps. Returning True stops the
            run. None calls nothing.
        progress: show a bar if the run takes more than two seconds.
        state: an earlier `Run.state`, to go on exactly from. That run used `Run.steps` batches.
            None starts afresh.

    Returns:
        A `Run`, with a loss for each batch taken. A batch without rows changes nothing, and its
        loss is NaN.

    Raises:
        ValueError: if an option is invalid, or `batches` is not an iterable, is empty or gives a
            bad batch. Any exception from a batch, or from `batches` itself, has the run so far as
            its `result`.
        Interrupted: on Ctrl-C, with the work so far as its `result`.

    Warns:
        ConvergenceWarning: if the run diverges. The last good model is returned.

    >>> import jax, numpy as np, optax
    >>> from jaxclf import losses, scorers, training
    >>> key, rng = jax.random.key(0), np.random.default_rng(0)
    >>> batches = ((x, x[:, 0] > 1) for x in rng.normal(size=(200, 64, 2)))
    >>> options = {"loss": losses.logistic_loss, "optimizer": optax.adam(0.01)}
    >>> run = training.train_stream(key, scorers.init_mlp(key, inputs=2), batches, **options)
    >>> print(run.steps, run.model.predict([[0, 0], [2, 0]]))
    200 [False  True]
    """
    steps = None if steps is None else check_steps(steps)
    if isinstance(batches, np.ndarray | jax.Array | Mapping | str) or not (
        hasattr(batches, "__iter__") or hasattr(batches, "__getitem__")
    ):
        raise ValueError(
            f"`batches` must be an iterable of `(x, labels)`, not a {type(batches).__name__}. Call "
            "a generator's function first; for arrays in memory use `train`."
        )
    trainer = Trainer(
        key,
        model,
        loss=loss,
        optimizer=optimizer,
        augment=augment,
        validation=validation,
        validation_loss=validation_loss,
        metrics=metrics,
        validate_every=validate_every,
        patience=patience,
        callback=callback,
        state=state,
    )
    usual = getattr(state, "usual_rows", to_device(np.int32(0)))
    trainer.state = StreamState._make((*trainer.state[:4], usual, None))
    population = _HeldOut(trainer, getattr(model, "calibration", None))
    stream = _padded_batches(trainer, batches, population)
    return trainer.run(
        "train_stream", lambda valid: stream, population, steps=steps, progress=progress, x=None
    )


class _HeldOut:
    """The `Population` of a stream, which keeps none of its own rows: the validation rows."""

    def __init__(self, trainer: Trainer, given: Calibration | None) -> None:
        self._trainer, self._given = trainer, given
        self.usual = 0 if is_transformed() else int(trainer.state.usual_rows)
        self.row: tuple[int, ...] = ()
        """The shape of a row's labels."""

    def calibration(self, network: Any, state: Any) -> Calibration | None:
        if is_transformed() or not int(state.steps):  # Transformed, it can take no step.
            return self._given
        if (held_out := self._trainer.held_out) is not None:
            return self._calibrator(network, sample_of(held_out))
        if self.gives_log_odds():
            return None
        unknown, by_sign = np.full((), np.nan), self._calibrator.traits.has_margin
        return to_device(Calibration(slope=unknown, intercept=unknown, by_sign=1.0 * by_sign))

    def gives_log_odds(self) -> Any:
        return self._calibrator.traits.is_log_loss

    @functools.cached_property
    def _calibrator(self) -> Calibrator:
        held_out = self._trainer.held_out
        row = self.row if held_out is None else held_out.labels.shape[1:]
        return Calibrator.of(self._trainer.step.loss, None, (self.usual or 2, *row))


def _padded_batches(
    trainer: Trainer, batches: Iterable[Any], population: _HeldOut
) -> Iterator[Data]:
    usual_rows, loss = trainer.state.usual_rows, trainer.step.loss
    forgiving = trainer.state.learner.skips_bad_steps
    shapes: set[tuple] = set()
    number, took_soft = -1, False
    for number, batch in enumerate(batches):
        try:
            dataset = trainer.read(name_parts("each batch", batch), listed_rows=False)
            weighted = dataset.table.weighted or loss.invites_weights
            rows, _ = dataset.rows(weighted=weighted, finite=not forgiving)
            live, count = np.flatnonzero(fetch(dataset.table.weights)), len(rows.labels)
            population.row = rows.labels.shape[1:]
            if not population.usual:
                population.usual, usual_rows = count, to_device(np.int32(count))
            grown = max(_LEAST_GROWN_SIZE, 2 ** (count - 1).bit_length())
            size = (
                count
                if rows.weights is None
                else population.usual
                if count <= population.usual
                else grown
            )
            rows = _filled(rows, live, size)
            took_soft = took_soft or (dataset.soft and try_soft_labels(rows, (loss,)))
            if (shape := tuple((a.shape, a.dtype) for a in jax.tree.leaves(rows))) not in shapes:
                _admit(trainer, rows, shape, shapes)
        except NoRowsLeft:
            yield Data(None)
            continue
        except ValueError as error:
            raise ValueError(f"In batch {number} of `batches`: {error}") from None
        yield Data(rows, usual_rows=usual_rows)
    if number < 0:
        raise ValueError("`batches` gave none. A generator can be read only once, so make it anew.")


def _filled(rows: Rows, live: np.ndarray, size: int) -> Rows:
    """Weightless copies of live rows fill the other places. A loader may then reuse its arrays."""
    if len(live) == len(rows.labels) == size:
        return jax.tree.map(lambda a: a.copy() if isinstance(a, np.ndarray) else a, rows)
    # Live rows keep their places, to which the loss may have bound `groups`.
    index, spare = np.arange(size), np.ones(size, bool)
    spare[live] = False
    index[spare] = np.resize(live, size - len(live))
    x, labels, weights = jax.tree.map(lambda a: a[index], Rows(rows.x, *fetch(rows[1:])))
    weights[spare] = 0
    return Rows(x, labels, weights)


def _admit(trainer: Trainer, rows: Rows, shape: tuple, shapes: set[tuple]) -> None:
    """The checks that are worth their time once for each program."""
    if len(shapes) == _MOST_SHAPES:
        raise ValueError(
            f"batches came in more than {_MOST_SHAPES} shapes, and each compiles. Give rows one "
            "shape, as by padding sequences, and let `loss` take `weights=`."
        )
    if not shapes:
        check_inference(trainer.network, rows.x, trainer.step.augment)
    shapes.add(shape)
