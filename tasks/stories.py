"""Tells the log and Flower what a task did.

Celery's own task events would show every idle pass, and every argument with users' annotations in it. So tasks
send none, and one that did something sends a single event when it ends.
"""

import contextlib
import logging
import time
from typing import Any

from celery import signals
from kombu.exceptions import KombuError
from redis import RedisError

from tasks.application import app

TEXT_LIMIT = 8000

log = logging.getLogger("gameyard.tasks")


def tell(
    task: Any, started: float, subjects: object, *, result: object = None, failure: Exception | None = None
) -> None:
    log.info(task.name, extra={"subjects": subjects, "result": str(failure) if failure else result})
    ending = {"exception": repr(failure)} if failure else {"result": repr(result)[:TEXT_LIMIT]}
    with (
        contextlib.suppress(KombuError, RedisError, OSError),
        app.events.default_dispatcher(task.request.hostname) as events,
    ):
        events.send(
            "task-failed" if failure else "task-succeeded",
            uuid=task.request.id,
            name=task.name,
            args=repr(subjects)[:TEXT_LIMIT],
            kwargs="{}",
            received=started,
            started=started,
            runtime=time.time() - started,
            **ending,
        )


def tell_failure(sender: Any, exception: Exception, **_: object) -> None:
    """A message about a bad argument may quote it, so only the field is told."""
    bad_argument = isinstance(exception, ValueError)
    failure = ValueError(f"bad argument: {str(exception).partition(':')[0][:200]}") if bad_argument else exception
    tell(sender, time.time(), [], failure=failure)


signals.task_failure.connect(tell_failure)
