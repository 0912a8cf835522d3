"""What a run found, as it is kept in results.json, and the statistics over it."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from benchmarks import OURS, Figures

# One bad run must not hide behind two good ones.
FAULTS = {"failed": "failed", "twice": "handed out twice", "lost": "matches lost"}


class Run(msgspec.Struct, omit_defaults=True):
    figures: Figures = {}
    # CPU seconds by phase, role and process.
    cpu: dict[str, dict[str, list[float]]] = {}
    error: str = ""
    # With the preparation for it.
    seconds: float = 0


class Summary(NamedTuple):
    set_up: str
    value: float
    runs: int


class Results(msgspec.Struct):
    size: int
    machine: str
    started: str
    # By row, then by `gameyard` or a set-up of Agones.
    rows: dict[str, dict[str, list[Run]]] = {}

    def runs(self, row: str, set_up: str) -> list[Run]:
        return self.rows.get(row, {}).get(set_up, [])

    def summary(self, row: str, set_up: str, figure: str) -> Summary | None:
        values = [run.figures[figure] for run in self.runs(row, set_up) if figure in run.figures]
        if not values:
            return None
        return Summary(set_up, max(values) if figure in FAULTS else statistics.median(values), len(values))

    def peers(self, row: str, figure: str, *, higher: bool, tuning: str = "") -> list[Summary]:
        """Agones' set-ups, the best first."""
        set_ups = [name for name in self.rows.get(row, {}) if name != OURS and name.startswith(tuning)]
        found = [summary for name in set_ups if (summary := self.summary(row, name, figure))]
        return sorted(found, key=lambda summary: summary.value, reverse=higher)


def quantile(values: Sequence[float], share: float) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(share * len(values)) - 1]
