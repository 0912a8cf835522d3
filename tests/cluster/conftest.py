"""Installs the chart into the cluster that KUBECONFIG names, and takes all of it out again.

GAMEYARD_TEST_VALUES names a values file that says where the images are.
"""

import os

import pytest

from gameyard.kube.kinds import FLEETS, SERVERS, SETS
from tests.cluster.players import Matchmaker
from tests.cluster.release import DEFINITIONS, GAMES, HOME, TENANT, Release
from tests.support import eventually
from workers.sandbox.api import NAMESPACES

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


@pytest.fixture(scope="session")
def cluster(programs, tmp_path_factory):
    if not os.environ.get("KUBECONFIG"):
        pytest.exit("Set KUBECONFIG to a cluster that these tests may install gameyard in.", 2)
    release = Release(programs, tmp_path_factory.mktemp("cluster"))
    api = release.api
    if api.get(DEFINITIONS, "", "gameservers.agones.dev") or api.get(NAMESPACES, "", HOME):
        pytest.exit(f"This cluster has Agones' CRDs or the namespace {HOME}. The tests would end its matches.", 2)
    for name, labels in {HOME: RESTRICTED, GAMES: {}, TENANT: {}}.items():
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    yield release
    if api.get(DEFINITIONS, "", "gameservers.agones.dev"):
        release.apply(uninstall={"deleteGameServers": True})
        release.uninstall()
    release.run("kubectl", "delete", "namespace", HOME, GAMES, TENANT, "--timeout=5m")
    api.close()


@pytest.fixture
def release(cluster):
    """Installed, and with no game servers."""
    if not cluster.installed:
        cluster.apply()
    yield cluster
    if cluster.installed:
        for namespace in (GAMES, TENANT):
            for kind in (FLEETS, SETS, SERVERS):
                cluster.api.delete(kind, namespace)
        eventually(lambda: not cluster.api.list(SERVERS), timeout=180, interval=0.5)


@pytest.fixture
def matchmaker(release):
    return Matchmaker(release)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("the cluster", cluster.diagnosis()))
    return report
