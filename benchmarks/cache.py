"""Peers' trials kept between runs."""

import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.measure import Trial


class PeerCache:
    """A JSON file of trials by key. Without a file, it keeps nothing."""

    def __init__(self, file: Path | None) -> None:
        self._file = file

    def get(self, key: str) -> list[Trial]:
        return [Trial(**trial) for trial in self._read().get(key, [])]

    def put(self, key: str, trials: list[Trial]) -> None:
        """Store ``trials``, unless a peer was missing: it may be there next time."""
        if self._file and not any(trial.failure.startswith("missing") for trial in trials):
            self._file.write_text(json.dumps(self._read() | {key: [asdict(trial) for trial in trials]}))

    def _read(self) -> dict[str, list[dict]]:
        return json.loads(self._file.read_text()) if self._file and self._file.exists() else {}
