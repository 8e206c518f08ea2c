"""Writes `second_release/`, if the jaxclf that it imports is that of commit ebbb403."""

import dataclasses

import numpy as np

import jaxclf
from jaxclf import factorisation, gan, losses, scorers, training
from tests.archive.examples import CELLS, FRAME, KEY, LABELS, MAKERS, X
from tests.archive.second_release import FOLDER, NEW_ROWS, RUNS, outputs, play


def fits():
    names = "linear", "knn", "tree", "platt", "isotonic", "low_rank", "item_response"
    cells, by_name = (*CELLS, LABELS), {"encoder": encoder()}
    return {name: MAKERS[name]() for name in names} | {
        "hinge": scorers.fit_linear(X, LABELS, loss=losses.hinge_loss),
        "low_rank_of_positives": factorisation.fit_low_rank(
            KEY, *CELLS, LABELS | True, shape=(6, 5), rank=1, l2=0.5, negatives=0.1, max_steps=50
        ),
        "item_response_with_errors": factorisation.fit_item_response(
            *cells, shape=(6, 4), guessing=0.1, standard_errors=True
        ),
        "linear_of_frame": scorers.fit_logistic(FRAME, LABELS, standard_errors=True, **by_name),
        "knn_of_frame": scorers.fit_knn(FRAME, LABELS, k=3, vote="distance", **by_name),
        "tree_of_frame": scorers.fit_tree(
            FRAME, LABELS, max_depth=3, encoder=jaxclf.Encoder(FRAME, missing="keep")
        ),
    }


def encoder():
    return jaxclf.Encoder(FRAME, missing="median", scale=True, min_count=2)


def write(name, tree, **metadata):
    jaxclf.save(FOLDER / f"{name}.safetensors", tree, metadata=metadata)


def listed(name, model):
    return np.asarray(outputs(name, model)).tolist()


def main():
    from tests.archive import nnx_runs

    FOLDER.mkdir()
    found = fits()
    write(
        "fits",
        found,
        outputs={name: listed(name, fit.model) for name, fit in found.items()},
        summaries={
            name: str(jaxclf.summary(found[name])) for name in ("linear", "linear_of_frame")
        },
        text=found["tree_of_frame"].model.to_text(),
    )
    own = jaxclf.Fit(model=found["linear"].model, converged=True, steps=1, objective=0.5)
    write("no_reason", [own, dataclasses.replace(own, converged=np.array([False, True]))])
    folds = training.forward_folds(np.arange(24), folds=1)
    path = scorers.logistic_path(FRAME, LABELS, encoder=encoder(), count=2, folds=folds)
    write("path", path, outputs=np.asarray(path.models(NEW_ROWS)).tolist())
    coded = play(gan.init_gan(KEY, shape=3, width=2, classes=3), X).model
    write("few_columns_with_classes", coded, outputs=listed("gan", coded))
    for name, train in (RUNS | nnx_runs.SECOND_RELEASE).items():
        run = train()
        onward = train(state=run.state).losses.tolist()
        write(name, run, outputs=listed(name, run.model), next_losses=onward)


if __name__ == "__main__":
    main()
