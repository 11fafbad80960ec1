"""A scripted model: an OpenAI-style streaming endpoint on loopback, for real Pi to talk to."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pi_subagents.supervisor.data import Json

CHUNK_CHARACTERS = 12


@dataclass
class ModelRequest:
    body: Json
    key: str
    size: int
    at: float = field(default_factory=time.monotonic)
    answered_at: float | None = None
    cue: str | None = None
    cached_tokens: int = 0

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def messages(self) -> list[tuple[str, str]]:
        """Each message's role and text."""
        return [(each["role"], _text(each.get("content"))) for each in self.body["messages"]]

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.messages)

    @property
    def last(self) -> str:
        return self.messages[-1][1]


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[tuple[str, Json]] = ()
    thinking: str = ""
    delay: float = 0
    rate: float | None = None
    """Characters a second; without it, each part arrives whole."""
    gate: Callable[[], object] | None = None
    """Blocks between the content and the end of the reply."""
    status: int = 200
    """Any other makes `text` an error message."""
    finish: str | None = None
    tokens: int | None = None
    """The context size to report, in place of an estimate."""


Step = Reply | str | Callable[[ModelRequest], Reply | str]


def call(tool: str, /, **arguments: Any) -> Reply:
    return Reply(calls=[(tool, arguments)])


class ScriptedModel(ThreadingHTTPServer):
    """A conversation follows the steps of the latest user message that starts with a cue."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[ModelRequest] = []
        self.otherwise: Step = "Noted."
        self.closing = threading.Event()
        self._scripts: dict[str, Sequence[Step]] = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def on(self, cue: str, *steps: Step) -> None:
        self._scripts[cue] = steps

    def asked(self, cue: str) -> list[ModelRequest]:
        return [request for request in self.requests if request.cue == cue]

    def close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        with suppress(ConnectionError):  # Pi hangs up when it aborts.
            raise

    def reply_to(self, request: ModelRequest) -> Reply:
        step, turn = self.otherwise, 0
        for role, text in reversed(request.messages):
            words = text.strip().removeprefix("[From the user] ")
            cues = [cue for cue in list(self._scripts) if role == "user" and words.startswith(cue)]
            if cues:
                request.cue = max(cues, key=len)
                step = next(iter(self._scripts[request.cue][turn:]), step)
                break
            turn += role == "assistant"
        self.requests.append(request)
        reply = step(request) if callable(step) else step
        return Reply(reply) if isinstance(reply, str) else reply


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        content = self.rfile.read(int(self.headers["Content-Length"]))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        request = ModelRequest(json.loads(content), key, len(content))
        reply = self.server.reply_to(request)
        self.server.closing.wait(reply.delay)
        self.send_response(reply.status)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if reply.status != 200:
            self.wfile.write(json.dumps({"error": {"message": reply.text}}).encode())
            return
        due, written = time.monotonic(), 0
        for delta, size in _deltas(reply):
            written += size
            if reply.rate:
                due += size / reply.rate
                self.server.closing.wait(due - time.monotonic())
            self._send({"choices": [{"index": 0, "delta": delta}]})
        if reply.gate:
            reply.gate()
        finish = reply.finish or ("tool_calls" if reply.calls else "stop")
        usage = {
            "prompt_tokens": reply.tokens or request.size // 4,
            "prompt_tokens_details": {"cached_tokens": request.cached_tokens},
            "completion_tokens": written // 4,
        }
        request.answered_at = time.monotonic()
        self._send(
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}
        )
        self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, chunk: Json) -> None:
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _deltas(reply: Reply) -> Iterator[tuple[Json, int]]:
    def pieces(text: str) -> list[str]:
        size = CHUNK_CHARACTERS if reply.rate else max(1, len(text))
        return [text[start : start + size] for start in range(0, len(text), size)]

    for kind, text in (("reasoning_content", reply.thinking), ("content", reply.text)):
        yield from (({kind: piece}, len(piece)) for piece in pieces(text))
    for index, (name, arguments) in enumerate(reply.calls):
        opening = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function"}
        yield {"tool_calls": [{"index": index, **opening, "function": {"name": name}}]}, 0
        for piece in pieces(json.dumps(arguments)):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}, len(piece)


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content or ""
