import base64
import os
import subprocess
import sys

from tests.support import eventually, http


def login(password):
    return {"Authorization": "Basic " + base64.b64encode(f"gameyard:{password}".encode()).decode()}


def test_it_does_not_start_without_a_password():
    env = os.environ | {"GAMEYARD_FLOWER_PASSWORD": ""}
    done = subprocess.run([sys.executable, "-m", "workers.flower"], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith("GAMEYARD_FLOWER_PASSWORD: is required")


def test_it_shows_workers_to_the_password_alone_and_controls_nothing(start_sandbox):
    password = "a,b:c"
    sandbox = start_sandbox(bare=True, roles=["worker", "flower"], env={"GAMEYARD_FLOWER_PASSWORD": password})
    url = f"http://127.0.0.1:{sandbox.listeners.flower_port}"
    for path in ("/", "/tasks", "/api/tasks"):
        assert http("GET", url + path)[0] == 401
        assert http("GET", url + path, headers=login("a"))[0] == 401
    eventually(lambda: http("GET", f"{url}/workers?json=1", headers=login(password))[1]["data"])
    assert http("POST", f"{url}/api/task/send-task/gameyard.resync", {}, headers=login(password))[0] == 403
