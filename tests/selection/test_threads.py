"""Which threads run the folds."""

import threading

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cvxreg as cr
from cvxreg.selection import sample


def blas_threads():
    return max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


def folds_ran_on(**options):
    """The scores, whether all folds ran on the calling thread, and the most BLAS threads that one had."""
    rng, seen = np.random.default_rng(0), set()
    X = rng.standard_normal((60, 4))

    def error(y, prediction):
        seen.add((threading.current_thread(), blas_threads()))
        return np.mean((y - prediction) ** 2)

    result = cr.cross_validate(
        cr.lasso(), X, X[:, 0] + rng.standard_normal(60), cv=3, lams=[0.1], scoring=error, **options
    )
    threads, counts = zip(*seen, strict=True)
    return result.scores, set(threads) == {threading.current_thread()}, max(counts)


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(sample, "THREADED", (0, np.inf))
    with threadpool_limits(2):
        yield


def test_folds_take_the_place_of_blas_threads(any_size):
    (scores, alone, count), (wanted, kept, _) = folds_ran_on(), folds_ran_on(n_jobs=1)
    assert (alone, count, kept, blas_threads()) == (False, 1, True, 2)
    np.testing.assert_allclose(scores, wanted)


def test_no_threads_are_added_within_other_workers(any_size):
    with threadpool_limits(1):  # as in the processes of joblib and Dask
        assert folds_ran_on()[1]
    found = joblib.Parallel(2, backend="threading")([joblib.delayed(folds_ran_on)()])
    assert found[0][1]
