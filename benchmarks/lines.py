"""The lines of the published tables: which figure each shows, its target, and how it fared."""

import math
from typing import NamedTuple

from benchmarks import DEFAULTS, OURS, TUNED
from benchmarks.results import FAULTS, Results, Summary


class Line(NamedTuple):
    title: str
    row: str
    figure: str
    unit: str = ""
    higher: bool = False
    # Compares with this tuning of Agones alone.
    tuning: str = ""
    # Targets: this many times as good as Agones, or no more than this.
    times: float | None = None
    most: float | None = None


class Outcome(NamedTuple):
    line: Line
    ours: Summary | None
    peer: Summary | None
    # What went wrong on our side: runs that ended in an error, and faults within runs.
    troubles: list[str]

    @property
    def advantage(self) -> float | None:
        if not self.ours or not self.peer:
            return None
        ours, peer = self.ours.value, self.peer.value
        over, under = (ours, peer) if self.line.higher else (peer, ours)
        return over / under if under else math.inf if over else 1

    @property
    def lost(self) -> bool:
        return self.peer is not None and (self.advantage is None or self.advantage < 1)

    @property
    def met(self) -> bool | None:
        """None without a target, or without the figure of Agones that the target needs."""
        times, most = self.line.times, self.line.most
        if times is None and most is None:
            return None
        if self.troubles or not self.ours:
            return False
        if most is not None:
            return self.ours.value <= most
        return None if self.advantage is None or times is None else self.advantage >= times


def _both_ways(title: str, row: str) -> list[Line]:
    return [Line(f"{title}, p50", row, "p50_ms", "ms"), Line(f"{title}, burst", row, "per_s", "/s", higher=True)]


ROLES = ("watcher", "worker", "allocation-worker", "beat", "allocator", "extensions", "ping", "flower", "redis")

# {size} is the fleet's, {fleets} a fifth of that, and {large} ten times that.
CORE = [
    Line("0 to {size} Ready", "scale", "up_s", "s", times=2.5),
    Line("{size} to 0", "scale", "down_s", "s", times=2),
    Line("Writes a server, up", "scale", "up_writes", most=5.5),
    Line("Writes a server, down", "scale", "down_writes", most=3.3),
    Line("Burst allocations", "burst", "per_s", "/s", higher=True, times=2),
    Line("Trickle p50, against defaults", "trickle", "p50_ms", "ms", tuning=DEFAULTS, times=25),
    Line("Trickle p50, against tuned", "trickle", "p50_ms", "ms", tuning=TUNED, times=1),
    Line("Trickle p99, against tuned", "trickle", "p99_ms", "ms", tuning=TUNED, times=1),
    Line("Storm, writes", "storm", "writes_per_min", "/min", times=100),
    Line("Storm, recovery", "storm", "recovery_s", "s", most=5),
]
TABLES = {
    "Core": CORE,
    "Allocation": [
        *_both_ways("gRPC with mutual TLS", "grpc"),
        *_both_ways("Aggregated API", "aggregated"),
        *_both_ways("Ad hoc task", "task"),
        *_both_ways("Counters", "counters"),
        *_both_ways("Lists", "lists"),
        *_both_ways("Priorities", "priorities"),
        *_both_ways("Match expressions", "expressions"),
        *_both_ways("Packed onto one server", "packed"),
        Line("While another fleet scales up, p50", "beside", "p50_ms", "ms"),
        Line("While another fleet scales up, p99", "beside", "p99_ms", "ms"),
    ],
    "Fleets": [
        Line("Rolling update of {size}, half in a match", "rollout", "seconds", "s"),
        Line("Rolling update, writes a server replaced", "rollout", "writes"),
        Line("{fleets} autoscaled fleets of 5, all Ready", "fleets", "up_s", "s"),
        Line("{fleets} autoscaled fleets of 5, refilled", "fleets", "refill_s", "s"),
        Line("0 to 10 Ready", "small", "up_s", "s"),
        Line("10 to 0", "small", "down_s", "s"),
        Line("Allocation from 10, p50", "small", "p50_ms", "ms"),
    ],
    "SDK and sidecar": [
        Line("GetGameServer", "sdk", "get_ms", "ms"),
        Line("SetLabel", "sdk", "label_ms", "ms"),
        Line("UpdateCounter", "sdk", "counter_ms", "ms"),
        Line("Ready() to allocatable", "sdk", "ready_ms", "ms"),
        Line("Allocation to the game hearing of it", "sdk", "heard_ms", "ms"),
        Line("Sidecar start-up", "sdk", "start_ms", "ms"),
        Line("Sidecar memory, resident", "sdk", "rss_mb", "MB"),
        Line("Sidecar memory, private", "sdk", "private_mb", "MB"),
    ],
    "{large} servers": [
        Line("Allocation p50", "large", "p50_ms", "ms"),
        Line("Allocation p50, over that at {size}", "large", "p50_ratio", "x", most=1.5),
        Line("Time a server created", "large", "each_ms", "ms"),
        Line("Time a server created, over that at {size}", "large", "each_ratio", "x", most=1.3),
        Line("Cold start", "large", "cold_start_s", "s", most=15),
        Line("Writes in an idle minute", "large", "idle_writes", most=0),
        Line("Idle CPU, every replica and Redis", "large", "idle_cpu", "% of a core", most=5),
        *(Line(f"Memory of `{role}`", "large", f"{role}_mb", "MB") for role in ROLES),
    ],
    "Scaling out": [
        Line("Servers made Ready, 1 worker", "workers", "per_s_1", "/s", higher=True),
        Line("Servers made Ready, 2 workers", "workers", "per_s_2", "/s", higher=True),
        Line("Servers made Ready, 4 workers", "workers", "per_s_4", "/s", higher=True),
        Line("Events in a server's life", "scale", "events"),
        Line("Watcher CPU an event", "scale", "watcher_us", "µs"),
        Line("Redis CPU an event", "scale", "redis_us", "µs"),
        Line("Largest cluster for one watcher and one Redis (estimate)", "scale", "largest_cluster", "servers"),
    ],
    "Commands": [
        Line("`gameyard --help`", "commands", "help_s", "s"),
        Line("`gameyard status`, {size} servers", "commands", "status_s", "s"),
        Line("`gameyard up`, warm", "up", "up_s", "s"),
    ],
}


def troubles(results: Results, row: str, set_up: str) -> list[str]:
    runs = results.runs(row, set_up)
    errors = sum(1 for run in runs if run.error)
    worst = {fault: results.summary(row, set_up, fault) for fault in FAULTS}
    found = [f"{summary.value:.0f} {FAULTS[fault]}" for fault, summary in worst.items() if summary and summary.value]
    return [f"{errors} of {len(runs)} runs did not finish", *found] if errors else found


def judge(results: Results, line: Line) -> Outcome:
    peers = results.peers(line.row, line.figure, higher=line.higher, tuning=line.tuning)
    # A set-up that was run only once gives way to one with a median.
    best = max(peers, key=lambda summary: summary.runs, default=None)
    return Outcome(line, results.summary(line.row, OURS, line.figure), best, troubles(results, line.row, OURS))


def best_set_up(results: Results, row: str, tuning: str = "") -> str | None:
    """Of Agones, by a core row's first line."""
    line = next(line for line in CORE if line.row == row)
    peer = judge(results, line._replace(tuning=tuning)).peer
    return peer.set_up if peer else None


def leaders(results: Results, row: str) -> list[str]:
    """The best set-up of each tuning that a core row is compared with."""
    tunings = dict.fromkeys(line.tuning for line in CORE if line.row == row)
    return [best for tuning in tunings if (best := best_set_up(results, row, tuning))]
