"""What each part of a problem was read as, and which routes are planned, in words."""

import numpy as np

from cvxreg.forms.atoms import Blocks, Table
from cvxreg.forms.form import FIXED, MOVING, Form, Term
from cvxreg.forms.loss import Unread
from cvxreg.forms.maps import Selection
from cvxreg.solve.problem import Problem
from cvxreg.solve.run import points_at, route_name, routes_for
from cvxreg.support.tolerances import DEFAULT_TOL


def explanation(problem: Problem) -> str:
    """Each part with its terms, and then the routes. Nothing is solved."""
    lines = [f"loss {problem.model.loss!r}", *(f"  {line}" for line in _loss_lines(problem))]
    for part, form, role, place in problem.regularizer.parts:
        kind = {FIXED: "fixed penalty", MOVING: "penalty"}.get(role, "budget on") if place is None else "constraint"
        lines += [f"{kind} {part!r}", *(f"  {line}" for line in _form_lines(form))]
    routes = routes_for(problem, points_at(problem, np.array([problem.model.lam])), "auto", DEFAULT_TOL)
    names = dict.fromkeys(route_name(problem, route) for route in routes)
    lines += ["routes, each tried only if those before it fail", *(f"  {k}. {name}" for k, name in enumerate(names, 1))]
    return "\n".join(lines)


def _loss_lines(problem: Problem) -> list[str]:
    loss, rows = problem.objective.loss, problem.objective.sample
    if rows is None:
        return ["a sum of squares" if loss.outer is None else "a function of a sum of squares"]
    if not isinstance(rows, Unread):
        return [rows.kind]
    if rows.derivatives is not None:
        return ["smooth, by the derivatives that were given"]
    if rows.form is not None:
        return [f"{_atom(term)} of the predictions" for term in rows.form.terms]
    return [f"needs the cone solver: {reason}" for reason in rows.reasons]


def _form_lines(form: Form) -> list[str]:
    lines = [f"{_count(form.width - form.size, 'variable')} of its own"] * (form.width > form.size)
    lines += [f"{_atom(term)} of {_rows(term, form.size)}" for term in form.terms]
    return lines + [f"needs the cone solver: {reason}" for reason in form.unread] or ["a constant"]


def _atom(term: Term) -> str:
    atom = term.atom
    if isinstance(atom, Blocks):
        positive = " (positive parts)" * getattr(atom, "positive", False)
        return f"{atom.name}{positive} on {_count(len(atom.sizes), 'block')}"
    if not isinstance(atom, Table):
        return f"{atom.name} function"
    if not atom.terms.any():
        return "limits on each"
    kind = "quadratic" if atom.curvatures.any() else "linear"
    if atom.pieces > 1:
        kind = f"piecewise {'linear-' * (kind != 'linear')}{kind}"
    details = [_count(atom.pieces - 1, "knot")] * (atom.pieces > 1) + ["limits"] * atom.is_bounded
    return f"{kind} function" + f", with {' and '.join(details)}," * bool(details)


def _rows(term: Term, size: int) -> str:
    rows = term.map
    if isinstance(rows, Selection):
        return _count(rows.size, "coefficient" if rows.index.max() < size else "variable")
    return _count(rows.size, "difference" if rows.ties.all() else "linear combination")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
