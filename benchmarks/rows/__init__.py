"""Every row, in the order in which a side runs them."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from benchmarks import CONTROLLER_SET_UPS, EVERY_SET_UP, USUAL_BEST, Figures
from benchmarks.rows import allocation, commands, limits, scaling, sdk
from benchmarks.stage import Stage


class Row(NamedTuple):
    measure: Callable[[Stage], Awaitable[Figures]]
    # For one run at 1,000 servers, with the preparation for it.
    limit_seconds: float
    # A core row is run several times, on these set-ups of Agones.
    set_ups: tuple[str, ...] = ()
    # A wide row is run once, on the set-up that led this core row. With neither, Agones does not run the row.
    like: str = ""
    # It needs the standing fleet. Other rows need an empty namespace.
    standing: bool = False
    # It changes the standing fleet for good.
    spends_fleet: bool = False
    # It leaves the side unfit for another row.
    spends_side: bool = False


def _allocating(measure: Callable[[Stage], Awaitable[Figures]], like: str = "burst") -> Row:
    return Row(measure, 120, like=like, standing=True)


ROWS = {
    "scale": Row(scaling.scale, 150, CONTROLLER_SET_UPS),
    "storm": Row(scaling.storm, 220, (USUAL_BEST,)),
    "trickle": Row(allocation.trickle, 120, EVERY_SET_UP, standing=True),
    "burst": Row(allocation.burst, 120, EVERY_SET_UP, standing=True),
    "grpc": _allocating(allocation.grpc_mtls),
    "aggregated": _allocating(allocation.aggregated),
    "task": _allocating(allocation.task, like=""),
    "counters": _allocating(allocation.counters),
    "lists": _allocating(allocation.lists),
    "priorities": _allocating(allocation.priorities),
    "expressions": _allocating(allocation.expressions),
    "packed": _allocating(allocation.packed),
    "beside": _allocating(allocation.beside, like="trickle"),
    "commands": _allocating(commands.commands, like=""),
    "rollout": Row(scaling.rollout, 150, like="scale", standing=True, spends_fleet=True),
    "small": Row(scaling.small, 60, like="trickle"),
    "sdk": Row(sdk.sdk, 60, like="trickle"),
    "fleets": Row(scaling.fleets, 150, like="scale"),
    "workers": Row(limits.workers, 120, spends_side=True),
    "large": Row(limits.large, 360, spends_side=True),
    "up": Row(commands.up, 90, spends_side=True),
}
GROUPS = {
    "all": list(ROWS),
    "core": [name for name, row in ROWS.items() if row.set_ups],
    "wide": [name for name, row in ROWS.items() if not row.set_ups],
}
