"""A process that stands in for a child's Pi, where a test is about something else.

It follows the scripted model through text, `bash` and `caller_ask`. It imports little, and so
starts ten times faster than Pi.
"""

import json
import os
import queue
import socket
import sys
import threading

TOKEN_DOLLARS = 3e-6
_CONTROL = "/subagent-control "


class StandIn:
    """Pi's RPC mode, with our extension. A subclass says what it does with a prompt."""

    def __init__(self, arguments):
        self._session, self._model, self._thinking = (
            arguments[arguments.index(flag) + 1] for flag in ("--session", "--model", "--thinking")
        )
        self._writing = threading.Lock()

    def serve(self):
        for line in sys.stdin:
            self._read(json.loads(line))
        os._exit(0)

    def prompted(self, text):
        raise NotImplementedError

    def answered(self, text):
        raise NotImplementedError

    def aborted(self):
        pass

    def emit(self, kind, **fields):
        with self._writing:
            if kind == "message_end":
                self._save({"type": "message", **fields})
            elif kind == "entry_appended":
                self._save(fields["entry"])
            sys.stdout.write(_line({"type": kind, **fields}))
            sys.stdout.flush()

    def say(self, content, stop="stop", **more):
        message = {"role": "assistant", "content": content, "stopReason": stop, **more}
        self.emit("message_end", message=message)

    def ask(self, arguments):
        fields = {"title": "pi-subagents-tui:ask", "placeholder": json.dumps(arguments)}
        self.emit("extension_ui_request", id=os.urandom(8).hex(), method="input", **fields)

    def settle(self):
        self.emit("agent_settled")
        self._append("subagent_settle", {"state": "done"})

    def _read(self, command):
        kind, text = command["type"], command.get("message", "")
        if kind == "get_state":
            provider, _, name = self._model.partition("/")
            model = {"provider": provider, "id": name, "contextWindow": 200_000}
            self._respond(command, model=model, thinkingLevel=self._thinking)
        elif kind == "extension_ui_response":
            self.answered(command.get("value", "No answer."))
        elif kind == "abort":
            self.aborted()
            self._respond(command)
        elif text.startswith(_CONTROL):
            if launch := json.loads(text.removeprefix(_CONTROL))["launch"]:
                self._append("subagent_launch", launch["entry"])
        elif kind == "prompt":
            self._respond(command, disposition="started")
            self.prompted(text)

    def _respond(self, command, **data):
        self.emit("response", id=command["id"], success=True, data=data)

    def _append(self, custom_type, data):
        self.emit(
            "entry_appended", entry={"type": "custom", "customType": custom_type, "data": data}
        )

    def _save(self, entry):
        with open(self._session, "a") as file:
            file.write(_line(entry))


class Scripted(StandIn):
    def __init__(self, arguments):
        super().__init__(arguments)
        self._prompts, self._answers = queue.SimpleQueue(), queue.SimpleQueue()
        self._messages, self._streamed = [], ""
        threading.Thread(target=self._work, daemon=True).start()

    def prompted(self, text):
        self._prompts.put(text)

    def answered(self, text):
        self._answers.put(text)

    def aborted(self):
        if self._streamed:
            self.say(self._streamed, "aborted")

    def _work(self):
        try:
            while True:
                self._hear(self._prompts.get())
                self.emit("agent_start")
                while self._take_turn() or not self._prompts.empty():
                    while not self._prompts.empty():
                        self._hear(self._prompts.get())
                self.settle()
        except Exception as error:
            os.write(2, f"The stand-in failed: {error!r}".encode())
            os._exit(1)

    def _hear(self, text, role="user", **more):
        self._messages.append({"role": "user" if role == "user" else "tool", "content": text})
        self.emit("message_end", message={"role": role, "content": text, **more})

    def _take_turn(self):
        """True if the model called a tool."""
        calls, tokens = [], 0
        self.emit("message_start", message={"role": "assistant", "content": []})
        for chunk in self._request():
            if "error" in chunk:
                self.say("", "error", errorMessage=chunk["error"])
                return False
            delta = chunk["choices"][0]["delta"]
            if text := delta.get("content"):
                self._streamed += text
                grown = {"type": "text_delta", "delta": text}
                self.emit("message_update", assistantMessageEvent=grown)
            for piece in delta.get("tool_calls", ()):
                if "id" in piece:
                    calls.append({"type": "toolCall", "id": piece["id"], **piece["function"]})
                else:
                    calls[-1]["arguments"] = json.loads(piece["function"]["arguments"])
            tokens = chunk.get("usage", {}).get("prompt_tokens", 0)
        text, self._streamed = self._streamed, ""
        self._messages.append({"role": "assistant", "content": text})
        usage = {"totalTokens": tokens, "cost": {"total": tokens * TOKEN_DOLLARS}}
        self.say(
            [{"type": "text", "text": text}, *calls], "toolUse" if calls else "stop", usage=usage
        )
        for call in calls:
            names = {"toolCallId": call["id"], "toolName": call["name"]}
            self.emit("tool_execution_start", args=call["arguments"], **names)
            output = {"bash": _run, "caller_ask": self._put}[call["name"]](**call["arguments"])
            self.emit("tool_execution_end", **names)
            self._hear(output, "toolResult", **names)
        return bool(calls)

    def _put(self, **arguments):
        self.ask(arguments)
        return self._answers.get()

    def _request(self):
        body = json.dumps({"messages": self._messages, "tools": []}).encode()
        with socket.create_connection(("127.0.0.1", int(os.environ["MODEL_PORT"]))) as model:
            model.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            lines = model.makefile(encoding="utf-8")
            status = next(lines).split()[1]
            for line in lines:
                if line.startswith("data: {"):
                    yield json.loads(line.removeprefix("data: "))
                elif line.startswith("{"):
                    yield {"error": f"{status} {json.loads(line)['error']['message']}"}


def _run(command):
    import subprocess

    done = subprocess.run(["bash", "-c", command], stdin=subprocess.DEVNULL, capture_output=True)
    return (done.stdout + done.stderr).decode()


def _line(value):
    return json.dumps(value, separators=(",", ":")) + "\n"


def _arguments():
    """A spare is told its arguments later, on the descriptor that is its last."""
    if "--session" in sys.argv:
        return sys.argv
    with open(int(sys.argv[-1])) as pipe:
        orders = json.loads(pipe.read() or sys.exit())
    os.chdir(orders["cwd"])
    os.environ.update(orders["env"])
    return orders["arguments"]


if __name__ == "__main__":
    Scripted(_arguments()).serve()
