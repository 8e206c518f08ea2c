"""What does fairness cost a lender? Four rules for two simulated groups of applicants."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from experiments.display import BLUE, GREY, ORANGE, RESULTS, print_table, save_figure, styled
from jaxclf import decisions, metrics, uncertainty


class Group(NamedTuple):
    size: float
    repaying: float
    middle: float
    """The mean score of those who repay lies 10 above it, and that of the others 10 below."""
    colour: str


GROUPS = {"blue": Group(0.6, 0.65, 55, BLUE), "orange": Group(0.4, 0.4, 45, ORANGE)}
RULES = "Most profit", "One threshold", "Equal shares", "Equal opportunity"


class Applicants(NamedTuple):
    scores: np.ndarray
    repaid: np.ndarray
    groups: np.ndarray


class Outcome(NamedTuple):
    """A rule's results on new applicants. All but the profit have an entry for each group."""

    profit: np.ndarray
    thresholds: np.ndarray
    shares: np.ndarray
    opportunities: np.ndarray


def applicants(rng: np.random.Generator, count: int) -> Applicants:
    sizes, repaying, middles, _ = map(np.array, zip(*GROUPS.values(), strict=True))
    group = rng.choice(len(GROUPS), count, p=sizes)
    repaid = rng.random(count) < repaying[group]
    scores = rng.normal(middles[group] + np.where(repaid, 10, -10), 10)
    return Applicants(scores, repaid, np.array(list(GROUPS))[group])


def loss(counts: metrics.Confusion) -> np.ndarray:
    return -counts.profit(tp=300, fp=-700)


def choose_rules(past: Applicants) -> list[decisions.GroupRule]:
    free, shares, opportunity = (
        decisions.group_thresholds(*past[:2], groups=past.groups, cost=loss, equal=equal)
        for equal in (None, "share", "tpr")
    )
    common = np.full(len(GROUPS), decisions.best_threshold(*past[:2], cost=loss))
    return [free, decisions.GroupRule(ids=free.ids, thresholds=common), shares, opportunity]


def judge(rule: decisions.GroupRule, new: Applicants) -> Outcome:
    lent, members = np.asarray(rule(new.scores, new.groups)), new.groups == rule.ids[:, None]
    counts = metrics.confusion(lent, new.repaid, threshold=0.5, where=members)
    shares = (counts.tp + counts.fp) / members.sum(axis=1)
    return Outcome(-loss(counts).sum() / len(lent), rule.thresholds, shares, counts.tpr)


def run(seeds: int = 20, rows: int = 10_000) -> Outcome:
    """Arrays `(rules, seeds, ...)`. Each seed draws rows to choose on, and as many to judge on."""
    results = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        rules, new = choose_rules(applicants(rng, rows)), applicants(rng, rows)
        results.append([judge(rule, new) for rule in rules])
    return Outcome._make(
        np.array([[each[field] for each in seed] for seed in results]).swapaxes(0, 1)
        for field in range(len(Outcome._fields))
    )


def report(outcome: Outcome) -> None:
    def pair(values: np.ndarray, form: str) -> str:
        return ", ".join(format(mean, form) for mean in values.mean(axis=0))

    lost = uncertainty.compare(outcome.profit, outcome.profit[0], test_share=0)
    print_table(
        ["Rule", "Thresholds", "Lent to", "Of those who repay", "Profit", "Change, 95% interval"],
        [
            [
                name,
                pair(outcome.thresholds[at], ".1f"),
                pair(outcome.shares[at], ".1%"),
                pair(outcome.opportunities[at], ".1%"),
                f"{outcome.profit[at].mean():.1f}",
                f"{lost.difference[at]:+.1f} [{lost.low[at]:+.1f}, {lost.high[at]:+.1f}]"
                * (at > 0),
            ]
            for at, name in enumerate(RULES)
        ],
    )


@styled
def draw(outcome: Outcome) -> Figure:
    figure, rows = Figure(figsize=(11, 3.2)), np.arange(len(RULES))
    *by_group, of_profit = figure.subplots(1, 4, sharey=True)
    titles = "Threshold on the score", "Lent to, % of the group", "Lent to, % of those who repay"
    values = outcome.thresholds, 100 * outcome.shares, 100 * outcome.opportunities
    for axis, title, each in zip(by_group, titles, values, strict=True):
        means = each.mean(axis=1)
        axis.hlines(rows, *means.T, color=GREY, linewidth=1)
        for at, (name, group) in enumerate(GROUPS.items()):
            look = {"color": group.colour, "markersize": 11 - 4 * at, "label": name}
            axis.plot(means[:, at], rows, "os"[at], **look)
        axis.set_title(title)
        axis.margins(x=0.15)
    bars = of_profit.barh(rows, outcome.profit.mean(axis=1), height=0.5, color=GREY)
    of_profit.bar_label(bars, fmt="%.1f", padding=3)
    of_profit.margins(x=0.2)
    of_profit.set_title("Profit for each applicant")
    of_profit.set_yticks(rows, RULES)
    of_profit.invert_yaxis()
    figure.legend(handles=by_group[0].lines, loc="outside lower center", ncols=len(GROUPS))
    return figure


def main() -> None:
    outcome = run()
    report(outcome)
    save_figure(draw(outcome), RESULTS / "loans.png")


if __name__ == "__main__":
    main()
