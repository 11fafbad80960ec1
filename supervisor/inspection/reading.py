"""Goes once through a session file, and gives each entry to the launch that wrote it.

Abandoned branches count too, since they were paid for.
"""

import json
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pi_subagents.supervisor.inspection.turns import Turns, usage_in
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.messages import Entry, Message, Usage
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.timings import Timings

_BUFFER_BYTES = 1 << 18
_LATE_SECONDS = Timings().close
"""For so long after its result, a child's own process may still write."""


@dataclass
class Reading:
    launches: list[Turns]
    inherited: list[Usage] = field(default_factory=list)
    """Each request from before its first launch, as in a fork."""
    outside: list[Usage] = field(default_factory=list)
    """Each later one that no launch made, as when the user has opened the child in Pi."""
    system_prompt: dict[str, str] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)
    torn: int = 0
    problem: str = ""
    """Why the file could not be read."""

    def instruct(self, message: Message) -> None:
        """Each system message is a change to what the earlier ones said."""
        sections = message.sections if isinstance(message.sections, dict) else {}
        for name, text in (({"prompt": message.text} if message.text else {}) | sections).items():
            if text is None:
                self.system_prompt.pop(name, None)
            else:
                self.system_prompt[name] = str(text)
        for name in _by_name(message.tools_removed):
            self.tools.pop(name, None)
        for name, tool in _by_name(message.tools_added).items():
            self.tools[name] = json.dumps(tool, ensure_ascii=False)


def read(launches: Sequence[Launch], *, in_full: bool) -> Reading:
    """Unless `in_full`, it leaves out what the child was told and what it inherited."""
    reading = Reading([Turns(each) for each in launches])
    starts = [each.session.size for each in launches]
    try:
        with open(launches[-1].session.path, "rb", buffering=_BUFFER_BYTES) as file:
            offset = file.seek(0 if in_full else starts[0])
            for line in file:
                index, offset = bisect_right(starts, offset) - 1, offset + len(line)
                turns = reading.launches[index] if index >= 0 else None
                if entry := session_file.parse(line):
                    _take(reading, entry, turns, in_full=in_full)
                elif line.strip() and (line.endswith(b"\n") or launches[-1].ending):
                    reading.torn += 1
                    if turns:
                        turns.lose_track()
    except OSError as error:
        reading.problem = error.strerror or str(error)
    return reading


def _take(reading: Reading, entry: Entry, turns: Turns | None, *, in_full: bool) -> None:
    at = _time_of(entry)
    if turns and (at is None or _was_live(turns, at)):
        turns.take(entry, at)
    elif turns and reading.launches[0].has_begun:
        reading.outside += filter(None, [usage_in(entry)])
        return
    else:
        reading.inherited += filter(None, [usage_in(entry)])
    if not in_full:
        return
    is_withheld = turns is reading.launches[-1] and _withholds_changes(turns)
    if entry.system_message:
        reading.system_prompt, reading.tools = {}, {}
        reading.instruct(entry.system_message)
    elif entry.message and entry.message.role == "system" and not is_withheld:
        reading.instruct(entry.message)


def _withholds_changes(turns: Turns) -> bool:
    """A fork that keeps its parent's cache does not send how its own prompt and tools differ."""
    fork = turns.launch.spec.process.fork
    return fork is not None and fork.keeps_cache and not turns.requests


def _was_live(turns: Turns, at: float) -> bool:
    """Pi rewrites a file of an old version, after which an offset alone would mislead."""
    ending = turns.launch.ending
    is_late = ending is not None and at > ending.at + _LATE_SECONDS
    return at > turns.submitted_at - _LATE_SECONDS and not is_late


def _time_of(entry: Entry) -> float | None:
    try:
        return datetime.fromisoformat(entry.timestamp).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None


def _by_name(tools: object) -> dict[str, object]:
    listed = tools if isinstance(tools, list) else []
    return {str(each.get("name")): each for each in listed if isinstance(each, dict)}
