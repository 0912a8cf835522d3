"""The workers' link to the broker."""

import logging
from typing import Any

import celery.worker.consumer
from celery.worker.state import maybe_shutdown

RECONNECT_SECONDS = 0.25

log = logging.getLogger(__name__)


class Consumer(celery.worker.consumer.Consumer):  # type: ignore[misc]
    """Celery's own waits grow to 30 s between tries, with no setting for it. Workers would be deaf that long."""

    def ensure_connected(self, conn: Any) -> Any:
        failures = 0

        def failed(error: Exception, _interval: float) -> None:
            nonlocal failures
            if failures % 100 == 0:
                log.warning("Redis is out of reach", extra={"error": str(error)})
            failures += 1

        pace = {"interval_start": RECONNECT_SECONDS, "interval_step": 0, "interval_max": RECONNECT_SECONDS}
        connected = conn.ensure_connection(failed, None, callback=maybe_shutdown, **pace)
        self.first_connection_attempt = False
        return connected
