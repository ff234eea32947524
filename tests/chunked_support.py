"""Lazy versions of test data, cut into awkward chunks."""

from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from cvxreg.data.streaming import chunks

N = 400
UNEVEN = (0, 1, 150, 0, 49, 200, 0)
NAMES = list("abcdef")


def lazy(values, sizes=UNEVEN):
    return da.from_array(values, chunks=(sizes, *values.shape[1:]))


def lazy_frame(frame, sizes=UNEVEN):
    return dd.from_map(lambda rows: frame.iloc[rows.start : rows.stop], chunks.ranges(sizes), meta=frame.iloc[:0])


def frame_of(X, **columns):
    return pd.DataFrame(X, columns=NAMES).assign(**columns)


def counted(values, sizes=UNEVEN):
    """A lazy array, and a function that gives the number of passes made over it."""
    reads = Counter()

    def read(block, block_id):
        reads[block_id] += 1
        return block

    return lazy(values, sizes).map_blocks(read, meta=values[:0]), lambda: max(reads.values(), default=0)


def assert_same(fit, expected, tolerance=1e-7):
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=tolerance, atol=tolerance * np.abs(expected.coef).max())
    np.testing.assert_array_equal(fit.coef == 0, expected.coef == 0)
    np.testing.assert_allclose(fit.intercept, expected.intercept, rtol=tolerance, atol=tolerance)
    assert fit.objective == pytest.approx(expected.objective, rel=1e-9)


def extras(seed=0):
    """Weights that are 0 throughout two chunks of `UNEVEN`, and an offset."""
    rng = np.random.default_rng(seed)
    weight = rng.integers(0, 4, N).astype(float)
    weight[0] = weight[151:200] = 0
    return weight, rng.normal(0, 0.3, N)
