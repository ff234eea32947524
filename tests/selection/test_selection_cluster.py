"""Folds and subsamples on a local Dask cluster, and over rows that are streamed."""

import cvxpy as cp
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

import cvxreg as cr
from cvxreg.selection.sample import Sample
from tests.support import make_data

LAMS = [0.2, 0.02]


def test_joblib_sends_the_data_to_the_cluster_once(monkeypatch):
    X, y = make_data(n=200)
    model = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(lambda b: cp.norm1(b) + cp.sum(cp.pos(-cp.diff(b)))))

    def study():
        folds = cr.cross_validate(model, X, y, cv=4, lams=LAMS)
        return folds.scores, cr.stability_selection(model, X, y, lams=LAMS, n_subsamples=6).frequencies

    expected, sent = study(), []
    monkeypatch.setattr(Sample, "__getstate__", lambda self: sent.append(self) or vars(self), raising=False)
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        found = study()
    assert len(sent) == 2
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=1e-9)


@pytest.mark.parametrize(
    "loss", [cr.SquaredLoss(reduction="sum"), cr.LogisticLoss(), cr.QuantileLoss(0.33331)], ids=repr
)
@pytest.mark.parametrize("weighted", [False, True])
def test_chunked_rows_get_the_same_folds_and_scores(loss, weighted):
    X, y = make_data(loss, n=150)
    given = {"sample_weight": np.arange(150) % 4, "offset": np.sin(np.arange(150))} if weighted else {}
    chunked, model = da.from_array(X, chunks=((70, 0, 1, 79), 6)), cr.elastic_net(loss=loss, standardize=True)
    options = {"cv": 3, "lams": LAMS, "refit": None, **given}
    assert_allclose(
        cr.cross_validate(model, chunked, y, **options).scores, cr.cross_validate(model, X, y, **options).scores, 1e-6
    )


def test_squared_loss_reads_chunked_rows_twice():
    X, y = make_data(n=300)
    reads = []
    chunked = da.from_array(X, chunks=(100, 6)).map_blocks(lambda part: reads.append(1) or part, meta=X[:0])
    cr.cross_validate(cr.lasso(), chunked, y)
    assert len(reads) == 2 * 3


def test_splitters_scorers_criteria_and_refits_on_chunked_rows():
    X, y = make_data(n=150)
    for study in (
        lambda X: cr.cross_validate(cr.lasso(), X, y, cv=TimeSeriesSplit(3), lams=LAMS, scoring="r2").scores,
        lambda X: cr.stability_selection(cr.lasso(), X, y, lams=LAMS, n_subsamples=4).frequencies,
        lambda X: cr.information_criteria(cr.ridge().path(X, y, lams=LAMS), X, y).bic,
        lambda X: cr.scad(0.2).fit(X, y).coef,
    ):
        assert_allclose(study(da.from_array(X, chunks=(40, 6))), study(X), rtol=1e-6)
