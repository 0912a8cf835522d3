"""Gives each sandbox a block of ports of its own.

A block belongs to whoever listens on its first port, so two sandboxes never race for a port, and a dead one frees its
block. Blocks lie below the ephemeral range, so a port stays free while its process restarts.
"""

import random
import socket

from workers.sandbox import LOOPBACK, SandboxError

SERVICE_PORTS, SIDECAR_PORTS, HOST_PORTS = 200, 300, 1000
SIZE = SERVICE_PORTS + SIDECAR_PORTS + HOST_PORTS
STARTS = range(11_500, 32_768 - SIZE, SIZE)


def _unused(port: int) -> bool:
    try:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            tcp.bind((LOOPBACK, port))
            udp.bind((LOOPBACK, port))
    except OSError:
        return False
    return True


def _claim() -> tuple[socket.socket, range]:
    for start in random.sample(STARTS, len(STARTS)):
        try:
            claim = socket.create_server((LOOPBACK, start))
        except OSError:
            continue
        block = range(start, start + SIZE)
        if all(map(_unused, block[1:])):
            return claim, block
        claim.close()
    raise SandboxError(f"No {SIZE} ports in a row are free from {STARTS.start} up. Stop another sandbox.")


class PortBlock:
    def __init__(self) -> None:
        self._claim, block = _claim()
        self._services = iter(block[1:SERVICE_PORTS])
        self.sidecars = block[SERVICE_PORTS:-HOST_PORTS]
        self.hosts = block[-HOST_PORTS:]
        self.pod_network = f"127.{100 + STARTS.index(block.start)}.0.0/16"

    def take(self) -> int:
        """A port that nothing else in any sandbox will be given."""
        if port := next(self._services, None):
            return port
        raise SandboxError("The sandbox has run out of ports. Ask for fewer replicas.")

    def release(self) -> None:
        self._claim.close()
