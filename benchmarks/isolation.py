"""A network namespace with only loopback. Agones listens on every interface, so it runs nowhere else."""

import fcntl
import os
import socket
import struct
import sys

INSIDE = "GAMEYARD_BENCH_ISOLATED"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def enter() -> None:
    """Runs this program again in a new namespace. Returns only inside it."""
    if INSIDE not in os.environ:
        as_root = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", *as_root, "--net", sys.executable, *sys.orig_argv[1:]]
        try:
            os.execvpe("unshare", command, {**os.environ, INSIDE: "1"})
        except FileNotFoundError:
            sys.exit("Running Agones takes Linux and `unshare`, from util-linux.")
    require()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def require() -> None:
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        sys.exit(f"Agones runs only in a network namespace with nothing but loopback. This one has {interfaces}.")
