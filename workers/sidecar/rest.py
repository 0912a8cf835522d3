"""The SDK over HTTP, in the shapes of Agones' gRPC gateway, and its watch over a WebSocket."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message

from gameyard.sdk.changes import Code, Refusal
from workers.sidecar.calls import CALLS, REQUEST_LIMIT, Call, Sdk
from workers.sidecar.wire.sdk_pb2 import GameServer

JSON = "application/json"

_HTTP_STATUS = {
    Code.UNKNOWN: 500,
    Code.INVALID_ARGUMENT: 400,
    Code.NOT_FOUND: 404,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
}


def _refused(refusal: Refusal) -> web.Response:
    body = msgspec.json.encode({"code": refusal.code, "message": refusal.message, "details": []})
    return web.Response(status=_HTTP_STATUS[refusal.code], body=body, content_type=JSON)


def _parse(call: Call, request: web.Request, body: bytes) -> Message:
    message: Any = call.request()
    target = getattr(message, call.body) if call.body else message
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any]) if body.strip() else {}
        if fields:
            json_format.ParseDict(fields, target, ignore_unknown_fields=True)
    except (msgspec.MsgspecError, json_format.ParseError, ValueError, RecursionError) as error:
        raise Refusal(f"invalid request body: {error}"[:1000], Code.INVALID_ARGUMENT) from None
    for name, value in request.match_info.items():
        setattr(target, name, value)
    if "update_mask" in message.DESCRIPTOR.fields_by_name:
        mask = request.query.get("updateMask") or request.query.get("update_mask")
        if not mask and (unknown := fields.keys() - target.DESCRIPTOR.fields_by_name):
            raise Refusal(f"could not find field {min(unknown)!r} in the list", Code.INVALID_ARGUMENT)
        message.update_mask.SetInParent()
        message.update_mask.paths.extend(mask.split(",") if mask else fields)
    return message  # type: ignore[no-any-return]


class Gateway:
    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk
        self._last_server: tuple[Message | None, bytes] = (None, b"")

    def _render(self, message: Message) -> bytes:
        # Engines without streaming poll for the server, which seldom changes.
        if message is self._last_server[0]:
            return self._last_server[1]
        fields = json_format.MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        if not isinstance(message, GameServer):
            return msgspec.json.encode(fields)
        fields["status"].setdefault("players", None)
        self._last_server = message, msgspec.json.encode(fields)
        return self._last_server[1]

    async def unary(self, call: Call, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.read() if request.body_exists and call.verb != "GET" else b""
            reply = await self._sdk.answer(call, _parse(call, request, body))
        except web.HTTPRequestEntityTooLarge:
            return _refused(Refusal(f"the request is larger than {REQUEST_LIMIT} bytes", Code.RESOURCE_EXHAUSTED))
        except Refusal as refusal:
            return _refused(refusal)
        return web.Response(body=self._render(reply), content_type=JSON)

    async def receive(self, call: Call, request: web.Request) -> web.StreamResponse:
        """A body that stays open pings with each piece that arrives."""
        if not request.body_exists:
            return _refused(Refusal("a health ping needs a body: send {}", Code.INVALID_ARGUMENT))
        reply = await call.handler(self._sdk, request.content.iter_any())
        return web.Response(body=self._render(reply), content_type=JSON)

    async def send(self, call: Call, request: web.Request) -> web.StreamResponse:
        async def relay(write: Callable[[bytes], Awaitable[None]]) -> None:
            with contextlib.suppress(ConnectionError):
                async with contextlib.aclosing(call.handler(self._sdk)) as messages:
                    async for message in messages:
                        await write(b'{"result":%s}' % self._render(message))

        socket = web.WebSocketResponse(compress=False, max_msg_size=REQUEST_LIMIT)
        if not socket.can_prepare(request):
            stream = web.StreamResponse(headers={"Content-Type": JSON})
            await stream.prepare(request)
            await relay(lambda line: stream.write(line + b"\n"))
            return stream
        await socket.prepare(request)
        relaying = asyncio.create_task(relay(lambda line: socket.send_frame(line, web.WSMsgType.TEXT)))
        try:
            # Reading is what answers the client's pings and notices its close.
            async for _ in socket:
                pass
        finally:
            relaying.cancel()
        return socket


def application(sdk: Sdk) -> web.Application:
    app, gateway = web.Application(client_max_size=REQUEST_LIMIT), Gateway(sdk)
    for call in CALLS:
        method = call.method
        edge = (
            gateway.receive if method.client_streaming else gateway.send if method.server_streaming else gateway.unary
        )
        # aiohttp's own pattern would refuse a player ID that has braces.
        app.router.add_route(call.verb, call.path.replace("}", ":[^/]+}"), functools.partial(edge, call))

    async def unrouted(request: web.Request) -> web.Response:
        for resource in app.router.resources():
            if resource is not anything.resource and (await resource.resolve(request))[1]:
                return _refused(Refusal("Method Not Allowed", Code.UNIMPLEMENTED))
        return _refused(Refusal("Not Found", Code.NOT_FOUND))

    anything = app.router.add_route("*", "/{path:.*}", unrouted)
    return app


@contextlib.asynccontextmanager
async def listening(app: web.Application, host: str | None, port: int) -> AsyncIterator[None]:
    # A watch ends only when its handler is cancelled.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()
