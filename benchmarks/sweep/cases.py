"""The grid that the sweep samples, and the large cases that it always runs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import cvxreg as cr
from benchmarks import data
from benchmarks.expressions import custom
from benchmarks.solvers.ours import LOSSES

POINTS, FOLDS = 10, 3
SHAPES = {  # rows, columns, density, correlation
    "tiny": (70, 8, 1.0, 0.6),
    "tall": (27_000, 40, 1.0, 0.3),
    "correlated": (9_000, 120, 1.0, 0.97),
    "wide": (220, 4_600, 1.0, 0.8),
    "sparse": (6_000, 900, 0.01, 0.0),
}


def chain(p: int) -> list[list[int]]:
    """Groups of six, each sharing two columns with the next."""
    return [list(range(start, min(start + 6, p))) for start in range(0, p - 2, 4)]


PENALTIES: dict[str, Callable[[int], Any]] = {
    "l1": lambda p: cr.L1(),
    "l2": lambda p: cr.L2(),
    "ridge": lambda p: cr.L2Squared(),
    "elastic-net": lambda p: cr.L1() + cr.L2Squared(),
    "linf": lambda p: cr.LInf(),
    "group": lambda p: cr.GroupL2(np.arange(p) // 4),
    "overlap": lambda p: cr.GroupL2(chain(p)),
    "latent": lambda p: cr.LatentGroupL2(chain(p)),
    "rows": lambda p: cr.RowL2(),
    "tv": lambda p: cr.TotalVariation(),
    "fused": lambda p: cr.L1() + cr.TotalVariation(),
    "trend": lambda p: cr.TotalVariation(order=2),
    "sorted": lambda p: cr.SortedL1(),
    "nuclear": lambda p: cr.Nuclear(),
    "quadratic": lambda p: cr.Quadratic(cr.TotalVariation().differences(p).T @ cr.TotalVariation().differences(p)),
    "custom": lambda p: cr.CustomPenalty(custom),
}
INTERFACES = ("fit", "fit", "fit", "path", "cross_validate", "verify_equivalence", "predict", "formula", "estimator")


@dataclass(frozen=True)
class Job:
    """A call to time, and the plain CVXPY problem of which it replaces `solves` solves."""

    call: Callable[[], Any]
    model: Any
    X: Any
    y: Any
    solves: int = 1


@dataclass(frozen=True)
class Case:
    """One cell of the grid."""

    loss: str
    penalty: str
    form: str
    interface: str
    shape: str

    def __str__(self) -> str:
        return "/".join(vars(self).values())

    def prepare(self) -> Job:
        """Make the data, and pick a strength at which the penalty matters: a fifth of a typical gradient's worth."""
        rng = np.random.default_rng(7)
        n, p, density, correlation = SHAPES[self.shape]
        X = data.design(rng, n, p, density, data.Inputs(correlation=correlation, uncentred=density == 1, order="C"))
        y = data.response(rng, X, self.loss)
        loss, penalty = LOSSES[self.loss](0.7), PENALTIES[self.penalty](p)
        lam = 0.2 * cr.lasso(loss=loss).lambda_max(X, y) * {"l2": 3, "linf": 10, "sorted": 0.4}.get(self.penalty, 1)
        model = cr.Model(loss, penalty, lam=lam)
        grid: dict[str, Any] = {"lams": lam * np.geomspace(4, 1, POINTS)}
        if self.form == "budget":
            t = model.fit(X, y).penalty_value
            model, grid = model.as_constrained(t), {"ts": t * np.linspace(0.3, 1, POINTS)}
        return self._job(model, X, y, grid)

    def _job(self, model: Any, X: Any, y: Any, grid: dict[str, Any]) -> Job:
        match self.interface:
            case "path":
                return Job(lambda: model.path(X, y, **grid), model, X, y, POINTS)
            case "cross_validate":
                return Job(lambda: cr.cross_validate(model, X, y, cv=FOLDS, **grid), model, X, y, POINTS * FOLDS)
            case "verify_equivalence":
                return Job(lambda: cr.verify_equivalence(model, X, y), model, X, y, 2)
            case "predict":
                return Job(lambda: model.fit(X, y).predict(X), model, X, y)
            case "formula" if self.shape not in ("sparse", "wide"):
                frame = pd.DataFrame(X).add_prefix("x")
                formula, frame = "y ~ " + " + ".join(frame), frame.assign(y=y)
                return Job(lambda: model.fit(formula, data=frame), model, X, y)
            case "estimator":
                estimator = (cr.Classifier if model.loss.classifies else cr.Regressor)(model)
                return Job(lambda: estimator.fit(X, y), model, X, y)
        return Job(lambda: model.fit(X, y), model, X, y)


@dataclass(frozen=True)
class Large:
    """A large case of its own."""

    name: str
    shape = "large"

    def __str__(self) -> str:
        return self.name

    def prepare(self) -> Job:
        """Make the data and the model."""
        rng, X = np.random.default_rng(7), None
        if self.name == "trend-100000":
            y = data.trend(rng, 100_000)
            model = cr.signal_model(cr.TotalVariation(order=2), 1000.0)
        elif self.name == "image-256":
            y, edges = data.image(rng, 256**2)
            model = cr.signal_model(cr.TotalVariation(edges=edges), 1.0)
        else:
            X = data.design(rng, 300, 20_002, 1.0, data.Inputs())
            y = data.response(rng, X, "squared")
            kind = cr.LatentGroupL2 if self.name == "latent-5000" else cr.GroupL2
            model = cr.Model(cr.SquaredLoss(), kind(chain(20_002)), lam=0.25 if kind is cr.LatentGroupL2 else 0.17)
        return Job(lambda: model.fit(X, y), model, X, y)


LARGE = [Large(name) for name in ("trend-100000", "image-256", "latent-5000", "overlap-5000")]


def sample(count: int, seed: int) -> list[Case]:
    """Cells that cycle through every pair of loss and penalty, with the rest drawn at random."""
    rng = np.random.default_rng(seed)
    pairs = list(itertools.product(LOSSES, PENALTIES))
    order = np.concatenate([rng.permutation(len(pairs)) for _ in range(count // len(pairs) + 1)])[:count]
    others = (("penalty", "budget"), INTERFACES, list(SHAPES))
    return [Case(*pairs[place], *(str(rng.choice(each)) for each in others)) for place in order]
