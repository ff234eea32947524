"""The door: validate everything that a fit is given, once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.design import Design, Identity
from cvxreg.data.extra import Extra
from cvxreg.data.rows import Block
from cvxreg.data.signals import without_gaps
from cvxreg.data.streaming import chunked
from cvxreg.data.validated import Dataset as Dataset
from cvxreg.data.validated import Response, Unbuilt, thinned
from cvxreg.errors import InputError
from cvxreg.support.arguments import brief
from cvxreg.support.memory import require_memory

BYTES_PER_PREDICTION = 32.0
"""Any route holds each prediction, its loss and its derivatives."""


def resolve(
    loss: Response,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    data: Any,
    intercept: bool = True,
    needed: tuple[str, ...] = (),
) -> tuple[Any, Any, Any, Any]:
    """X, y, the weights and the offset, with a formula turned into `Terms` and column names into their columns.

    The `needed` terms are added to a formula that lacks them.
    """
    if isinstance(X, str):
        from cvxreg.data.formula.read import read

        # Without an intercept of its own, a loss that compares rows still makes one level of each factor redundant.
        coded = intercept or loss.compares_rows
        data, y = table_and_response(X, y, data)
        X, y, sample_weight, offset = read(X, y, sample_weight, offset, data, coded, loss.binary, needed, loss.columns)
    elif data is not None and not isinstance(data, Extra):
        if not isinstance(data, Mapping) and not hasattr(data, "columns"):
            raise InputError(f"data is {brief(data)}, but must be a data frame or a dict of columns.")
        inputs.require_aligned(X=X, y=y, data=data)
    return *loss.gather(X, y, data), sample_weight, offset


def table_and_response(X: Any, y: Any, data: Any) -> tuple[Any, Any]:
    """`data` and y. After a formula, the data may stand in the place of y."""
    moved = isinstance(X, str) and data is None and (hasattr(type(y), "columns") or isinstance(y, Mapping))
    return (y, None) if moved else (data, y)


def resolve_for(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any, data: Any) -> tuple[Any, Any, Any, Any]:
    """`resolve`, as this model reads a formula."""
    intercept, needed = getattr(model, "intercept", True), getattr(model, "smoothed", ())
    return resolve(model.loss, X, y, sample_weight, offset, data, intercept, needed)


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
    table = table_and_response(X, y, data)[0]
    X, y, sample_weight, offset = resolve(loss, X, y, sample_weight, offset, data, intercept)
    if isinstance(X, Unbuilt):
        matrix, columns, intercept = X.build()
        dataset = prepare(loss, matrix, y, sample_weight, offset, Extra.of(table, matrix.shape[0]))
        return replace(dataset, columns=columns, intercept=intercept)
    if chunked.streams(X):
        if loss.compares_rows:
            raise InputError(f"{loss!r} compares rows with one another, so it needs them all in memory. Load X first.")
        return chunked.prepare(loss, X, y, sample_weight, offset)
    inputs.require_aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
    design: Design
    responses, levels, y = getattr(y, "columns", None), inputs.levels(y), loss.as_numbers(y)
    if X is None:
        index = y.index if hasattr(y, "iloc") else None
        y, sample_weight = without_gaps(y, sample_weight, loss.classifies)
        design, columns = Identity(len(y)), Columns(len(y), index=index)
    else:
        design, columns = inputs.as_design(X)
        y = inputs.per_row(y, "y", design.n, labels=loss.classifies)
    if responses is not None and y.ndim == 2:
        columns = replace(columns, responses=tuple(responses))
    weight = None if sample_weight is None else inputs.as_weights(sample_weight, design.n)
    if weight is not None and not weight.all():
        if not weight.any():
            raise InputError("sample_weight is zero for every row. At least one weight must be positive.")
        inputs.require_finite(design, columns)
    classes = loss.find_classes(y if weight is None else y[weight > 0], levels) if loss.classifies else None
    if classes is not None:
        cure = "If y is a quantity and not a label, use a regression loss."
        require_memory(BYTES_PER_PREDICTION * design.n * (len(classes) - 2), f"A fit to {len(classes):,} classes", cure)
    y = loss.encode(y, classes)
    outputs = loss.outputs(y)
    for count in outputs:
        require_memory(BYTES_PER_PREDICTION * design.n * count, f"A fit with {count:,} outputs", "Fit fewer at a time.")
    if offset is not None:
        offset = inputs.as_offset(offset, design.n)
        if offset.shape[1:] not in ((), outputs):
            raise InputError(f"offset has shape {offset.shape}, but the predictions have shape {design.n, *outputs}.")
    rows, proportions = (
        Block(design, y, weight, offset, extra=Extra.of(table, design.n)),
        loss.classifies and classes is None,
    )
    return Dataset(rows, columns, outputs, thinned(y), offset is not None, classes, proportions=proportions)


def prepare_again(model: Any, columns: Columns, X: Any, y: Any, sample_weight: Any, offset: Any, data: Any) -> Dataset:
    """`prepare` for the data of an existing fit, which has these columns. The rows of a formula may come as a frame."""
    table = table_and_response(X, y, data)[0]
    if isinstance(X, str) and columns.raw is not None:
        needed = tuple(columns.raw.by_term())
        X, y, sample_weight, offset = resolve(model.loss, X, y, sample_weight, offset, data, True, needed)
        X = X.frame
    elif not isinstance(X, str | Dataset):
        y = model.loss.gather(X, y, data)[1]
    if columns.encode is None or isinstance(X, str | Dataset):
        if columns.names and not isinstance(X, Dataset) and set(getattr(X, "columns", ())) >= set(columns.names):
            X = X[list(columns.names)]
        return prepare(model.loss, X, y, sample_weight, offset, data, model.intercept)
    inputs.require_aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
    offset = inputs.offset_at(X, columns.offset if offset is None else offset)
    return replace(
        prepare(model.loss, columns.encode(X), y, sample_weight, offset, Extra.of(table, len(y))), columns=columns
    )
