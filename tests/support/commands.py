"""The CLI in this process, for tests that call it many times."""

import json

from click.testing import CliRunner

from tests.support.waiting import eventually
from workers.cli import main


def cli(kubeconfig, *arguments, stdin=None):
    """An exception that would have been a traceback fails the test."""
    return CliRunner(env={"KUBECONFIG": str(kubeconfig)}).invoke(main, arguments, stdin, catch_exceptions=False)


def report(kubeconfig, *arguments):
    result = cli(kubeconfig, *arguments, "-o", "json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def wait_for_cause(kubeconfig, namespace, subject, cause, detail=""):
    """Returns the finding, once `why` names it first."""

    def named():
        findings = report(kubeconfig, "why", subject, "-n", namespace)["findings"]
        assert findings and findings[0]["cause"] == cause and detail in findings[0]["detail"], findings
        return findings[0]

    return eventually(named, timeout=120, interval=0.3)
