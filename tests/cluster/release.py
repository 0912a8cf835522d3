"""One Helm release of the chart, in a real cluster."""

import base64
import json
import os
import subprocess
from pathlib import Path

from gameyard.kube import credentials
from gameyard.kube.kinds import PODS, SECRETS, Kind
from workers.sandbox.api import Api

ROOT = Path(__file__).parents[2]
HOME = "agones-system"
GAMES = "gameyard-test"
TENANT = "gameyard-test-tenant"
DEFINITIONS = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")
SERVICES = Kind("v1", "Service", "services")


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Release:
    def __init__(self, programs, scratch):
        self.programs, self.scratch = programs, scratch
        self.api = Api(credentials.discover())
        self.installed = False
        self._values = {"cloud": "generic", "gameservers": {"namespaces": [GAMES, TENANT]}}

    def run(self, program, *arguments, stdin=None, check=True):
        command = [self.programs / program, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=700)
        assert done.returncode == 0 or not check, f"{program} {' '.join(arguments)}: {done.stderr}"
        return done.stdout

    def apply(self, **values):
        """Installs or upgrades, and waits. The values add to those of earlier calls, and the user's come last."""
        self._values |= values
        own = [f"--values={path}" for path in [os.environ.get("GAMEYARD_TEST_VALUES")] if path]
        self.installed = True
        arguments = ["gameyard", str(ROOT / "charts/gameyard"), f"--namespace={HOME}", "--values=-", *own]
        self.run("helm", "upgrade", "--install", "--wait", "--timeout=10m", *arguments, stdin=json.dumps(self._values))

    def uninstall(self):
        self.run("helm", "uninstall", "gameyard", f"--namespace={HOME}", "--wait", "--timeout=5m")
        self.installed = False

    def pods(self, namespace=HOME):
        return self.api.list(PODS, namespace, labelSelector="app.kubernetes.io/name=gameyard")

    def evict(self, name, namespace=HOME):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return self.api.call("POST", PODS.path(namespace, name, "eviction"), eviction, retry=False)

    def secret(self, name, namespace=HOME):
        data = self.api.get(SECRETS, namespace, name)["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def address(self, service, namespace=HOME):
        """Of a load balancer, or None until it has one."""
        ingress = self.api.get(SERVICES, namespace, service)["status"]["loadBalancer"].get("ingress")
        return ingress and (ingress[0].get("ip") or ingress[0]["hostname"])

    def sidecar_image(self):
        worker = self.api.get(DEPLOYMENTS, HOME, "gameyard-worker")["spec"]["template"]["spec"]["containers"][0]
        return next(variable["value"] for variable in worker["env"] if variable["name"] == "GAMEYARD_SIDECAR_IMAGE")

    def diagnosis(self):
        logs = ["logs", f"--namespace={HOME}", "--selector=app.kubernetes.io/name=gameyard", "--prefix", "--tail=15"]
        commands = (["get", "pods,gameservers,fleets", "--all-namespaces"], [*logs, "--all-containers"])
        return "\n".join(self.run("kubectl", *command, check=False) for command in commands)
