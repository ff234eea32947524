"""Interactions: which products of factors a term needs, and their columns.

The coding is patsy's (https://patsy.readthedocs.io/en/latest/formulas.html), as in formulaic: a term adds only what
the terms before it do not span.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from cvxreg.data.formula.parse import Code, Term
from cvxreg.support.memory import require_memory

Piece: TypeAlias = tuple[tuple[Code, bool], ...]
"""The factors of a product, each with whether it is reduced: without the column that an intercept would repeat."""

DENSE_ENTRIES, DENSE_SHARE = 100_000, 0.1
"""A matrix is dense if it is this small, or this full."""


def pieces_of(terms: Iterable[Term], spans: Mapping[Code, bool], intercept: bool) -> list[list[Piece]]:
    """For each term, its products. `spans` says which factors' columns add up to a constant."""
    spanned: set[frozenset[Any]] = {frozenset()} if intercept else set()
    result = []
    for term in terms:
        choices = [[((code, True),), ()] if spans[code] else [((code, False),)] for code in term.factors]
        new = [piece for parts in product(*choices) if frozenset(piece := sum(parts, ())) not in spanned]
        spanned.update(map(frozenset, new))
        result.append(_merged(new))
    return result


def _merged(pieces: list[Piece]) -> list[Piece]:
    """A product, and the same times a reduced factor, are together that product times the whole factor."""
    kept: list[Piece] = []
    for piece in sorted(pieces, key=len):
        for smaller in kept:
            extra = set(piece) - set(smaller)
            if len(piece) == len(smaller) + 1 and len(extra) == 1 and next(iter(extra))[1]:
                whole = tuple((code, reduced and (code, reduced) not in extra) for code, reduced in piece)
                kept = _merged([*(each for each in kept if each != smaller), whole])
                break
        else:
            kept.append(piece)
    return kept


def names_of(factors: list[list[str]]) -> list[str]:
    """The names of a product's columns. The first factor varies fastest."""
    return [":".join(names[::-1]) for names in product(*factors[::-1])]


def multiplied(factors: list[Any]) -> Any:
    """Each column of a factor times each of the others', in the order of `names_of`."""
    return reduce(_times, factors)


def _times(fast: Any, slow: Any) -> Any:
    shape = fast.shape[0], fast.shape[1] * slow.shape[1]
    if not (sp.issparse(fast) or sp.issparse(slow)) and (
        shape[0] * shape[1] <= DENSE_ENTRIES or _share(fast) * _share(slow) >= DENSE_SHARE
    ):
        require_memory(
            8.0 * shape[0] * shape[1], f"An interaction of {shape[1]} columns", "Merge rare levels, or drop it."
        )
        return (slow[:, :, None] * fast[:, None, :]).reshape(shape)
    fast, slow = sp.csr_array(fast), sp.coo_array(slow)
    # One copy of the fast factor's row for each entry of the slow one.
    copies = fast[slow.row].tocoo()
    columns = slow.col[copies.row].astype(np.int64) * fast.shape[1] + copies.col
    return sp.csr_array((slow.data[copies.row] * copies.data, (slow.row[copies.row], columns)), shape)


def _nonzero(matrix: Any) -> int:
    return matrix.nnz if sp.issparse(matrix) else int(np.count_nonzero(matrix))


def _share(matrix: Any) -> float:
    return _nonzero(matrix) / max(matrix.size, 1)


def side_by_side(blocks: list[Any]) -> Any:
    """One matrix, which is sparse if that saves much."""
    entries = sum(block.shape[0] * block.shape[1] for block in blocks)
    if entries > DENSE_ENTRIES and sum(map(_nonzero, blocks)) < DENSE_SHARE * entries:
        matrix = sp.hstack([sp.csc_array(block) for block in blocks], format="csc")
        index = sp.get_index_dtype(maxval=max(matrix.nnz, *matrix.shape))
        return sp.csc_array((matrix.data, matrix.indices.astype(index), matrix.indptr.astype(index)), matrix.shape)
    return np.concatenate([block.toarray().T if sp.issparse(block) else block.T for block in blocks]).T
