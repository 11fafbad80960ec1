"""Which tools a child gets. Limits only ever narrow, and what is unclear grants nothing."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from pi_subagents.supervisor.data import Data
from pi_subagents.supervisor.pi.profile import Flags

CHILD_TOOLS = ("subagent_done", "caller_ping", "caller_ask")
BUILT_IN = ("read", "bash", "powershell", "edit", "write", "grep", "find", "ls")
READING = ("read", "grep", "find", "ls")
_ALWAYS_KNOWN = (*BUILT_IN, *CHILD_TOOLS, "codemode", "tool_search", "subagent")
_MCP = ("mcp__*", "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")
_CLAUDE_CODE = {"glob": "find", "multiedit": "edit", "task": "subagent", "agent": "subagent"}
_NAME = re.compile(r"[\w*][\w*.:-]*", re.ASCII)
_WORD = re.compile(r"[^\s,;()]+(?:\([^()]*\))?")
_RESTRICTION = re.compile(
    r"permi|sandbox|read.?only|writ|allow|den[yi]|forbid|restrict|approv|access|polic|^mode$|tool",
    re.IGNORECASE,
)
_TRUTH = {"true": True, "yes": True, "on": True, "allow": True}
_TRUTH |= {"false": False, "no": False, "off": False, "deny": False}


class Tools(Data, frozen=True):
    allow: tuple[str, ...] | None = None
    """Names or `*` patterns; None is Pi's default selection."""
    deny: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    """Tools that are off by default, added to the default selection."""

    def __and__(self, other: "Tools") -> "Tools":
        if self.allow is None or other.allow is None:
            allow = other.allow if self.allow is None else self.allow
        else:
            both = (*self.allow, *other.allow)
            allow = _unique(n for n in both if _among(n, self.allow) and _among(n, other.allow))
        return Tools(allow, _unique(self.deny + other.deny), _unique(self.extra + other.extra))

    def permits(self, name: str) -> bool:
        return (self.allow is None or _among(name, self.allow)) and not _among(name, self.deny)

    def exceeds(self, other: "Tools") -> bool:
        """Whether this may reach a tool that `other` does not."""
        if self.allow is None:
            return other.allow is not None or not all(_among(n, self.deny) for n in other.deny)
        reached = [name for name in self.allow if self.permits(name)]
        reached += [name for name in other.deny if self.permits(name)]
        return not all(other.permits(name) or name in CHILD_TOOLS for name in reached)

    def describe(self) -> str:
        if self.allow is not None:
            return ", ".join(name for name in self.allow if self.permits(name)) or "no tools"
        plus = f" plus {', '.join(self.extra)}" if self.extra else ""
        less = f" less {', '.join(self.deny)}" if self.deny else ""
        return f"Pi's default tools{plus}{less}"

    def arguments(self, always: Collection[str] = CHILD_TOOLS) -> list[str]:
        """These limits as Pi's options."""
        deny = [name for name in self.deny if name not in always and _NAME.fullmatch(name)]
        if "bash" in deny:
            deny.append("powershell")
        words = []
        if self.allow is not None:
            allow = [name for name in self.allow if _NAME.fullmatch(name)]
            if not any(name.startswith("mcp__") for name in allow):
                # `--tools` alone leaves MCP tools within reach of codemode and tool_search.
                words.append("--no-mcp")
                deny += _MCP
            names = _unique([*allow, *always])
            words += ["--tools", ",".join(names)] if names else ["--no-tools"]
        elif extra := [f"+{name}" for name in self.extra if _NAME.fullmatch(name)]:
            words += ["--tools", ",".join(extra)]
        return words + (["--exclude-tools", ",".join(_unique(deny))] if deny else [])

    def resolved(self, known: Collection[str]) -> tuple["Tools", list[str]]:
        """These limits in Pi's own spelling, and the names that match no tool."""
        spelling = _CLAUDE_CODE | {name.lower(): name for name in (*_ALWAYS_KNOWN, *known)}

        def spelled(names: Iterable[str]) -> tuple[str, ...]:
            return _unique(spelling.get(name.lower()) or _mcp_form(name) for name in names)

        # We cannot hold a tool to `Bash(git:*)`. Allowed, that is no name; denied, it is all bash.
        deny = []
        for name in spelled(name.partition("(")[0] for name in self.deny):
            # A pattern that would take our own tools is spelled out without them.
            wide = any(fnmatchcase(own, name) for own in CHILD_TOOLS)
            matches = [
                n for n in (*spelling.values(), *_MCP) if fnmatchcase(n.lower(), name.lower())
            ]
            missed = [n for n in matches if wide or not fnmatchcase(n, name)]
            if not wide:
                deny.append(name)
            deny += [n for n in missed if n not in CHILD_TOOLS]
        allow = None if self.allow is None else spelled(self.allow)
        unknown = [
            name
            for name in (*(allow or ()), *deny)
            if not name.startswith("mcp__")
            and not any(fnmatchcase(tool, name) for tool in (*spelling.values(), *_MCP))
        ]
        if "*" in self.deny:
            allow = ()
        return Tools(allow, _unique(deny), spelled(self.extra)), unknown

    def without(self, names: Collection[str]) -> "Tools":
        allow = None if self.allow is None else tuple(n for n in self.allow if n not in names)
        return Tools(allow, tuple(n for n in self.deny if n not in names), self.extra)


def names_in(value: object) -> tuple[str, ...]:
    """Names from `a, b`, `a b` or a list of such. Raises ValueError for any other form."""
    items = value if isinstance(value, list) else [value]
    names = []
    for item in items:
        if not isinstance(item, str):
            raise ValueError("expected tool names")
        if _WORD.sub("", item).strip(",; \t\n"):
            raise ValueError("its brackets do not pair up")
        names += _WORD.findall(item)
    if any(not _NAME.fullmatch(name.partition("(")[0]) or name.endswith(":") for name in names):
        raise ValueError("expected tool names, such as `read, grep`")
    return () if [name.lower() for name in names] in (["none"], ["null"]) else _unique(names)


def allowed_by(value: object) -> Tools:
    """What a `tools` key means: a list, or a mapping from names to true or false."""
    if not isinstance(value, dict):
        names = names_in(value)
        return Tools() if [name.lower() for name in names] in (["*"], ["all"]) else Tools(names)
    truths = {
        name: _TRUTH.get(truth.lower()) if isinstance(truth, str) else None
        for name, truth in value.items()
    }
    if None in truths.values():
        raise ValueError("each tool must be true or false")
    on = names_in([name for name, truth in truths.items() if truth])
    off = names_in([name for name, truth in truths.items() if not truth])
    if not off or "*" in off:
        return Tools(on)
    return Tools(None, off, tuple(name for name in on if "*" not in name))


def looks_like_a_restriction(key: str) -> bool:
    """For a key that we do not know. To ignore such a one could let a child do too much."""
    return _RESTRICTION.search(key) is not None


def of_parent(flags: Flags) -> Tools:
    """The limits that a parent's own command line sets."""
    listed = flags.tools or ()
    added = tuple(name[1:] for name in listed if name.startswith("+"))
    removed = tuple(name[1:] for name in listed if name.startswith("-"))
    if flags.tools is not None and not added and not removed:
        return Tools(flags.tools, flags.exclude_tools)
    if flags.no_builtin_tools:
        removed += tuple(name for name in BUILT_IN if name not in added)
    return Tools(added if flags.no_tools else None, flags.exclude_tools + removed, added)


def _mcp_form(name: str) -> str:
    """Claude Code's `mcp__server` stands for all of that server's tools."""
    if not name.lower().startswith("mcp__"):
        return name
    rest = name[len("mcp__") :].replace("-", "_")
    return f"mcp__{rest}" if "__" in rest or "*" in rest else f"mcp__{rest}__*"


def _among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
