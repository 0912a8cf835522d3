"""Single HTTP/1.1 calls to the API server, parsed by httptools.

A general client costs three times the CPU a call, and more memory than the sidecar may use.
"""

import asyncio
import contextlib
import socket
import ssl
import sys
from collections.abc import AsyncGenerator, Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httptools
import msgspec

from gameyard import VERSION, Obj

JSON = "application/json"
# More calls at once would only queue in the API server, ahead of allocations.
CONNECTIONS = 16
CONNECT_SECONDS = 5.0
CALL_SECONDS = 15.0
# The server ends each watch after this long, so a longer silence is a dead connection.
WATCH_SECONDS = 70
# Load balancers drop a quiet connection without a word, so an older one is not reused.
IDLE_SECONDS = 45.0
SMALLEST_READ = 4096
# A peer that vanishes closes nothing. It is probed after this long, and given up after two more such waits.
PROBE_SECONDS = 5

_decoder = msgspec.json.Decoder()
_BROKEN = (OSError, msgspec.DecodeError)


class Credentials(NamedTuple):
    server: str
    tls: ssl.SSLContext
    authorization: Callable[[], str | None]
    server_name: str | None = None


class ApiError(Exception):
    """A refusal, or with status 0 a call that got no answer. `subject` is the object that the refusal names."""

    def __init__(
        self, status: int, message: str, reason: str = "", retry_after: float = 0, subject: str = "", sent: bool = True
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.reason = status, message, reason
        self.retry_after, self.subject = retry_after, subject
        # Whether a write may have been stored all the same.
        self.in_doubt = sent and not 400 <= status < 500

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500

    @property
    def locked_out(self) -> bool:
        """Our own account was turned away, as every account is by an API server that has yet to load its roles."""
        return self.status == 401 or (self.status == 403 and ' is forbidden: User "' in self.message)

    @property
    def stale(self) -> bool:
        """The object changed or went after the caller read it."""
        return self.status in (404, 409)


def _unanswered(error: Exception, *, sent: bool) -> ApiError:
    return ApiError(0, f"the Kubernetes API did not answer: {str(error) or 'timed out'}", sent=sent)


class _Connection(asyncio.BufferedProtocol):
    """One exchange at a time. The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self._parser, self._loop = httptools.HttpResponseParser(self), asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self.failure: OSError | None = None
        self.body, self.headers = bytearray(), dict[bytes, bytes]()
        self.status, self.complete, self.reusable = 0, False, False

    def connection_made(self, transport: Any) -> None:
        self._socket: asyncio.Transport = transport

    def probe_when_quiet(self) -> None:
        if sys.platform == "linux" and (link := self._socket.get_extra_info("socket")):
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_SECONDS)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, PROBE_SECONDS)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 2)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop(ConnectionError(exc or "the connection closed"))

    def get_buffer(self, sizehint: int) -> memoryview:
        """Left to itself, TLS allocates 256 KB for every read, which fragments the heap."""
        self._arriving = memoryview(bytearray(max(sizehint, SMALLEST_READ)))
        return self._arriving

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._parser.feed_data(self._arriving[:nbytes])
        except httptools.HttpParserError as error:
            self.drop(ConnectionError(error))
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete, self.reusable = True, self._parser.should_keep_alive()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def drop(self, failure: OSError | None = None) -> None:
        self.failure = self.failure or failure or ConnectionError("the connection closed")
        self._socket.abort()
        self._wake()

    def send(self, request: bytes, seconds: float) -> asyncio.TimerHandle:
        self.body, self.headers = bytearray(), {}
        self.status, self.complete, self.reusable = 0, False, False
        if not self._socket.is_closing():
            self._socket.write(request)
        return self._loop.call_later(seconds, self.drop, TimeoutError())

    async def more(self) -> None:
        if self.failure:
            raise self.failure
        self._waiter = self._loop.create_future()
        await self._waiter

    def raise_refusal(self) -> None:
        if self.status < 300:
            return
        is_status = self.body and self.headers.get(b"content-type", b"").startswith(JSON.encode())
        status, after = _decoder.decode(self.body) if is_status else {}, self.headers.get(b"retry-after", b"")
        message = status.get("message") or f"{self.status} {self.body[:200].decode(errors='replace')}"
        subject = (status.get("details") or {}).get("name", "")
        raise ApiError(self.status, message, status.get("reason", ""), int(after) if after.isdigit() else 0, subject)


class Transport:
    """Paths must be URL-encoded already. Nothing here retries."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials, self._url = credentials, urlsplit(credentials.server)
        self._spare: dict[_Connection, asyncio.TimerHandle] = {}
        self._slots = asyncio.Semaphore(CONNECTIONS)

    def close(self) -> None:
        for connection in list(self._spare):
            self._retire(connection)

    def _retire(self, connection: _Connection) -> None:
        self._spare.pop(connection).cancel()
        connection.drop()

    async def _connect(self) -> _Connection:
        while self._spare:
            connection, expiry = self._spare.popitem()
            expiry.cancel()
            if not connection.failure:
                return connection
        host, secure = self._url.hostname or "", self._url.scheme == "https"
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, connection = await asyncio.get_running_loop().create_connection(
                    _Connection,
                    host,
                    self._url.port or (443 if secure else 80),
                    ssl=self._credentials.tls if secure else None,
                    server_hostname=(self._credentials.server_name or host) if secure else None,
                )
        except OSError as error:
            raise _unanswered(error, sent=False) from error
        return connection

    def _release(self, connection: _Connection) -> None:
        if connection.reusable and not connection.failure:
            self._spare[connection] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, connection)
        else:
            connection.drop()

    def _request(self, method: str, path: str, data: bytes, content_type: str, accept: str) -> bytes:
        if " " in path or not path.isprintable():
            raise ValueError(f"the path {path!r} is not URL-encoded")
        try:
            authorization = self._credentials.authorization()
        except OSError as error:
            raise _unanswered(error, sent=False) from error
        login = f"Authorization: {authorization.strip()}\r\n" if authorization else ""
        return (
            f"{method} {self._url.path}{path} HTTP/1.1\r\nHost: {self._url.netloc}\r\n"
            f"User-Agent: gameyard/{VERSION}\r\nAccept: {accept}\r\nContent-Type: {content_type}\r\n"
            f"{login}Content-Length: {len(data)}\r\n\r\n"
        ).encode() + data

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = CALL_SECONDS,
    ) -> Obj:
        request = self._request(method, path, b"" if body is None else msgspec.json.encode(body), content_type, accept)
        async with self._slots:
            connection = await self._connect()
            timer = connection.send(request, timeout)
            try:
                while not connection.complete:
                    await connection.more()
                connection.raise_refusal()
                answer: Obj = _decoder.decode(connection.body)
                return answer
            except _BROKEN as error:
                raise _unanswered(error, sent=True) from error
            finally:
                timer.cancel()
                self._release(connection)

    async def watch(self, path: str) -> AsyncGenerator[list[Obj]]:
        """Yields the events that arrived together, until the server ends the watch. Raises 410 for an old version."""
        query = f"watch=1&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}"
        request = self._request("GET", f"{path}&{query}", b"", JSON, JSON)
        connection = await self._connect()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._release, connection)
            cleanup.callback(connection.send(request, WATCH_SECONDS + 10).cancel)
            try:
                connection.probe_when_quiet()
                while True:
                    if connection.status == 200 and b"\n" in connection.body:
                        lines, _, connection.body = connection.body.rpartition(b"\n")
                        events = _decoder.decode_lines(lines)
                        failure = events.pop()["object"] if events and events[-1]["type"] == "ERROR" else None
                        yield events
                        if failure:
                            raise ApiError(failure["code"], failure.get("message", ""), failure.get("reason", ""))
                    elif connection.complete:
                        connection.raise_refusal()
                        return
                    else:
                        await connection.more()
            except _BROKEN as error:
                raise _unanswered(error, sent=True) from error
