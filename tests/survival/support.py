"""Survival data of every layout, and the partial likelihood written out from its definition."""

import cvxpy as cp
import numpy as np

LAYOUTS = [
    {},
    {"tied": True},
    {"tied": True, "strata": 3},
    {"delayed": True},
    {"tied": True, "delayed": True, "strata": 2},
]


def survival_data(n=80, p=4, *, tied=False, delayed=False, strata=1, seed=0):
    """X, y and each row's stratum. No row starts at an event's time."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1)) + 2
    site = rng.integers(strata, size=n)
    hazard = np.exp((X[:, :3] - 2) @ [0.8, -0.6, 0.3][:p] + 0.5 * site)
    death, censoring = rng.exponential(1 / hazard), rng.exponential(2.0, n)
    stop = np.minimum(death, censoring)
    stop = np.ceil(5 * stop) / 5 if tied else stop
    start = [stop * rng.uniform(-0.5, 0.9, n).clip(0)] if delayed else []
    return X, np.column_stack([*start, stop, death <= censoring]), site


def by_definition(eta, y, site, weight=None, ties="efron"):
    """The mean negative log partial likelihood as a CVXPY expression, one risk set at a time."""
    weight = np.ones(len(y)) if weight is None else weight
    start, stop, event = y.T if y.shape[1] == 3 else (np.full(len(y), -np.inf), *y.T)
    total = -(weight * event) @ eta
    for stratum, time in set(zip(site[event == 1], stop[event == 1], strict=True)):
        risk = np.flatnonzero((site == stratum) & (start < time) & (time <= stop))
        died = (stop[risk] == time) & (event[risk] == 1)
        for k in range(died.sum()):
            share = 1 - died * k / died.sum() * (ties == "efron")
            total += weight[risk][died].mean() * cp.log_sum_exp(eta[risk] + np.log(weight[risk] * share))
    return total / weight.sum()
