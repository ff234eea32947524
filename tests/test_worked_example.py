"""The fiscal revenue example against MATLAB, the tour, and Longley's data against NIST."""

import numpy as np
import pytest
from statsmodels.datasets import longley

import cvxreg as cr
from cvxreg.__main__ import main

MATLAB = {
    0: [365.5804, 0.5610, 0.0137, -0.5819, -0.0021, -0.0050, 0.0713],
    1: [47.0837, 0.1266, 0.0305, -0.0705, 0.0006, 0.0017, 0.5002],
    0.001: [363.9392, 0.5577, 0.0140, -0.5781, -0.0021, -0.0049, 0.0744],
}
NIST_LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.358191792925910e-01,
    -2.02022980381683,
    -1.03322686717359,
    -0.511041056535807e-01,
    1829.15146461355,
]


@pytest.mark.parametrize("as_frame", [False, True])
def test_the_data_unpack_and_split(as_frame):
    data = cr.datasets.load_fiscal_revenue(as_frame=as_frame)
    X, y = data
    assert X.shape == (30, 6) and y.shape == (30,) and data.years[[0, -1]].tolist() == [1952, 1981]
    assert [len(part) for part in (*data.train, *data.test)] == [25, 25, 5, 5]
    assert np.asarray(X)[-1, data.feature_names.index("employment")] == 73280 and "73280" in data.description
    assert cr.ols().fit(*data.train).feature_names == (data.feature_names if as_frame else None)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("k", MATLAB)
def test_matlab_to_four_decimals(k, solver):
    model = cr.ridge(k / (2 * 24), standardize=True) if k else cr.ols()
    fit = model.fit(*cr.datasets.load_fiscal_revenue().train, solver=solver)
    assert np.round([fit.intercept, *fit.coef], 4).tolist() == MATLAB[k]


@pytest.mark.parametrize("model", [cr.ols(), cr.ols(standardize=True), cr.lasso(0), cr.ridge(0)], ids=repr)
def test_longley_to_nine_digits(model):
    data = longley.load_pandas()
    fit = model.fit(data.exog, data.endog)
    np.testing.assert_allclose([fit.intercept, *fit.coef], NIST_LONGLEY, rtol=1e-9)


def test_the_tour(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["cvxreg"])
    main()
    shown = capsys.readouterr().out
    assert all(f"{value:.4f}" in shown for row in MATLAB.values() for value in row)
    assert all(part in shown for part in ("lasso", "Held-out", "1981", "forms holds", "CustomPenalty"))
