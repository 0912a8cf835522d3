"""The Celery app: `celery -A tasks ...`."""

from tasks.application import app

__all__ = ["app"]
