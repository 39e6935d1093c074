"""Real web apps on loopback, in a thread of the test's own process."""

import socket
import threading

import uvicorn

from support.running import wait_for


class Server:
    ping_timeout_s = 60

    def __init__(self, app):
        self.app, self.port = app, 0
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        listening = socket.create_server(("127.0.0.1", self.port))
        self.port = listening.getsockname()[1]
        config = uvicorn.Config(
            self.app, log_level="critical", ws_ping_interval=0.1, ws_ping_timeout=self.ping_timeout_s
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started)

    def stop(self):
        """Every connection is dropped."""
        self._server.should_exit = True
        self._thread.join()
