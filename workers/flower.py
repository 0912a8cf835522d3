"""Flower: a view of the tasks and workers, always behind a password."""

import contextlib
import signal
from typing import Annotated

import msgspec
from celery.app.utils import find_app
from flower.app import Flower
from flower.options import options
from flower.urls import handlers
from flower.urls import settings as site
from flower.views.monitor import Metrics
from msgspec import Meta

from gameyard import logs, probes
from gameyard.settings import PREFIX, Count, Port, Settings, SettingsError, load

USER = "gameyard"
OFFLINE_SECONDS = 120


class FlowerSettings(msgspec.Struct, frozen=True, kw_only=True):
    flower_port: Annotated[Port, Meta(description="Serves the pages and the API.")] = 5555
    flower_password: Annotated[str, Meta(description="Required. The user is `gameyard`.")] = ""
    flower_read_only: Annotated[bool, Meta(description="Refuses to call tasks or control workers.")] = True
    flower_tasks: Annotated[Count, Meta(description="How many of the latest tasks are kept in memory.")] = 10_000

    def __post_init__(self) -> None:
        if not self.flower_password:
            raise SettingsError(f"{PREFIX}FLOWER_PASSWORD: is required, as Flower is never served without one")


def main() -> None:
    settings, own = load(Settings), load(FlowerSettings)
    logs.configure(settings.log_level)
    options.address = settings.bind
    options.port = own.flower_port
    options.basic_auth = [f"{USER}:{own.flower_password}"]
    options.read_only = own.flower_read_only
    options.max_tasks = own.flower_tasks
    # Workers choose their own events; Flower would otherwise switch them all on every five seconds.
    options.enable_events = False
    # Every Pod is a new worker name.
    options.purge_offline_workers = OFFLINE_SECONDS
    options.tasks_columns = "name,state,result,exception,received,runtime,uuid"
    # Flower serves this without the password.
    handlers.remove(("/metrics", Metrics))

    flower = Flower(capp=find_app("tasks"), options=options, **site)
    flower.start_http_server()
    probes.serve(settings, live=lambda: True, ready=lambda: bool(flower.started))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        flower.start()
    flower.stop()


if __name__ == "__main__":
    main()
