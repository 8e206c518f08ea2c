"""`train`: the training loop, on rows that are held in memory."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import chex
import jax
import optax

from jaxclf._core.backend import fetch, is_traced, on_mesh
from jaxclf._core.base import ArrayTree, Loss, Metric, Run, Scalar, Scorer, Stacked
from jaxclf._core.faces import LabelNoise
from jaxclf._core.inputs import as_array, check_count, check_option, paired, require_both_classes
from jaxclf._core.loop import (
    Rows,
    cells_per_row,
    check_steps,
    most_rows,
    sampler_of,
    shared_size,
)
from jaxclf.training._calibrator import Calibrator, sample_of, traits_of
from jaxclf.training._dataset import Dataset
from jaxclf.training._judging import try_soft_labels
from jaxclf.training._models import keeps_statistics
from jaxclf.training._runner import Data, Runner
from jaxclf.training._scoring import check_inference
from jaxclf.training._trainer import trainer

Model = TypeVar("Model", bound=Scorer)


@paired
@on_mesh
def train(
    key: chex.PRNGKey,
    model: Model,
    x: Stacked | ArrayTree,
    labels: Stacked,
    *,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    steps: int,
    batch_size: int | None = None,
    positive_share: Scalar | None = None,
    augment: Callable[[chex.PRNGKey, Any], Any] | None = None,
    validation: Any = None,
    validation_loss: Loss | None = None,
    metrics: Mapping[str, Metric] | None = None,
    validate_every: int = 50,
    patience: Scalar | None = None,
    callback: Callable[[Run[Model]], Any] | None = None,
    progress: bool = True,
    state: Any = None,
    per_row: Mapping[str, Any] | None = None,
    weights: Stacked | None = None,
    where: Stacked | None = None,
) -> Run[Model]:
    """Take `steps` steps of `optimizer` down `loss(model(x), labels)`.

    The trained model's `predict_proba` is calibrated on these rows, by their weights, whatever the
    loss and the share of positives in a batch. Of a large table, a weighted sample of 2,048 to
    32,768 rows is used. Each label has its own line from scores to log-odds, whose slope stays 1
    after the log loss. Further training starts from the scores, and fits the line again.

    A dataclass of your own that subclasses `Faces` is calibrated if it has a field
    `calibration=None`. It must then score each row alone, since small tables are padded for it.
    With a field `encoder=None`, it is trained on arrays and comes back with an `Encoder`, by which
    its `__call__` can read frames.

    A traced run that stops or diverges skips its remaining steps, within 64 steps of the last run
    in its `vmap`.

    Args:
        key: a JAX random key, for the order of the rows, dropout and `augment`.
        model: gives scores in the shape of `labels`, and is not changed. Of a callable pytree of
            arrays, the floats are trained. Of a `Network` or a Flax NNX module the parameters are,
            while its batch statistics follow and its dropout gets a new key at each step.
            Layers that you put in inference mode stay in it, also when `Run.model` is trained
            further. What a module sows is dropped, and is no part of the loss.
        x: `(n, ...)`, or a pytree of such arrays, handed to the model in their own dtypes. After a
            frame, `validation` and a trained `Linear`, `MLP` or `Network` read frames by name.
            A model that holds a `scorers.Embedding` takes a raw frame, with its text and gaps.
        labels: `(n,)` or `(n, labels)`: bool, {0, 1} or {-1, +1}, which the loss gets as 0.0 and
            1.0. They may lie between 0 and 1 if the loss allows it, as with `soft=True`.
        loss: any of `jaxclf.losses`, or your own `loss(scores, labels)`, which gets float32 or
            wider. Weights and masks that sampling does not settle reach it as `weights=`. With
            many labels, one that has an `axis` gets `axis=0`, and the labels' losses are averaged.
        optimizer: an optax optimiser, such as `adam` or `lbfgs`. Pass the same object again to
            spare a compilation. A schedule-free one has its evaluation weights validated and
            returned. With `apply_if_finite`, `zero_nans`, or `MultiSteps` and its
            `should_skip_update_fn`, the run goes on past a loss that is not finite, and that step
            leaves batch statistics alone.
        steps: how many to take in this call.
        batch_size: rows in a step, from shuffled epochs that run into each other. None takes all.
        positive_share: fills this share of each batch with positives, at least one of each class.
            The scores are those of that mixture, and the probabilities those of the rows given.
            None draws rows whatever their class.
        augment: `augment(key, x)` changes each training batch, inside the compiled step. Without
            a `batch_size` it gets every row, the masked ones as zeros. None changes nothing.
        validation: `(x, labels)`, perhaps with `weights` and then `where`, or a dict with those
            keys and perhaps `per_row`. It is scored in inference mode, at each multiple of
            `validate_every` steps. None skips this, and rules out `metrics` and `patience`.
        validation_loss: what `patience` minimises. By default it is `loss`.
        metrics: named functions of the held-out scores and labels, to record in `history`. One
            whose first argument is named `probabilities` gets those. None adds no record.
        validate_every: the steps between validations, and between calls of `callback`.
        patience: stop after this many validations without a new best, and return the best model.
            None never stops early, and returns the last.
        callback: in an untraced run, gets the `Run` so far after each `validate_every` steps, to
            log or save it. Returning True stops the run. None calls nothing.
        progress: show a bar if an untraced run takes more than two seconds.
        state: an earlier `Run.state`, to go on exactly from. It overrides `key` and `model`. None
            starts afresh.
        per_row: arrays `(n, ...)` that are batched with the rows, and that the loss gets by name,
            as in `{"groups": ids}`. Its "weights" weigh the loss alone, and not the draws or the
            calibration, so minibatches can be differentiated in them. None gives the loss none.
            Its "groups" may be ids of any kind, which are numbered from 0 unless they are integers
            that fit in 32 bits. A `validation_loss` or a metric gets the entries that it names.
        weights: `(n,)`, what each row counts for. Batches draw rows in proportion to them. With the
            shape of many labels, they weigh the loss instead. None counts all alike.
        where: `(n,)` or the shape of `labels`, True for what to train on. None keeps all.

    Returns:
        A `Run`, whose `losses` have shape `(steps,)`. Its `model` has the type of the one given,
        and is in inference mode. Records in `history` are NaN at the steps between validations.

    Raises:
        ValueError: if an option is invalid, a class is missing, no row is left, the shapes do not
            match, `x` is not finite, a label is not binary, or a weight is negative or not finite.
            Under `jit`, invalid values give NaN instead. Also if an NNX module draws random
            numbers or changes its state at inference, if flip rates do not fit the labels, or if a
            run with a `batch_size` is differentiated in `weights` or `positive_share`, which only
            decide the draws.
        Interrupted: on Ctrl-C, with the work so far as its `result`.

    Warns:
        ConvergenceWarning: if an untraced run diverges. The last good model is returned. Also if a
            loss that corrects for noisy labels runs away, which means that it is clearly below 0
            over the last 50 steps, and that any best validation loss is below 0 too.

    >>> import jax, optax
    >>> from jaxclf import losses, scorers, training
    >>> key, x, xor = jax.random.key(0), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model, loss = scorers.init_mlp(key, inputs=2), losses.logistic_loss
    >>> run = training.train(key, model, x, xor, loss=loss, optimizer=optax.adam(0.01), steps=50)
    >>> print(run.model.predict(x), run.losses.shape)
    [False  True  True False] (50,)
    """
    steps = check_steps(steps)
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
    method, sampler = runner.method, None
    dataset = runner.read((x, labels, weights, where, per_row), listed_rows=True)
    table = dataset.table
    share, valid = _check_share(positive_share, batch_size, dataset)
    if batch_size is None:
        rows, population = runner.full_batch(dataset, method.loss, augmented=augment is not None)
        if table.weighted and keeps_statistics(runner.network):
            rows = _without_masked(rows, table.weights)
    else:
        most = max(len(table.weights), most_rows(cells_per_row(table.x), runner.network))
        batch_size = check_count("batch_size", batch_size, most=most)
        if method.loss.binds("groups"):
            raise ValueError(
                "`loss` has fixed `groups`, but a batch holds shuffled rows. Pass them as "
                '`per_row={"groups": ids}` instead.'
            )
        rows, valid_rows = dataset.rows(weighted=False)
        valid &= valid_rows & dataset.require_both_classes()
        population, rows = dataset.population(rows.x), rows.padded(shared_size(table))
        weighted = weights is not None and as_array("weights", weights).ndim == 1
        sampler = sampler_of(table, len(rows.labels), batch_size, share, weighted=weighted)
    valid &= _check_noise(runner.noise, population, resampled=share is not None)
    try_soft_labels(method.loss, rows)
    check_inference(runner.network, rows.x, method.augment, batch_size)
    runner.read_validation(table.x)
    if runner.review is not None:
        runner.review.require_per_row(rows.per_row)
    if runner.calibrates:
        size = batch_size or len(rows.labels)
        traits = traits_of(method.loss, (size, *rows.labels.shape[1:]), dataset.per_row)
        # A sample is drawn by the weights, which would spoil the derivative in them.
        sample = population if batch_size is None and weights is not None else sample_of(population)
        runner.calibrator = Calibrator(traits, sample, share is not None, method.augment, size)
    runner.valid &= valid
    data = Data(rows, sampler, runner.valid)
    return runner.run("train", data, steps=steps, progress=progress, batch_size=batch_size)


def _check_share(share: Scalar | None, batch_size: int | None, dataset: Dataset) -> tuple[Any, Any]:
    if share is None:
        return None, True
    if batch_size is None or check_count("batch_size", batch_size) < 2:
        raise ValueError("`positive_share` needs a `batch_size` of 2 or more.")
    if dataset.targets.shape[1:] > (1,):
        raise ValueError("`positive_share` needs one label a row. Draw rare rows with `weights=`.")
    share, valid = check_option(
        "positive_share", share, lambda s: (s > 0) & (s < 1), "between 0 and 1"
    )
    return share, valid & require_both_classes(dataset.table.positive, dataset.table.weights > 0)


def _check_noise(noise: LabelNoise | None, rows: Rows, *, resampled: bool) -> Any:
    if noise is None or noise.unlabelled_prior is not None:
        return True
    if resampled:
        raise ValueError(
            "`positive_share` draws rows by their noisy labels, which changes the flip rates that "
            "`loss` corrects for. Leave it out, and raise `batch_size` if positives are rare."
        )
    assert rows.weights is not None
    return noise.require_possible(rows.labels, rows.weights)


def _without_masked(rows: Rows, weights: Any) -> Rows:
    """A masked row must not reach batch statistics."""
    if is_traced(weights):
        raise ValueError(
            "Rows that traced `weights` or `where` mask would still enter the model's batch "
            "statistics. Pass a `batch_size`."
        )
    live = fetch(weights) > 0
    return rows if live.all() else jax.tree.map(lambda array: array[live], rows)
