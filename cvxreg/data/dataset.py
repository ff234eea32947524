"""The door: validate everything that a fit is given, once."""

from dataclasses import replace
from typing import Any

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.design import Design, Identity
from cvxreg.data.rows import Block
from cvxreg.data.streaming import chunked
from cvxreg.data.validated import Dataset as Dataset
from cvxreg.data.validated import Response, Unbuilt, thinned
from cvxreg.errors import InputError


def resolve(
    X: Any, y: Any, sample_weight: Any, offset: Any, data: Any, intercept: bool = True
) -> tuple[Any, Any, Any, Any]:
    """X, y, the weights and the offset, with a formula turned into `Terms` and column names into their columns."""
    if isinstance(X, str):
        from cvxreg.data.formula import terms

        return terms.read(X, y, sample_weight, offset, data, intercept)
    if data is not None:
        raise InputError("data= goes with a formula, as in fit('y ~ a + b', data=frame). Otherwise give X and y alone.")
    return X, y, sample_weight, offset


def prepare(
    loss: Response,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    data: Any = None,
    intercept: bool = True,
) -> Dataset:
    """Validate the arguments of a fit. `X=None` stands for the identity matrix, and a string is a formula.

    `intercept` is the model's, which decides how a formula codes categories.
    """
    if isinstance(X, Dataset):
        if not (y is sample_weight is offset is data is None):
            raise InputError(
                "X is a prepared Dataset, which already holds y, the weights and the offset. Give it alone."
            )
        return X
    offset_name = offset if isinstance(offset, str) else None
    X, y, sample_weight, offset = resolve(X, y, sample_weight, offset, data, intercept)
    if isinstance(X, Unbuilt):
        matrix, columns, intercept = X.build()
        dataset = prepare(loss, matrix, y, sample_weight, offset)
        return replace(dataset, columns=replace(columns, offset=offset_name), intercept=intercept)
    if chunked.streams(X):
        return chunked.prepare(loss, X, y, sample_weight, offset)
    inputs.require_aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
    design: Design
    levels = inputs.levels(y)
    if X is None:
        y = inputs.per_row(y, "y", None, labels=loss.classifies)
        design, columns = Identity(len(y)), Columns(len(y))
    else:
        design, columns = inputs.as_design(X)
        y = inputs.per_row(y, "y", design.n, labels=loss.classifies)
    weight = None if sample_weight is None else inputs.as_weights(sample_weight, design.n)
    if weight is not None and not weight.all():
        if not weight.any():
            raise InputError("sample_weight is zero for every row. At least one weight must be positive.")
        inputs.require_finite(design, columns)
    classes = loss.find_classes(y if weight is None else y[weight > 0], levels) if loss.classifies else None
    y = loss.encode(y, classes)
    outputs = loss.outputs(y)
    if offset is not None:
        offset = inputs.as_offset(offset, design.n)
        if offset.shape[1:] not in ((), outputs):
            raise InputError(f"offset has shape {offset.shape}, but the predictions have shape {design.n, *outputs}.")
    rows, proportions = Block(design, y, weight, offset), loss.classifies and classes is None
    return Dataset(rows, columns, outputs, thinned(y), offset is not None, classes, proportions=proportions)
