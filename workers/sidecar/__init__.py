"""The SDK sidecar: serves one game, and writes to its GameServer alone."""

import gc
import os
from collections.abc import Sequence

from workers.sidecar.options import parse


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    # One of these starts with every game server. Importing aiohttp parses the system's CA bundle, which the sidecar
    # never uses, and collecting garbage among the imports finds none. Together they are a third of the start.
    gc.disable()
    bundle = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    from workers.sidecar.process import run

    del os.environ["SSL_CERT_FILE"]
    if bundle is not None:
        os.environ["SSL_CERT_FILE"] = bundle
    gc.freeze()
    gc.enable()
    run(options)
