# SPDX-License-Identifier: Apache-2.0
"""Starts `plangate serve` on a free port of this machine, and talks to it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from processes import default_signals

TEMPLATE = Path(__file__).resolve().parents[2] / "fixtures/chat/tools.jinja"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout is not None
        self.process = process
        self.url: str = json.loads(process.stdout.readline())["url"]
        self.port = int(self.url.rsplit(":", 1)[1])

    @contextlib.contextmanager
    def open(
        self, path: str, body: Any = None, method: str = "", **headers: str
    ) -> Iterator[http.client.HTTPResponse]:
        """A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(connection):
            connection.request(method or ("GET" if body is None else "POST"), path, sent, headers)
            with connection.getresponse() as response:
                yield response

    def __call__(self, path: str, body: Any = None, status: int = 200, **headers: str) -> Any:
        with self.open(path, body, **headers) as response:
            text = response.read()
            assert response.status == status, text
            return json.loads(text)

    def chunks(self, path: str, body: dict[str, Any]) -> list[Any]:
        with self.open(path, body | {"stream": True}) as response:
            assert response.headers["Content-Type"] == "text/event-stream"
            *events, done, rest = response.read().decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def connect(self, sent: bytes = b"") -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(sent)
        return connection

    def begin(self, path: str, body: Any) -> socket.socket:
        """Sends a request, and leaves its answer unread."""
        text = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(text)}\r\n\r\n"
        return self.connect((head + text).encode())

    def metric(self, name: str) -> float:
        with self.open("/metrics") as response:
            (value,) = re.findall(f"^plangate_{name} (.*)", response.read().decode(), re.MULTILINE)
        return float(value)

    def resident_kib(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0])


@contextlib.contextmanager
def serving(plangate: Any, model: object, *flags: object) -> Iterator[Server]:
    """At the end, the server must stop with status 0 on SIGTERM."""
    command = plangate.command("serve", model, "--port", 0, "--json", "-t", 1, *flags)
    with subprocess.Popen(
        command, env=plangate.env, stdout=subprocess.PIPE, text=True, preexec_fn=default_signals
    ) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
