"""Chunked fits on a real cluster of worker processes."""

import os

import cvxpy as cp
import dask
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster

import cvxreg as cr
from tests.chunked_support import NAMES, N, assert_same, extras, frame_of, lazy
from tests.support import LOSSES, make_data


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with dask.config.set(scheduler=cluster), cluster.as_current():
        yield cluster


def rising_model(loss):
    return cr.Model(loss, cr.L1() + cr.CustomPenalty(lambda b: cp.sum(cp.pos(-cp.diff(b)))), lam=0.02)


@pytest.mark.parametrize("name", ["squared", "logistic", "custom smooth", "quantile"])
def test_a_cluster_matches_the_fit_in_memory(name, client):
    X, y = make_data(LOSSES[name], N)
    model, weight = rising_model(LOSSES[name]), extras()[0]
    stored = lazy(X).persist()
    fit = model.fit(stored, lazy(y, 150), sample_weight=weight)
    assert_same(fit, model.fit(X, y, sample_weight=weight), 1e-6)
    np.testing.assert_allclose(fit.predict(stored).compute(), fit.predict(X))


def test_a_cluster_reads_frames_and_reports_bad_values(client):
    X, y = make_data(n=N)
    frame = dd.from_pandas(frame_of(X, y=y), npartitions=3).persist()
    assert_same(cr.lasso(0.1).fit(frame[NAMES], frame["y"]), cr.lasso(0.1).fit(X, y))
    with pytest.raises(cr.InputError, match=f"column 'b', first at row {X[:, 1].argmax()}"):
        cr.lasso(0.1).fit(frame[NAMES].assign(b=frame["b"].where(frame["b"] < X[:, 1].max())), frame["y"])


def test_a_worker_stopped_in_mid_fit_changes_nothing(client, tmp_path):
    def read(block, block_id):
        """The worker that reads one chunk for the third time exits on the spot, losing all that it holds."""
        if block_id[0] == 4:
            with open(tmp_path / "readers", "a") as log:
                print(os.getpid(), file=log)
            if len((tmp_path / "readers").read_text().split()) == 3:
                os._exit(1)
        return block

    X, y = make_data(cr.LogisticLoss(), N)
    model, before = rising_model(cr.LogisticLoss()), set(client.run(os.getpid).values())
    assert os.getpid() not in before
    disturbed = model.fit(lazy(X).map_blocks(read, meta=X[:0]), y)
    readers = (tmp_path / "readers").read_text().split()
    assert int(readers[2]) in before
    assert readers[2] not in readers[3:] != []
    calm = model.fit(lazy(X), y)
    assert_same(disturbed, calm, 1e-12)
