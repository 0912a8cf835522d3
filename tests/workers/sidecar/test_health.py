import time

from gameyard.kube.kinds import EVENTS
from gameyard.resources import names
from tests.support import consistently, eventually, state_of

STRICT = {"periodSeconds": 1, "failureThreshold": 2}


def test_silence_ends_the_server_but_not_before_the_kubelet_probes(start):
    game = start(health={"periodSeconds": 1, "failureThreshold": 1})
    consistently(lambda: state_of(game.stored()) == names.SCHEDULED, 1.5)
    assert game.probe("/gshealthz") == 200
    assert game.reaches(names.UNHEALTHY)["metadata"]["annotations"][names.ENDED_REASON] == "HealthCheckFailed"
    assert (game.probe("/gshealthz"), game.probe("/healthz")) == (500, 200)
    [event] = eventually(lambda: game.api.list(EVENTS, game.namespace))
    assert (event["type"], event["reason"], event["involvedObject"]["name"]) == ("Warning", "Unhealthy", game.name)


def test_pings_in_one_open_request_keep_it_healthy(start):
    game = start(health=STRICT)
    with game.connection() as client:
        client.sendall(b"POST /health HTTP/1.1\r\nHost: sdk\r\nTransfer-Encoding: chunked\r\n\r\n")
        for _ in range(15):
            client.sendall(b"2\r\n{}\r\n")
            assert game.probe("/gshealthz") == 200
            time.sleep(0.2)
    game.reaches(names.UNHEALTHY)


def test_a_restart_in_an_outage_does_not_end_a_match_whose_ping_stream_broke(start):
    game = start(names.ALLOCATED, health=STRICT)
    game.link.cut()
    game.process.restart()
    eventually(lambda: game.probe("/gshealthz") == 200)
    assert game.probe("/healthz") == 503
    game.link.restore()
    eventually(lambda: game.probe("/healthz") == 200)
    consistently(lambda: game.probe("/gshealthz") == 200, 3)
    assert state_of(game.stored()) == names.ALLOCATED
    game.post("/health")
    game.reaches(names.UNHEALTHY)


def test_disabled_checks_never_fail(start):
    game = start(health={"disabled": True, "periodSeconds": 1, "failureThreshold": 1})
    consistently(lambda: game.probe("/gshealthz") == 200, 1.5)
