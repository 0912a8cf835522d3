"""The order in which servers are given up."""

from collections.abc import Callable
from typing import Any

import msgspec

from gameyard import Obj
from gameyard.planners.roster import Roster
from gameyard.planners.shelves import by_priorities
from gameyard.resources import names
from gameyard.resources.briefs import Server
from gameyard.resources.capacity import Priority


def removal_key(spec: Obj, roster: Roster) -> Callable[[Server], Any]:
    """First to go sorts first. Servers that are not Ready always lead, which a rollout's budget relies on."""
    priorities = msgspec.convert(spec.get("priorities") or [], list[Priority])

    def stage(server: Server) -> tuple[bool, bool, bool]:
        serving = server.state == names.READY or server.state in names.HELD
        return serving, server.state != names.ERROR, server.node not in roster.draining

    def emptiest_node_first(server: Server) -> Any:
        load = roster.ready_on[server.node] + roster.allocated_on[server.node]
        return stage(server), load, server.node, by_priorities(priorities, server), server.name

    def oldest_first(server: Server) -> Any:
        return stage(server), by_priorities(priorities, server), server.created, server.name

    return oldest_first if spec.get("scheduling") == "Distributed" else emptiest_node_first
