"""What the hunt can find."""

from typing import NamedTuple

RIGHT = "right"
UNDETERMINED = "right, as far as double precision determines it"
WRONG, REFUSED, CRASHED, NO_REFERENCE = "wrong", "refused", "crashed", "reference failed"
PASSING = (RIGHT, UNDETERMINED)


class Verdict(NamedTuple):
    kind: str
    detail: str = ""
