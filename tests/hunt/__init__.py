"""Seeded random problems, judged without any of cvxreg's solvers.

`python -m tests.hunt 0 5000` runs a range of seeds and prints a line for each that fails. Three seeds in four draw
from `cases`, and have their coefficients judged in extended precision. The fourth draws from `objectives`, which
covers every part, matrices of coefficients included, in awkward units and shapes.
"""

from tests.hunt import cases, coefficients, objectives
from tests.hunt.verdict import CRASHED, NO_REFERENCE, PASSING, Verdict
from tests.support import ReferenceFailed


def examine(seed):
    """The seed's verdict, and a description of its problem."""
    family, draw = (coefficients, cases.draw) if seed % 4 else (objectives, objectives.draw)
    case = draw(seed)
    try:
        return family.judge(case), case.description
    except ReferenceFailed as error:
        return Verdict(NO_REFERENCE, str(error)), case.description
    except Exception as error:
        return Verdict(CRASHED, repr(error)), case.description


def judge(seed):
    """None if the fit of the seed's problem from `objectives` is right, and otherwise the verdict."""
    verdict = objectives.judge(objectives.draw(seed))
    return None if verdict.kind in PASSING else verdict
