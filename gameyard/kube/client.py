"""Kubernetes calls on plain dicts, with short retries. Long waits belong to timers."""

import builtins
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Self
from urllib.parse import urlencode

import tenacity

from gameyard import Obj
from gameyard.kube.kinds import Kind
from gameyard.kube.transport import CALL_SECONDS, JSON, ApiError, Credentials, Transport

__all__ = ["JSON", "MERGE_PATCH", "METADATA_ONLY", "ApiError", "Credentials", "Kube"]

PAGE = 500
RETRY_SECONDS = 5.0

MERGE_PATCH = "application/merge-patch+json"
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

_backoff = tenacity.wait_random_exponential(multiplier=0.05, max=1)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_backoff(state), error.retry_after if isinstance(error, ApiError) else 0)


_RETRYING = tenacity.AsyncRetrying(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.transient),
    wait=_pause,
    stop=tenacity.stop_before_delay(RETRY_SECONDS),
    reraise=True,
)


class Kube:
    """For one event loop."""

    def __init__(self, credentials: Credentials) -> None:
        self._transport = Transport(credentials)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._transport.close()

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        retry: bool = True,
        timeout: float = CALL_SECONDS,
    ) -> Obj:
        """A retry may repeat a write that was stored, so writes need a name or a precondition."""
        request = (method, path, body, content_type, accept, timeout)
        # The first try is made outside tenacity, which costs about as much as the call itself.
        try:
            return await self._transport.call(*request)
        except ApiError as error:
            if not retry or not error.transient or isinstance(error.__cause__, TimeoutError):
                raise
            failures = [error]

        async def attempt() -> Obj:
            if failures:
                raise failures.pop()
            return await self._transport.call(*request)

        return await _RETRYING.copy()(attempt)

    async def get(self, kind: Kind, namespace: str, name: str) -> Obj | None:
        try:
            return await self.call("GET", kind.path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            # A proxy, or an API server that does not serve the kind yet, also says 404. That proves nothing.
            if error.subject != name:
                raise ApiError(503, f"{kind.plural} are not being served: {error.message}") from error
            return None

    async def pages(self, kind: Kind, namespace: str = "", **query: str) -> AsyncIterator[Obj]:
        """One consistent list, a page at a time."""
        query = {"limit": str(PAGE), **query}
        while True:
            page = await self.call("GET", f"{kind.path(namespace)}?{urlencode(query)}")
            # The items of built-in kinds come without these.
            for item in page["items"]:
                item.update(apiVersion=kind.api_version, kind=kind.name)
            yield page
            if not page["metadata"].get("continue"):
                return
            query.pop("resourceVersion", None)
            query["continue"] = page["metadata"]["continue"]

    async def list(self, kind: Kind, namespace: str = "", **query: str) -> builtins.list[Obj]:
        return [item async for page in self.pages(kind, namespace, **query) for item in page["items"]]

    async def create(self, kind: Kind, obj: Obj, *, accept: str = JSON) -> Obj:
        path = kind.path(obj["metadata"].get("namespace", ""))
        return await self.call("POST", f"{path}?fieldValidation=Ignore", obj, accept=accept)

    async def update(self, kind: Kind, obj: Obj, subresource: str = "", *, accept: str = JSON) -> Obj:
        """Conditional on the resourceVersion and uid in `obj`."""
        path = kind.path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"], subresource)
        return await self.call("PUT", f"{path}?fieldValidation=Ignore", obj, accept=accept)

    async def delete(self, kind: Kind, namespace: str, name: str, *, uid: str, version: str, accept: str = JSON) -> Obj:
        options = {"preconditions": {"uid": uid, "resourceVersion": version}, "propagationPolicy": "Background"}
        return await self.call("DELETE", kind.path(namespace, name), options, accept=accept)

    def watch(self, kind: Kind, namespace: str, version: str, **query: str) -> AsyncGenerator[builtins.list[Obj]]:
        return self._transport.watch(f"{kind.path(namespace)}?{urlencode({'resourceVersion': version, **query})}")
