"""A TCP relay that holds back every reply, as a distant API server would."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from workers.sandbox import LOOPBACK


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, seconds: float) -> None:
    # Timers that fall due together may fire in any order, so a queue keeps the bytes in theirs.
    held: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
    clock = asyncio.get_running_loop().time

    async def release() -> None:
        while True:
            due, data = await held.get()
            await asyncio.sleep(due - clock())
            if not data or sink.is_closing():
                return sink.close()
            sink.write(data)

    releasing = asyncio.create_task(release())
    with contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            held.put_nowait((clock() + seconds, data))
    held.put_nowait((clock() + seconds, b""))
    await releasing


async def _relay(target: int, seconds: float, client: asyncio.StreamReader, back: asyncio.StreamWriter) -> None:
    replies, forth = await asyncio.open_connection(LOOPBACK, target)
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.gather(_copy(client, forth, 0), _copy(replies, back, seconds))


@contextlib.asynccontextmanager
async def delayed(port: int, target: int, seconds: float) -> AsyncIterator[None]:
    """Listens on `port` of loopback. TLS passes through untouched."""
    server = await asyncio.start_server(functools.partial(_relay, target, seconds), LOOPBACK, port)
    with contextlib.closing(server):
        yield
