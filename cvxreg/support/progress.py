"""A progress bar that appears only for long, interactive work."""

import sys
import time
from typing import Any, Self

QUIET_SECONDS = 2.0


class Progress:
    """Counts finished steps, and shows them with tqdm once the work has run for a while in a terminal or notebook."""

    def __init__(self, total: int, label: str) -> None:
        self.total, self.label = total, label
        self.done = 0
        self.started = time.monotonic()
        self.bar: Any = None

    def advance(self, steps: int = 1) -> None:
        """Record finished steps."""
        self.done += steps
        if self.bar is not None:
            self.bar.update(steps)
        elif self.done < self.total and time.monotonic() - self.started > QUIET_SECONDS:
            from tqdm import tqdm

            # tqdm's `None` means "only on a terminal", and a notebook's stream is not one.
            disable = False if "ipykernel" in sys.modules else None
            self.bar = tqdm(total=self.total, initial=self.done, desc=self.label, leave=False, disable=disable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()
