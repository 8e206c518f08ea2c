"""What is drawn is read back from the axes, and compared with scikit-learn or a definition."""

import dataclasses
import html
import io
import itertools
import re

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn import metrics as peer
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression

import jaxclf
from jaxclf import Interval, Run, metrics, plot, scorers
from jaxclf.factorisation import ItemResponse
from jaxclf.uncertainty import RocBand
from tests.support import assert_close, quick, scored

SCORES, LABELS, WEIGHTS, WHERE = scored(rows=300)
CURVES = plot.roc, plot.precision_recall, plot.reliability, plot.decision_curve


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    return [line.get_data() for line in ax.lines if line.get_gid() == "series"]


def test_roc_has_the_area_band_and_operating_point(ax):
    band = RocBand(fpr=[0, 1], tpr=Interval(estimate=None, low=[0, 1], high=[0.2, 1]))
    scores = np.where(WHERE, SCORES, np.nan)
    plot.roc(scores, LABELS, weights=WEIGHTS, where=WHERE, threshold=0.45, band=band, ax=ax)
    weights, ((fpr, tpr),) = WEIGHTS * WHERE, drawn(ax)
    assert_close(np.trapezoid(tpr, fpr), peer.roc_auc_score(LABELS, SCORES, sample_weight=weights))
    rates = [np.average(SCORES > 0.45, weights=weights * side) for side in (1 - LABELS, LABELS)]
    assert_close(np.ravel(ax.lines[-1].get_data()), np.array(rates))
    assert len(ax.collections) == 1


def test_precision_recall_steps_enclose_the_average_precision(ax):
    ((recall, precision),) = drawn(plot.precision_recall(SCORES, LABELS, label="a", ax=ax))
    expected = peer.average_precision_score(LABELS, SCORES)
    assert_close(np.diff(recall) @ precision[1:], expected)
    assert f"a: average precision {expected:.3f}" in ax.get_legend_handles_labels()[1]


def test_the_cost_holds_from_each_threshold_up_to_the_next(ax):
    plot.cost_curve(SCORES, LABELS, cost=lambda counts: counts.error, ax=ax)
    corners = ax.lines[0].get_path().vertices
    flats = [(a, b) for a, b in itertools.pairwise(corners) if a[0] != b[0]]
    assert len(flats) >= 8
    for start, end in flats:
        assert_close(start[1], np.mean(np.greater(SCORES, (start[0] + end[0]) / 2) != LABELS))


def test_reliability_and_decision_curves_follow_their_definitions():
    left, right = Figure().subplots(1, 2)
    scores = scored(rows=300, ties=False)[0]
    (points,) = drawn(plot.reliability(scores, LABELS, bins=5, ax=left))
    assert_close(points, calibration_curve(LABELS, scores, n_bins=5, strategy="uniform")[::-1])
    ((risk, benefit),) = drawn(plot.decision_curve(scores, LABELS, ax=right))
    gains = np.where(LABELS, 1, -(risk / (1 - risk))[:, None])
    assert_close(benefit, np.mean((scores > risk[:, None]) * gains, axis=1))


def test_the_isotonic_reliability_curve_is_scikit_learns(ax):
    scores, options = scored(rows=300, ties=False)[0], {"weights": WEIGHTS, "where": WHERE}
    (corners,) = drawn(plot.reliability(scores, LABELS, strategy="isotonic", ax=ax, **options))
    peer = IsotonicRegression(out_of_bounds="clip").fit(scores, LABELS, WEIGHTS * WHERE)
    assert_close(np.interp(scores, *corners), peer.predict(scores), 1e-5)
    assert len(corners[0]) < 40


def test_the_isotonic_curve_of_a_constant_forecast_is_a_visible_point(ax):
    plot.reliability([0.3] * 4, [0, 1, 1, 0], strategy="isotonic", ax=ax)
    assert ax.lines[-1].get_marker() == "o"


def test_each_class_sums_to_one_with_infinite_scores(ax):
    plot.scores_by_class([0, 1, np.inf, -np.inf, 0.2], [0, 1, 1, 0, 1], bins=2, ax=ax)
    assert_close([list(patch.get_data().values) for patch in ax.patches], [[1, 0], [1 / 3, 2 / 3]])


def test_the_confusion_matrix_has_truth_in_rows(ax):
    plot.confusion_matrix(metrics.Confusion(tp=1, fp=2000, fn=3, tn=4), ax=ax)
    assert [text.get_text().split()[0] for text in ax.texts] == ["4", "2,000", "3", "1"]


def test_item_curves_cross_one_half_at_the_difficulty(ax):
    abilities = dict.fromkeys(["ability", "ability_mode", "ability_deviation"], np.zeros(1))
    model = ItemResponse(discrimination=np.ones(2), difficulty=np.array([-1.0, 2]), **abilities)
    curves = drawn(plot.item_curves(model, names="ab", ax=ax))
    assert_close([np.interp(0.5, chance, ability) for ability, chance in curves], [-1, 2], 1e-5)


def test_a_long_history_is_averaged_up_to_where_it_stopped(ax):
    losses = np.append(np.arange(1.0, 5001), [np.nan] * 9)
    run = Run(model=0, losses=losses, history={"loss": losses}, steps=5000, diverged=0, state=0)
    ((steps, values),) = drawn(plot.history(run, ax=ax))
    assert (len(steps), steps[-1]) == (1000, 4998)
    assert_close(values, steps)


def test_samples_fill_the_grid_row_by_row(ax):
    images = np.arange(5).reshape(5, 1, 1) * np.ones((2, 2))
    grid = np.squeeze(plot.samples(images, columns=3, ax=ax).images[0].get_array())
    assert (4 * grid[::3, ::3]).tolist() == [[0, 1, 2], [3, 4, 1]]
    with pytest.raises(ValueError, match="Reshape flat ones"):
        plot.samples(np.ones((5, 64)), ax=ax)


def test_many_rows_draw_few_points_on_the_same_curve(ax):
    scores, labels, *_ = scored(rows=300_000, ties=False)
    ((fpr, tpr),) = drawn(plot.roc(scores, labels, ax=ax))
    assert len(fpr) < 10_000
    assert_close(np.trapezoid(tpr, fpr), peer.roc_auc_score(labels, scores), 1e-5)


@pytest.mark.parametrize("draw", CURVES)
def test_models_share_labelled_axes_in_distinct_colours(draw):
    ax = draw(SCORES, LABELS, label="one")
    draw(SCORES**2, LABELS, label="two", ax=ax).figure.canvas.draw()
    pyplot.close(ax.figure)
    assert all([ax.get_xlabel(), ax.get_ylabel()])
    assert len({line.get_color() for line in ax.lines if line.get_gid() == "series"}) == 2
    with pytest.raises(ValueError, match="once for each"):
        draw([SCORES, SCORES], LABELS)


def test_a_path_is_drawn_by_name_with_its_choices():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(90, 2)), columns=["noise", "_signal"])
    labels, folds = frame._signal > rng.normal(size=90), np.arange(90) % 3 == np.arange(3)[:, None]
    path = jaxclf.scorers.logistic_path(frame, labels, count=5, folds=folds)
    ax = plot.path(path, ax=Figure().subplots())
    assert ax.get_legend_handles_labels()[1] == [" _signal", "noise", "best", "simplest"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), path.models.coef[:, 1])
    ax = plot.path(path, show="log_loss", ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), path.log_loss)


def test_information_peaks_at_the_items_difficulty():
    items = jaxclf.factorisation.ItemResponse(discrimination=np.full(3, 2.0), difficulty=np.ones(3))
    points = plot.information(items, ax=Figure().subplots()).lines[0].get_xydata()
    np.testing.assert_allclose(points[points[:, 1].argmax()], [1, 3], rtol=1e-6)


NAMES = "$x_$", "_q1", r"from $5 to \$9"
ITEMS = ItemResponse(discrimination=np.ones(3), difficulty=np.arange(3.0))
COUNTS = metrics.Confusion(tp=1, fp=2, fn=3, tn=4)


def printed(ax):
    """The text in the picture. Mathematics would come in pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    return [html.unescape(text) for text in re.findall(r">([^<>]+)</text>", file.getvalue())]


def each_label(draw, *arguments, **options):
    return lambda ax: [draw(*arguments, label=name, ax=ax, **options) for name in NAMES] and NAMES


def draw_history(ax):
    history = dict.fromkeys((*NAMES, "my_sauce"), np.ones(2))
    plot.history(Run(model=0, losses=0, history=history, steps=2, diverged=0, state=0), ax=ax)
    return history


def draw_path(ax):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=NAMES)
    return plot.path(jaxclf.scorers.logistic_path(frame, LABELS, count=3), ax=ax) and NAMES


NAMED = {
    **{draw.__name__: each_label(draw, SCORES, LABELS) for draw in CURVES},
    "cost_curve": lambda ax: (
        plot.cost_curve(
            SCORES, LABELS, cost=lambda c: c.fp, name=NAMES[0], label=NAMES[1], threshold=0.5, ax=ax
        )
        and NAMES[:2]
    ),
    "classes": lambda ax: (
        plot.scores_by_class(SCORES, LABELS, names=NAMES[:2], ax=ax) and NAMES[:2]
    ),
    "confusion": lambda ax: plot.confusion_matrix(COUNTS, names=NAMES[:2], ax=ax) and NAMES[:2],
    "items": lambda ax: plot.item_curves(ITEMS, names=NAMES, ax=ax) and NAMES,
    "information": each_label(plot.information, ITEMS),
    "history": draw_history,
    "path": draw_path,
}


@pytest.mark.parametrize("kind", quick(NAMED, "roc", "confusion"))
def test_names_are_shown_as_typed(kind, ax):
    names = NAMED[kind](ax)
    assert set(names) <= {text.partition(":")[0] for text in printed(ax)}


def test_names_outlast_a_legend_of_the_users_own(ax):
    plot.item_curves(ITEMS, names=NAMES, ax=ax).legend()
    assert set(NAMES) <= {text.strip() for text in printed(ax)}


@pytest.mark.parametrize(
    ("draw", "arguments", "option"),
    [
        (plot.scores_by_class, (SCORES, LABELS), "bins"),
        (plot.reliability, (SCORES, LABELS), "bins"),
        (plot.samples, (np.ones((2, 4, 4)),), "columns"),
    ],
)
def test_sizes_have_a_limit(draw, arguments, option, ax):
    with pytest.raises(ValueError, match=f"`{option}` must be a whole number from 1 to"):
        draw(*arguments, **{option: 10**6}, ax=ax)


def test_a_grid_is_no_wider_than_its_images(ax):
    assert plot.samples(np.ones((2, 4, 4)), columns=1024, ax=ax).images[0].get_array().shape == (
        4,
        9,
    )


@pytest.fixture(scope="module")
def explained():
    """A model, a frame of odd columns, and their contributions."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "$a^$": np.append([np.inf, -np.inf], np.where(WHERE, SCORES, np.nan)[2:]),
            "kind": rng.choice(np.array(["$1^$", "missing", None]), len(SCORES)),
            "gaps": np.nan,
            "long " * 20: rng.normal(size=len(SCORES)),
        }
    )
    model = scorers.fit_boosting(jax.random.key(0), frame, LABELS, trees=3, depth=3).model
    return model, frame, np.asarray(model.contributions(frame))


def heights(ax, axis):
    return np.concatenate([dots.get_offsets()[:, axis] for dots in ax.collections])


def test_contributions_rank_the_columns_and_add_up_the_rest(explained, ax):
    model, frame, values = explained
    plot.contributions(model, frame, columns=1, ax=ax)
    assert {"$a^$", "3 more"} <= set(printed(ax))
    assert_close(heights(ax, 0), np.append(values[:, 0], values[:, 1:-1].sum(axis=1)))


def test_one_row_gets_bars_with_short_names(explained, ax):
    model, frame, values = explained
    plot.contributions(model, frame[:1], ax=ax)
    widths = [bar.get_width() for bar in ax.patches]
    assert_close(np.sort(widths), np.sort(values[0, :-1]))
    assert "gaps = missing" in printed(ax)
    assert max(len(label.get_text()) for label in ax.get_yticklabels()) < 50


@pytest.mark.parametrize(
    ("column", "axis", "words"),
    [
        (0, 1, {"$a^$", "-inf", "inf", "missing"}),
        (1, 0, {"$1^$", "missing", "(missing)"}),
        (2, 1, {"missing"}),
    ],
)
def test_dependence_draws_every_row(explained, column, axis, words, ax):
    model, frame, values = explained
    plot.dependence(model, frame, frame.columns[column], ax=ax)
    assert_close(np.sort(heights(ax, axis)), np.sort(values[:, column]))
    assert words <= set(printed(ax))


def test_dependence_pools_the_rare_levels(ax):
    frame = pd.DataFrame({"kind": [f"level {row % 18}" for row in range(len(LABELS))]})
    model = scorers.fit_logistic(frame, LABELS).model
    plot.dependence(model, frame, "kind", ax=ax)
    assert "3 more" in printed(ax)
    assert len(heights(ax, 0)) == len(frame)


def test_what_cannot_be_explained_is_refused(explained, ax):
    model, frame, _ = explained
    spoilt = dataclasses.replace(model, baseline=model.baseline * np.nan)
    for arguments, message in [
        ((spoilt, frame, 0), "not finite"),
        ((model, frame[:0], 0), "rows to explain"),
        ((model, frame, "age"), "one of the model's"),
        ((frame, frame, 0), "not a DataFrame"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.dependence(*arguments, ax=ax)
