"""Kubernetes calls on plain dicts, with short retries. Long waits belong to timers."""

import builtins
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, Self
from urllib.parse import urlencode

import aiohttp
import msgspec
import tenacity
from yarl import URL

from gameyard import VERSION, Obj
from gameyard.kube.kinds import Kind

CONNECTIONS = 32
PAGE = 500
RETRY_SECONDS = 5.0
# The server ends each watch after this long, so a longer silence is a dead connection.
WATCH_SECONDS = 70
WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=WATCH_SECONDS + 10)

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

_backoff = tenacity.wait_random_exponential(multiplier=0.05, max=1)


class Credentials(NamedTuple):
    server: str
    tls: ssl.SSLContext
    authorization: Callable[[], str | None]
    server_name: str | None = None


class ApiError(Exception):
    """A refusal, or with status 0 a call that got no answer."""

    def __init__(self, status: int, message: str, reason: str = "", retry_after: float = 0, subject: str = "") -> None:
        super().__init__(message)
        self.status, self.message, self.reason, self.retry_after = status, message, reason, retry_after
        self.subject = subject

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500

    @property
    def stale(self) -> bool:
        """The object changed or went after the caller read it."""
        return self.status in (404, 409)


def _refusal(reply: aiohttp.ClientResponse, body: bytes) -> ApiError:
    status = msgspec.json.decode(body) if reply.content_type == JSON and body else {}
    message = status.get("message") or f"{reply.status} {body[:200].decode(errors='replace')}"
    after = reply.headers.get("Retry-After", "")
    subject = (status.get("details") or {}).get("name", "")
    return ApiError(reply.status, message, status.get("reason", ""), float(after) if after.isdigit() else 0, subject)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_backoff(state), error.retry_after if isinstance(error, ApiError) else 0)


class Kube:
    """Make it inside the event loop that will use it."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=credentials.tls, limit=CONNECTIONS, keepalive_timeout=80),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"gameyard/{VERSION}"},
            skip_auto_headers=["Accept-Encoding"],
            read_bufsize=1 << 20,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.close()

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, path: str, data: bytes | None, headers: dict[str, str], timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        server, _, authorization, server_name = self._credentials
        if header := authorization():
            headers["Authorization"] = header
        url = URL(server + path, encoded=True)
        try:
            async with self._http.request(
                method, url, data=data, headers=headers, timeout=timeout, server_hostname=server_name
            ) as reply:
                if reply.status >= 300:
                    raise _refusal(reply, await reply.read())
                yield reply
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"the Kubernetes API did not answer: {str(error) or 'timed out'}") from error

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        retry: bool = True,
        timeout: float = 15,
    ) -> Obj:
        """A retry may repeat a write that was stored, so writes need a name or a precondition."""
        data = None if body is None else msgspec.json.encode(body)

        async def attempt() -> Obj:
            headers = {"Content-Type": content_type, "Accept": accept}
            async with self._open(method, path, data, headers, aiohttp.ClientTimeout(total=timeout)) as reply:
                answer: Obj = msgspec.json.decode(await reply.read())
                return answer

        if not retry:
            return await attempt()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.transient),
            wait=_pause,
            stop=tenacity.stop_before_delay(RETRY_SECONDS),
            reraise=True,
        )
        return await retrying(attempt)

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

    async def watch(self, kind: Kind, namespace: str, version: str, **query: str) -> AsyncIterator[builtins.list[Obj]]:
        """Yields the events that arrived together, until the server ends the watch. Raises 410 for an old version."""
        query = {"watch": "1", "allowWatchBookmarks": "true", "resourceVersion": version, **query}
        query["timeoutSeconds"] = str(WATCH_SECONDS)
        decoder, unfinished = msgspec.json.Decoder(), b""
        async with self._open("GET", f"{kind.path(namespace)}?{urlencode(query)}", None, {}, WATCH_TIMEOUT) as reply:
            async for chunk in reply.content.iter_any():
                lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
                events = decoder.decode_lines(lines)
                failure = events.pop()["object"] if events and events[-1]["type"] == "ERROR" else None
                if events:
                    yield events
                if failure:
                    raise ApiError(failure["code"], failure.get("message", ""), failure.get("reason", ""))
