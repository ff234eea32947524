"""The walk down the tree, and the one table of CVXPY's class names."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.cones.tree import HUBER
from cvxreg.forms.atoms import smooth
from cvxreg.forms.atoms.ordered import ABSOLUTE, SIGNED
from cvxreg.forms.maps import Selection
from cvxreg.forms.reading import blocks, entrywise, linear
from cvxreg.forms.reading.linear import Nodes
from cvxreg.forms.reading.value import Unreadable, Value

Handler = Callable[["Reader", Nodes], Value]
_MOVES = (
    "index special_index reshape transpose Promote broadcast_to Hstack Vstack Concatenate diag_vec diag_mat upper_tri"
)
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_MOVES.split(), linear.rearrange),
    "Wrap": linear.same,
    "AddExpression": linear.add,
    "NegExpression": linear.negative,
    "multiply": linear.multiply,
    "DivExpression": linear.divide,
    "MulExpression": linear.matmul,
    "Sum": linear.total,
    "AffAtom": linear.any_linear,
    "abs": entrywise.absolute,
    HUBER.__name__: entrywise.huber,
    "exp": partial(entrywise.smooth_node, smooth.exp),
    "logistic": partial(entrywise.smooth_node, smooth.logistic),
    "log": partial(entrywise.positive_node, smooth.log, 0.0),
    "log1p": partial(entrywise.positive_node, smooth.log, 1.0),
    "entr": partial(entrywise.positive_node, smooth.entropy, 0.0),
    "rel_entr": partial(entrywise.divergence, False),
    "kl_div": partial(entrywise.divergence, True),
    "maximum": partial(blocks.extreme, 1.0),
    "minimum": partial(blocks.extreme, -1.0),
    "Power": blocks.power,
    "quad_over_lin": blocks.sum_squares,
    "QuadForm": blocks.quad_form,
    "norm1": blocks.norm1,
    "Pnorm": blocks.pnorm,
    "norm_inf": partial(blocks.largest, 1.0, ABSOLUTE),
    "max": partial(blocks.largest, 1.0, SIGNED),
    "min": partial(blocks.largest, -1.0, SIGNED),
    "sum_largest": partial(blocks.largest, 1.0, SIGNED),
    "dotsort": blocks.dotsort,
    "normNuc": blocks.nuclear,
    "log_sum_exp": blocks.log_sum_exp,
}
"""A class without an entry takes that of its nearest base."""
_SETTINGS = ("axis", "p_used", "p", "M")
"""What the nodes of one batch must agree in, besides their classes and shapes."""


class _Missing(Exception):
    """An argument was not read in full, and the cause is already recorded."""


@cache
def _handler(kind: Any) -> Handler | None:
    """A class of the user's own may mean anything, whatever it inherits."""
    names = [base.__name__ for base in kind.__mro__] if kind.__module__.startswith("cvxpy") else []
    return next((HANDLERS[name] for name in names if name in HANDLERS), None)


class Reader:
    """Reads expressions of some variables, whose entries are numbered one variable after another, row by row."""

    def __init__(self, variables: Sequence[cp.Variable], *, by_row: bool = False) -> None:
        starts = np.cumsum([0, *(each.size for each in variables)]).tolist()
        self.starts, self.width = dict(zip(map(id, variables), starts, strict=False)), starts[-1]
        self.by_row = by_row
        """Whether this is a loss."""
        self.unread: list[tuple[Any, str]] = []
        """The smallest subexpressions that no atom stands for, each with the reason."""
        self._values: dict[int, Value] = {}
        self._signatures: dict[int, int] = {}
        self._numbers: dict[Any, int] = {}

    def read(self, nodes: Nodes) -> Value:
        """The entries of a batch of nodes, one node after another."""
        if len(nodes) > 1:
            return self._read(nodes)
        if id(nodes[0]) not in self._values:
            self._values[id(nodes[0])] = self._read(nodes)
        return self._values[id(nodes[0])]

    def _read(self, nodes: Nodes) -> Value:
        node = nodes[0]
        if isinstance(node, cp.Variable):
            if any(id(each) not in self.starts for each in nodes):
                raise Unreadable("it has variables of its own")
            starts = np.array([self.starts[id(each)] for each in nodes])
            return Value(Selection.of((starts[:, None] + np.arange(node.size)).ravel(), self.width))
        if node.is_constant():
            offset = np.empty((len(nodes), *node.shape))
            for place, each in enumerate(nodes):
                offset[place] = linear.constant_of(each)
            return Value(Selection.constant(offset.ravel(), self.width))
        try:
            if (handler := _handler(node.__class__)) is None:
                raise Unreadable("no atom stands for it")
            return handler(self, nodes)
        except Unreadable as reason:
            self.unread.append((node, str(reason)))
        except _Missing:
            pass
        return Value(Selection.constant(np.zeros(len(nodes) * node.size), self.width), partial=True)

    def first(self, nodes: Nodes) -> Value:
        """The nodes' first arguments."""
        return self.read([node.args[0] for node in nodes])

    def operand(self, nodes: Nodes, place: int) -> Value:
        """One of the nodes' arguments, broadcast to their shape."""
        value, shape, own = self.read([node.args[place] for node in nodes]), nodes[0].shape, nodes[0].args[place].shape
        if value.size == len(nodes) * nodes[0].size:
            return value
        grid = np.arange(value.size).reshape(len(nodes), *[1] * (len(shape) - len(own)), *own)
        return value.take(np.broadcast_to(grid, (len(nodes), *shape)).ravel())

    def whole(self, nodes: Nodes, place: int | None = None) -> Value:
        """The first argument, or an `operand`, for a node that is not linear and so needs all of it."""
        value = self.first(nodes) if place is None else self.operand(nodes, place)
        if value.partial:
            raise _Missing
        return value

    def batches(self, nodes: Nodes) -> list[Nodes]:
        """The nodes, sorted into lists whose trees differ only in their constants and indices."""
        found: dict[int, Nodes] = {}
        for node in nodes:
            found.setdefault(self._signature(node) if len(nodes) > 1 else 0, []).append(node)
        return list(found.values())

    def _signature(self, node: Any) -> int:
        """A number for the shape of its tree, which is negative for a constant."""
        if (number := self._signatures.get(id(node))) is None:
            inner = [self._signature(each) for each in node.args]
            key: Any = node.shape
            if varies := max(inner) > 0 if inner else not node.is_constant():
                own = vars(node)
                settings = [_plain(own[name]) for name in _SETTINGS if name in own]
                key = (type(node), key, *settings, *inner)
            number = self._numbers.setdefault(key, (len(self._numbers) + 1) * (1 if varies else -1))
            self._signatures[id(node)] = number
        return number


def _plain(setting: Any) -> Any:
    return float(setting.value) if hasattr(setting, "value") else setting
