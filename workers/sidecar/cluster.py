"""The GameServer in Kubernetes, and the sidecar's credentials for it."""

import base64
import contextlib
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from urllib.parse import urlencode

from gameyard import Obj
from gameyard.kube.kinds import EVENTS, SERVERS
from gameyard.kube.transport import Credentials, Transport
from gameyard.resources import names, times

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _bearer(path: Path) -> Callable[[], str]:
    # The kubelet rotates the file, and reading it costs far less than the call that needs it.
    return lambda: f"Bearer {path.read_text().strip()}"


def _trusting(*, cafile: Path | None = None, cadata: str | None = None) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cafile, cadata=cadata)
    return tls


def find_credentials(kubeconfig: str) -> Credentials:
    """The official client would double the sidecar's size, so it is loaded only for a user without a token."""
    if kubeconfig:
        return _of_token_user(Path(kubeconfig)) or _of_any_user(kubeconfig)
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise SystemExit("The sidecar is not in a Pod. Pass --kubeconfig, or --local to run without a cluster.")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(server, _trusting(cafile=SERVICE_ACCOUNT / "ca.crt"), _bearer(SERVICE_ACCOUNT / "token"))


def _of_token_user(path: Path) -> Credentials | None:
    import yaml

    try:
        config = yaml.safe_load(path.read_bytes())

        def entry(kind: str, name: str) -> Obj:
            found: Obj = {item["name"]: item[kind] for item in config[f"{kind}s"]}[name]
            return found

        context = entry("context", config["current-context"])
        cluster, user = entry("cluster", context["cluster"]), entry("user", context["user"])
        authorization = _bearer(path.parent / user["tokenFile"]) if "tokenFile" in user else None
        header = "" if authorization else f"Bearer {user['token']}"
        if "certificate-authority-data" in cluster:
            tls = _trusting(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        else:
            tls = _trusting(cafile=path.parent / cluster["certificate-authority"])
        server = cluster["server"].rstrip("/")
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None
    return Credentials(server, tls, authorization or (lambda: header), cluster.get("tls-server-name"))


def _of_any_user(kubeconfig: str) -> Credentials:
    from gameyard.kube.credentials import discover

    return discover(kubeconfig)


class ClusterStore:
    def __init__(self, credentials: Credentials, namespace: str, name: str) -> None:
        self._api, self._namespace, self._name = Transport(credentials), namespace, name
        self._listing = f"{SERVERS.path(namespace)}?{urlencode({'fieldSelector': f'metadata.name={name}'})}"

    async def read(self) -> Obj | None:
        # A 404 could also come from an API server that has not loaded its CRDs yet. An empty list is certain.
        return next(iter((await self._api.call("GET", self._listing))["items"]), None)

    async def write(self, server: Obj) -> Obj:
        path = SERVERS.path(self._namespace, self._name)
        return await self._api.call("PUT", f"{path}?fieldValidation=Ignore", server)

    async def versions(self) -> AsyncIterator[Obj | None]:
        listed = await self._api.call("GET", self._listing)
        yield next(iter(listed["items"]), None)
        query = f"resourceVersion={listed['metadata']['resourceVersion']}"
        async with contextlib.aclosing(self._api.watch(f"{self._listing}&{query}")) as arrivals:
            async for events in arrivals:
                for event in events:
                    if event["type"] != "BOOKMARK":
                        yield event["object"]
                    if event["type"] == "DELETED":
                        yield None

    async def warn(self, server: Obj, reason: str, message: str) -> None:
        now, subject = time.time(), {key: server["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "metadata": {"name": f"{self._name}.{int(now * 1e9):x}", "namespace": self._namespace},
            "involvedObject": {"apiVersion": names.API_VERSION, "kind": SERVERS.name, **subject},
            "source": {"component": "gameserver-sidecar"},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": times.stamp(now),
            "lastTimestamp": times.stamp(now),
        }
        await self._api.call("POST", EVENTS.path(self._namespace), event)
