"""A user's HTTP service, on loopback."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from workers.sandbox import LOOPBACK


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def serving(answer, certificate=None):
    """Yields its URL. `answer` takes a POST's JSON, and returns a body, or a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            result = answer(msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"]))))
            status, headers, body = result if isinstance(result, tuple) else (200, {}, result)
            with contextlib.suppress(OSError):
                self.send_response(status)
                for header in {"Content-Type": "application/json", **headers}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else msgspec.json.encode(body))

        def log_message(self, *_):
            pass

    with _Server((LOOPBACK, 0), Handler) as server:
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*certificate)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://{LOOPBACK}:{server.server_port}/"
        finally:
            server.shutdown()
