import json
import subprocess
import sys

from gameyard.kube.kinds import FLEETS
from tests.support import eventually, fleet, wait_for_servers
from tests.support.commands import report
from workers.sandbox import BUNDLED


def matchmaker(sandbox, namespace, url, *arguments):
    certificate, key = sandbox.listeners.allocator_client
    tls = ["--ca", sandbox.authority.certificate, "--cert", certificate, "--key", key]
    command = [sys.executable, BUNDLED / "examples/matchmaker.py", url, *arguments, "--namespace", namespace, *tls]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_it_waits_for_servers_and_gives_each_pair_its_own(sandbox, api, namespace):
    api.create(fleet(replicas=0), namespace)
    with matchmaker(
        sandbox, namespace, sandbox.listeners.allocators[0], "fleet", *["ann", "bob", "cat", "dan", "eve"]
    ) as run:
        eventually(lambda: report(sandbox.kubeconfig, "status", "-n", namespace)["fleets"][0]["requests"] == 1)
        api.patch(FLEETS, namespace, "fleet", {"spec": {"replicas": 3}})
        output, errors = run.communicate(timeout=120)
    assert run.returncode == 0, errors
    for match in wait_for_servers(api, namespace, 2, "Allocated"):
        players = " and ".join(json.loads(match["metadata"]["annotations"]["example.com/players"]))
        assert f"{players}: {match['metadata']['name']} 127.0.0.1:{match['status']['ports'][0]['port']}" in output
    assert output.endswith("eve waits for another player\n")


def test_it_retries_an_outage_but_not_a_refusal(sandbox, namespace):
    closed = f"https://127.0.0.1:{sandbox.ports.take()}"
    errors = matchmaker(sandbox, namespace, closed, "fleet", "ann", "bob", "--patience", "3").communicate()[1]
    assert "Trying again" in errors and "No server for ann and bob" in errors
    errors = matchmaker(sandbox, namespace, sandbox.listeners.allocators[0], "a fleet?", "ann", "bob").communicate()[1]
    assert errors.startswith("Refused: 400")
