"""A session's entries as the blocks that a reader sees: a heading, and a body that may fold."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pi_subagents.supervisor.pi import forking
from pi_subagents.supervisor.pi.messages import Content, Entry, Message, Part, argument_of, parts_of
from pi_subagents.supervisor.text import counted, duration, one_line

FORK = forking.MARKER
FAILURE_LINES = 5
SHORT_DIFF_LINES = 16
_UNSHOWN = ("session", "thinking_level_change", "label", "session_info", "usage", "context_edit")

Kind = Literal["user", "assistant", "thinking", "tool", "ask", "notice", "error", "file"]


@dataclass(frozen=True)
class Block:
    kind: Kind
    title: str = ""
    argument: str = ""
    summary: str = ""
    body: str = ""
    syntax: Literal["plain", "markdown", "diff"] = "plain"
    folded: bool = False
    failed: bool = False
    preview: str = ""
    """What shows of it while it is folded."""
    path: str = ""
    """Of the file in a diff, which says how to colour it."""
    open_call: str = ""
    """The id of a tool call that has no result yet."""

    def holds(self, needle: str) -> bool:
        """`needle` is in lower case."""
        return any(needle in text.lower() for text in (self.title, self.argument, self.body))


def shown_parts(entry: Entry) -> list[int | None]:
    """One item a block: the index of an assistant's part, or None for the entry itself."""
    message = entry.message
    if entry.type in _UNSHOWN or (message and message.role == "system"):
        return []
    if not entry.display or (message and not message.display):
        return []
    if entry.type == "custom":
        ours = entry.custom_type in ("subagent_launch", "subagent_orphaned", "subagent_setup", FORK)
        if entry.custom_type == "subagent_review":
            ours = isinstance(entry.data, dict)
        if entry.custom_type == "subagent_check" and isinstance(entry.data, dict):
            ours = entry.data.get("state") != "running"
        return [None] if ours else []
    if message is None or message.role != "assistant":
        return [None]
    shown: list[int | None] = [
        index
        for index, part in enumerate(parts_of(message.content))
        if part.type not in ("text", "thinking") or (part.text + part.thinking).strip()
    ]
    if message.stop_reason in ("error", "aborted", "length"):
        shown.append(None)
    return shown


def block_of(entry: Entry, part: int | None, result: Message | None) -> Block:
    if entry.message is None:
        return _event(entry)
    if part is None:
        return _message(entry.message)
    shown = parts_of(entry.message.content)[part]
    if shown.type == "toolCall":
        return _call(shown, result)
    return thinking(shown.thinking) if shown.type == "thinking" else speech(_readable((shown,)))


def speech(text: str) -> Block:
    return Block("assistant", body=text, syntax="markdown")


def thinking(text: str) -> Block:
    return Block("thinking", "thinking", one_line(text), body=text, folded=True)


def _readable(content: Content) -> str:
    return "\n".join(
        part.text if part.type == "text" else f"[{part.type} {part.mime_type}".rstrip() + "]"
        for part in parts_of(content)
    )


def _event(entry: Entry) -> Block:
    match entry.type, entry.custom_type:
        case "compaction" | "branch_summary", _:
            title = "compacted" if entry.type == "compaction" else "left a branch"
            return Block("notice", title, one_line(entry.summary), body=entry.summary, folded=True)
        case "model_change", _:
            return Block("notice", "model", f"{entry.provider}/{entry.model_id}")
        case "custom_message", name:
            return Block("notice", name, body=_readable(entry.content), syntax="markdown")
        case "custom", "subagent_launch":
            data = entry.data if isinstance(entry.data, dict) else {}
            return Block("notice", "launched", f"{data.get('name')} as {data.get('agent')}")
        case "custom", forking.MARKER if isinstance(about := entry.data, dict):
            body = f"The end of {about.get('session')}:\n\n{about.get('text')}"
            size = f"with {about.get('messages')} messages"
            return Block("notice", "forked", size, body=body, folded=True)
        case "custom", "subagent_setup":
            output = str(entry.data)
            return Block("tool", "set-up", summary=one_line(output, 60), body=output, folded=True)
        case "custom", "subagent_check":
            passed, output = entry.data.get("state") == "passed", str(entry.data.get("output"))
            command = one_line(str(entry.data.get("command")))
            state = "passed" if passed else "failed"
            return Block("tool", "check", command, state, output, folded=passed, failed=not passed)
        case "custom", "subagent_review":
            approved, text = entry.data.get("state") == "approved", str(entry.data.get("text"))
            reviewer = one_line(str(entry.data.get("reviewer")))
            state = "approved" if approved else "not approved"
            return Block("tool", "review", reviewer, state, text, failed=not approved)
        case "custom", _:
            return Block("error", "orphaned", "Its supervisor died.")
    return Block("notice", "unknown entry", entry.type)


def _message(message: Message) -> Block:
    text = _readable(message.content)
    match message.role, message.stop_reason:
        case "user", _:
            return Block("user", "prompt", body=text)
        case "assistant", "error":
            return Block("error", "model error", body=message.error_message or "")
        case "assistant", "aborted":
            return Block("notice", "aborted")
        case "assistant", _:
            return Block("notice", "cut off at the output limit")
        case "toolResult", _:
            return _call(Part(name=message.tool_name), message)
        case "bashExecution", _:
            result = Message(content=message.output, is_error=bool(message.exit_code))
            return _call(Part(name="!", arguments={"command": message.command}), result)
    return Block("notice", message.custom_type or message.role, body=text)


def _call(call: Part, result: Message | None) -> Block:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    argument, output = argument_of(arguments), _readable(result.content) if result else ""
    failed, open_call = bool(result and result.is_error), "" if result else call.id
    if call.name == "caller_ask" and not failed:
        body = f"{argument}\n\n{output}".strip()
        return Block("ask", "asked", body=body, syntax="markdown", open_call=open_call)
    if call.name in ("subagent_done", "caller_ping") and not failed:
        title = "reported" if call.name == "subagent_done" else "sent a message and ended"
        return Block("notice", title, body=argument, syntax="markdown")
    tool, took = partial(Block, "tool", call.name, one_line(argument)), []
    if result and (ms := result.duration_ms) is not None:
        took.append(f"{ms / 1000:.1f}s" if ms < 59_950 else duration(ms / 1000))
    if result and not failed and (diff := _diff(call.name, arguments, result)):
        marks = [line[:1] for line in diff.split("\n")]
        summary = " · ".join([f"+{marks.count('+')} −{marks.count('-')}", *took])
        folded, path = len(marks) > SHORT_DIFF_LINES, str(arguments.get("path", ""))
        return tool(summary, diff, "diff", folded=folded, path=path)
    lines = output.strip().count("\n") + 1
    gist = one_line(output, 30) if lines == 1 else counted(lines, "line")
    outcome = ["failed" if failed else gist or "no output"] if result else []
    given = "\n".join(
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in arguments.items()
    )
    body = f"{given}\n\n{output}".strip()
    summary = " · ".join(outcome + took)
    last_lines = [line for line in output[-2_000:].split("\n") if line.strip()][-FAILURE_LINES:]
    preview = "\n".join(last_lines) if failed else ""
    return tool(summary, body, folded=True, failed=failed, preview=preview, open_call=open_call)


def _diff(tool: str, arguments: dict[str, object], result: Message) -> str:
    if tool == "edit" and isinstance(result.details, dict):
        return str(result.details.get("diff") or "")
    if tool == "write" and isinstance(content := arguments.get("content"), str):
        return "+" + content.removesuffix("\n").replace("\n", "\n+")
    return ""
