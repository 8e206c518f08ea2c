"""`train_stream`: the training loop, fed by any iterable of batches."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import chex
import jax
import numpy as np
import optax

from jaxclf._core.backend import fetch, is_traced, is_transformed, lies_on_cpu, on_mesh, to_device
from jaxclf._core.base import Loss, Metric, Run, Scalar, Scorer
from jaxclf._core.inputs import NoRowsLeft, StaticLoss
from jaxclf._core.loop import Rows, check_steps, keyed_by_class
from jaxclf.training._calibrator import Calibrator, sample_of, traits_of
from jaxclf.training._dataset import Dataset, name_parts, read_dataset
from jaxclf.training._judging import try_soft_labels
from jaxclf.training._runner import Data, Runner
from jaxclf.training._scoring import check_inference
from jaxclf.training._step import State
from jaxclf.training._trainer import trainer

Model = TypeVar("Model", bound=Scorer)

_LEAST_GROWN_SIZE = 64
_MOST_SHAPES = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamState(State):
    """With what a resumed run needs to pad its batches as an unbroken one would."""

    usual_rows: jax.Array
    """The size of the first batch, or 0 before it."""


# Saved runs hold the fields in this order.
_FIELDS = "learner", "cursors", "steps", "best", "usual_rows", "columns"
jax.tree_util.register_dataclass(StreamState, _FIELDS, ())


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

    A run holds two copies of the parameters and the optimiser's state, one in case it diverges.
    What a callback was given is never overwritten.

    Args:
        key: a JAX random key, for dropout and `augment`.
        model: a callable pytree of arrays, a `Network` or a Flax NNX module. It is not changed.
        batches: any iterable, such as a generator or a PyTorch `DataLoader`, which is read once.
            Each item is `(x, labels)`, perhaps with `weights` and then `where`, or a dict with
            those keys. `x` is `(n, ...)` or a pytree of such; `labels` is `(n,)` or `(n, labels)`.
            A dict may also hold `per_row`, arrays that the loss gets by name. After the first
            frame, all frames are read by name.
        loss: any of `jaxclf.losses`, or your own `loss(scores, labels, weights=)`, in which
            weight 0 must equal a deleted row: divide by `weights.sum()`, not by the number of
            rows. One without `weights` compiles for each size of batch.
        optimizer: an optax optimiser. If it skips bad steps, as `apply_if_finite` does, `x` may
            hold NaN.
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
    runner = Runner(
        trainer(loss=loss, optimizer=optimizer, augment=augment),
        key,
        model,
        state,
        validation=validation,
        validation_loss=validation_loss,
        metrics=metrics,
        validate_every=validate_every,
        patience=patience,
        callback=callback,
    )
    runner.read_validation(None)
    stream = _Stream(runner, batches, getattr(state, "usual_rows", np.int32(0)))
    if not is_transformed() and runner.state.steps:  # It may end before it gives a batch.
        row = () if runner.held_out is None else runner.held_out.labels.shape[1:]
        stream.calibrate_for((int(stream.usual) or 2, *row), {})
    return runner.run(
        "train_stream",
        iter(stream),
        steps=steps,
        progress=progress,
        state_type=lambda **fields: StreamState(**fields, usual_rows=to_device(stream.usual)),
    )


class _Stream:
    """A user's batches, checked and padded to few shapes."""

    def __init__(self, runner: Runner, batches: Iterable[Any], usual: Any) -> None:
        self.runner, self.batches, self.usual = runner, batches, fetch(usual)
        self.finite = not runner.state.learner.skips_bad_steps
        self.shapes: set[tuple] = set()
        self.took_soft = False

    def __iter__(self) -> Iterator[Data]:
        number = -1
        for number, batch in enumerate(self.batches):
            try:
                rows = self._rows(batch)
            except NoRowsLeft:
                rows = None
            except ValueError as error:
                raise ValueError(f"In batch {number} of `batches`: {error}") from None
            yield Data(rows)
        if number < 0:
            raise ValueError(
                "`batches` gave none. A generator can be read only once, so make it anew."
            )

    def calibrate_for(self, shape: tuple[int, ...], per_row: dict) -> None:
        """A stream keeps none of its own rows, so the validation rows stand for them."""
        runner, held_out = self.runner, self.runner.held_out
        if runner.calibrates:
            traits = traits_of(runner.method.loss, shape, per_row)
            runner.calibrator = Calibrator(traits, held_out and sample_of(held_out))

    def _rows(self, batch: Any) -> Rows:
        parts = name_parts("each batch", batch)
        rows = self._from_accelerator(parts) or self._from_anywhere(parts)
        if (shape := tuple((a.shape, a.dtype) for a in jax.tree.leaves(rows))) not in self.shapes:
            self._admit(rows)
            self.shapes.add(shape)
        return rows

    def _from_accelerator(self, parts: tuple) -> Rows | None:
        """A batch of the usual size is checked where it lies, and the host waits only once."""
        labels = parts[1]
        if not isinstance(labels, jax.Array) or labels.shape[:1] != (self.usual,):
            return None
        if lies_on_cpu(labels) or not all(isinstance(a, jax.Array) for a in jax.tree.leaves(parts)):
            return None
        rows, plain = _read_compiled(parts, self.runner.method.loss, self.finite, self.took_soft)
        return rows if plain else None

    def _from_anywhere(self, parts: tuple) -> Rows:
        loss, dataset = self.runner.method.loss, self.runner.read(parts, listed_rows=False)
        self.usual = self.usual or np.int32(len(dataset.targets))
        rows, _ = _padded_rows(dataset, loss, self.finite, int(self.usual))
        if dataset.soft and not self.took_soft:
            self.took_soft = try_soft_labels(loss, rows)
        return rows

    def _admit(self, rows: Rows) -> None:
        """The checks that are worth their time once for each program."""
        runner = self.runner
        if len(self.shapes) == _MOST_SHAPES:
            raise ValueError(
                f"batches came in more than {_MOST_SHAPES} shapes, and each compiles. Give rows "
                "one shape, as by padding sequences, and let `loss` take `weights=`."
            )
        if runner.review is not None:
            runner.review.require_per_row(rows.per_row)
        if not self.shapes:
            check_inference(runner.network, rows.x, runner.method.augment)
            self.calibrate_for(rows.labels.shape, rows.per_row)


def _padded_rows(dataset: Dataset, loss: StaticLoss, finite: bool, usual: int) -> tuple[Rows, Any]:
    """And whether they are valid."""
    weighted = dataset.table.weighted or loss.invites_weights
    rows, valid = dataset.rows(weighted=weighted, finite=finite)
    live, size = fetch(dataset.table.weights) > 0, len(rows.labels)
    if rows.weights is not None:
        size = usual if size <= usual else max(_LEAST_GROWN_SIZE, 2 ** (size - 1).bit_length())
    if is_traced(live) or live.sum() < size:
        return rows.filled(live, size), valid
    # A loader may reuse its arrays.
    return jax.tree.map(lambda a: a.copy() if isinstance(a, np.ndarray) else a, rows), valid


@keyed_by_class
@jax.jit(static_argnums=(1, 2, 3))
def _read_compiled(
    parts: tuple, loss: StaticLoss, finite: bool, took_soft: bool
) -> tuple[Rows, jax.Array]:
    """And whether they are plain: valid, and without soft labels that the loss has yet to try."""
    dataset = read_dataset(*parts, judges=(loss,), listed_rows=False, columns=None, network=None)
    rows, valid = _padded_rows(dataset, loss, finite, len(dataset.targets))
    return rows, valid & (took_soft | ~((rows.labels > 0) & (rows.labels < 1)).any())
