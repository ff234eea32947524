"""The Markdown table and the notes under it."""

from dataclasses import astuple, dataclass

import numpy as np

from benchmarks.measure import Errors, Trial, errors

HEADINGS = ("Workload", "cvxreg", "Against", "Its time", "Ratio", "Target", "Met")
HEADINGS += ("cvxreg errors", "Its errors", "Memory beyond X")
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


def _times(ratio: float) -> str:
    return f"{ratio:.3g}×" if ratio < 100 else f"{ratio:,.0f}×"


def compare(
    name: str, target: float, ours: Trial | None, others: list[Trial], yardstick: Trial | None, null: float, size: int
) -> tuple[Row, list[str]]:
    """A workload's row, and a remark on each solver. ``others`` solved the same problem, whose X has ``size`` bytes.

    With a ``yardstick``, cvxreg may take ``target`` times as long as that. Without one, it must be ``target`` times
    as fast as the fastest accurate one of ``others``.
    """
    trials = [*others, ours] if ours else others
    error = {id(trial): errors(trial, trials, null) for trial in trials}

    def rank(trial: Trial) -> tuple[bool, float]:
        """Accurate trials by time, then the others by error."""
        return (False, trial.time) if error[id(trial)].accurate else (True, error[id(trial)].objective)

    solvers = dict.fromkeys(trial.solver for trial in others)
    best = sorted((min((trial for trial in others if trial.solver == each), key=rank) for each in solvers), key=rank)
    remarks = [_remark(trial, error[id(trial)]) for trial in best]
    rival = yardstick or (best[0] if best and error[id(best[0])].accurate else None)
    row = Row(name, target=f"≤ {_times(target)} its time" if yardstick else _times(target))
    if rival:
        row.peer, row.peer_error = rival.solver, str(error.get(id(rival), ""))
        row.peer_time = rival.failure or duration(rival.time) + (" (scaled)" if rival.scale != 1 else "")
    elif others:
        row.peer = "missing" if all(trial.failure.startswith("missing") for trial in others) else "none accurate"

    if ours and ours.failure:
        row.time, row.met = ours.failure, verdict(False)
    elif ours:
        row.time = duration(ours.time)
        row.memory = f"{ours.peak / 1e6:,.1f} MB ({ours.peak / size:.2f} X)"
        last = ours.coefs[max(ours.coefs)].data
        counts = f"cvxreg: {len(last):,} nonzeros, {len(np.unique(last)):,} distinct"
        remarks.insert(0, ", ".join(filter(None, [counts, ours.note])))
        checked = any(not trial.failure for trial in others)
        row.error = str(error[id(ours)]) if checked else "unchecked"
        if rival and not rival.failure:
            ratio = max(ours.time - ours.excused, 0) / rival.time if yardstick else rival.time / ours.time
            row.ratio = _times(ratio) + (" its time" if yardstick else "")
            fast = ratio <= target if yardstick else ratio >= target
            row.met = verdict(fast and error[id(ours)].accurate) if checked or not fast else "in time only"
    return row, remarks


def _remark(trial: Trial, error: Errors) -> str:
    if trial.failure:
        return f"{trial.solver}: {trial.failure}"
    parts = [
        duration(trial.time) + ("" if trial.digits is None else f" at tolerance 1e-{trial.digits}"),
        f"errors {error}" + ("" if error.accurate else " (not accurate)"),
        trial.note,
    ]
    return f"{trial.solver}: {', '.join(filter(None, parts))}"
