"""The vocabulary that tests share."""

from tests.support.clients import allocator_tls, fresh_namespace, gameyard, http, kubectl, new_namespace, raw
from tests.support.objects import allocation, autoscaler, fleet, server
from tests.support.waiting import (
    consistently,
    eventually,
    is_running,
    servers_in,
    state_of,
    wait_for_servers,
    wait_for_state,
)

__all__ = [
    "allocation",
    "allocator_tls",
    "autoscaler",
    "consistently",
    "eventually",
    "fleet",
    "fresh_namespace",
    "gameyard",
    "http",
    "is_running",
    "kubectl",
    "new_namespace",
    "raw",
    "server",
    "servers_in",
    "state_of",
    "wait_for_servers",
    "wait_for_state",
]
