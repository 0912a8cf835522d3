"""A control plane under test, on an etcd and a kube-apiserver of its own."""

import abc
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import OURS
from workers.sandbox import pki
from workers.sandbox.cluster import Cluster
from workers.sandbox.processes import Process
from workers.sandbox.sandbox import Options, Sandbox

REPLICAS = 3


class SecureAllocators(NamedTuple):
    urls: list[str]
    client: pki.Pair


class Side(abc.ABC):
    """Every method blocks until what it starts is ready."""

    name: str
    cluster: Cluster
    # Plain HTTP.
    allocators: list[str]
    sidecar: list[str | Path]

    def start(self) -> None:
        self.cluster.start()

    def stop(self) -> None:
        self.cluster.stop()

    @abc.abstractmethod
    def use(self, set_up: str, controller: str = "") -> bool:
        """`controller` is a tuning, if not the set-up's own. Returns whether the controller was started anew."""

    @abc.abstractmethod
    def secured(self) -> contextlib.AbstractContextManager[SecureAllocators]:
        """As many allocators again, behind mutual TLS."""

    def running(self) -> dict[str, list[Process]]:
        alive = {name: [each for each in replicas if each.alive] for name, replicas in self.cluster.processes.items()}
        return {name: replicas for name, replicas in alive.items() if replicas}


class Gameyard(Side):
    """What `gameyard up --bare --replicas 3` runs."""

    name = OURS
    cluster: Sandbox

    def __init__(self, directory: Path) -> None:
        self.cluster = Sandbox(directory, Options(bare=True, replicas=REPLICAS))
        self.sidecar = [sys.executable, "-P", "-m", "workers.sidecar"]

    def start(self) -> None:
        super().start()
        self.allocators = [*self.cluster.listeners.allocators]

    def use(self, set_up: str, controller: str = "") -> bool:
        return False

    def add(self, role: str, count: int, env: dict[str, str]) -> list[Process]:
        added = [self.cluster.add_replica(role, env) for _ in range(count)]
        for process in added:
            process.wait_ready()
        return added

    @contextlib.contextmanager
    def secured(self) -> Iterator[SecureAllocators]:
        added = self.add("allocator", REPLICAS, {"GAMEYARD_ALLOCATOR_SECURITY": "mtls"})
        listeners = self.cluster.listeners
        yield SecureAllocators(listeners.allocators[-REPLICAS:], listeners.allocator_client)
        for process in added:
            process.kill()

    def own_processes(self) -> dict[str, list[Process]]:
        """The roles and Redis."""
        return {name: replicas for name, replicas in self.running().items() if name not in ("etcd", "kube-apiserver")}
