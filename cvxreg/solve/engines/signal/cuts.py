"""Total variation on any graph, by minimum cuts."""

import numpy as np

from cvxreg.forms.form import BUDGETS
from cvxreg.forms.maps import stack
from cvxreg.solve.engines.signal.base import Denoised, SignalEngine
from cvxreg.solve.engines.signal.ramps import Ramps
from cvxreg.solve.problem import Problem
from cvxreg.support.arrays import Array, quotient, sum_by
from cvxreg.support.tolerances import ROUNDING

WALL = 1e200
"""The height of a point's bound. Unlike infinite ones, two opposite walls can be added."""
MOST_RATIOS = 100
DOWNHILL = 1e-10
"""Among the solutions of a piecewise-linear loss this slope picks the lowest, whose levels all lie on knots."""


class GraphCuts(SignalEngine):
    """The points above any level are a minimum cut (Hochbaum, 2001), and each side is then a problem of its own."""

    name = "graph cuts"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        A = stack([term.map for term in self.form.others]).matrix
        self.first, self.second, self.gain = (
            A.indices[::2].astype(np.intp),
            A.indices[1::2].astype(np.intp),
            A.data[::2],
        )
        tails, count = np.append(self.first, self.second), len(self.gain)
        self.order = np.argsort(tails, kind="stable")
        """For each arc its row, or `count` more than that if it runs backward."""
        self.arcs = np.empty(2 * count, np.intp)
        self.arcs[self.order] = np.arange(2 * count)
        starts = np.append(0, np.bincount(tails, minlength=self.form.width).cumsum())
        links = starts, np.append(self.second, self.first)[self.order], np.roll(self.arcs, count)[self.order]
        self.graph = tuple(each.astype(np.uint32) for each in links)

    @classmethod
    def refusal(cls, problem: Problem) -> str | None:
        if refusal := super().refusal(problem):
            return refusal
        for table, argument, _, _ in problem.regularizer.form.others:
            if not table.is_conic or table.curvatures.any() or not argument.ties.all():
                return "absolute differences of pairs of points"
            if (argument.matrix.data[::2] == argument.matrix.data[1::2]).any():
                return "differences, not sums"
        return None

    def _limits(self, strengths: Array) -> tuple[Array, Array]:
        """The least and the greatest derivative of each row in the first point less the second."""
        each = [Ramps.of(table, t.map.size) for table, t in zip(self.tables(strengths), self.form.others, strict=True)]
        limits = np.hstack([[ramps.slope + ramps.low.sum(0), ramps.slope + ramps.high.sum(0)] for ramps in each])
        return (limits * self.gain).min(0), (limits * self.gain).max(0)

    def _cut(self, points: Ramps, low: Array, high: Array) -> tuple[Array, Array]:
        """The signal, and each row's derivative."""
        from cvxreg.solve.engines.signal.cuts_kernel import divide

        start = np.zeros(len(low)).clip(low, high)
        capacity, flow = np.append(high, -low)[self.order], np.append(start, -start)[self.order]
        ramps = np.ascontiguousarray(np.transpose(points[2:]).clip(-WALL, WALL))
        x = divide((*self.graph, capacity, flow), (np.array(points.curvature), np.array(points.slope), ramps))
        return x, flow[self.arcs[: len(low)]]

    def denoise(self, points: Ramps, strengths: Array) -> Denoised:
        """Each fused set's level is found from its own sum, which leaves no step to take."""
        straight = (points.curvature == 0) & (points.high > points.low).any(0)
        x, flow = self._cut(points._replace(slope=points.slope + DOWNHILL * straight), *self._limits(strengths))
        return Denoised(x, self.gain * (x[self.first] - x[self.second]), flow / self.gain, 0.0)

    def threshold(self, points: Ramps) -> float:
        """The largest ratio of a set's pull on the flat fit to the cost of its boundary, by Dinkelbach's method."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        (low, high), size, lam = self._limits(np.ones(BUDGETS)), self.form.width, 0.0
        part = connected_components(coo_array((high, (self.first, self.second)), (size, size)), directed=False)[1]
        flat = quotient(sum_by(part, -points.slope, size), sum_by(part, points.curvature, size))[part]
        pull = -points.slope - points.curvature * flat
        # Between walls at 0 and 1, a linear cost has a minimum cut as its solution.
        walls = np.array([[0.0, 1.0], [0.0, 0.0], [-np.inf, 0.0], [0.0, np.inf]])[..., None].repeat(size, 2)
        above = pull > 0
        for _ in range(MOST_RATIOS):
            cost = (
                high[above[self.first] > above[self.second]].sum() - low[above[self.first] < above[self.second]].sum()
            )
            if not cost or not (ratio := pull[above].sum() / cost) > lam * (1 + ROUNDING):
                break
            lam = ratio
            above = self._cut(Ramps(0 * pull, -pull, *walls), lam * low, lam * high)[0] > 0.5
        return lam
