"""Walking plain objects, in which null and absent mean the same."""

from gameyard import Obj


def read(obj: Obj | None, *path: str) -> Obj:
    """The mapping at `path`, or an empty one."""
    for key in path:
        obj = obj.get(key) if obj else None
    return obj or {}


def ensure(obj: Obj, *path: str) -> Obj:
    """The mapping at `path`, made where it is missing."""
    for key in path:
        if obj.get(key) is None:
            obj[key] = {}
        obj = obj[key]
    return obj


def detach(obj: Obj, *path: str) -> Obj:
    """Like `ensure`, but copies each mapping on the way, so that whoever shared them sees no change."""
    for key in path:
        obj[key] = dict(obj.get(key) or {})
        obj = obj[key]
    return obj
