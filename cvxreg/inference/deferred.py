"""Give every unpenalized fit its `inference`, without keeping its rows and without slowing it down.

A small fit takes its sums at once. On large data they would cost as much as least squares itself, so they wait until
they are asked for, and the fit refers to the caller's arrays only weakly.
"""

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from cvxreg.data.dataset import Dataset
from cvxreg.data.moments import Moments
from cvxreg.errors import InputError
from cvxreg.inference.covariance import matrix_entries, measure_sums
from cvxreg.inference.observed import rows_of
from cvxreg.results import Fit
from cvxreg.results.inference import Inference, Unavailable

MOST_ENTRIES = 1_100_000
"""How large a matrix a fit may keep for inference: about 1,000 columns."""
LARGE = 400_000
"""From this many entries of X, the sums take more than a millisecond."""
ASK = "Call cvxreg.sandwich(fit, X, y)"

Lent = tuple[Callable[[], Any] | None, ...]
Pending = Callable[[], Inference]


def lend(unshared: object, *arguments: Any) -> Lent | None:
    """Weak references to the arguments of a fit, or None if one would not outlive the call, as `X[train]` does not.

    `unshared` is a variable of the calling function that nothing else refers to, as nothing does to such an argument.
    """
    given = (unshared, *arguments)
    del unshared, arguments
    alone, *counts = (sys.getrefcount(each) for each in given)
    kept = (
        each is None or (count > alone and type(each).__weakrefoffset__ and not isinstance(each, Dataset))
        for each, count in zip(given[1:], counts, strict=True)
    )
    return tuple(None if each is None else weakref.ref(each) for each in given[1:]) if all(kept) else None


def with_inference(fit: Fit, data: Dataset, moments: Moments, counted: bool = False, lent: Lent | None = None) -> Fit:
    """The fit with a way to its standard errors, if nothing shrinks it. `moments` are those of its rows."""
    if not (fit.is_free and data.wants_errors):
        return fit
    pending: Pending
    large = data.block is None or data.block.X.stored >= LARGE
    if data.is_signal or (fit.rank or 0) >= (moments.weight if counted else moments.count):
        pending = _Refused(f"{len(fit.parameters)} coefficients need more observations than that")
    elif matrix_entries(fit, clustered=False) > MOST_ENTRIES:
        pending = _Refused(f"X has many columns, so they are not computed unasked. {ASK}")
    elif large and lent is not None:
        pending = _Deferred(fit, lent, counted)
    elif data.block is None:
        pending = _Refused(f"they take another pass over the chunks. {ASK}")
    else:
        pending = _measured(fit, data, moments, counted)
    return replace(fit, pending=pending)


def _measured(fit: Fit, data: Dataset, moments: Moments | None, counted: bool) -> Pending:
    try:
        return measure_sums(fit, data, moments, counted)
    except Unavailable as reason:
        return _Refused(str(reason))


@dataclass(frozen=True)
class _Refused:
    reason: str

    def __call__(self) -> Inference:
        raise Unavailable(self.reason)


@dataclass(frozen=True, eq=False)
class _Deferred:
    """Takes the sums on first use, or when it is pickled, if the caller still has the same data."""

    fit: Fit
    lent: Lent
    counted: bool

    @cached_property
    def sums(self) -> Pending:
        gone = _Refused(f"X or y has been changed or deleted since the fit. {ASK} on the original data")
        arguments = [each and each() for each in self.lent]
        if any(each is not None and found is None for each, found in zip(self.lent, arguments, strict=True)):
            return gone
        try:
            X, y, weight, offset = arguments
            data = rows_of(self.fit, X, y, weight, offset, None)
        except InputError:
            return gone
        return _measured(self.fit, data, None, self.counted)

    def __call__(self) -> Inference:
        return self.sums()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.sums,)
