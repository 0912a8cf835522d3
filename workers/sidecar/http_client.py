"""Single calls to the Kubernetes API, on httptools: the shared client's aiohttp does not fit the sidecar's budget."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, Callable
from urllib.parse import urlsplit

import httptools
import msgspec

from gameyard import VERSION, Obj

CONNECT_SECONDS = 5.0
CALL_SECONDS = 10.0
# A watch gets a bookmark each minute, so a longer silence is a dead connection.
WATCH_SECONDS = 100.0
# Load balancers drop a quiet connection without a word, so an older one is not reused.
IDLE_SECONDS = 30.0

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class CallFailed(Exception):
    """A refusal, or with status 0 a call that got no answer. `in_doubt` says that a write may have been stored."""

    def __init__(self, status: int, message: str, *, retry_after: float = 0, sent: bool = True) -> None:
        super().__init__(message)
        self.status, self.message, self.retry_after = status, message, retry_after
        self.in_doubt = sent and not 400 <= status < 500


class _Reply:
    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.headers: dict[bytes, bytes] = {}
        self.body = bytearray()
        self.complete = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete = True

    def refusal(self) -> CallFailed:
        is_status = self.headers.get(b"content-type") == b"application/json"
        message = msgspec.json.decode(self.body).get("message", "") if is_status else repr(bytes(self.body[:200]))
        after = self.headers.get(b"retry-after", b"")
        return CallFailed(self.parser.get_status_code(), message, retry_after=int(after) if after.isdigit() else 0)


class Api:
    def __init__(
        self, server: str, tls: ssl.SSLContext, authorization: Callable[[], str | None], server_name: str | None = None
    ) -> None:
        self._url, self._authorization = urlsplit(server), authorization
        self._tls, self._server_name = tls if self._url.scheme == "https" else None, server_name
        self._spare: dict[Stream, asyncio.TimerHandle] = {}

    async def call(self, method: str, path: str, body: Obj | None = None) -> Obj:
        [answer] = [document async for document in self._exchange(method, path, body, streaming=False)]
        return answer

    def watch(self, path: str) -> AsyncGenerator[Obj]:
        return self._exchange("GET", path, None, streaming=True)

    async def _connect(self) -> Stream:
        while self._spare:
            (reader, writer), expiry = self._spare.popitem()
            expiry.cancel()
            if not reader.at_eof() and not writer.is_closing():
                return reader, writer
            writer.transport.abort()
        async with asyncio.timeout(CONNECT_SECONDS):
            port = self._url.port or (443 if self._tls else 80)
            name = (self._server_name or self._url.hostname) if self._tls else None
            return await asyncio.open_connection(self._url.hostname, port, ssl=self._tls, server_hostname=name)

    def _release(self, stream: Stream) -> None:
        def close() -> None:
            del self._spare[stream]
            stream[1].close()

        self._spare[stream] = asyncio.get_running_loop().call_later(IDLE_SECONDS, close)

    def _encode(self, method: str, path: str, body: Obj | None) -> bytes:
        data, authorization = msgspec.json.encode(body) if body else b"", self._authorization()
        head = [
            f"{method} {self._url.path}{path} HTTP/1.1",
            f"Host: {self._url.netloc}",
            f"User-Agent: gameyard-sidecar/{VERSION}",
            "Accept: application/json",
            "Content-Type: application/json",
            f"Content-Length: {len(data)}",
            *([f"Authorization: {authorization}"] if authorization else []),
        ]
        return "\r\n".join([*head, "", ""]).encode() + data

    async def _exchange(self, method: str, path: str, body: Obj | None, *, streaming: bool) -> AsyncGenerator[Obj]:
        reply, sent = _Reply(), False
        try:
            request = self._encode(method, path, body)
            reader, writer = await self._connect()
            with contextlib.ExitStack() as unless_finished:
                unless_finished.callback(writer.transport.abort)
                sent = True
                writer.write(request)
                while not reply.complete:
                    async with asyncio.timeout(WATCH_SECONDS if streaming else CALL_SECONDS):
                        data = await reader.read(1 << 16)
                    if not data:
                        raise ConnectionError("the connection closed")
                    reply.parser.feed_data(data)
                    if streaming and reply.parser.get_status_code() == 200:
                        *lines, reply.body = reply.body.split(b"\n")
                        for line in lines:
                            yield msgspec.json.decode(line)
                if reply.headers.get(b"connection") != b"close":
                    unless_finished.pop_all()
                    self._release((reader, writer))
            if reply.parser.get_status_code() >= 300:
                raise reply.refusal()
            if not streaming:
                yield msgspec.json.decode(reply.body)
        except (OSError, httptools.HttpParserError, msgspec.DecodeError) as error:
            raise CallFailed(0, f"the Kubernetes API did not answer: {str(error) or 'timed out'}", sent=sent) from None
