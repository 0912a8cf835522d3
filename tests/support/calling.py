"""Calls a task ad hoc, as a user's own Celery client would."""

from celery import Celery


def call_task(sandbox, name, *arguments, **options):
    with Celery(broker=sandbox.redis_url, backend=sandbox.redis_url, set_as_current=False) as app:
        return app.send_task(f"gameyard.{name}", arguments, queue="control", **options).get(timeout=60)
