"""A process that stands in for a child's Pi, where a test is about something else.

It follows the scripted model through text, `bash`, `caller_ask` and `subagent_done`. It imports
little, and so starts ten times faster than Pi.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

if __name__ == "__main__":  # `python -I` leaves the project off the path.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

from tests.support.imitated_pi import ImitatedPi, outcome_of, text_of

TOKEN_DOLLARS = 3e-6


class StandIn(ImitatedPi):
    """On standard input and output. A thread of a subclass holds `_lock` while it speaks."""

    context_window = 200_000

    def __init__(self, argv):
        super().__init__()
        self.argv, self.cwd, self.env = argv, os.getcwd(), os.environ
        self._lock, self._is_heard = threading.Lock(), True

    def serve(self):
        for line in sys.stdin:
            with self._lock:
                self._read(json.loads(line))
        with self._lock:
            self._is_heard = False
            self._lose_input()
            os._exit(0)

    def _output(self, line):
        if self._is_heard:
            with suppress(BrokenPipeError):  # The end of its input follows.
                sys.stdout.write(line)
                sys.stdout.flush()


class Scripted(StandIn):
    """Each turn has a thread, which holds the lock except while it waits."""

    _turn = _command = None
    _reports_sessions = False

    def _control(self, message):
        self._reports_sessions |= message["reportsSessions"]
        super()._control(message)

    def _start_command(self, command):
        """It tells of a command's session only once, which will do for a command that is quick."""
        process, now = super()._start_command(command), time.time()
        if self._reports_sessions:
            sessions = json.dumps([{"id": process.pid, "since": now, "until": now}])
            status = {"statusKey": "pi-subagents-tui:sessions", "statusText": sessions}
            self._emit("extension_ui_request", id="sessions", method="setStatus", **status)
        return process

    def _take_turn(self):
        self._stream()
        self._turn = threading.Thread(target=self._work, daemon=True)
        self._turn.start()

    def _cancel_work(self):
        self._turn = None
        if self._command and self._command.poll() is None:
            os.killpg(self._command.pid, signal.SIGKILL)

    def _work(self):
        try:
            with self._lock:
                self._follow_the_model()
        except Exception as error:
            os.write(2, f"The stand-in failed: {error!r}".encode())
            os._exit(1)

    def _wait_for(self, blocking, *arguments):
        """Ends the thread if its turn was aborted meanwhile."""
        self._lock.release()
        try:
            value = blocking(*arguments)
        finally:
            self._lock.acquire()
        return value if self._turn is threading.current_thread() else sys.exit()

    def _follow_the_model(self):
        chunks, names, arguments, ending = _request(list(self.messages)), [], [], {}
        while chunk := self._wait_for(next, chunks, None):
            if "error" in chunk:
                ending = {"stop": "error", "errorMessage": chunk["error"]}
                break
            delta = chunk["choices"][0]["delta"]
            self._stream(delta.get("content"))
            for piece in (each["function"] for each in delta.get("tool_calls", ())):
                if "name" in piece:
                    names.append(piece["name"])
                else:
                    arguments.append(json.loads(piece["arguments"]))
            tokens = chunk.get("usage", {}).get("prompt_tokens", 0)
            ending = {"usage": {"totalTokens": tokens, "cost": {"total": tokens * TOKEN_DOLLARS}}}
        if not self._reply("", list(zip(names, arguments, strict=True)), **ending):
            self._settle()
        for call, (name, given) in list(self._calls.items()):
            if name == "bash":
                self._command = self._start_command(given["command"])
                code, output = self._wait_for(outcome_of, self._command)
                self._return(call, output, error=code != 0)
            else:
                self._execute(call)


def _request(messages):
    said = [{"role": e["role"].removesuffix("Result"), "content": text_of(e)} for e in messages]
    body = json.dumps({"messages": said, "tools": []}).encode()
    with socket.create_connection(("127.0.0.1", int(os.environ["MODEL_PORT"]))) as model:
        model.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        lines = model.makefile(encoding="utf-8")
        status = next(lines).split()[1]
        for line in lines:
            if line.startswith("data: {"):
                yield json.loads(line.removeprefix("data: "))
            elif line.startswith("{"):
                error = json.dumps(json.loads(line)["error"], separators=(",", ":"))
                yield {"error": f"{status}: {error}"}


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
