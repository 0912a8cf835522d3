"""The command line, timed from the start of its process."""

import asyncio
import os
import statistics
import sys
import time

from benchmarks import NAMESPACE, Figures
from benchmarks.sides import Gameyard
from benchmarks.stage import Stage

GAMEYARD = [sys.executable, "-P", "-m", "workers.cli"]
REPEATS = 3


async def _seconds(stage: Stage, *arguments: str) -> float:
    env, times = {**os.environ, "KUBECONFIG": str(stage.side.cluster.kubeconfig)}, []
    for _ in range(REPEATS):
        began = time.perf_counter()
        command = await asyncio.create_subprocess_exec(
            *GAMEYARD, *arguments, env=env, stdout=asyncio.subprocess.DEVNULL
        )
        if await command.wait():
            raise RuntimeError(f"gameyard {arguments[0]} exited with status {command.returncode}")
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def commands(stage: Stage) -> Figures:
    """`status` is of the standing fleet's namespace."""
    return {
        "help_s": await _seconds(stage, "--help"),
        "status_s": await _seconds(stage, "status", f"--namespace={NAMESPACE}"),
    }


async def up(stage: Stage) -> Figures:
    """A whole sandbox with its programs already downloaded. The side's own processes are ended first."""
    assert isinstance(stage.side, Gameyard)
    for replicas in stage.side.own_processes().values():
        for process in replicas:
            process.kill()
    cluster, began = stage.side.cluster, time.perf_counter()
    directory = cluster.directory / "up"
    sandbox = cluster.spawn("up", [*GAMEYARD, "up", f"--dir={directory}"], env={}, grace=30)
    await asyncio.to_thread(sandbox.wait_for, (directory / "sandbox.json").exists)
    return {"up_s": time.perf_counter() - began}
