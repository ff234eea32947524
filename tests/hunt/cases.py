"""Seeded problems whose coefficients are hard to get right, each with its terms for the reference."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

import cvxreg as cr
from tests.hunt import parts
from tests.hunt.exact import Exact
from tests.hunt.terms import joined

MOST_CONDITION = 1e10


@dataclass(frozen=True)
class Case:
    """A problem as the user gives it, and as terms over x: coefficients, any intercept, parts' own variables."""

    description: str
    model: cr.Model
    X: object
    y: np.ndarray
    data: dict
    form: str
    """How the model is asked: "fit", "path" or "budget"."""
    terms: list
    penalty: list
    """The terms of the penalty alone, without lambda."""
    sizes: np.ndarray
    start: np.ndarray
    scale: float
    level: float = 0.0
    """What a signal lies around. Its errors are measured against its distance from there."""

    @property
    def p(self):
        return len(self.y) if self.X is None else self.X.shape[1]

    def exact(self, jitter=None):
        return Exact(self.terms, self.sizes, self.scale, jitter)


def _design(rng, style, n, p, most):
    """Columns of size about 1. Unless they are exactly dependent, their condition number is at most about `most`."""
    X, small = rng.normal(size=(n, p)), most ** -rng.uniform(0.2, 1)
    if style == "spectrum":
        U, _, Vt = np.linalg.svd(X, full_matrices=False)
        X = U * np.geomspace(1, small, len(Vt)) @ Vt * np.sqrt(n * p / 2)
    elif style == "twins":
        X[:, 1] = X[:, 0] + small * X[:, 1]
    elif style == "powers":
        x = rng.uniform(0, 1, n) + rng.choice([0.0, 1.0, 3.0])
        X = (x[:, None] / x.max()) ** np.arange(1, p + 1)
        X /= X.std(0)
    elif style == "far":
        X += np.where(rng.random(p) < 0.5, min(1 / small, 1e8), 0.0)
    elif style == "correlated":
        for j in range(1, p):
            X[:, j] = 0.999 * X[:, j - 1] + 0.045 * X[:, j]
    elif style == "dependent":
        X = np.round(2 * X)
        X[:, -1] = X[:, 0] + rng.integers(2) * X[:, 1]
    return X


def _response(rng, loss, X):
    """It follows the first columns, and often also the direction in which X varies least."""
    centred = X - X.mean(0)
    signal = centred[:, :3] / centred[:, :3].std(0) @ [1.5, -1.0, 0.7]
    signal += rng.integers(2) * np.sqrt(len(X)) * np.linalg.svd(centred, full_matrices=False)[0][:, -1]
    if loss in parts.OF_A_CLASS:
        return np.r_[0.0, 1.0, (signal + 2 * rng.logistic(size=len(X)) > 0)[2:]]
    if loss == "poisson":
        return 1.0 + rng.poisson(np.exp(0.5 + 0.3 * signal.clip(-5, 5)))
    return signal + rng.choice([1.0, 1.0, 1e-3]) * rng.normal(size=len(X))


def _penalty(rng, p, unit, firsts, others):
    """One or two penalties, scaled so that their values do not depend on the unit."""
    drawn = [parts.draw_penalty(rng, p, unit, names) for names in [firsts, others][: 1 + (rng.random() < 0.3)]]
    factors = [share / unit**each.degree for share, each in zip((1.0, 0.3), drawn, strict=False)]
    penalty = sum(factor * each.part for factor, each in zip(factors, drawn, strict=True))
    terms = [[term.times(factor) for term in each.terms] for factor, each in zip(factors, drawn, strict=True)]
    return " + ".join(each.name for each in drawn), penalty, terms


def _on_x(terms, stretch, intercept):
    """Terms on `stretch` times the coefficients, as terms on x."""
    p = len(stretch)
    return [replace(t, A=np.hstack([t.A[:, :p] * stretch, np.zeros((len(t.A), intercept)), t.A[:, p:]])) for t in terms]


def _assembled(loss, limits, penalties, lam, shared):
    """All the terms, those of the penalty alone, and the number of variables that the parts made."""
    terms = joined([loss + limits, *penalties], shared)
    fixed, penalty = terms[: len(loss + limits)], terms[len(loss + limits) :]
    return fixed + [each.times(lam) for each in penalty], penalty, terms[0].A.shape[1] - shared


def _form(rng, name, limits):
    """A budget is drawn only where 0 spends nothing and is allowed, so that the budget leaves room."""
    form = rng.choice(["fit", "path", "budget"], p=[0.65, 0.15, 0.2]) if name != "no penalty" else "fit"
    return "fit" if form == "budget" and (limits or "shifted" in name) else str(form)


def draw_regression(rng, benign):
    wide = rng.random() < 0.25
    loss_name = str(rng.choice([*parts.OF_A_QUANTITY, *parts.OF_A_CLASS, "poisson"]))
    has_unit = loss_name in parts.OF_A_QUANTITY
    n, p = [(8, 12), (12, 20)][rng.integers(2)] if wide else [(20, 4), (30, 6), (40, 8)][rng.integers(3)]
    if loss_name == "squared" and not wide and rng.random() < 0.1:
        n = 1500
    styles = ["plain", "spectrum", "spectrum", "twins", "correlated", "far", "dependent", "plain" if wide else "powers"]
    style = "plain" if benign else str(rng.choice(styles))
    X = _design(rng, style, n, p, MOST_CONDITION)
    y = _response(rng, loss_name, X)
    if loss_name in parts.OF_A_CLASS and not wide:  # rows with both labels, so that no direction separates the classes
        X, y = np.vstack([X, X[: p + 1]]), np.r_[y, 1 - y[: p + 1]]
    n, condition = len(y), np.linalg.cond(X)
    intercept, standardize = int(rng.random() < 0.85), bool(rng.random() < 0.15)
    units = "clean" if benign else rng.choice(["clean", "global", "mixed"], p=[0.45, 0.4, 0.15])
    x_unit, y_unit = 10.0 ** rng.integers(-8, 9, 2) if units != "clean" else (1.0, 1.0)
    mixed, y_unit = (
        10.0 ** (rng.integers(-4, 5, p) * rng.integers(1, 3)) if units == "mixed" else np.ones(p),
        y_unit if has_unit else 1.0,
    )
    level = 10.0 ** rng.integers(3, 9) if has_unit and intercept and not benign and rng.random() < 0.2 else 0.0
    X, y, sizes = X * x_unit * mixed, (y + level) * y_unit, y_unit / (x_unit * mixed)
    data = {}
    if rng.random() < 0.2:
        data["sample_weight"] = rng.integers(1, 4, n) * rng.choice([1.0, 0.37])
    if rng.random() < 0.1:
        data["offset"] = 0.3 * y_unit * rng.normal(size=n)
    weights, A = data.get("sample_weight", np.ones(n)), np.c_[X, np.ones((n, intercept))]
    loss = parts.draw_loss(rng, loss_name, A, y, data.get("offset", np.zeros(n)), weights, y_unit)

    scale, seen = y_unit**loss.degree, y_unit if standardize else y_unit / x_unit
    lightest = -2 if benign else -12 if has_unit or not wide else -5
    lam = scale * 10.0 ** (rng.uniform(-3, 0) if rng.random() < 0.4 and not benign else rng.uniform(lightest, -0.5))
    name, penalty, penalties = "no penalty", None, []
    if wide or rng.random() < 0.88:
        firsts = parts.COERCIVE + parts.OTHERS * (has_unit or not wide)
        name, penalty, penalties = _penalty(rng, p, seen, firsts, parts.COERCIVE + parts.OTHERS)
    centred = X - X[0] - np.average(X - X[0], 0, weights)
    stretch = np.sqrt(np.average(centred**2, 0, weights)) if standardize else np.ones(p)
    limits = [parts.draw_constraint(rng, sizes) for _ in range(rng.random() < 0.2)]
    options = {"intercept": bool(intercept), "standardize": standardize, "constraints": [c.part for c in limits]}
    limit_terms = [term for each in limits for term in _on_x(each.terms, np.ones(p), intercept)]
    penalties = [_on_x(each, stretch, intercept) for each in penalties]
    terms, penalty_terms, own = _assembled(loss.terms, limit_terms, penalties, lam, p + intercept)

    form, sparse = _form(rng, name, limits), rng.random() < 0.08
    flags = {"no intercept": not intercept, "standardize": standardize, f"level {level:g}": level, "sparse": sparse}
    words = [form, loss.name, name, f"lam {lam / scale:.0e}", f"{n} x {p} {style} (condition {condition:.0e})"]
    words += [f"{units} units", *(c.name for c in limits), *data, *(word for word, holds in flags.items() if holds)]
    model, X = cr.Model(loss.part, penalty, lam=lam, **options), sp.csr_array(X) if sparse else X
    sizes, start = np.r_[sizes, [y_unit] * intercept, [seen] * own], np.zeros(p + intercept + own)
    start[p : p + intercept] = level * y_unit
    return Case(", ".join(words), model, X, y, data, form, terms, penalty_terms, sizes, start, scale)


def draw_signal(rng, benign):
    n = int(rng.choice([15, 30, 60]))
    unit = 1.0 if benign or rng.random() < 0.6 else 10.0 ** rng.integers(-8, 9)
    level = 0.0 if benign or rng.random() < 0.25 else 10.0 ** rng.uniform(2, 9)
    x = np.linspace(0, 1, n)
    y = unit * (level + np.sin(8 * x) + 3 * abs(x - 0.4) + (x > 0.7) + 0.3 * rng.normal(size=n))
    loss_name = rng.choice(["squared"] * 4 + ["huber", "quantile"])
    loss = parts.draw_loss(rng, loss_name, np.eye(n), y, np.zeros(n), np.ones(n), unit)
    name, penalty, penalties = _penalty(rng, n, unit, parts.FOR_SIGNALS, parts.FOR_SIGNALS)
    scale, strength = unit**loss.degree, 10.0 ** rng.uniform(-2, 2.5)
    lam, (summed, form) = (
        scale * strength / n,
        (loss_name == "squared" and "custom" not in loss.name, _form(rng, name, [])),
    )
    if summed:  # as `denoise` has it
        loss = replace(loss, part=cr.SquaredLoss(reduction="sum"), terms=[each.times(n) for each in loss.terms])
        lam, scale = lam * n, scale * n
    terms, penalty_terms, _ = _assembled(loss.terms, [], penalties, lam, n)
    words = f"{form}, {loss.name}, {name}, lam {strength:.0e}, signal of {n} at level {level:.0e}, unit {unit:g}"
    model, sizes = cr.Model(loss.part, penalty, lam=lam, intercept=False), np.full(n, unit)
    return Case(words, model, None, y, {}, form, terms, penalty_terms, sizes, level * sizes, scale, level * unit)


def draw(seed, benign=False):
    """The seed's case. A `benign` one is well scaled and conditioned, so that any solver can check the reference."""
    rng = np.random.default_rng([seed, 1])
    return (draw_signal if rng.random() < 0.12 else draw_regression)(rng, benign)
