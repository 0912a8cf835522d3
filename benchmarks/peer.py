"""Runs Agones' binaries with the rules and variables that its chart gives them."""

import contextlib
import functools
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks import PEER, TUNED, USUAL_BEST, isolation
from benchmarks.sides import SecureAllocators, Side
from gameyard import Obj
from gameyard.kube.kinds import ALLOCATIONS
from workers.sandbox import LOOPBACK, accounts, chart, install, pki
from workers.sandbox.cluster import Cluster
from workers.sandbox.files import write_private
from workers.sandbox.processes import Process

BINARIES = ("controller", "extensions", "allocator", "sdk-server")
TUNING = {"ALLOCATION_BATCH_WAIT_TIME": "1ms", "API_SERVER_QPS": "5000", "API_SERVER_QPS_BURST": "5000"}
SIDECAR_TUNING = ("--request-rate-limit=1ms",)
ALWAYS = {
    # The default, `auto`, probes a cloud's metadata address.
    "CLOUD_PRODUCT": "generic",
    "STACKDRIVER_EXPORTER": "false",
    "LEADER_ELECTION": "false",
    "LOG_DIR": "",
    "KUBECONFIG": "",
    "POD_NAMESPACE": chart.NAMESPACE,
}
# The controller and the allocators all ask for this port, and carry on without it. The controller starts first.
HEALTH_PORT = 8080


def _listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


class Agones(Side):
    """One controller, one extensions process and the set-up's allocators."""

    name = PEER

    def __init__(self, directory: Path, binaries: Path, chart_directory: Path, set_up: str = USUAL_BEST) -> None:
        self.cluster = Cluster(directory)
        self._binaries, self._chart, self._first = binaries, chart_directory, set_up
        self._controller = self._set_up = ""

    def start(self) -> None:
        isolation.require()
        super().start()
        cluster, api = self.cluster, self.cluster.api
        objects = self._render()
        self._pods = {
            obj["metadata"]["name"].removeprefix("agones-"): obj["spec"]["template"]["spec"]
            for obj in objects
            if obj["kind"] == "Deployment"
        }
        api.run(chart.install_rules(api.kube, objects))
        for path in chart.collections(objects):
            cluster.process("kube-apiserver").wait_for(functools.partial(api.healthy, cluster.server + path))
        self._furnish()
        self._webhook_port, self._extensions_port = cluster.ports.take(), cluster.ports.take()
        self._allocator_ports = [cluster.ports.take() for _ in range(3)]
        self.use(self._first)
        api.run(chart.install_extensions(api.kube, objects, self._webhook_port, cluster.authority.certificate))
        cluster.process("extensions").wait_for(lambda: api.healthy(f"{cluster.server}/apis/{ALLOCATIONS.api_version}"))

    def _render(self) -> list[Obj]:
        command: list[str | Path] = [self.cluster.programs / "helm", "template", "agones", self._chart, "--no-hooks"]
        command += [f"--namespace={chart.NAMESPACE}", f"--kube-version={install.KUBERNETES}"]
        text = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]

    def _furnish(self) -> None:
        """The binaries read fixed paths, so each gets a root directory that looks like its container's."""
        cluster = self.cluster
        serving = cluster.authority.serving(cluster.pki / PEER, [f"{chart.EXTENSIONS_SERVICE}.{chart.NAMESPACE}.svc"])
        clients = pki.Authority(cluster.pki / "allocator-ca")
        self._client = clients.client(cluster.pki / "allocator-client", "bench")
        files = {
            "certs/server.crt": serving.certificate,
            "certs/server.key": serving.key,
            "home/allocator/tls/tls.crt": serving.certificate,
            "home/allocator/tls/tls.key": serving.key,
            "home/allocator/client-ca/ca.crt": clients.certificate,
            "var/run/secrets/kubernetes.io/serviceaccount/ca.crt": cluster.authority.certificate,
        }
        for role in ("controller", "extensions", "allocator"):
            root, account = cluster.scratch / role, self._pods[role]["serviceAccountName"]
            for place, source in files.items():
                write_private(root / place, source.read_bytes())
            token = cluster.api.run(accounts.token(cluster.api.kube, chart.NAMESPACE, account))
            write_private(root / "var/run/secrets/kubernetes.io/serviceaccount/token", token)
            shutil.copy(self._binaries / role, root)
            (root / "proc/self").mkdir(parents=True)
            (root / "proc/self/exe").symlink_to(f"/{role}")

    def _spawn(self, role: str, tuning: str, port: int, **variables: object) -> Process:
        charted = {each["name"]: each.get("value", "") for each in self._pods[role]["containers"][0]["env"]}
        env = {
            **charted,
            **(TUNING if tuning == TUNED else {}),
            **{name: str(value) for name, value in variables.items()},
            **ALWAYS,
            "POD_NAME": f"{role}-{port}",
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT": self.cluster.server.rpartition(":")[2],
        }
        command = ["unshare", f"--root={self.cluster.scratch / role}", f"/{role}"]
        return self.cluster.spawn(role, command, env=env, ready=lambda: _listening(port))

    def _kill(self, *roles: str) -> None:
        for role in roles:
            for process in self.running().get(role, []):
                process.kill()

    def use(self, set_up: str, controller: str = "") -> bool:
        controller = controller or set_up.partition("-")[0]
        self.sidecar = [self._binaries / "sdk-server", *(SIDECAR_TUNING if set_up.startswith(TUNED) else ())]
        anew = controller != self._controller
        if anew:
            self._kill("controller", "extensions", "allocator")
            ports = {"WEBHOOK_PORT": self._webhook_port, "HTTP_PORT": self._extensions_port}
            extensions = self._spawn("extensions", controller, self._webhook_port, **ports)
            self._spawn("controller", controller, HEALTH_PORT).wait_ready()
            extensions.wait_ready()
        if anew or set_up != self._set_up:
            self._controller, self._set_up = controller, set_up
            self._start_allocators(secure=False)
        return anew

    def _start_allocators(self, *, secure: bool) -> None:
        self._kill("allocator")
        tuning, _, count = self._set_up.partition("-")
        ports, plain = self._allocator_ports[: int(count)], str(not secure).lower()
        started = [
            self._spawn(
                "allocator", tuning, port, HTTP_PORT=port, GRPC_PORT=port, DISABLE_TLS=plain, DISABLE_MTLS=plain
            )
            for port in ports
        ]
        for process in started:
            process.wait_ready()
        self.allocators = [f"http://{LOOPBACK}:{port}" for port in ports]

    @contextlib.contextmanager
    def secured(self) -> Iterator[SecureAllocators]:
        self._start_allocators(secure=True)
        yield SecureAllocators(self.allocators, self._client)
        self._start_allocators(secure=False)
