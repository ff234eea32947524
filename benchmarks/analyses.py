"""Whole analyses of real data, as users write them, each timed beside the plain path or fit that it is made of."""

import argparse
import fnmatch
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from threadpoolctl import threadpool_limits

import cvxreg as cr
from benchmarks.datasets import STUDIES
from benchmarks.report import duration

REPEAT_SECONDS = 0.3
RESAMPLES, DATA_SETS = 100, 200
LOSSES = {
    "boston": cr.SquaredLoss,
    "college": cr.LogisticLoss,
    "glass": cr.MultinomialLoss,
    "visits": cr.PoissonLoss,
    "caravan": cr.LogisticLoss,
    "ames": cr.SquaredLoss,
    "diamonds": cr.SquaredLoss,
}


class Analysis(NamedTuple):
    """`work`, and the `count` times that it must at least do something like `unit`."""

    work: Callable[[], Any]
    unit: str
    count: int = 1


def on_study(name: str) -> dict[str, Analysis]:
    """The first two are the units. A single fit is at the middle of the path."""
    study = STUDIES[name]
    model = cr.Model(LOSSES[name](), cr.L1(), standardize=True)
    X, y, formula, data = study.X, study.y, study.formula, study.frame
    model = model.replace(lam=0.03 * model.lambda_max(X, y))
    columns, response = data[study.columns].select_dtypes("number"), data[study.response]
    estimator = cr.Classifier if model.loss.classifies else cr.Regressor

    def by_formula(function: Callable[..., Any], *first: Any, **options: Any) -> Callable[[], Any]:
        return partial(function, *first, formula, data=data, **options)

    analyses = {
        "path": Analysis(partial(model.path, X, y), "path"),
        "fit": Analysis(partial(model.fit, X, y), "fit"),
        "formula": Analysis(by_formula(model.path), "path"),
        "cv": Analysis(by_formula(cr.cross_validate, model), "path", 11),
        "loo": Analysis(by_formula(cr.leave_one_out, model), "path"),
        "criteria": Analysis(lambda: cr.information_criteria(model.path(X, y), X, y), "path"),
        "relax": Analysis(by_formula(cr.relax(model).path), "path", 2),
        "adaptive": Analysis(by_formula(cr.adaptive(model).path), "path"),
        "scad": Analysis(by_formula(cr.scad(model).path), "path", 2),
        "mcp": Analysis(by_formula(cr.mcp(model).path), "path", 2),
        "bootstrap": Analysis(by_formula(cr.bootstrap, model, n_resamples=RESAMPLES), "fit", RESAMPLES),
        "stability": Analysis(by_formula(cr.stability_selection, model, n_subsamples=RESAMPLES), "path", RESAMPLES),
        "debias": Analysis(by_formula(cr.debias, model, columns=[0]), "fit"),
        "estimator": Analysis(lambda: _search(estimator(model), columns, response, model.lam), "fit", 26),
    }
    if model.loss.binary:
        analyses["auc"] = Analysis(by_formula(cr.cross_validate, model, scoring="auc"), "path", 11)
    if isinstance(model.loss, cr.MultinomialLoss):
        del analyses["debias"]
    return analyses


def _search(estimator: Any, columns: Any, response: Any, lam: float) -> Any:
    from sklearn.model_selection import GridSearchCV, KFold

    grid = {"model__lam": lam * np.geomspace(4, 0.25, 5)}
    return GridSearchCV(estimator, grid, cv=KFold(5, shuffle=True, random_state=0), error_score="raise").fit(
        columns, response
    )


def simulation() -> dict[str, Analysis]:
    """A path on each of many small data sets, as a paper on a new penalty compares it with the lasso."""
    rng = np.random.default_rng(0)
    Xs = rng.standard_normal((DATA_SETS, 100, 40))
    sets = [(X, X[:, :5].sum(1) + rng.standard_normal(100)) for X in Xs]
    penalties = {
        "path": cr.L1(),
        "asymmetric": cr.CustomPenalty(lambda b: cp.sum(cp.pos(b) + 2 * cp.neg(b))),
        "berhu": cr.CustomPenalty(lambda b: cp.sum(cp.abs(b) + cp.square(cp.pos(cp.abs(b) - 0.5)))),
    }
    return {
        name: Analysis(partial(_paths, cr.Model(cr.SquaredLoss(), penalty), sets), "path")
        for name, penalty in penalties.items()
    }


def _paths(model: Any, sets: list[tuple[np.ndarray, np.ndarray]]) -> None:
    for X, y in sets:
        model.path(X, y)


def seconds(work: Callable[[], Any]) -> float:
    """The best of the runs that fit in `REPEAT_SECONDS`. The first may load kernels, so a short one is repeated."""
    times: list[float] = []
    while sum(times) < (REPEAT_SECONDS if len(times) > 1 else 6 * REPEAT_SECONDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def rows(patterns: list[str]) -> Iterator[str]:
    for group in (*LOSSES, "simulation"):
        if not any(fnmatch.fnmatch(group, pattern.partition("-")[0]) for pattern in patterns):
            continue
        analyses, units = simulation() if group == "simulation" else on_study(group), {}
        for name, (work, unit, count) in analyses.items():
            if any(fnmatch.fnmatch(f"{group}-{name}", pattern) for pattern in patterns):
                if unit not in units:
                    analyses[unit].work()  # loads the kernels
                    units[unit] = seconds(analyses[unit].work)
                try:
                    taken = units[unit] if name == unit else seconds(work)
                except cr.CvxregError as refusal:
                    yield f"| {group}-{name} | {type(refusal).__name__} | | |"
                    continue
                yield f"| {group}-{name} | {duration(taken)} | {count} × {unit} | {taken / units[unit] / count:.2f}× |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.analyses", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'boston-*' or '*-cv'")
    parser.add_argument("--threads", choices=["1", "all"], default="1", help="threads for BLAS and folds (%(default)s)")
    args = parser.parse_args()
    print("| Analysis | Time | Made of | Multiple of that |\n|---|---|---|---|")
    with threadpool_limits(1 if args.threads == "1" else None):
        for row in rows(args.patterns):
            print(row, flush=True)


if __name__ == "__main__":
    main()
