"""Has the scripted model speak Anthropic's wire format, with signed thinking blocks."""

import json
import time
import uuid
from http.server import BaseHTTPRequestHandler

from pi_subagents.app.demo.model import ModelRequest


def serve(model):
    model.RequestHandlerClass = _Handler


class _Request(ModelRequest):
    charge = None

    @property
    def usage(self):
        if not self.charge:
            return {"input_tokens": 100, "cache_read_input_tokens": 300, "output_tokens": 1}
        return {
            "input_tokens": self.charge.new,
            "cache_read_input_tokens": self.charge.read,
            "cache_creation_input_tokens": self.charge.written,
            "output_tokens": 1,
        }

    @property
    def messages(self):
        """A user message's last text stands for it, since tool results share that message."""
        found = []
        for message in self.body["messages"]:
            parts = message["content"]
            texts = [parts] if isinstance(parts, str) else [part.get("text", "") for part in parts]
            found += (
                [("assistant", "")]
                if message["role"] == "assistant"
                else [("user", t) for t in texts]
            )
        return found


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        request = _Request(json.loads(content), "", len(content))
        reply, usage = self.server.reply_to(request), request.usage
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self._send(
            "message_start", message={"id": "m", "role": "assistant", "content": [], "usage": usage}
        )
        for index, (block, deltas) in enumerate(_blocks(reply)):
            self._send("content_block_start", index=index, content_block=block)
            for delta in deltas:
                self._send("content_block_delta", index=index, delta=delta)
            self._send("content_block_stop", index=index)
        request.answered_at = time.monotonic()
        self._send(
            "message_delta",
            delta={"stop_reason": "tool_use" if reply.calls else "end_turn"},
            usage=usage,
        )
        self._send("message_stop")

    def _send(self, kind, **fields):
        self.wfile.write(
            f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
        )

    def log_message(self, *_):
        pass


def _blocks(reply):
    if reply.thinking:
        signature = {"type": "signature_delta", "signature": f"signed: {reply.thinking}"}
        yield (
            {"type": "thinking", "thinking": ""},
            [{"type": "thinking_delta", "thinking": reply.thinking}, signature],
        )
    if reply.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}]
    for name, arguments in reply.calls:
        block = {
            "type": "tool_use",
            "id": f"toolu_{uuid.uuid4().hex[:12]}",
            "name": name,
            "input": {},
        }
        yield block, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]
