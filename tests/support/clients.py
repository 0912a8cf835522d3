"""Ways to reach a sandbox as its users do."""

import contextlib
import os
import secrets
import ssl
import subprocess
import sys
import urllib.error
import urllib.request

import msgspec

from gameyard.kube.kinds import AUTOSCALERS, FLEETS, SERVERS, SETS
from workers.sandbox import accounts


def new_namespace(sandbox):
    """It has the `agones-sdk` account and its role."""
    name = f"test-{secrets.token_hex(4)}"
    sandbox.api.run(accounts.prepare_namespace(sandbox.api.kube, name))
    return name


@contextlib.contextmanager
def fresh_namespace(sandbox):
    name = new_namespace(sandbox)
    yield name
    for kind in (AUTOSCALERS, FLEETS, SETS, SERVERS):
        sandbox.api.delete(kind, name)


def _run(command, sandbox, stdin):
    env = {**os.environ, **sandbox.client_env()}
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=120)


def kubectl(sandbox, *arguments, stdin=None):
    return _run([sandbox.programs / "kubectl", f"--cache-dir={sandbox.scratch}/kubectl", *arguments], sandbox, stdin)


def gameyard(sandbox, *arguments, stdin=None):
    return _run([sys.executable, "-m", "workers.cli", *arguments], sandbox, stdin)


def http(method, url, body=None, *, tls=None, headers=None, timeout=60):
    """Returns the status and the body, decoded if it is JSON. No status raises."""
    data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **(headers or {})}, method=method)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        reply = opener.open(request, timeout=timeout)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        is_json = reply.headers.get_content_type() == "application/json"
        return reply.status, msgspec.json.decode(reply.read()) if is_json else reply.read().decode()


def raw(api, method, path, body=None, headers=None):
    """`http` against the API server, for a test that reads a refusal's causes or impersonates someone."""
    server, tls, authorization, _ = api.credentials
    return http(method, server + path, body, tls=tls, headers={"Authorization": authorization(), **(headers or {})})


def allocator_tls(sandbox):
    tls = ssl.create_default_context(cafile=sandbox.authority.certificate)
    tls.load_cert_chain(*sandbox.listeners.allocator_client)
    return tls
