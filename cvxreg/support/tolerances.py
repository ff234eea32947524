"""Every tolerance that decides whether an answer is right. Numbers that only steer a method stand beside it."""

import numpy as np

EPS = float(np.finfo(float).eps)
TINY = 1e-300
"""Added to a divisor that may be 0."""

ROUNDING = 16 * EPS
"""The error of a computed sum, relative to the sizes of its terms."""

SOLVE_ROUNDING = 4 * ROUNDING
"""The same for a sum of numbers that come from a linear solve, and so are rounded themselves."""

SAME_LEVEL = 4 * EPS
"""Two pieces of a taut string whose levels agree this well are one. Each level is a sum and a quotient."""

DEFAULT_TOL = 1e-8
"""The default `tol`: the largest KKT residual and duality gap."""

STEP_PER_TOL = 30.0
"""A Newton step may move a coefficient by this many times `tol` of the largest. The promise is 100, and a step is an
estimate of the error."""

DUAL_SLACK = 1e-11
"""How far a dual may exceed its limit, relative to that limit. Columns that agree to ten digits are then told apart."""

DEPENDENT = 1e-13
"""A column is a combination of others if it is this close to one, relative to its length. Householder QR leaves about
1e-15 of an exact combination, and more over millions of rows."""

RANK_TOLERANCE = 1e-11
"""The least relative pivot or singular value among an interior-point method's rows. They are centred and scaled first,
which leaves more of an exact combination than `DEPENDENT` allows."""

WELL_CONDITIONED = 1e-9
"""The least reciprocal condition number at which a Cholesky factor is used. Its steps then have seven digits."""

DAMPING = 1e-12
"""The share of its diagonal that lets a singular matrix factor."""

SAME = 1e-12
"""Two numbers of a declaration that agree this well are one number, computed in two ways."""

CLOSEST_FIT = 1e-4
"""KKT residuals are relative to the size of the loss's derivatives, but to no less than this share of the null fit's,
since those of an interpolant are only rounding."""

CONE_TOL = 1e-8
"""No smaller KKT residual is asked of a cone program, since an interior-point solution cannot always be polished."""

EXACT_KKT = 1e-13
"""Below this KKT residual a cone program's solution lies on its face to within rounding."""

SAME_POSITIONS = 1e-8
"""Rows that agree this well with divided differences are taken for them. The positions are recovered from the rows'
rounded entries, which loses as many digits as neighbouring gaps differ by."""

POLISHED = 1e-10
"""Below this KKT residual a cone program's polish has found the face, and a slack this small is 0."""

EXACT_VERTEX = 1e-12
"""Below this KKT residual a vertex is optimal to within rounding, and no later iterate could give a better one."""

SAME_DIRECTION = 1e-9
"""Entries of a generic direction within a cone program's face that agree this well move as one. The projection that
gives them has twelve digits, and unrelated entries differ by far more."""


def dual_slack(tol: float) -> float:
    """`DUAL_SLACK` at the default `tol`. A looser one gives up on telling such columns apart, and reaches 1e-2."""
    return min(DUAL_SLACK * max(tol / DEFAULT_TOL, 1.0) ** 2.25, 1e-2)
