"""A formula's right-hand side: from a table to a design matrix, now, for some of its rows, and for new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod
from typing import Any, TypeAlias

import cloudpickle
import numpy as np
import pandas as pd

from cvxreg.data.columns import Columns
from cvxreg.data.formula import factors, frames, products
from cvxreg.data.formula.expressions import Name, evaluate, is_name, names_in
from cvxreg.data.formula.factors import Coding, Factor
from cvxreg.data.formula.frames import Kind, Table
from cvxreg.data.formula.parse import Code, Term
from cvxreg.data.hull import CELLS, Hull, combinations
from cvxreg.data.validated import Unbuilt
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array

Product: TypeAlias = tuple[Term, tuple[tuple[Code, Coding], ...]]
"""Some of a term's columns: the product of these codings of its factors."""


@dataclass(frozen=True)
class Encoder:
    """Terms with the types, levels, knots and means that they have learned. It holds no rows."""

    products: tuple[Product, ...]
    factors: dict[Code, Factor]
    variables: dict[str, Kind]
    """The columns that it reads."""
    constants: dict[Name, Any]
    """The caller's functions and values that it uses."""
    response: "Response | None" = None

    def __call__(self, data: Any) -> Any:
        """The columns for new rows. Those that `Terms` hold are valid already, and only partly need computing."""
        if isinstance(data, Terms):
            values = self._values(data.learning_rows(), self.learning)
            return products.side_by_side(self.blocks(values, data.fixed_blocks()))
        given = frames.table_of(frames.as_pandas(data, "X"), self.variables, "X")
        table = Table({name: kind.read(given.values[name], name) for name, kind in self.variables.items()}, given.n)
        return products.side_by_side(self.blocks(self._values(table, self.factors), {}))

    def _values(self, table: Table, codes: Any) -> dict[Code, Array]:
        return {code: self.factors[code].values(table, self.constants) for code in codes}

    def blocks(self, values: Mapping[Code, Array], known: Mapping[int, Any]) -> list[Any]:
        """The columns of each product, from its factors' values unless they are `known`."""
        return [
            known[place] if place in known else self._block(values, *each) for place, each in enumerate(self.products)
        ]

    def _block(self, values: Mapping[Code, Array], term: Term, parts: tuple[tuple[Code, Coding], ...]) -> Any:
        block = products.multiplied([self.factors[code].columns(values[code], coding) for code, coding in parts])
        return block if term.scale == 1 else term.scale * block

    def hulls(self) -> list[Hull]:
        """One for each spline or polynomial, with the factors that interactions tie to it.

        A product is linear in each factor, so it lies in the hull of its values at their corners.
        """
        tied: list[set[Code]] = []
        for _, parts in self.products:
            own = {code for code, _ in parts}
            tied = [*(each for each in tied if not each & own), own.union(*(each for each in tied if each & own))]
        widths = [prod(len(coding.names) for _, coding in parts) for _, parts in self.products]
        owners, found = np.repeat(np.arange(len(widths)), widths), []
        for codes in ([code for code in self.factors if code in each] for each in tied):
            if curves := sum(self.factors[code].curve is not None for code in codes):
                inside = [place for place, (_, parts) in enumerate(self.products) if parts[0][0] in codes]
                places = np.flatnonzero(np.isin(owners, inside))
                corners = [self.factors[code].corners(CELLS // curves**3 + 1) for code in codes]
                values = dict(zip(codes, combinations(corners, len(places)), strict=True))
                blocks = [self._block(values, *self.products[place]) for place in inside]
                found.append(Hull(places, products.side_by_side(blocks)))
        return found

    @cached_property
    def learning(self) -> dict[Code, None]:
        """The factors of the products that have knots or means."""
        return {code: None for each in self.products if self.learns(each) for code, _ in each[1]}

    def learns(self, product: Product) -> bool:
        """Whether a product's columns depend on which rows were fitted."""
        return any(self.factors[code].learns for code, _ in product[1])

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle carries lambdas and modules.
        return _restore, (cloudpickle.dumps([getattr(self, field.name) for field in fields(self)]),)


def _restore(arguments: bytes) -> Encoder:
    return Encoder(*cloudpickle.loads(arguments))


@dataclass(frozen=True)
class Response:
    """A left-hand side that is one expression, such as np.log(y)."""

    code: Code
    variables: tuple[str, ...]
    constants: dict[Name, Any]
    state: dict[int, Any]

    def __call__(self, data: Any) -> Array:
        """Its values for any rows, which need not be finite."""
        table = frames.table_of(frames.as_pandas(data, "X"), self.variables, "X")
        return np.asarray(evaluate(self.code, table, self.constants, self.state), float)


@dataclass(frozen=True)
class Terms(Unbuilt):
    """A formula's right-hand side, built on all rows of a table. `prepare` takes one in place of X."""

    table: Table
    whole: Columns
    intercept: bool
    blocks: list[Any]
    """The columns of each product, on all rows."""
    index: Any = None
    """The labels of all rows, as the user's frame has them."""
    rows: Array | None = None
    """Which rows it stands for, if not all."""

    @property
    def encoder(self) -> Encoder:
        """What was learned from all rows."""
        assert isinstance(self.whole.encode, Encoder)
        return self.whole.encode

    @property
    def learns(self) -> bool:
        return bool(self.encoder.learning)

    @property
    def frame(self) -> pd.DataFrame:
        rows = slice(None) if self.rows is None else self.rows
        return pd.DataFrame({name: column[rows] for name, column in self.table.values.items()}, self.index[rows])

    def take(self, rows: Any) -> "Terms":
        """Some of the rows. A fit to them learns its own knots and means, but knows the levels of all rows."""
        return replace(self, rows=(np.arange(self.table.n) if self.rows is None else self.rows)[rows])

    def build(self) -> tuple[Any, Columns, bool]:
        if self.rows is None:
            return products.side_by_side(self.blocks), self.whole, self.intercept
        encoder, table = self.encoder, self.learning_rows()
        learned, values = dict(encoder.factors), {}
        for code in encoder.learning:
            learned[code], values[code] = learned[code].relearned(table, encoder.constants)
        encoder = replace(encoder, factors=learned)
        matrix = products.side_by_side(encoder.blocks(values, self.fixed_blocks()))
        return matrix, replace(self.whole, encode=encoder), self.intercept

    def learning_rows(self) -> Table:
        """These rows of the columns that the products with knots or means read."""
        used = {name.text for code in self.encoder.learning for name in names_in(code)}
        return self.table if self.rows is None else self.table.take(self.rows, used & self.table.values.keys())

    def fixed_blocks(self) -> dict[int, Any]:
        """These rows of the other products."""
        encoder, rows = self.encoder, slice(None) if self.rows is None else self.rows
        return {k: block[rows] for k, block in enumerate(self.blocks) if not encoder.learns(encoder.products[k])}


def build(terms: tuple[Term, ...], intercept: bool, table: Table, constants: dict[Name, Any]) -> Terms:
    """The terms on all rows of the table, coded to go with an intercept or without."""
    learned, values = {}, {}
    for code in dict.fromkeys(code for term in terms for code in term.factors):
        learned[code], values[code] = factors.learn(code, table, constants)
        if not is_name(code):
            _require_row_by_row(learned[code], values[code], table, constants)
    pieces = products.pieces_of(terms, {code: each.spans_intercept for code, each in learned.items()}, intercept)
    coded = tuple(
        (term, tuple((code, learned[code].coding(reduced)) for code, reduced in piece))
        for term, own in zip(terms, pieces, strict=True)
        for piece in own
    )
    encoder = Encoder(coded, learned, {name: Kind.of(column) for name, column in table.values.items()}, constants)
    blocks = encoder.blocks(values, {})
    named = [(name, term.label) for term, parts in coded for name in products.names_of([c.names for _, c in parts])]
    if not named:
        raise InputError("The formula gives no columns. It needs a term that varies, as in 'y ~ x'.")
    names, labels = zip(*named, strict=True)
    return Terms(table, Columns(len(names), names, labels, encoder), intercept, blocks)


def _require_row_by_row(factor: Factor, values: Array, table: Table, constants: dict[Name, Any]) -> None:
    """A term such as I(x - x.mean()) would mean something else for new rows. Its extremes on their own show it."""
    used = {name.text for name in names_in(factor.code)} & table.values.keys()
    message = (
        f"The term {factor.code.label} computes a row's value from other rows, so it could not be repeated for new "
        "ones. Use center(), scale() or fixed numbers, or add it to the data as a column."
    )
    first, rounding = values.reshape(table.n, -1)[:, 0], 1e-9 * np.abs(values).max(0)
    for rows in ([first.argmin()], [first.argmax()]):
        try:
            alone = factor.values(table.take(rows, used), constants)
        except InputError as error:
            raise InputError(message) from error
        if (np.abs(alone - values[rows]) > rounding).any():
            raise InputError(message)
