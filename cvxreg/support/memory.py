"""Refuse work that cannot fit in memory before it starts."""

import sys
from collections.abc import Iterator
from pathlib import Path

from cvxreg.errors import InputError

ALWAYS_FITS = 2e8
CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For cgroup v2 and v1: the mount under /sys/fs/cgroup, the limit, the usage, and the prefix of keys in memory.stat."""


class TooLarge(InputError):
    """The work needs more memory than there is."""


def require_memory(needed: float, what: str, cure: str = "Use fewer rows or columns.") -> None:
    """Raise `TooLarge` if that many bytes are not available to this process. `cure` is the message's advice."""
    if needed >= ALWAYS_FITS and needed > (available := available_memory()):
        raise TooLarge(
            f"{what} needs an estimated {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB is available. "
            + cure
        )


def available_memory() -> float:
    """The bytes left under the machine's memory, a container's limit and this process's own."""
    import psutil

    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            room.append(limit - process.memory_info().vms)
        room += room_in_cgroups(Path("/"))
    return max(min(room), 0)


def room_in_cgroups(root: Path) -> Iterator[int]:
    """The bytes left in each limited control group that holds this process. psutil sees only the whole machine.

    A container may see its own group as the top of the mount, so groups that are not there are passed over.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in CGROUP_FILES.keys() & controllers.split(","):
            mount, limit_file, usage_file, prefix = CGROUP_FILES[controller]
            group = Path(path.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / mount / each for each in (group, *group.parents)):
                if (limit := _text(folder / limit_file)).isdigit():
                    stat = dict(each.split() for each in _text(folder / "memory.stat").splitlines())
                    cache = sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                    yield int(limit) - int(_text(folder / usage_file) or 0) + cache


def _text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
