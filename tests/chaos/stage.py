"""A bare sandbox with two of each role, instant nodes, and a proxy in front of the API server."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from gameyard.kube.client import MERGE_PATCH, Kube
from gameyard.kube.kinds import FLEETS
from tests.chaos.proxy import Proxy
from tests.support.instant_nodes import InstantNodes, View
from workers.sandbox import accounts
from workers.sandbox.sandbox import Options, Sandbox

NAMESPACE = "games"
CONTROL_PLANE = ("watcher", "worker", "allocation-worker", "beat", "allocator")
EVERY_ROLE = (*CONTROL_PLANE, "extensions", "ping", "flower")
PATIENCE_SECONDS = 300


@dataclass
class Stage:
    sandbox: Sandbox
    proxy: Proxy
    kube: Kube
    http: aiohttp.ClientSession
    nodes: InstantNodes
    tasks: asyncio.TaskGroup
    background: list[asyncio.Task]

    def start(self, coroutine):
        """Runs it until the stage closes. If it fails, so does the run."""
        self.background.append(self.tasks.create_task(coroutine))

    def view(self, kind):
        view = View(self.kube, kind, NAMESPACE)
        self.start(view.follow())
        return view

    async def create(self, kind, manifest):
        await self.kube.create(kind, {**manifest, "metadata": {**manifest["metadata"], "namespace": NAMESPACE}})

    async def edit_fleet(self, name, **spec):
        await self.kube.call("PATCH", FLEETS.path(NAMESPACE, name), {"spec": spec}, content_type=MERGE_PATCH)


def active_watcher(sandbox):
    """The one that last logged taking the lead."""

    def took_lead(process):
        return max((line for line in process.log.read_text().splitlines() if '"Watching"' in line), default="")

    return max(sandbox.processes["watcher"], key=took_lead)


async def until(holds, patience=PATIENCE_SECONDS):
    """Returns the seconds that it took."""
    started = time.monotonic()
    async with asyncio.timeout(patience):
        while not holds():
            await asyncio.sleep(0.01)
    return time.monotonic() - started


@contextlib.asynccontextmanager
async def staged(directory: Path, *, roles, make=Sandbox, seed=0, env=None, proxied=True, **nodes):
    async with contextlib.AsyncExitStack() as stack:
        proxy = await stack.enter_async_context(Proxy(seed))
        route = {"api_route": proxy.route} if proxied else {}
        sandbox = make(directory, Options(bare=True, replicas=2, roles=roles, env=env or {}, **route))
        stack.push_async_callback(asyncio.to_thread, sandbox.stop)
        await asyncio.to_thread(sandbox.start)
        kube = await stack.enter_async_context(Kube(sandbox.api.credentials))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        await accounts.prepare_namespace(kube, NAMESPACE)
        instant = await stack.enter_async_context(InstantNodes(kube, NAMESPACE, **nodes))
        stage = Stage(sandbox, proxy, kube, http, instant, await stack.enter_async_context(asyncio.TaskGroup()), [])
        yield stage
        for task in stage.background:
            task.cancel()
