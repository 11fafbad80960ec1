"""Writes session files for tests of the reader and the viewer."""

import json

HEADER = {"type": "session", "version": 3, "id": "s", "cwd": "/project"}


def message(role, content, **more):
    return {"type": "message", "message": {"role": role, "content": content, **more}}


def tool(name, output, call_id="c", arguments=None, **result):
    call = {"type": "toolCall", "id": call_id, "name": name, "arguments": arguments or {}}
    return [
        message("assistant", [call]),
        message("toolResult", output, toolCallId=call_id, **result),
    ]


def chained(entries, start=0):
    return [
        {"id": f"e{n}", "parentId": f"e{n - 1}" if n else None} | entry
        if isinstance(entry, dict)
        else entry
        for n, entry in enumerate(entries, start)
    ]


def lines(entries):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in entries)


def write(path, entries):
    path.write_text(lines([HEADER, *chained(entries)]))
    return path


def append(path, text):
    with path.open("a") as file:
        file.write(text)
