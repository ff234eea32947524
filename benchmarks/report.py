"""The Markdown table and the notes under it."""

from dataclasses import astuple, dataclass
from functools import partial

from benchmarks.measure import ACCURACY, Trial, error

HEADINGS = ("Workload", "cvxreg", "Fastest accurate peer", "Peer time", "Ratio", "Target", "Met")
HEADINGS += ("cvxreg error", "Peer error", "Memory beyond X")
HEADER = f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|"


@dataclass
class Row:
    """One line of the table, as text."""

    workload: str
    time: str = ""
    peer: str = ""
    peer_time: str = ""
    ratio: str = ""
    target: str = ""
    met: str = ""
    error: str = ""
    peer_error: str = ""
    memory: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(astuple(self))} |"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def compare(
    name: str, target: float, ours: Trial | None, peers: list[Trial], null: float, x_bytes: int
) -> tuple[Row, list[str]]:
    """A workload's row, and a remark on each solver."""
    error_of = partial(error, trials=[*peers, ours] if ours else peers, null=null)
    row = Row(name, target=f"{target:.3g}×")
    remarks = []

    def rank(trial: Trial) -> tuple[bool, float]:
        """Accurate trials by time, then the others by error."""
        return (False, trial.time) if error_of(trial) < ACCURACY else (True, error_of(trial))

    solvers = dict.fromkeys(trial.solver for trial in peers)
    best = sorted((min((trial for trial in peers if trial.solver == each), key=rank) for each in solvers), key=rank)
    winner = best[0] if best and error_of(best[0]) < ACCURACY else None
    if winner:
        row.peer, row.peer_error = winner.solver, f"{error_of(winner):.0e}"
        row.peer_time = duration(winner.time) + (" (scaled)" if winner.scale != 1 else "")
    elif peers:
        row.peer = "missing" if all(trial.failure.startswith("missing") for trial in peers) else "none"

    if ours and ours.failure:
        row.time, row.met = ours.failure, verdict(False)
    elif ours:
        row.time = duration(ours.time)
        row.memory = f"{ours.peak / 1e6:,.1f} MB ({ours.peak / x_bytes:.2f} X)"
        remarks.append(", ".join(filter(None, [f"cvxreg: {ours.nonzeros:,} nonzeros", ours.note])))
        if winner:
            ratio = winner.time / ours.time
            row.ratio, row.error = f"{ratio:.3g}×" if ratio < 100 else f"{ratio:,.0f}×", f"{error_of(ours):.0e}"
            row.met = verdict(ratio >= target and error_of(ours) < ACCURACY)
    return row, remarks + [_remark(trial, error_of(trial)) for trial in best]


def _remark(trial: Trial, excess: float) -> str:
    if trial.failure:
        return f"{trial.solver}: {trial.failure}"
    parts = [
        duration(trial.time) + ("" if trial.digits is None else f" at tolerance 1e-{trial.digits}"),
        "" if excess < ACCURACY else f"not accurate ({excess:.0e})",
        trial.note,
    ]
    return f"{trial.solver}: {', '.join(filter(None, parts))}"
