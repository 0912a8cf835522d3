"""A small UDP game on the SDK's REST API, with nothing but the standard library.

Send it a word and it answers with the word reversed. `EXIT` ends the match.
"""

import json
import os
import socket
import threading
import time
import urllib.request

SDK = f"http://127.0.0.1:{os.environ.get('AGONES_SDK_HTTP_PORT', '9358')}"
HEALTH_SECONDS = 2

no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sdk(method: str, path: str) -> dict:
    """Retries, as the sidecar may be starting or restarting."""
    body = b"{}" if method == "POST" else None
    request = urllib.request.Request(SDK + path, body, {"Content-Type": "application/json"}, method=method)
    while True:
        try:
            with no_proxy.open(request, timeout=30) as reply:
                return json.load(reply)
        except OSError as error:
            print(f"{path}: {error}", flush=True)
            time.sleep(1)


def stay_healthy() -> None:
    while True:
        sdk("POST", "/health")
        time.sleep(HEALTH_SECONDS)


def main() -> None:
    players = socket.socket(type=socket.SOCK_DGRAM)
    players.bind((os.environ.get("POD_IP", "127.0.0.1"), int(os.environ.get("PORT", "7654"))))
    threading.Thread(target=stay_healthy, daemon=True).start()
    name = sdk("GET", "/gameserver")["object_meta"]["name"]
    sdk("POST", "/ready")
    print(f"{name} is ready", flush=True)

    while True:
        packet, player = players.recvfrom(1024)
        word = packet.decode(errors="replace").strip()
        if word == "EXIT":
            players.sendto(f"{name}: goodbye\n".encode(), player)
            sdk("POST", "/shutdown")
            return
        players.sendto(f"{name}: {word[::-1]}\n".encode(), player)


if __name__ == "__main__":
    main()
