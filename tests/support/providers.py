"""Further providers on loopback, which only fail: over HTTP, or over Codex's WebSocket."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_CLAIMS = {"https://api.openai.com/auth": {"chatgpt_account_id": "made-up"}}
KEY = f"x.{base64.b64encode(json.dumps(_CLAIMS).encode()).decode()}.x"
"""Pi takes a ChatGPT account from its key."""
MODEL = "failing/only"


class FailingProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = []
        """The last one is repeated. Each is a status, headers and a body, or None to hang up."""
        self.requests = 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def join(self, world, api, *answers):
        self.answers = list(answers)
        models = json.loads((world.home.agent_dir / "models.json").read_text())
        models["providers"]["failing"] = {
            "baseUrl": f"http://127.0.0.1:{self.server_port}/v1",
            "api": api,
            "apiKey": KEY,
            "models": [{"id": "only", "contextWindow": 200_000}],
        }
        world.write("agent/models.json", models)

    def next_answer(self):
        self.requests += 1
        return self.answers.pop(0) if self.answers[1:] else self.answers[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.close_connection = True
        if answer := self.server.next_answer():
            status, headers, body = answer
            self._begin(status, {"Connection": "close", **headers})
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        """Answers a WebSocket's first message with the body, as one event."""
        digest = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}{_WEBSOCKET_GUID}".encode())
        accept = {"Sec-WebSocket-Accept": base64.b64encode(digest.digest()).decode()}
        self._begin(101, {"Upgrade": "websocket", "Connection": "Upgrade", **accept})
        self._skip_frame()
        event = json.dumps(self.server.next_answer()[2]).encode().ljust(126)
        self.wfile.write(b"\x81\x7e" + len(event).to_bytes(2, "big") + event)
        self._skip_frame()  # The client's farewell.
        self.close_connection = True

    def _skip_frame(self):
        length = int.from_bytes(self.rfile.read(2), "big") & 0x7F
        if length >= 126:
            length = int.from_bytes(self.rfile.read(2 if length == 126 else 8), "big")
        self.rfile.read(4 + length)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
