"""Coefficients that are a sum of parts."""

from collections.abc import Hashable
from math import prod
from typing import Any, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxreg.cones.compile import Declared
from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.forms.atoms import Table
from cvxreg.forms.form import FIXED, Form, Named, Term
from cvxreg.forms.maps import Selection, Sparse
from cvxreg.parts.penalties.base import Penalty
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array, Shape
from cvxreg.support.latex import latex_text


class Split(Penalty):
    """The least sum of the named penalties, each on its own part, over all parts that add up to b.

    `Split(sparse=L1(), dense=2 * L2Squared())` is the lava penalty. `fit.parts["sparse"]` holds that part.
    """

    def __init__(self, **penalties: Penalty) -> None:
        if len(penalties) < 2:
            raise InputError("Split takes two or more named penalties, as in Split(sparse=L1(), dense=L2Squared()).")
        for name, penalty in penalties.items():
            if not isinstance(penalty, Penalty):
                raise InputError(f"{name} must be a penalty such as L1(), not {brief(penalty)}.")
            if penalty.split()[1] is not None:
                raise InputError(
                    f"{name} holds a Fixed term, but lam scales a Split as a whole. Give it a multiple instead, as in "
                    "0.5 * L2Squared(), and tune that with compare_models."
                )
        self.penalties = penalties

    @property
    def nonnegative(self) -> bool:  # type: ignore[override]
        return all(each.nonnegative for each in self.penalties.values())

    def bind(self, columns: Columns) -> Self:
        return self._with(penalties={name: each.bind(columns) for name, each in self.penalties.items()})

    @property
    def inner(self) -> tuple[Penalty, ...]:
        return tuple(self.penalties.values())

    def seeing(self, rows: Any) -> Self:
        return self._with(penalties={name: each.seeing(rows) for name, each in self.penalties.items()})

    def declare(self, b: cp.Expression) -> Declared:
        parts = [cp.Variable(b.shape, name=name) for name in self.penalties]
        declared = (each.declare(part) for each, part in zip(self.penalties.values(), parts, strict=True))
        expressions, constraints = zip(*declared, strict=True)
        return sum(expressions[1:], expressions[0]), [b == sum(parts[1:], parts[0]), *sum(constraints, [])]

    def form(self, shape: Shape) -> Form:
        size, count = prod(shape), len(self.penalties)
        places = [Selection.of(size * k + np.arange(size), size * (count + 1)) for k in range(1, count + 1)]
        forms = (each.form(shape).after(own) for each, own in zip(self.penalties.values(), places, strict=True))
        apart = Form.join(size * (count + 1), 1, [(form, FIXED, None) for form in forms])
        columns = (np.arange(size)[:, None] + size * np.arange(count + 1)).ravel()
        rows = (np.tile([1.0] + [-1.0] * count, size), columns, (count + 1) * np.arange(size + 1))
        link = Term(Table.interval(0.0, 0.0), Sparse(sp.csr_array(rows, (size, apart.width)), np.zeros(size)))
        names = [Named(name, shape, size * k) for k, name in enumerate(self.penalties)]
        names += [each._replace(start=each.start + size * count) for each in apart.names]
        return Form(size, apart.width, (*apart.terms, link), apart.constants, apart.unread, names=tuple(names))

    def column_groups(self) -> dict[Hashable, Array]:
        return next(filter(None, (each.column_groups() for each in self.penalties.values())), {})

    def part_columns(self) -> dict[str, Any]:
        deeper = {name: at for each in self.penalties.values() for name, at in each.part_columns().items()}
        return dict.fromkeys(self.penalties, slice(None)) | deeper

    def latex(self, b: str) -> str:
        parts = {name: rf"b_{{{latex_text(name)}}}" for name in self.penalties}
        terms = " + ".join(each.latex(f"{{{parts[name]}}}") for name, each in self.penalties.items())
        return rf"\left[\min_{{{' + '.join(parts.values())} = {b}}} {terms}\right]"

    def __repr__(self) -> str:
        return f"Split({', '.join(f'{name}={each!r}' for name, each in self.penalties.items())})"
