"""Copies a conversation into a fork's session file, as it stood at one entry."""

import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pi_subagents.supervisor.data import Fork
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.messages import Entry

MARKER = "subagent_fork"
ANSWER = (
    "You are the fork: a copy of this conversation. The original goes on with all of the above;"
    " your only task is in the next message."
)
_SHOWN_CHARACTERS = 20_000


@dataclass(frozen=True)
class Conversation:
    """One that can be forked, and what its requests are made with."""

    fork: Fork
    cwd: str
    model: str
    thinking: str


def read(path: str) -> Conversation:
    """As its file now stands."""
    header, branch = session_file.header(Path(path)), [e for e, _ in _branch(path, None)]
    models = [f"{e.provider}/{e.model_id}" for e in branch if e.type == "model_change"]
    levels = [e.thinking_level for e in branch if e.type == "thinking_level_change"]
    fork = Fork(path, branch[-1].id or "", header.id or "")
    return Conversation(fork, header.cwd, "".join(models[-1:]), "".join(levels[-1:]))


def copy(fork: Fork, path: Path) -> None:
    """The lines stay as they are, since a signed thinking block may not change by a byte."""
    branch = _branch_at(fork.session, fork.leaf)
    with path.open("ab") as file:
        file.writelines(line + b"\n" for _, line in branch)
    messages = [entry.message for entry, _ in branch if entry.message]
    last = next((each for each in reversed(messages) if each.role == "assistant"), None)
    answered = {each.tool_call_id for each in messages}
    for call in last.calls if last and last.stop_reason == "toolUse" else ():
        if call.id not in answered:
            result = {
                "role": "toolResult",
                "toolCallId": call.id,
                "toolName": call.name,
                "content": [{"type": "text", "text": ANSWER}],
                "isError": False,
                "timestamp": int(time.time() * 1000),
            }
            session_file.append(path, {"type": "message", "message": result})
    said = [f"{e.role}: {e.text}" for e in messages if e.role in ("user", "assistant") and e.text]
    shown = "\n\n".join(said)[-_SHOWN_CHARACTERS:]
    about = {"session": fork.session, "messages": len(messages), "text": shown}
    session_file.append_custom(path, MARKER, about)


def _branch(path: str, leaf: str | None) -> list[tuple[Entry, bytes]]:
    branch, wanted = [], leaf
    with open(path, "rb") as file:
        for _, line in session_file.lines_backward(file, file.seek(0, 2)):
            entry = session_file.parse(line)
            if entry and entry.id and entry.type != "session" and wanted in (None, entry.id):
                branch.append((entry, line))
                if (wanted := entry.parent_id) is None:
                    break
    if not branch:
        raise Refusal(f"{path} does not hold the conversation, so it cannot be forked.")
    return branch[::-1]


_branch_at = lru_cache(maxsize=1)(_branch)
"""A group's forks are all made in one job."""
