"""Bad input gets an `InputError` before any solve, naming the argument and the place."""

import signal
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg.data.dataset import prepare
from tests.support import LOSSES, log_cosh_derivatives, make_data, unread_log_cosh

X, Y = make_data()
NAMES = list("abcdef")
FRAME = pd.DataFrame(X, columns=NAMES)
LASSO, ONES = cr.lasso(0.1), np.ones(60)
LOGISTIC, POISSON = (cr.lasso(0.1, loss=loss) for loss in (cr.LogisticLoss(), cr.PoissonLoss()))
each_entry = pytest.mark.parametrize("entry", ["fit", "path", "to_cvxpy", "lambda_max"])


def spoiled(values, place, value):
    values = values.astype(float if isinstance(value, float | int) else object)
    values[place] = value
    return values


def penalized(penalty, **options):
    return cr.Model(cr.SquaredLoss(), penalty, **options)


@each_entry
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
@pytest.mark.parametrize(
    ("hold", "column"),
    [
        (np.asarray, "column 4"),
        (sp.csr_array, "column 4"),
        (lambda a: pd.DataFrame(a, columns=NAMES), "column 'e'"),
        (lambda a: pd.DataFrame(a, columns=NAMES, dtype="Float64"), "column 'e'"),
        (lambda a: pl.DataFrame(a, NAMES).fill_nan(None), "column 'e'"),
    ],
)
def test_a_bad_value_in_x_is_located(entry, value, word, hold, column):
    with pytest.raises(cr.InputError, match=f"X holds .*{word}.* {column}, first at row 7"):
        getattr(LASSO, entry)(hold(spoiled(X, ([9, 7], [0, 4]), value)), Y)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=list(LOSSES))
@pytest.mark.parametrize("argument", ["X", "y", "sample_weight", "offset"])
def test_a_missing_value_is_found_under_every_loss(loss, argument):
    given = dict(zip(("X", "y"), make_data(loss), strict=True)) | {"sample_weight": ONES, "offset": ONES}
    with pytest.raises(cr.InputError, match=f"{argument} holds a missing value.*row 3"):
        cr.lasso(0.1, loss=loss).fit(**given | {argument: spoiled(given[argument], 3, np.nan)})


DATA = {
    "text column": (LASSO, FRAME.assign(c="north"), Y, {}, "'c'.*formula"),
    "object text column": (LASSO, FRAME.assign(c="north").astype(object), Y, {}, "'c'"),
    "category column": (LASSO, FRAME.assign(c=pd.Categorical([1, 2] * 30)), Y, {}, "'c'.*formula"),
    "date column": (LASSO, FRAME.assign(c=pd.date_range("2020", periods=60)), Y, {}, "'c'.*Date"),
    "polars text": (LASSO, pl.DataFrame({"a": Y, "c": ["north"] * 60}), Y, {}, "'c'"),
    "text in a list": (LASSO, spoiled(X, (2, 3), "n/a").tolist(), Y, {}, "'n/a' at row 2, column 3"),
    "None in a list": (LASSO, spoiled(X, (2, 3), None).tolist(), Y, {}, "column 3, first at row 2"),
    "dates in an array": (LASSO, np.arange(60).astype("datetime64[D]"), Y, {}, "dates"),
    "text y": (LASSO, X, ["a", "b"] * 30, {}, "y holds text"),
    "complex": (LASSO, X + 1j, Y, {}, "complex"),
    "masked": (LASSO, np.ma.masked_greater(X, 2), Y, {}, "masked"),
    "ragged": (LASSO, [[1, 2], [3]], [1, 2], {}, "ragged"),
    "three dimensions": (LASSO, X.reshape(60, 2, 3), Y, {}, r"X has shape \(60, 2, 3\)"),
    "a dict": (LASSO, {"a": Y}, Y, {}, "X is a dict"),
    "a lazy frame": (LASSO, pl.DataFrame(X).lazy(), Y, {}, "collect"),
    "twice-named column": (LASSO, FRAME.rename(columns={"b": "a"}), Y, {}, "two columns named 'a'"),
    "no y": (LASSO, X, None, {}, "y is missing"),
    "y as a name": (LASSO, FRAME, "a", {}, "y is the text 'a'.*formula"),
    "weights as a name": (LASSO, FRAME, Y, {"sample_weight": "a"}, "sample_weight is the text 'a'.*formula"),
    "short y": (LASSO, X, Y[:-1], {}, r"y has shape \(59,\).*60 rows"),
    "short weights": (LASSO, X, Y, {"sample_weight": ONES[:5]}, "sample_weight has shape"),
    "short offset": (LASSO, X, Y, {"offset": ONES[:5]}, "offset has shape"),
    "wide offset": (LASSO, X, Y, {"offset": X}, "offset has shape"),
    "no rows": (LASSO, X[:0], Y[:0], {}, "no rows"),
    "empty frame": (LASSO, FRAME[:0], Y[:0], {}, "no rows"),
    "frame without columns": (LASSO, FRAME[[]], Y, {}, "no columns"),
    "no columns": (LASSO, X[:, :0], Y, {}, "no columns"),
    "negative weight": (LASSO, X, Y, {"sample_weight": spoiled(ONES, 8, -1)}, "sample_weight is negative at row 8"),
    "vanishing weights": (LASSO, X, Y, {"sample_weight": 1e-300 * ONES}, "largest sample_weight"),
    "empty slice": (penalized(cr.L1().on(slice(9, 12))), X, Y, {}, "names no column"),
    "slice of names": (penalized(cr.L1().on(slice("a", "c"))), FRAME, Y, {}, "slice takes positions"),
    "zero weights": (LASSO, X, Y, {"sample_weight": 0 * ONES}, "sample_weight is zero"),
    "NaN under weight 0": (LASSO, spoiled(X, 2, np.nan), Y, {"sample_weight": spoiled(ONES, 2, 0)}, "row 2"),
    "misaligned y": (LASSO, FRAME, pd.Series(Y)[::-1], {}, "index of y"),
    "misaligned weights": (LASSO, FRAME, Y, {"sample_weight": pd.Series(ONES, range(1, 61))}, "index of sample_weight"),
    "one class": (LOGISTIC, X, ["a"] * 60, {}, "one class"),
    "one weighted class": (LOGISTIC, X, Y > 2, {"sample_weight": Y > 2}, "one class"),
    "three classes": (LOGISTIC, X, np.arange(60) % 3, {}, "MultinomialLoss"),
    "missing label": (LOGISTIC, X, pd.Series(["a", "b", None] * 20), {}, "y holds a missing value.*row 2"),
    "NaN among text labels": (LOGISTIC, X, ["a", "a", np.nan] * 20, {}, "y holds a missing value.*row 2"),
    "negative count": (POISSON, X, spoiled(ONES, 5, -1), {}, "y is negative at row 5"),
    "index out of range": (cr.group_lasso([[0, 1], [2, 6]]), X, Y, {}, "Group 1.*6.*0 to 5"),
    "unknown name": (cr.group_lasso({"g": ["a", "z"]}), FRAME, Y, {}, "Group 'g'.*'z'"),
    "names without a frame": (penalized(cr.L1().on(["a"])), X, Y, {}, "'a'.*integer"),
    "too few weights": (penalized(cr.L1([1, 2])), X, Y, {}, "2 entries for 6 columns"),
    "concave penalty": (penalized(cr.CustomPenalty(lambda b: cp.sum(cp.sqrt(b)))), X, Y, {}, "not convex"),
    "vector penalty": (penalized(cr.CustomPenalty(cp.abs)), X, Y, {}, "not scalar.*cp.sum"),
    "NumPy penalty": (penalized(cr.CustomPenalty(lambda b: np.abs(b).sum())), X, Y, {}, "NumPy"),
    "NumPy norm": (penalized(cr.CustomPenalty(np.linalg.norm)), X, Y, {}, "NumPy"),
    "concave loss": (cr.lasso(loss=cr.CustomLoss(lambda eta, y: -cp.abs(y - eta))), X, Y, {}, "not convex"),
}


@each_entry
@pytest.mark.filterwarnings("ignore:(?s).*matrix multiplication")
@pytest.mark.parametrize(("model", "X", "y", "options", "message"), DATA.values(), ids=list(DATA))
def test_bad_data(entry, model, X, y, options, message):
    with pytest.raises(cr.InputError, match=message):
        getattr(model, entry)(X, y, **options)


ARGUMENTS = {
    "negative lam": (lambda: cr.lasso(-1), "lam is -1"),
    "NaN lam": (lambda: cr.lasso(np.nan), "lam.*nan"),
    "several lams": (lambda: cr.lasso([0.1, 1]), "lam.*one"),
    "lam and t": (lambda: cr.lasso(1, t=1), "lam or t"),
    "negative budget": (lambda: cr.lasso(t=-1), "t is -1"),
    "tau 0": (lambda: cr.quantile(0), "tau is 0"),
    "tau in percent": (lambda: cr.quantile([0.5, 90]), "tau is 90"),
    "expectile 1": (lambda: cr.ExpectileLoss(1), "tau is 1"),
    "ratio": (lambda: cr.elastic_net(1, 2), "l1_ratio"),
    "negative multiple": (lambda: -2 * cr.L1(), "negative multiple"),
    "difference": (lambda: cr.L1() - cr.L2(), "negative multiple"),
    "negative weight": (lambda: cr.L1([1, -1]), "weights.*position 1"),
    "class for a loss": (lambda: cr.Model(cr.SquaredLoss), "loss"),
    "function for a penalty": (lambda: penalized(cp.norm1), "CustomPenalty"),
    "budget for a penalty": (lambda: penalized(cr.L1() <= 1), "constraints="),
    "lam without a penalty": (lambda: cr.quantile(0.5, lam=1), "penalty"),
    "lam in place of groups": (lambda: cr.group_lasso(0.1).fit(X, Y), "groups"),
    "scikit-learn's alpha": (lambda: cr.lasso(alpha=0.1), "alpha.*lam"),
    "scikit-learn's fit_intercept": (lambda: cr.ridge(1, fit_intercept=False), "fit_intercept.*intercept"),
    "replacing an unknown argument": (lambda: LASSO.replace(t=1), "'t'.*lam"),
    "an array for a switch": (lambda: cr.lasso(standardize=ONES), "standardize"),
    "an array for constraints": (lambda: cr.lasso(constraints=ONES), "constraints"),
    "negative lams": (lambda: LASSO.path(X, Y, lams=[1, -1]), "lams.*position 1"),
    "NaN ts": (lambda: LASSO.path(X, Y, ts=[np.nan]), "ts"),
    "no lams": (lambda: LASSO.path(X, Y, lams=[]), "lams"),
    "lams and ts": (lambda: LASSO.path(X, Y, lams=[1], ts=[1]), "lams or ts"),
    "n_lams": (lambda: LASSO.path(X, Y, n_lams=0), "n_lams"),
    "nothing to move": (lambda: cr.ols().path(X, Y), "nothing can move"),
    "tol": (lambda: LASSO.fit(X, Y, tol=0), "tol"),
    "unknown solver": (lambda: LASSO.fit(X, Y, solver="fastest"), "not installed.*CLARABEL"),
    "incapable solver": (lambda: LOGISTIC.fit(X, Y > 2, solver="OSQP"), "OSQP.*cannot take.*CLARABEL"),
    "weights beside prepared data": (lambda: LASSO.fit(prepare(LASSO.loss, X, Y), sample_weight=ONES), "already"),
    "predict on too few columns": (lambda: LASSO.fit(X, Y).predict(X[:, :5]), "5 columns.*6"),
    "predict on one row": (lambda: LASSO.fit(X, Y).predict(X[0]), r"shape \(1, p\)"),
    "predict without a column": (lambda: LASSO.fit(FRAME, Y).predict(FRAME.drop(columns="c")), "lacks.*'c'"),
    "predict on NaN": (lambda: cr.lasso(99).fit(X, Y).predict(spoiled(X, (2, 5), np.nan)), "column 5.*row 2"),
    "predict without the offset": (lambda: LASSO.fit(X, Y, offset=ONES).predict(X), "offset"),
}


@pytest.mark.parametrize(("call", "message"), ARGUMENTS.values(), ids=list(ARGUMENTS))
def test_bad_arguments(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()


@pytest.mark.parametrize("loss", ["squared", "logistic", "quantile"])
@pytest.mark.parametrize(
    "constraints",
    [
        [cr.Bounds(lower=1), cr.Bounds(upper=0)],
        [cr.Bounds(lower=1), cr.L1() <= 1],
        [cr.LinearConstraint(np.ones(6), upper=-1), cr.Bounds(lower=0)],
        [cr.CustomConstraint(lambda b: [b[0] == 1, b[0] == 2])],
    ],
    ids=repr,
)
def test_contradictory_constraints(loss, constraints):
    with pytest.raises(cr.InfeasibleError):
        cr.lasso(0.1, loss=LOSSES[loss], constraints=constraints).fit(*make_data(LOSSES[loss]))


def test_a_problem_too_large_for_its_route_is_refused_with_its_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e8))
    with pytest.raises(cr.InputError, match=r"estimated \d.* GB"):
        cr.lasso(0.1, loss=cr.CustomLoss(unread_log_cosh)).fit(*make_data(n=100_000, p=30))


def test_ctrl_c_stops_a_path_at_once():
    calls = []

    def interrupting(prediction, y):
        calls.append(None)
        if len(calls) == 20:
            signal.raise_signal(signal.SIGINT)
        return log_cosh_derivatives(prediction, y)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cr.lasso(loss=cr.CustomLoss(unread_log_cosh, interrupting)).path(X, Y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) == 20
