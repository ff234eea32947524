"""Rows that know their kinks, and the passes over them that screening needs. Each function sees one block."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from cvxreg.data.rows import Block
from cvxreg.parts.losses import Loss
from cvxreg.solve.kinked.layout import Layout
from cvxreg.solve.kinked.pieces import Kinked, design_of, stack_rows
from cvxreg.support.arrays import Array


@dataclass(frozen=True)
class KinkedRows(Block):
    """A block with one kink for each output and row. A kink whose two slopes are 0 has been screened out."""

    _: KW_ONLY
    knot: Array
    """In the linear predictor without the offset. Like the slopes, it has shape (K, n)."""
    below: Array
    above: Array
    """With the row's weight and the loss's factor."""
    reach: Array
    """How strongly each row can steer the fit, as a multiple of the average."""

    @classmethod
    def of(cls, loss: Loss, factor: float, width: int, block: Block) -> "KinkedRows":
        """The kinks of a loss on a block. Its y becomes the knots."""
        n, outputs = block.X.n, loss.outputs(block.y)
        knot, below, above = loss.kinks(block.y)
        if block.offset is not None:
            knot = knot - block.with_offset(np.zeros((n, *outputs)))
        scale = factor if block.weight is None else factor * block.weight.reshape(n, *[1] * len(outputs))
        knot, below, above = (
            np.broadcast_to(each, (n, *outputs)).reshape(n, width).T for each in (knot, below * scale, above * scale)
        )
        return cls(block.X, knot.T, block.weight, knot=knot, below=below, above=above, reach=np.broadcast_to(1.0, n))

    @classmethod
    def join(cls, parts: list["KinkedRows"]) -> "KinkedRows":
        """Several blocks as one."""
        if len(parts) == 1:
            return parts[0]
        names = ("knot", "below", "above", "reach")
        joined = {name: np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in names}
        return cls(design_of(stack_rows([part.X.matrix for part in parts])), joined["knot"].T, **joined)

    def some(self, rows: Array, factors: Array) -> "KinkedRows":
        """These rows, with their slopes multiplied."""
        knot, below, above = self.knot[:, rows], self.below[:, rows] * factors, self.above[:, rows] * factors
        return KinkedRows(self.X.rows(rows), knot.T, knot=knot, below=below, above=above, reach=self.reach[rows])

    def residuals(self, layout: Layout, z: Array) -> Array:
        """How far each prediction lies above its knot."""
        return layout.forward(self.X, z) - self.knot

    def value(self, residuals: Array) -> float:
        """The loss."""
        return float(np.maximum(self.below * residuals, self.above * residuals).sum())

    def kinks(self, layout: Layout) -> tuple[Kinked, Array]:
        """The kinks that are left as rows over z, output by output, and which they are."""
        alive, width = self.above > self.below, len(self.knot)
        parts = [
            layout.contrast(self.X if own.all() else self.X.rows(np.flatnonzero(own)), mix)
            for own, mix in zip(alive, np.eye(width), strict=True)
        ]
        return Kinked(stack_rows(parts), self.knot[alive], self.below[alive], self.above[alive]), alive


def with_reach(directions: Array, shifts: Array, block: KinkedRows) -> KinkedRows:
    """Half of the reach is the row's leverage, estimated from its products with a few whitened directions."""
    products = block.X.predict(directions)
    products += shifts[:, None]
    return replace(block, reach=0.5 + 0.5 * block.weigh(np.einsum("ij,ij->j", products, products)))


def sample(rate: float, block: KinkedRows) -> KinkedRows:
    """Rows drawn in proportion to their reach, so that rare columns are seen, and weighted to stand for all."""
    chance = rate * block.reach
    rows = np.flatnonzero(np.random.default_rng(0).random(block.X.n) < chance)
    return block.some(rows, 1 / np.minimum(chance[rows], 1.0))
