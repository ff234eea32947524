"""Rows that know their kinks, and the passes over them that screening needs. Each function sees one block."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from cvxreg.data.rows import Block
from cvxreg.forms.face import stack_rows
from cvxreg.forms.loss import Curves
from cvxreg.solve.engines.interior.pieces import Kinks, design_of
from cvxreg.solve.objective import loss_on
from cvxreg.solve.outer.screening.unknowns import Unknowns
from cvxreg.support.arrays import Array, by_row


@dataclass(frozen=True)
class KnotRows(Block):
    """A block with one kink for each output and row. A kink whose two slopes are 0 has been screened out."""

    _: KW_ONLY
    knot: Array
    """In the linear predictor without the offset. Like the slopes, it has shape (K, n)."""
    below: Array
    above: Array
    """With the row's weight and the loss's factor."""
    leverage: Array
    """How strongly each row can steer the fit, as a multiple of the average."""

    constant: float = 0.0
    """What the loss has beyond its kinks."""

    @classmethod
    def of(cls, factor: float, block: Block) -> "KnotRows":
        """The kinks of a block's loss. A row with several is repeated. Its y becomes the knots."""
        loss, n = loss_on(block), block.X.n
        assert isinstance(loss, Curves)
        knots = loss.knots()
        count, weight = (
            len(knots.knot),
            factor if block.weight is None else factor * by_row(block.weight, knots.knot[0]),
        )
        past = knots.knot[0] - knots.knot[1:]
        rest = (
            np.maximum(knots.below[1:] * past, knots.above[1:] * past).sum(0).reshape(n, -1).sum(1)
            if count > 1
            else 0.0
        )
        plain = count == 1 and not loss.table.terms[0].any() and loss.table.is_conic
        constant = 0.0 if plain else factor * float(block.weigh(loss.values(knots.knot[0]) - rest).sum())
        knot, below, above = (
            each.reshape(count * n, -1).T for each in (knots.knot, knots.below * weight, knots.above * weight)
        )
        X = block.X if count == 1 else design_of(stack_rows([block.X.matrix] * count))
        weights = block.weight if count == 1 or block.weight is None else np.tile(block.weight, count)
        return cls(
            X,
            knot.T,
            weights,
            knot=knot,
            below=below,
            above=above,
            leverage=np.broadcast_to(1.0, X.n),
            constant=constant,
        )

    @classmethod
    def join(cls, parts: list["KnotRows"]) -> "KnotRows":
        """Several blocks as one."""
        if len(parts) == 1:
            return parts[0]
        names = ("knot", "below", "above", "leverage")
        joined = {name: np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in names}
        return cls(
            design_of(stack_rows([part.X.matrix for part in parts])),
            joined["knot"].T,
            **joined,
            constant=sum(part.constant for part in parts),
        )

    def some(self, rows: Array, factors: Array) -> "KnotRows":
        """These rows, with their slopes multiplied."""
        knot, below, above = self.knot[:, rows], self.below[:, rows] * factors, self.above[:, rows] * factors
        return KnotRows(self.X.rows(rows), knot.T, knot=knot, below=below, above=above, leverage=self.leverage[rows])

    def residuals(self, unknowns: Unknowns, z: Array) -> Array:
        """How far each prediction lies above its knot."""
        return unknowns.forward(self.X, z) - self.knot

    def value(self, residuals: Array) -> float:
        """The loss."""
        return float(np.maximum(self.below * residuals, self.above * residuals).sum()) + self.constant

    def kinks(self, unknowns: Unknowns) -> tuple[Kinks, Array]:
        """The kinks that are left as rows over z, output by output, and which they are."""
        alive, width = self.above > self.below, len(self.knot)
        parts = [
            unknowns.contrast(self.X if own.all() else self.X.rows(np.flatnonzero(own)), mix)
            for own, mix in zip(alive, np.eye(width), strict=True)
        ]
        return Kinks(stack_rows(parts), self.knot[alive], self.below[alive], self.above[alive]), alive


def with_leverage(directions: Array, shifts: Array, block: KnotRows) -> KnotRows:
    """Half of it is the row's own, estimated from its products with a few whitened directions."""
    products = block.X.predict(directions)
    products += shifts[:, None]
    return replace(block, leverage=0.5 + 0.5 * block.weigh(np.einsum("ij,ij->j", products, products)))


def sample(rate: float, block: KnotRows) -> KnotRows:
    """Rows drawn in proportion to their leverage, so that rare columns are seen, and weighted to stand for all."""
    chance = rate * block.leverage
    rows = np.flatnonzero(np.random.default_rng(0).random(block.X.n) < chance)
    return block.some(rows, 1 / np.minimum(chance[rows], 1.0))
