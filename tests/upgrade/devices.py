"""One HTTP server that stands for all the devices and webhooks of a site."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

# A status, a row to answer with, or None to hold the request back.
Answer = int | dict[str, Any] | None
# Stands for the path of any OPTIONS request, with which the gateway probes a device.
PING = "ping"


class Request(NamedTuple):
    path: str
    body: str
    key: str


class Devices:
    """Answers by path. A request to a path with no answer waits until that has one."""

    def __init__(self, answers: dict[str, Answer]) -> None:
        self.answers = dict(answers)
        self.requests: list[Request] = []
        self._changed = threading.Condition()
        self._is_closed = False
        devices = self

        class Handler(BaseHTTPRequestHandler):
            def do_OPTIONS(self) -> None:
                self.reply(PING)

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                key = self.headers.get("Idempotency-Key", "")
                devices.requests.append(Request(self.path, body, key))
                self.reply(self.path)

            def reply(self, path: str) -> None:
                answer = devices._await_answer(path)
                if answer is None:
                    return
                status, row = (answer, {}) if isinstance(answer, int) else (200, answer)
                body = json.dumps(row).encode()
                # The gateway that asked may have been killed since.
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(body)))
                    self.send_header("Connection", "close")
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def answer(self, answers: dict[str, Answer]) -> None:
        with self._changed:
            self.answers.update(answers)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def _await_answer(self, path: str) -> Answer:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self.answers.get(path) is not None)
            return self.answers.get(path)
