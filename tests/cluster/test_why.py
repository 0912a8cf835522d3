"""The CLI with only a kubeconfig, and the causes that need a real kubelet."""

import os

import pytest

from gameyard.explain.causes import Cause
from tests.cluster.release import GAMES
from tests.support import eventually, fleet
from tests.support.commands import cli, report, wait_for_cause

pytestmark = pytest.mark.cluster


def test_the_commands_reach_an_install(release):
    kubeconfig = os.environ["KUBECONFIG"]
    eventually(lambda: cli(kubeconfig, "doctor", "-n", GAMES).exit_code == 0, interval=1)
    assert report(kubeconfig, "status", "-A")["faults"] == []
    assert report(kubeconfig, "task", "run", "sync_fleets", f"{GAMES}/absent") == {f"{GAMES}/absent": "not found"}


def test_why_names_what_the_kubelet_cannot_start(release):
    missing = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "token"}}}
    cases = {
        "no-image": ({"image": "localhost/absent:1", "imagePullPolicy": "Never"}, Cause.IMAGE, "absent:1"),
        "no-secret": ({"image": release.sidecar_image(), "env": [missing]}, Cause.CONTAINER_CONFIG, "absent"),
    }
    for name, (container, _, _) in cases.items():
        manifest = fleet(name, 1)
        manifest["spec"]["template"]["spec"]["template"]["spec"]["containers"][0].update(container)
        release.api.create(manifest, GAMES)
    for name, (_, cause, detail) in cases.items():
        wait_for_cause(os.environ["KUBECONFIG"], GAMES, f"fleet/{name}", cause, detail)
