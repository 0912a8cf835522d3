"""Installs the pinned servers from conda-forge into the user's cache."""

import asyncio
import fcntl
import hashlib
import os
import platform
import shutil
import sys
from pathlib import Path

from workers.sandbox import SandboxError

KUBERNETES = "1.34.3"
PACKAGES = (
    f"kubernetes-server=={KUBERNETES}",
    f"kubernetes-client=={KUBERNETES}",
    "etcd==3.4.16",
    "redis-server==8.8.0",
    "kubernetes-helm==4.2.0",
)
ELSEWHERE = "The Procfile's roles still run against any cluster and Redis: set KUBECONFIG and GAMEYARD_REDIS_URL."


def programs() -> Path:
    """The directory that holds etcd, kube-*, kubectl, helm and redis-*. The first call downloads them."""
    if sys.platform != "linux":
        raise SandboxError(f"The sandbox needs Linux. {ELSEWHERE}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gameyard"
    pins = hashlib.sha256(" ".join(PACKAGES).encode()).hexdigest()[:8]
    prefix = cache / f"servers-{platform.machine()}-{pins}"
    complete = prefix / "complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "install.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                print(f"Installing Kubernetes, etcd, Redis and Helm into {prefix}. This happens once.", file=sys.stderr)
                asyncio.run(_install(prefix, cache / "packages"))
                complete.touch()
    return prefix / "bin"


async def _install(prefix: Path, downloads: Path) -> None:
    # Imported here, as only the first run needs it.
    import rattler
    from rattler.exceptions import GatewayError, InstallerError, SolverError

    try:
        records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, cache_dir=downloads, execute_link_scripts=False)
    except SolverError as error:
        raise SandboxError(f"conda-forge has no such servers for {platform.machine()}. {ELSEWHERE}\n{error}") from None
    except (GatewayError, InstallerError) as error:
        raise SandboxError(f"Could not install the servers from conda-forge: {error}") from None
