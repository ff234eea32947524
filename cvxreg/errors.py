"""The exceptions that cvxreg raises."""


class CvxregError(Exception):
    """Base class of every error that cvxreg raises on purpose."""


class InputError(CvxregError, ValueError):
    """An argument is invalid or ambiguous. The message names the argument, the place and the cure."""


class InfeasibleError(CvxregError):
    """No coefficients satisfy all the constraints."""


class UnboundedError(CvxregError):
    """The objective has no minimiser, as with separated classes and no penalty."""


class SolverError(CvxregError):
    """No solver produced an answer that passed the optimality check."""
