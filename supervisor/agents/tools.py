"""Which tools a child gets. Limits only ever narrow, and what is unclear grants nothing."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from pi_subagents.supervisor.data import Data

CHILD_TOOLS = ("subagent_done", "caller_ping", "caller_ask")
BUILT_IN = ("read", "bash", "powershell", "edit", "write", "grep", "find", "ls")
READING = ("read", "grep", "find", "ls")
_ALWAYS_KNOWN = (*BUILT_IN, *CHILD_TOOLS, "codemode", "tool_search", "subagent")
MCP_TOOLS = ("mcp__*", "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")
_MCP_PROXIES = ("mcp", "mcpscript")
"""pi-mcp-adapter's, which reach every server."""
_OTHER_PRODUCTS = {
    ("read",): "read_file read_many_files readfile view",
    ("find",): "glob filesearch",
    ("grep",): "grep_search search_file_content textsearch",
    ("ls",): "list list_dir list_directory listdirectory",
    ("grep", "find", "ls"): "search codebase",
    ("edit",): "multiedit replace",
    ("write",): "write_file createfile",
    ("edit", "write"): "editfiles",
    ("bash",): "shell run_shell_command execute terminal runcommands runinterminal",
    ("subagent",): "task agent runsubagent",
}
"""Their names in Claude Code, Gemini, Copilot and OpenCode. A real tool's name comes first."""
_ALIASES = {name: ours for ours, names in _OTHER_PRODUCTS.items() for name in names.split()}
TOOL_NAME = re.compile(r"[\w*][\w*.:/-]*", re.ASCII)
_WORD = re.compile(r"[^\s,;()]+(?:\([^()]*\))?")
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

    @property
    def denies_all_writing(self) -> bool:
        return all(_among(name, self.deny) for name in ("bash", "edit", "write"))

    def read_only(self) -> "Tools":
        """The sandbox holds `bash`. A tool of an extension or a server must be named."""
        allow = (*READING, "bash") if self.allow is None else self.allow
        return Tools(allow, _unique((*self.deny, "edit", "write")))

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

    def resolved(self, known: Collection[str]) -> tuple["Tools", list[str]]:
        """These limits in Pi's own spelling, and the names that match no tool."""
        spelling = {name.lower(): name for name in (*_ALWAYS_KNOWN, *known)}
        every_tool = (*spelling.values(), *MCP_TOOLS)

        def spelled(names: Iterable[str]) -> tuple[str, ...]:
            return _unique(ours for name in names for ours in _in_pi(name, spelling))

        # We cannot hold a tool to `Bash(git:*)`. Allowed, that is no name; denied, it is all bash.
        deny = []
        for name in spelled(name.partition("(")[0] for name in self.deny):
            if name.lower() in spelling and name not in CHILD_TOOLS:
                deny.append(name)
                continue
            # A pattern that would take our own tools is spelled out without them.
            wide = any(fnmatchcase(own, name) for own in CHILD_TOOLS)
            matches = [n for n in every_tool if fnmatchcase(n.lower(), name.lower())]
            missed = [n for n in matches if wide or not fnmatchcase(n, name)]
            if not wide:
                deny.append(name)
            deny += [n for n in missed if n not in CHILD_TOOLS]
        if any(name.lower().startswith("mcp__") for name in self.deny):
            deny += [spelling[name] for name in _MCP_PROXIES if name in spelling]
        allow = None if self.allow is None else spelled(self.allow)
        unknown = [
            name
            for name in (*(allow or ()), *deny)
            if not name.startswith("mcp__")
            and name.lower() not in spelling
            and not any(fnmatchcase(tool, name) for tool in every_tool)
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
        names += [word.rstrip(".") for word in _WORD.findall(item)]
    if any(not TOOL_NAME.fullmatch(name.partition("(")[0]) or name.endswith(":") for name in names):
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


def _in_pi(name: str, spelling: dict[str, str]) -> tuple[str, ...]:
    """Copilot writes `search/codebase`, a group and a tool."""
    group, _, tool = name.lower().rpartition("/")
    if name.lower() in spelling:
        return (spelling[name.lower()],)
    if group in ("", "read", "search", "edit", "execute") and tool in _ALIASES:
        return _ALIASES[tool]
    # pi-mcp-adapter has one tool for each server.
    server = _mcp_form(name).removesuffix("__*").lower()
    is_adapted = server.startswith("mcp__") and server in spelling
    return (_mcp_form(name), spelling[server]) if is_adapted else (_mcp_form(name),)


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
