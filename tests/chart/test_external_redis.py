"""An external Redis over TLS, with the variables that the chart sets for one."""

import subprocess
import sys

import pytest

from tests.support import new_namespace
from tests.support.allocating import ready_servers, rest
from workers.sandbox.pki import Authority

PASSWORD = "p@ss/word"
CONNECT = "from tasks import app; app.connection().ensure_connection(max_retries=0)"


@pytest.fixture(scope="module")
def variables(servers, tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("redis-ca"))
    certificate, key = authority.serving(tmp_path_factory.mktemp("redis"))
    port = servers.ports.take()
    options = {"bind": "127.0.0.1", "port": 0, "tls-port": port, "tls-cert-file": certificate, "tls-key-file": key}
    options |= {"tls-auth-clients": "no", "requirepass": PASSWORD, "save": ""}
    arguments = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    with subprocess.Popen([servers.programs / "redis-server", *arguments], env={}, stdout=subprocess.PIPE) as redis:
        assert any(b"Ready to accept" in line for line in redis.stdout)
        yield {
            "GAMEYARD_REDIS_URL": f"rediss://localhost:{port}/0",
            "GAMEYARD_REDIS_PASSWORD": PASSWORD,
            "SSL_CERT_FILE": str(authority.certificate),
        }
        redis.terminate()


def test_a_server_is_allocated_through_it(start_sandbox, variables):
    roles = ["watcher", "worker", "allocation-worker", "beat", "allocator"]
    sandbox = start_sandbox(bare=True, roles=roles, redis_url=variables["GAMEYARD_REDIS_URL"], env=variables)
    namespace = new_namespace(sandbox)
    [name] = ready_servers(sandbox.api, namespace, 1)
    waiting = {"annotations": {"gameyard.dev/wait-seconds": "30"}}
    status, reply = rest(sandbox, {"namespace": namespace, "metadata": waiting}, tls=None)
    assert (status, reply.get("gameServerName")) == (200, name)


def test_the_broker_refuses_a_certificate_that_it_cannot_verify(variables):
    untrusting = {name: value for name, value in variables.items() if name != "SSL_CERT_FILE"}
    done = subprocess.run([sys.executable, "-c", CONNECT], env=untrusting, capture_output=True, text=True, timeout=60)
    assert "CERTIFICATE_VERIFY_FAILED" in done.stderr
