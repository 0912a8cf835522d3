"""Files that hold credentials. Whoever can write a Pod can run commands as the user, so only the user may read them."""

import os
import tempfile
from pathlib import Path

import yaml


def write_private(path: Path, content: bytes | str) -> Path:
    """A reader sees the old file or the whole new one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    os.replace(file.name, path)
    return path


def write_kubeconfig(path: Path, server: str, authority: Path, token: str) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": {"server": server, "certificate-authority": str(authority)}}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    }
    return write_private(path, yaml.safe_dump(config))
