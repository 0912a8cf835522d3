"""Allocatable servers, filed by each label and by where they have room, then by Node."""

from collections.abc import Iterator

from gameyard.allocation.request import Selector
from gameyard.resources import names
from gameyard.resources.briefs import Server

Shelf = dict[str, dict[str, Server]]
_Tag = tuple[str, str]

# No label has these keys: a space is not allowed in one.
_EVERY: _Tag = (" every", "")
_COUNTER_ROOM, _LIST_ROOM = " counter room", " list room"


def _tags(server: Server) -> Iterator[_Tag]:
    if server.deleting or server.pod_stopping or server.state not in (names.READY, names.ALLOCATED):
        return
    yield _EVERY
    yield from server.labels.items()
    for kind, entries in ((_COUNTER_ROOM, server.counters), (_LIST_ROOM, server.lists)):
        yield from ((kind, name) for name, entry in entries.items() if entry.count < entry.capacity)


class Shelves:
    def __init__(self) -> None:
        self._shelves: dict[tuple[str, str, _Tag], Shelf] = {}
        self._sizes: dict[tuple[str, str, _Tag], int] = {}

    def add(self, server: Server) -> None:
        for tag in _tags(server):
            place = (server.namespace, server.state, tag)
            self._shelves.setdefault(place, {}).setdefault(server.node, {})[server.name] = server
            self._sizes[place] = self._sizes.get(place, 0) + 1

    def remove(self, server: Server) -> None:
        for tag in _tags(server):
            place = (server.namespace, server.state, tag)
            shelf = self._shelves[place]
            del shelf[server.node][server.name]
            self._sizes[place] -= 1
            if not shelf[server.node]:
                del shelf[server.node]
            if not shelf:
                del self._shelves[place], self._sizes[place]

    def narrowest(self, namespace: str, selector: Selector) -> Shelf:
        """The smallest shelf that holds every server which the selector could match."""
        tags = [_EVERY, *selector.match_labels.items()]
        tags += [(r.key, r.values[0]) for r in selector.match_expressions if r.operator == "In" and len(r.values) == 1]
        for kind, rooms in ((_COUNTER_ROOM, selector.counters), (_LIST_ROOM, selector.lists)):
            tags += [(kind, name) for name, room in rooms.items() if room.min_available > 0]
        places = ((namespace, selector.game_server_state, tag) for tag in tags)
        return self._shelves.get(min(places, key=lambda place: self._sizes.get(place, 0)), {})
