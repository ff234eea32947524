"""The tables of workloads: data, strengths, peers and targets."""

from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import expressions, peers
from benchmarks.workload import ANY, Workload, cvxreg


def _at(lam: float) -> tuple[float, float, int]:
    return lam, lam, 1


def _down_to(last: float) -> tuple[float, float, int]:
    return 1.0, last, 100


_SHAPES = {"tall": ((5_000, 100), _down_to(0.001)), "wide": ((300, 3_000), _down_to(0.01))}
_Expression = partial(Workload, ours=cvxreg(spelling=ANY))


def _path(name: str, penalty: str, size: str, target: float, **options: Any) -> Workload:
    """A least-squares path on uncentred columns, with the penalty as an expression."""
    options = {"peers": (peers.REFERENCE,), "uncentred": True} | options
    return _Expression(f"{name}-{size}", "squared", penalty, *_SHAPES[size], target, **options)


def _beside_lasso(workload: Workload) -> Workload:
    return workload.beside(
        "the lasso", loss="squared", penalty="l1", lams=_down_to(workload.lams[1] / workload.lams[0])
    )


def _spelled(penalty: str, spelling: str, size: str) -> Workload:
    # As cone programs, SLOPE and the nuclear norm are too large at these shapes.
    references = {"slope": (peers.SLOPE_REFERENCE,), "nuclear": ()}.get(penalty, (peers.REFERENCE,))
    options = {"ours": cvxreg("respelled", spelling=spelling), "n_outputs": 3 if penalty in ("rows", "nuclear") else 1}
    return _path(f"spelled-{penalty}-{spelling}", penalty, size, 1.3, peers=references, **options).beside(
        "the built-in"
    )


def _own_loss(loss: str, spelling: str, job: str) -> Workload:
    name, lams = f"loss-{loss}-{spelling}-{job}", _at(0.05) if job == "fit" else _down_to(0.01)
    options = {"ours": cvxreg(loss_spelling=spelling), "tau": 0.7, "uncentred": True}
    return Workload(name, loss, "l1", (10_000, 50), lams, 2, (peers.REFERENCE,), **options).beside("the built-in")


def _trend(order: int, n: int, lam: float, gaps: float = 0.0) -> Workload:
    name = f"trend{order}-{lam}" + "-gaps" * bool(gaps)
    return _Expression(name, "squared", f"trend{order}", (n,), _at(lam), 1, (peers.REFERENCE,), against=1.0, gaps=gaps)


_CUSTOM_GRID = (0.6, 0.006, 50)  # the custom penalty's fit is null from about 0.6 of the lasso's lam_max
_CVXPY = (peers.CLARABEL_FAER, peers.CLARABEL_QDLDL, peers.SCS, peers.ECOS)
_CVXPY_QDLDL = (peers.CLARABEL_QDLDL, peers.CLARABEL_FAER, peers.SCS, peers.ECOS)
_WIDE_LASSO = (peers.ADELIE, peers.GLMNET_NAIVE, peers.CELER, peers.SKLEARN_PATH)
_TALL_LASSO = (peers.SKLEARN_PATH, peers.ADELIE_COVARIANCE, peers.ADELIE, peers.GLMNET_COVARIANCE)
_SPARSE_LASSO = (peers.GLMNET_NAIVE, peers.CELER, peers.ADELIE)
_CV_LASSO = (peers.SKLEARN_CV, peers.CV_GLMNET)
_LOGISTIC = (peers.GLMNET, peers.GLMNET_BOUND, peers.ADELIE)
_COX = (peers.COXNET, peers.GLMNET)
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
_SEMIDEFINITE = (peers.SCS, peers.CLARABEL_FAER)
_CONSTRAINED = tuple(replace(peer, options=peer.options | {"constrained": True}) for peer in _SEMIDEFINITE)
_BUILT_IN = ("l1", "ridge", "elastic-net", "norm", "linf", "quadratic", "group", "sparse-group", "latent", "rows")
_BUILT_IN += ("nuclear", "slope", "tv", "fused")
_ENTRIES = {"asymmetric": 3, "berhu": 3, "dead-zone": 3, "power": 10}
_BLOCKS = ("l1-linf", "exclusive", "cooperative")
_TIES = {"fused": 15, "graph": 15, "overlap": 50}  # the targets on wide data
_TINY = {"shape": (100, 10), "lams": _at(0.1), "target": 3, "peers": _CVXPY_QDLDL, "tau": 0.7}

_EXPRESSIONS = [
    *(_spelled(name, each, size) for name in _BUILT_IN for size in _SHAPES for each in expressions.PENALTIES[name]),
    *(_beside_lasso(_path(f"entry-{name}", name, size, most)) for name, most in _ENTRIES.items() for size in _SHAPES),
    *(
        _path(f"block-{name}", name, size, 4).beside("the group lasso", penalty="group")
        for name in _BLOCKS
        for size in _SHAPES
    ),
    *(
        _own_loss(loss, spelling, job)
        for loss, spellings in expressions.LOSSES.items()
        for job in ("fit", "path")
        for spelling in spellings
    ),
    *(_Expression(f"tiny-{loss}", loss, "custom", **_TINY) for loss in _LOSSES),
    *(_Expression(f"tiny-{name}", "squared", name, **_TINY) for name in ("l1", "group", *_ENTRIES, *_BLOCKS, *_TIES)),
    *(
        Workload(f"tiny-own-{loss}", loss, "l1", **_TINY, ours=cvxreg(loss_spelling=next(iter(spellings))))
        for loss, spellings in expressions.LOSSES.items()
    ),
]
_TIED = [
    *(_beside_lasso(_path(name, name, "tall", 25)) for name in _TIES),
    *(_beside_lasso(_path(name, name, "wide", most)) for name, most in _TIES.items()),
    _beside_lasso(replace(_path("rising", "custom", "wide", 15), lams=(*_CUSTOM_GRID[:2], 100))),
    _path("slope", "slope", "wide", 2, peers=(peers.SORTEDL1,)),
    _beside_lasso(
        _Expression("sqrt-lasso", "sqrt", "l1", (150, 1_500), _down_to(0.01), 5, (peers.REFERENCE,), uncentred=True)
    ),
    *(_trend(2, 100_000, lam) for lam in (1, 50, 5_000, 500_000)),
    *(_trend(2, 100_000, lam, gaps=0.1) for lam in (50, 5_000)),
    *(_trend(3, 20_000, lam) for lam in (50, 5_000, 500_000)),
    _Expression("image", "squared", "image", (256**2,), _at(1), 1, peers.PROX_TV),
    _Expression("network", "squared", "network", (785,), _at(0.05), 1, _CVXPY_QDLDL),
    _Expression("low-rank-sparse", "squared", "low-rank-sparse", (200, 20), _at(0.1), 1, _SEMIDEFINITE, n_outputs=10),
    _Expression("trace-lasso", "squared", "trace", (200, 20), _at(0.2), 1, _SEMIDEFINITE),
    *(
        replace(
            _path(f"lambda-max-{name}", name, size, 3), lams=_at(0.1), ours=cvxreg("lambda_max", spelling=ANY)
        ).beside("one fit", ours=cvxreg(spelling=ANY))
        for name in _TIES
        for size in _SHAPES
    ),
    *(
        Workload(
            f"verify-{name}", "squared", name, shape, _at(0.1), 1 / 2, _CONSTRAINED, ours=cvxreg("verify"), n_outputs=k
        )
        for name, shape, k in (("nuclear", (200, 20), 20), ("slope", (200, 50), 1))
    ),
]
_CUSTOM = [
    _Expression("custom-squared", "squared", "custom", (20_000, 100), _at(0.05), 150, _CVXPY),
    _Expression("custom-logistic", "logistic", "custom", (10_000, 100), _at(0.05), 150, _CVXPY),
    _Expression("custom-wide", "squared", "custom", (300, 3_000), _at(0.25), 10, _CVXPY_QDLDL),
    _Expression("custom-check", "quantile", "norm", (50_000, 20), _at(0.1), 50, _CVXPY_QDLDL, tau=0.9),
    _Expression("custom-path", "squared", "custom", (5_000, 100), _CUSTOM_GRID, 50, _CVXPY),
    _Expression("custom-cv", "squared", "custom", (20_000, 100), _CUSTOM_GRID, 1, (peers.CVXPY_DEFAULTS,), n_folds=10),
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
    Workload("cox-path-tall", "cox", "l1", (1_500, 300), _down_to(0.001), 2, _COX, uncentred=True),
    Workload("cox-path-wide", "cox", "l1", (200, 10_000), _down_to(0.01), 2, _COX, uncentred=True),
    *(
        Workload(f"{loss}-path-{size}", loss, "l1", shape, _down_to(last), 2, (peers.GLUM,), uncentred=True)
        for loss in ("gamma", "tweedie")
        for size, shape, last in (("tall", (10_000, 100), 0.001), ("wide", (300, 1_000), 0.05))
    ),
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
            3,
            (),
            ours=cvxreg("constrained"),
        ).beside("the penalized fit")
        for model, penalty in (("lasso", "l1"), ("ridge", "ridge"))
        for size in ("tall", "wide")
    ),
    *(
        Workload(f"{model}-fit-{size}", loss, "l1", shape, _at(lam), 1, rivals)
        for model, loss, rivals in (("lasso", "squared", _ONE_LASSO), ("logistic", "logistic", _ONE_LOGISTIC))
        for size, (shape, lam) in _FIT_SIZES.items()
    ),
]
_BY_FORMULA = {"ours": cvxreg("by_formula"), "n_folds": 10}
_REAL = [
    *(
        Workload(f"{study}-cv", loss, "l1", shape, _down_to(0.001), 2, rivals, study=study, **_BY_FORMULA)
        for study, loss, shape, rivals in (
            ("hitters", "squared", (263, 19), (peers.CV_GLMNET,)),
            ("hitters-high", "logistic", (263, 19), (peers.CV_GLMNET_GLM,)),
            ("pima", "logistic", (200, 7), (peers.CV_GLMNET_GLM,)),
            ("insurance", "poisson", (64, 9), (peers.CV_GLMNET_GLM,)),
        )
    ),
    *(
        Workload(name, "multinomial", penalty, (57, 6_830), _down_to(0.01), 2, (rival,), study="nci60")
        for name, penalty, rival in (
            ("nci60-path", "l1", peers.GLMNET),
            ("nci60-grouped", "rows", peers.GLMNET_GROUPED),
        )
    ),
    Workload(
        "wagepan-median",
        "quantile",
        "none",
        (4_360, 554),
        _at(1),
        1,
        (peers.QUANTREG_SFN,),
        study="wagepan",
        density=0.006,
    ),
]

TABLES = {"expressions": _EXPRESSIONS, "tied": _TIED, "custom": _CUSTOM, "standard": _PATHS + _FITS, "real": _REAL}
WORKLOADS = {workload.name: workload for table in TABLES.values() for workload in table}
