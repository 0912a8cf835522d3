"""What workers tell `celery inspect` and Flower about themselves. Celery's own answers can hold Redis' password."""

from typing import Any

from celery.worker.control import inspect_command

from gameyard import Obj
from tasks.application import settings


def stats(state: Any, **_: object) -> Obj:
    found: Obj = state.consumer.controller.stats()
    found["broker"] = {name: found["broker"].get(name) for name in ("transport", "hostname", "port", "virtual_host")}
    return found


def conf(state: Any, **_: object) -> Obj:
    return {name: str(getattr(settings, name)) for name in settings.__struct_fields__ if not name.startswith("redis_")}


def report(state: Any) -> Obj:
    return {"ok": "see `inspect conf` and `inspect stats`"}


for command in (stats, conf, report):
    inspect_command()(command)
