"""What the files in `second_release/` are asked, and the runs that they hold.

Commit ebbb403 wrote them. It laid out all else as it lies in `saved/`.
"""

import numpy as np

from jaxclf import gan, losses, training
from tests.archive.examples import ADAM, CELLS, FRAME, KEY, LABELS, SAVED, X, start_network
from tests.archive.image_runs import IMAGES

FOLDER = SAVED.with_name("second_release")
CLASSES = np.arange(24) % 3
NEW_ROWS = FRAME.assign(size=-FRAME["size"])[["job", "size"]]


def outputs(name, model, face="__call__"):
    if isinstance(model, gan.GAN):
        return model.sample(KEY, 2, labels=model.classes and [2, 0])
    if name.startswith(("low_rank", "item_response")):
        return model.predict_proba(*CELLS)
    if name in ("platt", "isotonic"):
        return model.predict_proba(X[:, 1])
    return getattr(model, face)(-X if getattr(model, "encoder", None) is None else NEW_ROWS)


def play(start, x, state=None):
    labels = start.classes and CLASSES
    return gan.train_gan(KEY, start, x, labels=labels, steps=2, batch_size=4, state=state)


def table_with_classes(state=None):
    return play(gan.init_gan(KEY, shape=9, latent=2, width=2, classes=3), np.tile(X, 3), state)


def images_with_classes(state=None):
    return play(gan.init_gan(KEY, shape=(8, 8), latent=8, width=1, classes=3), IMAGES, state)


def stream(state=None, **options):
    batches = [(X[:8], LABELS[:8]), (X[8:13], LABELS[8:13])]
    options |= {"loss": losses.logistic_loss, "optimizer": ADAM, "state": state}
    return training.train_stream(KEY, start_network(), batches, **options)


RUNS = {"table_with_classes": table_with_classes, "images_with_classes": images_with_classes}
