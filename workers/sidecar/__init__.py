"""The SDK sidecar: serves one game, and writes to its GameServer alone."""

import gc
from collections.abc import Sequence

from workers.sidecar.options import parse


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    # One of these starts with every game server, and the imports leave no garbage to look for.
    gc.disable()
    from workers.sidecar.process import run

    gc.freeze()
    gc.enable()
    run(options)
