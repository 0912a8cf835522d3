"""The probe port: `/live`, `/ready` and `/metrics`, on a thread so that a busy role still answers."""

import contextlib
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client

from gameyard.settings import Settings


def serve(settings: Settings, *, live: Callable[[], bool], ready: Callable[[], bool]) -> None:
    if not settings.probe_port:
        return
    checks = {"/live": live, "/ready": ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/metrics":
                self.answer(200, prometheus_client.generate_latest())
            elif self.path not in checks:
                self.answer(404, b"not found\n")
            elif checks[self.path]():
                self.answer(200, b"ok\n")
            else:
                self.answer(503, b"failing\n")

        def answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            # A prober that has timed out hangs up.
            with contextlib.suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer((settings.bind, settings.probe_port), Handler)
    threading.Thread(target=server.serve_forever, args=(60,), name="probes", daemon=True).start()
