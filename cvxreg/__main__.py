"""`python -m cvxreg`: a short tour on the fiscal revenue data."""

import argparse

import cvxpy as cp
import numpy as np

import cvxreg as cr
from cvxreg.datasets import Example, load_fiscal_revenue
from cvxreg.results.table import Table


def coefficients(title: str, fits: dict[str, cr.Fit], data: Example) -> Table:
    """The fits side by side, to the four decimals that MATLAB prints. An exact zero shows as 0."""
    columns = np.array([[fit.intercept, *fit.coef] for fit in fits.values()]).T
    names = ["(intercept)", *data.feature_names]
    rows = [[name, *(f"{b:.4f}" if b else "0" for b in row)] for name, row in zip(names, columns, strict=True)]
    return Table(title, header=["", *fits], rows=rows)


def predictions(fits: dict[str, cr.Fit], data: Example) -> Table:
    """Each fit's forecast of the held-out years."""
    X, y = data.test
    predicted = np.array([fit.predict(X) for fit in fits.values()]).T
    years = zip(data.years[data.n_train :], y, predicted, strict=True)
    rows = [[year, f"{actual:.0f}", *(f"{value:.1f}" for value in row)] for year, actual, row in years]
    rows.append(["RMS error", "", *(f"{error:.1f}" for error in np.sqrt(((predicted.T - y) ** 2).mean(1)))])
    return Table("Held-out predictions", header=["year", "actual", *fits], rows=rows)


def main() -> None:
    """Print the tour."""
    parser = argparse.ArgumentParser("python -m cvxreg", description="Print a short tour of cvxreg.")
    parser.add_argument("--version", action="version", version=f"cvxreg {cr.__version__}")
    parser.parse_args()

    data = load_fiscal_revenue()
    X, y = data.train
    print(data, end="\n\n", flush=True)

    lasso = cr.lasso(1.0, standardize=True)
    ridges = {f"ridge k={k:g}": cr.ridge(k / (2 * (len(y) - 1)), standardize=True) for k in (0.001, 1)}
    fits = {name: model.fit(X, y) for name, model in {"OLS": cr.ols(), **ridges, "lasso lam=1": lasso}.items()}
    print(coefficients("Coefficients (k is the parameter of MATLAB's ridge)", fits, data), end="\n\n")
    print(predictions(fits, data), end="\n\n")
    print(cr.verify_equivalence(lasso, X, y), end="\n\n", flush=True)

    negative = cr.CustomPenalty(lambda b: cp.sum(cp.neg(b)))
    custom = cr.Model(cr.SquaredLoss(), cr.L1() + 5 * negative, lam=1.0, standardize=True)
    fits = {"lasso": fits["lasso lam=1"], "custom": custom.fit(X, y)}
    title = (
        "A penalty of your own is one CVXPY expression. This one makes negative slopes dearer:\n\n"
        "  negative = cr.CustomPenalty(lambda b: cp.sum(cp.neg(b)))\n"
        "  cr.Model(cr.SquaredLoss(), cr.L1() + 5 * negative, lam=1.0, standardize=True).fit(X, y)"
    )
    print(coefficients(title, fits, data), end="\n\n")
    print(predictions(fits, data))


if __name__ == "__main__":
    main()
