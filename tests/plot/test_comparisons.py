"""The picture of several models' scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxreg as cr
from tests.support import make_data


def test_a_heat_map_shows_the_best_score_over_other_arguments():
    grid = {"lam": [1, 0.1, 0.01], "l1_ratio": [0.2, 0.9], "standardize": [False, True]}
    result = cr.compare_models(cr.elastic_net, *make_data(), grid=grid, cv=3)
    table = result.to_frame().pivot_table("mean", "l1_ratio", "lam", "min")[grid["lam"]].to_numpy()
    ax = cr.plot.comparison(result, x="lam")
    assert_allclose(ax.images[0].get_array(), table)
    assert_allclose(np.add(ax.patches[0].get_xy(), 0.5), np.unravel_index(table.argmin(), table.shape)[::-1])
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["1", "0.1", "0.01"] and ax.get_ylabel() == "l1_ratio"
    with pytest.raises(cr.InputError, match="grid's names"):
        cr.plot.comparison(result, x="alpha")


def test_named_models_are_dots_and_their_names_stay_text():
    result = cr.compare_models({"$a^$": cr.lasso(), "ols": cr.ols()}, *make_data(), cv=3, n_lams=5)
    ax = cr.plot.comparison(result)
    ax.figure.canvas.draw()
    assert_allclose(ax.lines[0].get_xdata().astype(float), result.to_frame()["mean"])
