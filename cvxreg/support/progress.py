"""A progress bar that appears only for long, interactive work."""

import sys
import time
from threading import Event, Lock, Thread
from typing import Any, Self

QUIET_SECONDS = 2.0


class Progress:
    """Counts finished steps, and shows them with tqdm once the work has run for a while in a terminal or notebook.

    Where a single step may be `long`, a thread shows the bar and its clock in the meantime.
    """

    def __init__(self, total: int, label: str, *, long: bool = False) -> None:
        self.total, self.label = total, label
        self.done = 0
        self.started = time.monotonic()
        self.bar: Any = None
        self.lock = Lock()
        self.watch = (Event(), Thread(target=self._watch, daemon=True)) if long else None

    def advance(self, steps: int = 1) -> None:
        """Record finished steps."""
        with self.lock:
            self.done += steps
            if self.bar is not None:
                self.bar.update(steps)
            elif self.done < self.total and time.monotonic() - self.started > QUIET_SECONDS:
                from tqdm import tqdm

                # tqdm's `None` means "only on a terminal", and a notebook's stream is not one.
                disable = False if "ipykernel" in sys.modules else None
                self.bar = tqdm(
                    total=self.total, initial=self.done, desc=self.label, leave=False, disable=disable, miniters=0
                )

    def _watch(self) -> None:
        while self.watch and not self.watch[0].wait(QUIET_SECONDS / 2):
            self.advance(0)

    def __enter__(self) -> Self:
        if self.watch:
            self.watch[1].start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.watch:
            self.watch[0].set()
            self.watch[1].join()
        if self.bar is not None:
            self.bar.close()
