"""The workloads: data, strengths, peers and targets."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from benchmarks import data, peers
from benchmarks.objective import lam_max
from benchmarks.problem import Problem
from benchmarks.processes import Solver

CVXREG = Solver("cvxreg", "ours.solve")
CVXREG_CONSTRAINED = Solver("cvxreg", "ours.constrained")


@dataclass(frozen=True)
class Workload:
    """A problem to time. ``target`` is the least ratio of the fastest accurate peer's time to cvxreg's."""

    name: str
    loss: str
    penalty: str
    shape: tuple[int, ...]  # (n, p), or (n,) for a signal
    lams: tuple[float, float, int]  # a geometric grid (first, last, count), in units of `lam_max` where there is an X
    target: float
    peers: tuple[Solver, ...]  # the likely fastest first: it sets the others' time limit
    _: KW_ONLY
    tau: float = 0.5
    density: float = 1.0
    n_folds: int = 0
    ours: Solver = CVXREG

    def build(self, inputs: data.Inputs) -> Problem:
        rng = np.random.default_rng(inputs.seed)
        n, *columns = map(inputs.scaled, self.shape)
        lams = np.geomspace(*self.lams)
        if not columns:
            return Problem(None, data.steps(rng, n), self.loss, self.penalty, lams)
        X = data.design(rng, n, columns[0], self.density, inputs)
        problem = Problem(X, data.response(rng, X, self.loss), self.loss, self.penalty, lams, self.tau, self.n_folds)
        return replace(problem, lams=lams * lam_max(problem))

    def describe(self, inputs: data.Inputs) -> str:
        first, last, count = self.lams
        unit = " λmax" if len(self.shape) == 2 else ""
        parts = [
            self.loss + (f" at {self.tau:g}" if self.loss in ("quantile", "expectile") else ""),
            f"penalty {self.penalty}",
            " × ".join(f"{inputs.scaled(size):,}" for size in self.shape),
            f"density {self.density:.1%}" if self.density < 1 else "",
            f"{self.n_folds} folds" if self.n_folds else "",
        ]
        if self.penalty != "none":
            parts.append(f"λ = {first:g}{unit}" if count == 1 else f"{count} λ from {first:g} to {last:g}{unit}")
        return ", ".join(filter(None, parts))


def _at(lam: float) -> tuple[float, float, int]:
    return lam, lam, 1


def _down_to(last: float) -> tuple[float, float, int]:
    return 1.0, last, 100


_CUSTOM_GRID = (0.6, 0.006, 50)  # the custom penalty's fit is null from about 0.6 of the lasso's lam_max
_CVXPY = (peers.CLARABEL_FAER, peers.CLARABEL_QDLDL, peers.SCS, peers.ECOS)
_CVXPY_QDLDL = (peers.CLARABEL_QDLDL, peers.CLARABEL_FAER, peers.SCS, peers.ECOS)
_WIDE_LASSO = (peers.ADELIE, peers.GLMNET_NAIVE, peers.CELER, peers.SKLEARN_PATH)
_TALL_LASSO = (peers.SKLEARN_PATH, peers.ADELIE_COVARIANCE, peers.ADELIE, peers.GLMNET_COVARIANCE)
_SPARSE_LASSO = (peers.GLMNET_NAIVE, peers.CELER, peers.ADELIE)
_CV_LASSO = (peers.SKLEARN_CV, peers.CV_GLMNET)
_LOGISTIC = (peers.GLMNET, peers.GLMNET_BOUND, peers.ADELIE)
_TALL_GROUP = (peers.ADELIE_COVARIANCE, peers.ADELIE)
_CONDAT = (peers.CONDAT_2013, peers.CONDAT_2017)
_TALL_QUANTILE = (peers.QUANTREG_PFN, peers.QUANTREG_PFNB, peers.QUANTREG_FN, peers.STATSMODELS)
_QUANTILE = (*_TALL_QUANTILE, peers.QUANTREG_BR, peers.SKLEARN_INTERIOR)
_L1_QUANTILE = (peers.QUANTREG_LASSO, peers.SKLEARN_INTERIOR, peers.SKLEARN_SIMPLEX)
_ONE_LASSO = (peers.SKLEARN_LASSO, peers.SKLEARN_LASSO_GRAM)
_ONE_LOGISTIC = (peers.LIBLINEAR, peers.SAGA)
_LOSSES = ("squared", "logistic", "multinomial", "quantile", "poisson", "huber", "expectile", "hinge", "sqrt")
_FIT_SIZES = {
    "tiny": ((100, 10), 0.1),
    "small": ((1_000, 100), 0.05),
    "tall": ((20_000, 500), 0.05),
    "wide": ((500, 5_000), 0.2),
}

_CUSTOM = [
    Workload("custom-squared", "squared", "custom", (20_000, 100), _at(0.05), 150, _CVXPY),
    Workload("custom-logistic", "logistic", "custom", (10_000, 100), _at(0.05), 150, _CVXPY),
    Workload("custom-wide", "squared", "custom", (300, 3_000), _at(0.25), 10, _CVXPY_QDLDL),
    Workload("custom-check", "quantile", "norm", (50_000, 20), _at(0.1), 50, _CVXPY_QDLDL, tau=0.9),
    Workload("custom-path", "squared", "custom", (5_000, 100), _CUSTOM_GRID, 50, _CVXPY),
    Workload("custom-cv", "squared", "custom", (20_000, 100), _CUSTOM_GRID, 1, (peers.CVXPY_DEFAULTS,), n_folds=10),
    *(Workload(f"tiny-{loss}", loss, "custom", (100, 10), _at(0.1), 1 / 2, _CVXPY_QDLDL, tau=0.7) for loss in _LOSSES),
]
_PATHS = [
    Workload("lasso-path-wide", "squared", "l1", (500, 20_000), _down_to(0.01), 3, _WIDE_LASSO),
    Workload("lasso-path-tall", "squared", "l1", (20_000, 500), _down_to(0.001), 1.3, _TALL_LASSO),
    Workload("lasso-path-small", "squared", "l1", (400, 20), _down_to(0.001), 2, _TALL_LASSO),
    Workload("lasso-path-sparse", "squared", "l1", (20_000, 50_000), _down_to(0.05), 2, _SPARSE_LASSO, density=0.001),
    Workload("lasso-cv", "squared", "l1", (20_000, 500), _down_to(0.001), 5, _CV_LASSO, n_folds=10),
    Workload("logistic-path-tall", "logistic", "l1", (10_000, 200), _down_to(0.01), 2, _LOGISTIC),
    Workload("logistic-path-wide", "logistic", "l1", (300, 10_000), _down_to(0.01), 2, _LOGISTIC),
    Workload("multinomial-path", "multinomial", "l1", (3_000, 200), _down_to(0.01), 2, (peers.GLMNET,)),
    Workload("group-path-tall", "squared", "group", (20_000, 500), _down_to(0.001), 2, _TALL_GROUP),
    Workload("group-path-wide", "squared", "group", (500, 20_000), _down_to(0.01), 2, (peers.ADELIE,)),
    Workload("sparse-group-path", "squared", "sparse-group", (500, 2_000), _down_to(0.05), 2, (peers.SKGLM,)),
    Workload("latent-group-path", "squared", "latent", (500, 2_000), _down_to(0.05), 2, (peers.ADELIE,)),
]
_FITS = [
    Workload("fused-signal", "squared", "tv", (1_000_000,), _at(10), 1, _CONDAT),
    Workload("quantile-tall", "quantile", "none", (200_000, 20), _at(1), 3, _TALL_QUANTILE),
    Workload("quantile-small", "quantile", "none", (5_000, 20), _at(1), 2, _QUANTILE),
    Workload("quantile-l1-tall", "quantile", "l1", (2_000, 200), _at(0.1), 2, _L1_QUANTILE),
    Workload("quantile-l1-wide", "quantile", "l1", (200, 2_000), _at(0.5), 10, _L1_QUANTILE[::-1]),
    *(
        Workload(
            f"constrained-{model}-{size}",
            "squared",
            penalty,
            _FIT_SIZES[size][0],
            _at(_FIT_SIZES[size][1]),
            1 / 3,
            (peers.PENALIZED,),
            ours=CVXREG_CONSTRAINED,
        )
        for model, penalty in (("lasso", "l1"), ("ridge", "ridge"))
        for size in ("tall", "wide")
    ),
    *(
        Workload(f"{model}-fit-{size}", loss, "l1", shape, _at(lam), 1, rivals)
        for model, loss, rivals in (("lasso", "squared", _ONE_LASSO), ("logistic", "logistic", _ONE_LOGISTIC))
        for size, (shape, lam) in _FIT_SIZES.items()
    ),
]

WORKLOADS = {workload.name: workload for workload in (*_CUSTOM, *_PATHS, *_FITS)}
