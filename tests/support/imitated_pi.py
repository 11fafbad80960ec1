"""What a child's `pi --mode rpc` does with our extension. `tests/pi/test_contract.py` checks it.

A subclass carries the lines and decides what the model says. Turn limits, retries and compaction
are not imitated. It imports little, since a stand-in process must start fast.
"""

import itertools
import json

EDGE_TITLE = "pi-subagents-tui:check-edge"
_ASK_TITLE = "pi-subagents-tui:ask"
_CHECK_TITLE = "pi-subagents-tui:check"
_REVIEW_TITLE = "pi-subagents-tui:review"
_CONTROL = "/subagent-control "
_TRIES = 3
_NO_ANSWER = (
    "No answer arrived. Silence is never consent: if the user had to decide this, ask again before"
    " you act."
)
_WHEN_ABORTED = {"bash": "Command aborted", "caller_ask": _NO_ANSWER}


class _CallFailed(Exception):
    """Its text is the call's result."""


class ImitatedPi:
    """A subclass has `argv`, `cwd` and `env`."""

    context_window = None

    def __init__(self):
        self.assignment, self.messages = {}, []
        self._numbers = itertools.count()
        self._is_running = self._expects_input = self._has_verdict = False
        self._draft = None  # The text so far of a reply that is streaming.
        self._calls = {}  # The name and arguments of each that has not ended.
        self._dialogs = {}  # The call that waits on each, and the rest of that call's work.
        self._steering, self._pending, self._reported = [], {}, None
        self._checks = self._data_faults = 0

    def _output(self, line):
        raise NotImplementedError

    def _take_turn(self):
        """The model is to reply to `messages`."""

    def _cancel_work(self):
        """The run is aborted, and with it any request or command."""

    def option(self, name):
        return self.argv[self.argv.index(name) + 1] if name in self.argv else None

    @property
    def _is_judged(self):
        return any(map(self.assignment.get, ("check", "schema", "isReviewed")))

    # What the supervisor says.

    def _read(self, command):
        text = command.get("message", "")
        match command["type"]:
            case "get_state":
                provider, _, name = self.option("--model").partition("/")
                model = {"provider": provider, "id": name, "contextWindow": self.context_window}
                self._respond(command, model=model, thinkingLevel=self.option("--thinking"))
            case "prompt" if text.startswith(_CONTROL):
                self._control(json.loads(text.removeprefix(_CONTROL)))
                self._respond(command, disposition="handled")
            case "prompt":
                self._prompted(command, text)
            case "extension_ui_response":
                call, work = self._dialogs.pop(command["id"], (None, None))
                if call in self._calls:
                    self._advance(call, work, command.get("value"))
            case "clear_queue":
                self._set_steering([])
                self._respond(command)
            case "abort":
                self._abort()
                self._respond(command)
            case _:
                self._respond(command)

    def _control(self, control):
        self._expects_input = not control.get("closing")
        if launch := control.get("launch"):
            self.assignment = launch
            self._entry("subagent_launch", launch["entry"])
        if control.get("pending") is not None:
            self._pending = control["pending"]
            if self._reported and not self._has_verdict:
                self._report(*self._reported)

    def _prompted(self, command, text):
        if self._is_running:
            self._set_steering([*self._steering, text])
            self._respond(command, disposition="queued")
            if self._draft is None and not self._calls:
                self._next_turn()
        else:
            self._respond(command, disposition="started")
            self._start_run()
            self._message("user", text)
            self._take_turn()

    def _abort(self):
        if not self._is_running:
            return
        self._cancel_work()
        for call, (name, _) in list(self._calls.items()):
            result = _WHEN_ABORTED.get(name, "Aborted.")
            self._end_call(call, result, error=name != "caller_ask")
        self._reply("", stop="aborted")
        self._end_run()

    def _lose_input(self):
        """No event follows, so the subclass has already stopped its output."""
        if self._expects_input and not (self._has_verdict or self._has_reported_done):
            self._entry("subagent_orphaned", {"reason": "The supervisor is gone."})
        self._cancel_work()
        if self._draft:
            self._reply("", stop="aborted")

    # What the model says.

    def _stream(self, text=""):
        self._start_run()
        if self._draft is None:
            self._draft = ""
            self._emit("message_start", message={"role": "assistant", "content": []})
        if text:
            self._draft += text
            grown = {"type": "text_delta", "delta": text}
            self._emit("message_update", assistantMessageEvent=grown)

    def _reply(self, text, calls=(), stop=None, **more):
        """Ends a reply with this text and these pairs of tool and arguments. Returns their ids."""
        self._stream(text)
        text, self._draft = self._draft, None
        stop = stop or ("toolUse" if calls else "stop")
        would_finish = not self._steering and not any(self._pending.values())
        if stop == "stop" and text.strip() and self._is_judged and would_finish:
            calls, stop = [("subagent_done", {})], "toolUse"
        made = {f"c{next(self._numbers)}": call for call in calls}
        content = _parts(text) + [
            {"type": "toolCall", "id": call, "name": name, "arguments": arguments}
            for call, (name, arguments) in made.items()
        ]
        message = {"role": "assistant", "content": content, "stopReason": stop, **more}
        if stop == "error" and (status := (more.get("errorMessage") or "")[:3]).isdigit():
            nothing_more = {
                "retryAfter": "",
                "retryAfterMs": "",
                "event": "",
                "isUnanswered": False,
            }
            self._entry("subagent_provider", {"status": int(status), **nothing_more})
        self._end_message(message)
        if stop == "toolUse":
            self._calls |= made
            for call, (name, arguments) in made.items():
                self._emit("tool_execution_start", toolCallId=call, toolName=name, args=arguments)
        return list(made)

    def _return(self, call, result, *, error=False, **more):
        """Gives a call its result. The last one ends the turn."""
        self._end_call(call, result, error, **more)
        if not self._calls and self._has_verdict:
            self._end_run()
        elif not self._calls:
            self._next_turn()

    def _settle(self, state="done", tasks=(), commands=()):
        """After a reply with no call. The arguments are what other work has to say."""
        if self._steering:
            self._next_turn()
        elif not self._has_verdict:
            self._end_run()
            self._report(state, tasks, commands)

    # The run.

    def _start_run(self):
        if not self._is_running:
            self._is_running, self._reported = True, None
            self._emit("agent_start")

    def _next_turn(self):
        if self._steering:
            text, *rest = self._steering
            self._set_steering(rest)
            self._message("user", text)
        self._take_turn()

    def _end_call(self, call, result, error, **more):
        name, _ = self._calls.pop(call)
        fields = {"toolCallId": call, "toolName": name, "isError": error}
        self._emit("tool_execution_end", **fields)
        self._message("toolResult", result, **fields, **more)

    def _end_run(self):
        if self._is_running:
            self._is_running = False
            self._emit("agent_settled")

    def _set_steering(self, texts):
        self._steering = texts
        self._emit("queue_update", steering=texts)

    @property
    def _has_reported_done(self):
        return self._reported and self._reported[0] == "done" and not any(self._pending.values())

    def _report(self, state, tasks=(), commands=()):
        self._reported = state, tasks, commands
        work = {
            "tasks": [*self._pending.get("tasks", ()), *({"id": e, "name": e} for e in tasks)],
            "subagents": self._pending.get("subagents", 0),
            "commands": commands,
        }
        state = "done" if self._has_verdict or self._has_reported_done else "waiting"
        self._entry("subagent_settle", {"state": state, "waitingOn": work})

    # Our extension's tools. Each yields a dialog's title and placeholder, and is sent the answer.

    def _execute(self, call):
        """Returns the id of the dialog that the call waits on, if it does."""
        name, arguments = self._calls[call]
        tool = {"caller_ask": self._ask, "subagent_done": self._done}[name]
        return self._advance(call, tool(call, arguments), None)

    def _advance(self, call, work, answer):
        try:
            title, placeholder = work.send(answer)
        except StopIteration as end:
            return self._return(call, end.value)
        except _CallFailed as failure:
            return self._return(call, str(failure), error=True)
        dialog = self._open_dialog("input", title=title, placeholder=placeholder)
        self._dialogs[dialog] = call, work
        return dialog

    def _ask(self, _call, arguments):
        return (yield _ASK_TITLE, _compact(arguments)) or _NO_ANSWER

    def _done(self, call, arguments):
        faults = None
        if self.assignment.get("schema"):
            validated = json.loads((yield _CHECK_TITLE, _compact(arguments)))
            self._entry("subagent_data", validated)
            faults = validated.get("faults")
            self._data_faults += bool(faults)
            if faults and self._data_faults < _TRIES:
                again = "Call subagent_done again, with data that matches the schema."
                raise _CallFailed(f"{again}\n{faults}")
        passed = not faults
        if passed and (check := self.assignment.get("check")):
            passed = yield from self._check(call, check["command"], by_user=check.get("byUser"))
        if passed and self.assignment.get("isReviewed"):
            review = json.loads((yield _REVIEW_TITLE, ""))
            self._entry("subagent_review", review)
            if review["state"] == "retrying":
                self._checks = self._data_faults = 0
                raise _CallFailed(review["text"])
        self._has_verdict = True
        self._report("done")
        return "Reported. You are finished."

    def _check(self, call, command, by_user):
        def note(state, ran):
            fields = {"state": state, "command": command, "attempt": self._checks}
            self._entry("subagent_check", fields | ran)

        self._checks += 1
        note("running", {"exitCode": 0, "output": ""})
        if is_isolated := self.assignment.get("isolation"):
            yield EDGE_TITLE, "begins"
        ran = json.loads((yield _CHECK_TITLE, "")) if by_user else self._run_check(call, command)
        if is_isolated:
            yield EDGE_TITLE, "ended"
        if not ran["exitCode"] or self._checks >= _TRIES:
            note("passed" if ran["exitCode"] == 0 else "failed", ran)
            return ran["exitCode"] == 0
        note("retrying", ran)
        raise _CallFailed(
            f"You are not done: the check `{command}` failed (try {self._checks} of {_TRIES}). "
            f"Fix the cause, then report again.\n\n{ran['output']}"
        )

    def _run_check(self, call, command):
        """A model's check is a `bash` call within `subagent_done`, and leaves no message."""
        fields = {"toolCallId": f"{call}/1", "toolName": "bash"}
        self._emit("tool_execution_start", args={"command": command, "timeout": 600}, **fields)
        code, output = outcome_of(self._start_command(command))
        self._emit("tool_execution_end", isError=code != 0, **fields)
        return {"exitCode": code, "output": output}

    def _start_command(self, command):
        from subprocess import DEVNULL, PIPE, STDOUT, Popen

        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
        argv = ["bash", "-c", command]
        return Popen(argv, cwd=self.cwd, env=self.env, start_new_session=True, **streams)

    # What it writes.

    def _open_dialog(self, method, **fields):
        dialog = f"{self.env['PI_SUBAGENT_LAUNCH']}-{next(self._numbers)}"
        self._emit("extension_ui_request", id=dialog, method=method, **fields)
        return dialog

    def _respond(self, command, **data):
        named = {"id": command["id"]} if "id" in command else {}
        self._emit("response", **named, command=command["type"], success=True, data=data)

    def _message(self, role, content, **more):
        message = {"role": role, "content": _parts(content), **more}
        self._emit("message_start", message=message)
        self._end_message(message)

    def _end_message(self, message):
        self.messages.append(message)
        self._emit("message_end", message=message)

    def _entry(self, custom_type, data):
        entry = {"type": "custom", "customType": custom_type, "data": data}
        self._emit("entry_appended", entry=entry)

    def _emit(self, kind, **fields):
        if kind == "message_end":
            self._save({"type": "message", **fields})
        elif kind == "entry_appended":
            self._save(fields["entry"])
        self._output(_compact({"type": kind, **fields}) + "\n")

    def _save(self, entry):
        with open(self.option("--session"), "a") as file:
            file.write(_compact(entry) + "\n")


def outcome_of(process):
    """A command's exit code, and its result as Pi's `bash` words it."""
    output, code = process.communicate()[0].decode(errors="replace"), process.returncode
    return code, f"{output}\n\nCommand exited with code {code}".lstrip("\n") if code else output


def text_of(message):
    return "".join(part.get("text", "") for part in message["content"])


def _parts(content):
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _compact(value):
    return json.dumps(value, separators=(",", ":"))
