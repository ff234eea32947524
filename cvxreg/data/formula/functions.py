"""The functions that a formula may call without the caller's defining them: formulaic's, and the common ones of R."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, PolyContrasts, TreatmentContrasts

from cvxreg.data.formula.frames import EXACT_INTEGERS
from cvxreg.data.formula.splines import BASES


class Categories(NamedTuple):
    """Values that are to be coded by their levels."""

    values: Any
    contrasts: Any = None
    levels: list[Any] | None = None
    spans_intercept: bool = True


def categories(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Categories:
    """`C`, which names the level 2 as such although whole numbers are held as floats."""
    if isinstance(data, Categories):
        data, levels = data.values, data.levels if levels is None else levels
    values = data if isinstance(getattr(data, "dtype", None), pd.api.extensions.ExtensionDtype) else np.asarray(data)
    if values.dtype.kind == "f" and ((values % 1 == 0) & (abs(values) <= EXACT_INTEGERS)).all():
        values = values.astype(int)
    if contrasts is not None and not isinstance(contrasts, Contrasts):
        contrasts = contrasts() if isinstance(contrasts, type) else CustomContrasts(contrasts)
    return Categories(values, contrasts, None if levels is None else list(levels), spans_intercept)


def _factor(x: Any, levels: Any = None, labels: Any = None) -> Categories:
    found = categories(x, levels=levels)
    if labels is None:
        return found
    if found.levels is None:
        raise ValueError("labels needs levels, as in factor(x, levels=c(0, 1), labels=c('no', 'yes'))")
    named = pd.Series(np.asarray(found.values)).map(dict(zip(found.levels, labels, strict=True)))
    return Categories(named, levels=list(dict.fromkeys(labels)))


def _relevel(x: Any, ref: Any) -> Categories:
    found = categories(x)
    # R's levels are text, even those that stand for numbers.
    base = next((level for level in pd.unique(found.values) if str(level) == str(ref)), ref)
    return found._replace(contrasts=TreatmentContrasts(base))


def _cbind(*columns: Any) -> Any:
    return np.column_stack([np.asarray(column, float) for column in columns])


def _surv(*columns: Any) -> Any:
    """As in R, the status may be 1 for censoring and 2 for an event, and without one every row is an event."""
    y = _cbind(*columns) if len(columns) > 1 else _cbind(*columns, np.ones(len(columns[0])))
    y[:, -1] -= set(np.unique(y[:, -1])) in ({1, 2}, {2})
    return y


FUNCTIONS: dict[str, Any] = {
    **{name: function for name, function in TRANSFORMS.items() if name != "hashed"},
    **BASES,
    **{name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos", "tan", "floor", "sign", "pi")},
    "C": categories,
    "exp10": lambda x: 10.0**x,
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "factor": _factor,
    "ordered": lambda x, levels=None: categories(x, PolyContrasts, levels=levels),
    "relevel": _relevel,
    "offset": lambda x: np.asarray(x, float),
    "cbind": _cbind,
    "Surv": _surv,
    "c": lambda *values: list(values),
    "ifelse": np.where,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "TRUE": True,
    "FALSE": False,
}

_SMOOTH = "Use ns(x, df=4), or for a penalized curve Additive(loss, Spline('x')) with the formula of the other terms."
INSTEAD = {
    "s": _SMOOTH,
    "lo": _SMOOTH,
    "te": "Use Additive(loss, Kernel(['a', 'b'])) with the formula of the other terms.",
    "cut": "Import pandas as pd, and write pd.cut(x, [0, 10, 20]).",
    "interaction": "Write a:b.",
    "mean": "For x - mean(x), write center(x).",
    "sd": "For x / sd(x), write scale(x).",
    "T": "Write TRUE or True.",
    "F": "Write FALSE or False.",
    "strata": "Name the column in the loss, as in CoxLoss(strata='site').",
    "cluster": "Fit without it, and call sandwich(fit, formula, data=frame, groups='id').",
    "rcs": "Write ns(x, df=4).",
}
"""What to write for names of R that are not here."""
