"""The Kubernetes gateway for callers that have no event loop."""

import asyncio
import ssl
import threading
from collections.abc import Coroutine, Mapping
from typing import TypeVar

import aiohttp

from gameyard import Obj
from gameyard.kube.client import JSON, MERGE_PATCH, Credentials, Kube
from gameyard.kube.kinds import Kind

ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
NAMESPACES = Kind("v1", "Namespace", "namespaces")

T = TypeVar("T")


def kind_of(obj: Obj) -> Kind:
    name = obj["kind"].lower()
    plural = name[:-1] + "ies" if name.endswith("y") else name + "es" if name.endswith("s") else name + "s"
    return Kind(obj["apiVersion"], obj["kind"], plural)


async def answers(
    url: str, timeout: float = 5, tls: ssl.SSLContext | bool = True, headers: Mapping[str, str] | None = None
) -> bool:
    """Whether a GET succeeds, as a kubelet's probe would judge it."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)) as http,
            http.get(url, ssl=tls, headers=headers, allow_redirects=False) as reply,
        ):
            return reply.ok
    except (aiohttp.ClientError, OSError):
        return False


class Api:
    """Any thread may call it. A refusal raises ApiError."""

    def __init__(self, credentials: Credentials) -> None:
        async def connect() -> Kube:
            return Kube(credentials)

        self.credentials = credentials
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="api", daemon=True)
        self._thread.start()
        self.kube = self.run(connect())

    def run(self, coroutine: Coroutine[object, object, T]) -> T:
        """Runs a coroutine on the loop that `kube` belongs to."""
        running = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return running.result()
        finally:
            running.cancel()

    def close(self) -> None:
        self.run(self.kube.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, method: str, path: str, body: object = None, *, content_type: str = JSON, retry: bool = True) -> Obj:
        return self.run(self.kube.call(method, path, body, content_type=content_type, retry=retry))

    def healthy(self, url: str) -> bool:
        """Only the API server is shown our credentials."""
        server, tls, authorization, _ = self.credentials
        headers = {"Authorization": authorization() or ""} if url.startswith(f"{server}/") else {}
        return self.run(answers(url, tls=tls, headers=headers))

    def get(self, kind: Kind, namespace: str, name: str) -> Obj | None:
        return self.run(self.kube.get(kind, namespace, name))

    def create(self, obj: Obj, namespace: str = "") -> Obj:
        return self.call("POST", kind_of(obj).path(namespace or obj.get("metadata", {}).get("namespace", "")), obj)

    def update(self, obj: Obj, subresource: str = "") -> Obj:
        return self.run(self.kube.update(kind_of(obj), obj, subresource))

    def patch(self, kind: Kind, namespace: str, name: str, patch: Obj, subresource: str = "") -> Obj:
        return self.call("PATCH", kind.path(namespace, name, subresource), patch, content_type=MERGE_PATCH)

    def delete(self, kind: Kind, namespace: str, name: str = "", **options: object) -> Obj:
        """With no name, deletes every object of the kind in the namespace."""
        return self.call("DELETE", kind.path(namespace, name), options or None)

    def list(self, kind: Kind, namespace: str = "", **query: str) -> list[Obj]:
        return self.run(self.kube.list(kind, namespace, **query))
