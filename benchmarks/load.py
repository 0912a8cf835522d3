"""Allocation clients, and the patterns in which they call."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import msgspec

from benchmarks import NAMESPACE, Figures
from benchmarks.results import quantile
from benchmarks.stage import Stage
from gameyard import Obj
from gameyard.kube.client import JSON
from gameyard.kube.kinds import ALLOCATIONS

# Makes one allocation. Returns the server's name, or nothing if the answer was anything else.
Client = Callable[[], Awaitable[str]]


class Answer(NamedTuple):
    seconds: float
    server: str


class _Allocated(msgspec.Struct, rename="camel"):
    game_server_name: str = ""


class _Allocation(msgspec.Struct):
    status: _Allocated


def request(*selectors: Obj, **more: object) -> Obj:
    return {"namespace": NAMESPACE, "gameServerSelectors": selectors, **more}


def _poster(stage: Stage, url: str, body: Obj, headers: dict[str, str], name_in: Callable[[bytes], str]) -> Client:
    data, headers = msgspec.json.encode(body), {"Content-Type": JSON, **headers}

    async def call() -> str:
        async with stage.http.post(url, data=data, headers=headers) as reply:
            text = await reply.read()
        return name_in(text) if reply.ok else ""

    return call


def rest(stage: Stage, body: Obj) -> list[Client]:
    """One client for each allocator."""
    decode = msgspec.json.Decoder(_Allocated).decode
    return [
        _poster(stage, f"{url}/gameserverallocation", body, {}, lambda text: decode(text).game_server_name)
        for url in stage.side.allocators
    ]


def aggregated(stage: Stage, manifest: Obj) -> list[Client]:
    url, decode = stage.side.cluster.server + ALLOCATIONS.path(NAMESPACE), msgspec.json.Decoder(_Allocation).decode
    return [_poster(stage, url, manifest, stage.as_admin, lambda text: decode(text).status.game_server_name)]


async def timed(client: Client) -> Answer:
    began = time.perf_counter()
    server = await client()
    return Answer(time.perf_counter() - began, server)


async def warm(stage: Stage, clients: Sequence[Client]) -> list[Answer]:
    """Opens connections and takes first-use costs, with a twentieth of the fleet at most."""
    answers = await burst(clients, min(6, max(1, stage.size // 20)), callers=len(clients))
    await stage.calm()
    return answers


async def trickle(
    clients: Sequence[Client], count: int, per_second: float, going: Callable[[], bool] = lambda: True
) -> list[Answer]:
    """Arrivals are a seeded Poisson process, and do not wait for earlier answers."""
    chance, calls = random.Random(7), []
    for client in itertools.islice(itertools.cycle(clients), count):
        calls.append(asyncio.create_task(timed(client)))
        await asyncio.sleep(chance.expovariate(per_second))
        if not going():
            break
    return await asyncio.gather(*calls)


async def burst(clients: Sequence[Client], count: int, callers: int, seconds: float = 60) -> list[Answer]:
    """Each caller asks again as soon as it is answered, until `count` calls are made or `seconds` have passed."""
    turns, ends = itertools.islice(itertools.cycle(clients), count), time.monotonic() + seconds
    answers = []

    async def caller() -> None:
        for client in turns:
            answers.append(await timed(client))
            if time.monotonic() > ends:
                return

    await asyncio.gather(*(caller() for _ in range(callers)))
    return answers


def latencies(answers: Sequence[Answer]) -> Figures:
    milliseconds = [1000 * answer.seconds for answer in answers]
    return {"p50_ms": quantile(milliseconds, 0.5), "p99_ms": quantile(milliseconds, 0.99)}


def served(answers: Sequence[Answer]) -> int:
    return sum(1 for answer in answers if answer.server)


def faults(answers: Sequence[Answer]) -> Figures:
    distinct = {answer.server for answer in answers if answer.server}
    return {"failed": len(answers) - served(answers), "twice": served(answers) - len(distinct)}
