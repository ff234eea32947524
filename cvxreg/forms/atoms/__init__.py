"""Convex functions that know their value, prox, subdifferential and face. Each is one file."""

from cvxreg.forms.atoms.base import Atom, Blocks, Local
from cvxreg.forms.atoms.exclusive import Exclusive
from cvxreg.forms.atoms.norm import Norm
from cvxreg.forms.atoms.nuclear import Nuclear
from cvxreg.forms.atoms.ordered import Ordered
from cvxreg.forms.atoms.smooth import Smooth
from cvxreg.forms.atoms.table import Table

__all__ = ["Atom", "Blocks", "Exclusive", "Local", "Norm", "Nuclear", "Ordered", "Smooth", "Table"]
