"""A stand-in for `pi --mode rpc`, for loads that real Pi cannot reach on a small machine.

A prompt's first word says what it does: answer, ask, hang, crash, litter, outage, or replay FILE.
"""

import itertools
import json
import os
import sys
import threading
import time

EVENTS_A_SECOND = 100
session, model = (sys.argv[sys.argv.index(flag) + 1] for flag in ("--session", "--model"))
writing = threading.Lock()


def emit(kind, **fields):
    with writing:
        os.write(1, json.dumps({"type": kind, **fields}, separators=(",", ":")).encode() + b"\n")
        if kind == "message_end":
            with open(session, "a") as file:
                file.write(json.dumps({"type": "message", **fields}) + "\n")


def finish(text, **more):
    emit(
        "message_end", message={"role": "assistant", "content": text, "stopReason": "stop", **more}
    )
    emit("agent_settled")
    emit(
        "entry_appended",
        entry={"type": "custom", "customType": "subagent_settle", "data": {"state": "done"}},
    )


def replay(path):
    with open(path) as file:
        events = [json.loads(line) for line in file]
    start = time.monotonic()
    for count, event in enumerate(itertools.cycle(events)):
        time.sleep(max(0, start + count / EVENTS_A_SECOND - time.monotonic()))
        emit(event["type"], **{key: value for key, value in event.items() if key != "type"})


def act(verb, *rest):
    if verb == "litter" and not os.fork():
        os.setsid()
        os.closerange(0, 3)
        os.execvp("sleep", ["sleep", "300"])
    elif verb == "crash":
        os._exit(3)
    elif verb == "outage":
        finish(
            "",
            stopReason="error",
            errorMessage=f"429 Try again in {rest[0] if rest[0].isdigit() else 1}s.",
        )
    elif verb == "ask":
        question = json.dumps({"question": f"At {time.monotonic()} which?"})
        fields = {"title": "pi-subagents-tui:ask", "placeholder": question}
        emit("extension_ui_request", id=os.urandom(8).hex(), method="input", **fields)
    elif verb == "replay":
        threading.Thread(target=replay, args=rest[:1], daemon=True).start()
    elif verb != "hang":
        finish("Done.")


replaying = False
for command in map(json.loads, sys.stdin):
    if command["type"] == "get_state":
        provider, _, name = model.partition("/")
        state = {"model": {"provider": provider, "id": name, "contextWindow": 200_000}}
        emit("response", id=command["id"], success=True, data=state | {"thinkingLevel": "off"})
    elif command["type"] == "extension_ui_response" and not replaying:
        finish(command.get("value", "No answer."))
    elif command.get("id") == "prompt":
        emit("response", id="prompt", success=True, data={"disposition": "started"})
        words = command["message"].removeprefix("[From the user] ").split()
        replaying = replaying or words[0] == "replay"
        act(*words)
    elif command["type"] == "abort":
        emit("response", id="abort", success=True)
os._exit(0)
