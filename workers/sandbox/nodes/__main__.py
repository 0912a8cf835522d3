import asyncio
import signal
import sys

import msgspec
import uvloop

from gameyard import logs
from gameyard.kube.client import Kube
from gameyard.kube.credentials import discover
from workers.sandbox.nodes import Layout, machines
from workers.sandbox.nodes.host import Host
from workers.sandbox.nodes.kubelet import Kubelet
from workers.sandbox.processes import Guardian


async def serve(layout: Layout, guardian: Guardian) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    names = [f"sandbox-{number + 1}" for number in range(layout.count)]
    async with Kube(discover()) as kube, asyncio.TaskGroup() as group:
        kubelet = Kubelet(Host(kube, layout, guardian), names)
        tasks = [group.create_task(kubelet.run()), group.create_task(machines.keep_ready(kube, names))]
        await stopping.wait()
        for task in tasks:
            task.cancel()


def main() -> None:
    logs.configure("info")
    guardian = Guardian()
    try:
        uvloop.run(serve(msgspec.json.decode(sys.argv[1], type=Layout), guardian))
    finally:
        guardian.close()


if __name__ == "__main__":
    main()
