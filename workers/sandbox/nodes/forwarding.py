"""Carries a host port's traffic to the container port on a Pod's own loopback address."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

from workers.sandbox import LOOPBACK

Address = tuple[str, int]

LARGEST_PACKET = 65536
UDP_PLAYERS = 128


class _UdpRelay:
    """Each player gets a socket of their own towards the game, so the game can tell them apart."""

    def __init__(self, port: int, game: Address) -> None:
        self._loop, self._game = asyncio.get_running_loop(), game
        self._players: dict[Address, socket.socket] = {}
        self._front = self._open(port)
        self._loop.add_reader(self._front, self._from_player)

    def _open(self, port: int) -> socket.socket:
        with contextlib.ExitStack() as unless_bound:
            opened = unless_bound.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            opened.setblocking(False)
            opened.bind((LOOPBACK, port))
            unless_bound.pop_all()
        return opened

    def _discard(self, opened: socket.socket) -> None:
        self._loop.remove_reader(opened)
        opened.close()

    def _from_player(self) -> None:
        with contextlib.suppress(OSError):
            packet, player = self._front.recvfrom(LARGEST_PACKET)
            back = self._players.pop(player, None)
            if not back:
                back = self._open(0)
                self._loop.add_reader(back, self._from_game, back, player)
            self._players[player] = back
            if len(self._players) > UDP_PLAYERS:
                longest_silent = next(iter(self._players))
                self._discard(self._players.pop(longest_silent))
            back.sendto(packet, self._game)

    def _from_game(self, back: socket.socket, player: Address) -> None:
        with contextlib.suppress(OSError):
            self._front.sendto(back.recv(LARGEST_PACKET), player)

    def close(self) -> None:
        for opened in (self._front, *self._players.values()):
            self._discard(opened)


@contextlib.contextmanager
def udp(port: int, game: Address) -> Iterator[None]:
    with contextlib.closing(_UdpRelay(port, game)):
        yield


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(LARGEST_PACKET):
        writer.write(chunk)
        await writer.drain()


@contextlib.asynccontextmanager
async def tcp(port: int, game: Address) -> AsyncIterator[None]:
    async def relay(from_player: asyncio.StreamReader, to_player: asyncio.StreamWriter) -> None:
        async def upstream() -> None:
            with contextlib.suppress(OSError, RuntimeError):
                await _pour(from_player, to_game)
                to_game.write_eof()

        with contextlib.closing(to_player), contextlib.suppress(OSError, RuntimeError):
            from_game, to_game = await asyncio.open_connection(*game)
            sending = asyncio.create_task(upstream())
            try:
                await _pour(from_game, to_player)
            finally:
                sending.cancel()
                to_game.close()

    with contextlib.closing(await asyncio.start_server(relay, LOOPBACK, port)):
        yield
