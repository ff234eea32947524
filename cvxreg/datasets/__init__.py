"""The data set of the worked example."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from cvxreg.results.table import Displayed, Table
from cvxreg.support.arrays import Array

__all__ = ["Example", "load_fiscal_revenue"]

FISCAL_REVENUE = """\
Yearly fiscal revenue against six economic indicators, 1952 to 1981, from a lecture note on ridge and lasso
regression. The note trains on the first 25 years and predicts the last 5. The indicators grow together and differ
in units, so the design is badly conditioned. Employment in 1981 (73280) is as printed there and looks mistyped:
the year before, it was 41896."""


@dataclass(frozen=True, eq=False, repr=False)
class Example(Displayed):
    """A data set with its customary split. It unpacks as `X, y`, and so do `train` and `test`."""

    X: Any
    y: Any
    years: Array
    feature_names: tuple[str, ...]
    target_name: str
    n_train: int
    description: str

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))

    @property
    def train(self) -> tuple[Any, Any]:
        """X and y of the first `n_train` rows."""
        return self.X[: self.n_train], self.y[: self.n_train]

    @property
    def test(self) -> tuple[Any, Any]:
        """X and y of the held-out rows."""
        return self.X[self.n_train :], self.y[self.n_train :]

    def summary(self) -> Table:
        """The sizes, the names and the description."""
        rows = f"{self.n_train} to train on, {len(self.y) - self.n_train} held out"
        facts = [("rows", rows), ("X", ", ".join(self.feature_names)), ("y", self.target_name)]
        return Table("Example data", facts, notes=[self.description])


def load_fiscal_revenue(*, as_frame: bool = False) -> Example:
    """Fiscal revenue against six indicators, 1952 to 1981: 25 years to train on, and 5 to predict.

    X and y are NumPy arrays, or with `as_frame` a pandas DataFrame and Series indexed by year. Employment in 1981 is
    kept as the source prints it, although it looks mistyped.
    """
    header, *lines = files(__name__).joinpath("fiscal_revenue.csv").read_text(encoding="utf-8").splitlines()
    index, *names, target = header.split(",")
    table = np.loadtxt(lines, delimiter=",")
    years, X, y = table[:, 0].astype(int), table[:, 1:-1], table[:, -1]
    if as_frame:
        import pandas as pd

        rows = pd.Index(years, name=index)
        X, y = pd.DataFrame(X, rows, names), pd.Series(y, rows, name=target)
    return Example(X, y, years, tuple(names), target, 25, FISCAL_REVENUE)
