"""See divided differences in the rows of a map, and recover the positions that they were taken at."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from cvxreg.forms.maps import Map
from cvxreg.support.arrays import Array, Matrix
from cvxreg.support.tolerances import SAME, SAME_POSITIONS

MOST_ORDER = 12


def spacings_of(gaps: Array, order: int) -> Array:
    """What each difference is divided by, (points, order): the mean of the gaps that it spans, and 1 for the last.

    This is the trend filter of Tibshirani (2014). With gaps of 1 it takes plain differences.
    """
    spacings, spanned = np.ones((len(gaps) + 1, order)), gaps
    for j in range(order - 1):
        spacings[: len(spanned), j] = spanned / (j + 1)
        spanned = spanned[:-1] + gaps[j + 1 :]
    return spacings


def stencils(spacings: Array) -> Array:
    """The entries of the highest differences, one row for each."""
    rows = np.ones((len(spacings), 1))
    for each in spacings.T:
        rows = (np.pad(rows[1:], ((0, 0), (1, 0))) - np.pad(rows[:-1], ((0, 0), (0, 1)))) / each[: len(rows) - 1, None]
    return rows


def difference_matrix(gaps: Array, order: int) -> Matrix:
    """The matrix of those differences."""
    rows = stencils(spacings_of(gaps, order))
    columns = np.arange(len(rows))[:, None] + np.arange(order + 1)
    starts = (order + 1) * np.arange(len(rows) + 1)
    return sp.csr_array((rows.ravel(), columns.ravel(), starts), (len(rows), len(gaps) + 1))


@dataclass(frozen=True)
class Stencil:
    """Rows that are each a multiple of one divided difference along a chain of all the variables."""

    chain: Array
    """The variables in order. Several signals side by side follow one another."""
    spacings: Array
    starts: Array
    """Where in the chain each row begins."""
    gains: Array
    mismatch: float
    """The largest relative error of an entry."""


@np.errstate(all="ignore")
def stencil_of(argument: Map) -> Stencil | None:
    """The map in that form, if it has it."""
    order, width = int(argument.counts.max(initial=0)) - 1, argument.width
    if not 1 <= order <= MOST_ORDER or argument.counts.min() <= order:
        return None
    A = argument.matrix.sorted_indices()
    columns, entries = A.indices.reshape(-1, order + 1), A.data.reshape(-1, order + 1)
    stride = int(columns[0, 1] - columns[0, 0])
    if (np.diff(columns) != stride).any():
        return None
    chain, place = np.argsort(np.arange(width) % stride, kind="stable"), np.empty(width, np.intp)
    place[chain] = np.arange(width)
    starts = place[columns[:, 0]]
    if np.bincount(starts).max() > 1:
        return None
    for uneven, tolerance in ((False, SAME), (True, SAME_POSITIONS))[: 1 + (order > 1)]:
        spacings = spacings_of(_gaps(entries, starts, width) if uneven else np.ones(width - 1), order)
        ratios = entries / stencils(spacings)[starts]
        if (mismatch := float(np.abs(ratios / ratios[:, :1] - 1).max())) <= tolerance:
            return Stencil(chain, spacings, starts, ratios[:, 0], mismatch)
    return None


def _gaps(entries: Array, starts: Array, width: int) -> Array:
    """The gaps between the positions, with a mean of 1, if the rows are divided differences."""
    order, growth = entries.shape[1] - 1, np.ones(width - 1)
    if order == 2:
        growth[starts + 1] = entries[:, 0] / entries[:, 2]
    else:
        by_start = np.argsort(starts)
        pairs = np.flatnonzero(np.diff(starts[by_start]) == 1)
        earlier, later = by_start[pairs], by_start[pairs + 1]
        forward = _gaps_of_row(entries[earlier], entries[later])
        backward = _gaps_of_row(entries[later, ::-1], entries[earlier, ::-1])[:, ::-1]
        for rows, gaps in ((later, backward), (earlier, forward)):
            for j in range(order - 1, 0, -1):
                growth[starts[rows] + j] = gaps[:, j] / gaps[:, j - 1]
    gaps = np.cumprod(np.abs(growth))
    return gaps / gaps.mean()


def _gaps_of_row(own: Array, following: Array) -> Array:
    """Each row's gaps, up to a factor.

    An entry is 1 over the product of its position's distances from the others. So the ratios t of two neighbouring
    rows' entries are a Moebius image of the positions, and the same product over t gives that map's derivative.
    """
    order = own.shape[1] - 1
    t = np.column_stack([np.zeros(len(own)), following[:, :-1] / own[:, 1:]])
    products = np.abs(own)
    for shift in range(1, order + 1):
        products = products * np.abs(t - np.roll(t, shift, 1))
    stretch = products ** (1 / (order - 1))
    return np.abs(np.diff(t)) / (stretch[:, 1:] * stretch[:, :-1])
