"""The regression table of "An Introduction to Statistical Learning" for its Default data."""

from importlib import metadata

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments.display import BLUE, ORANGE, RESULTS, print_table, save_figure, styled
from jaxclf import Fit
from jaxclf.scorers import Linear, fit_logistic

COLUMNS = ["balance", "income", "student"]


def load() -> pd.DataFrame:
    # Importing ISLP would need its many dependencies; its data file needs none.
    try:
        file = metadata.distribution("ISLP").locate_file("ISLP/data/Default.csv")
    except metadata.PackageNotFoundError:
        raise SystemExit("The Default data needs ISLP: `pip install --no-deps ISLP`.") from None
    table = pd.read_csv(str(file))
    return table.assign(default=table["default"] == "Yes", student=table["student"] == "Yes")


def run(customers: pd.DataFrame) -> Fit[Linear]:
    x = customers[COLUMNS].astype(float)
    # Income's coefficient, 3.03345e-6, is so near 3.0335e-6 that float32 may round it either way.
    with jax.enable_x64(True):
        fit = fit_logistic(x, customers["default"], l2=0, standard_errors=True)
    return jax.device_get(fit)


def terms(model: Linear) -> np.ndarray:
    return np.append(model.intercept, model.coef)


def report(fit: Fit[Linear]) -> None:
    rows = zip(["intercept", *COLUMNS], terms(fit.model), terms(fit.standard_errors), strict=True)
    print("Credit card default: unpenalised, on raw columns\n")
    print_table(
        ["Term", "Coefficient", "Standard error", "z"],
        (
            [name, f"{coef:.4g}", f"{error:.4g}", f"{coef / error:.2f}"]
            for name, coef, error in rows
        ),
    )


@styled
def draw(customers: pd.DataFrame, fit: Fit[Linear]) -> Figure:
    figure = Figure(figsize=(10, 4))
    figure.suptitle("Students default more often, yet less often at the same balance")
    risk, balances = figure.subplots(1, 2, sharex=True)
    grid = np.linspace(0, customers["balance"].max(), 200)
    bins = np.linspace(0, grid[-1], 28)
    for student, name, colour in (False, "non-students", BLUE), (True, "students", ORANGE):
        group = customers[customers["student"] == student]
        typical = pd.DataFrame(
            {"balance": grid, "income": group["income"].mean(), "student": float(student)}
        )
        risk.plot(grid, fit.model.predict_proba(typical[COLUMNS]), color=colour, label=name)
        label = f"{name}: {group['default'].mean():.1%} default"
        shares = np.full(len(group), 1 / len(group))
        balances.hist(
            group["balance"], bins, weights=shares, histtype="step", color=colour, label=label
        )
    risk.set(title="Fitted risk, at each group's mean income", ylabel="Probability of default")
    balances.set(title="Students carry higher balances", ylabel="Share of the group")
    for axes in risk, balances:
        axes.set_xlabel("Balance ($)")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend()
    return figure


def main() -> None:
    customers = load()
    fit = run(customers)
    report(fit)
    save_figure(draw(customers, fit), RESULTS / "default_table.png")


if __name__ == "__main__":
    main()
