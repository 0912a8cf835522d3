"""A TCP relay that a test can break."""

import contextlib
import socket
import threading

LOOPBACK = "127.0.0.1"


class Link:
    """Each new connection goes to the `target_port` of that moment."""

    def __init__(self, port, target_port):
        self.port, self.target_port = port, target_port
        self._sockets = []
        self.restore()

    def restore(self):
        self._deaf = False
        listener = socket.create_server((LOOPBACK, self.port))
        self._sockets.append(listener)
        self._accepting = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        self._accepting.start()

    def lose_replies(self):
        """Requests still arrive."""
        self._deaf = True

    def cut(self):
        """Ends every connection and refuses new ones."""
        while self._sockets or self._accepting.is_alive():
            with contextlib.suppress(OSError, IndexError), self._sockets.pop(0) as each:
                each.shutdown(socket.SHUT_RDWR)

    close = cut

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                target = socket.create_connection((LOOPBACK, self.target_port))
                self._sockets += [client, target]
                for ends in ((client, target, False), (target, client, True)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if not (is_reply and self._deaf):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
