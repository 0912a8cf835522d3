"""Tells the log and Flower what a task did.

Celery's own task events would show every idle pass, and every argument with users' annotations in it. So tasks
send none, and one that did something sends a single event when it ends.
"""

import collections
import contextlib
import logging
import threading
import time
from typing import Any

from celery import signals
from kombu.exceptions import KombuError
from redis import RedisError

from gameyard import Obj
from tasks.application import app

TEXT_LIMIT = 8000
# Events go together and a little later, so that they cost a waiting player nothing.
GATHER_SECONDS = 0.5

log = logging.getLogger("gameyard.tasks")
_untold: collections.deque[tuple[str, Obj]] = collections.deque()
_sending = threading.Lock()


def tell(
    task: Any, started: float, subjects: object, *, result: object = None, failure: Exception | None = None
) -> None:
    log.info(task.name, extra={"subjects": subjects, "result": str(failure) if failure else result})
    ending = {"exception": repr(failure)} if failure else {"result": repr(result)[:TEXT_LIMIT]}
    fields = {"uuid": task.request.id, "name": task.name, "args": repr(subjects)[:TEXT_LIMIT], "kwargs": "{}"}
    timing = {"received": started, "started": started, "timestamp": time.time(), "runtime": time.time() - started}
    _untold.append(("task-failed" if failure else "task-succeeded", fields | timing | ending))
    if _sending.acquire(blocking=False):
        threading.Timer(GATHER_SECONDS, _send, [task.request.hostname]).start()


def _send(hostname: str) -> None:
    _sending.release()
    stories = [_untold.popleft() for _ in range(len(_untold))]
    with contextlib.suppress(KombuError, RedisError, OSError), app.producer_or_acquire() as producer:
        events = app.events.Dispatcher(producer.connection, hostname, buffer_group={"task"}, buffer_limit=100)
        for kind, fields in stories:
            events.send(kind, **fields)
        events.flush()


def tell_failure(sender: Any, exception: Exception, **_: object) -> None:
    """A message about a bad argument may quote it, so only the field is told."""
    bad_argument = isinstance(exception, ValueError)
    failure = ValueError(f"bad argument: {str(exception).partition(':')[0][:200]}") if bad_argument else exception
    tell(sender, time.time(), [], failure=failure)


signals.task_failure.connect(tell_failure)
