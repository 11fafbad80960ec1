"""The keys by which other products limit an agent, as limits of ours. An unclear one is a fault."""

import re

from pi_subagents.supervisor.agents import tools
from pi_subagents.supervisor.agents.frontmatter import normal
from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.data import Sandbox
from pi_subagents.supervisor.text import one_line

_NONE = Restrictions()
_READ_ONLY = Restrictions(sandbox="read-only")
_WORKSPACE = Restrictions(sandbox="workspace")
_ON, _OFF = "true yes on", "false no off none"
_SANDBOXES = {
    "readonly": _READ_ONLY,
    f"workspace workspacewrite {_ON}": _WORKSPACE,
    f"dangerfullaccess {_OFF}": _NONE,
}
_CHOICES: dict[str, dict[str, Restrictions]] = {
    "sandbox": _SANDBOXES,
    "sandboxmode": _SANDBOXES,
    "readonly": {_ON: _READ_ONLY, _OFF: _NONE},
    "permissionmode": {
        "plan readonly": _READ_ONLY,
        "default acceptedits auto dontask bypasspermissions delegate": _NONE,
    },
    "toolprofile": {"readonly read review plan": _READ_ONLY, "full default all coding": _NONE},
    "spawning": {_ON: _NONE, _OFF: Restrictions(Tools(deny=("subagent",)))},
}
_OPENCODE_RULES = (
    *("*", "read", "edit", "write", "bash", "glob", "grep", "find", "list", "ls", "task", "skill"),
    *("lsp", "webfetch", "websearch", "external_directory"),
)
"""Those that may have patterns. Denying all of one keeps whatever its patterns ask."""
_NO_TOOLS = ("path", "paths", "file", "files", "filesystem", "network", "commands", "tools")
KEYS = (*_CHOICES, "permission", "permissions")
_RESTRICTION = re.compile(
    "permi|sandbox|readonly|restrict|den(y|ied)|disallow|forbid|blocked|approval|(white|black)list"
    "|allow(?!model)|can(write|edit)|(write|file|network|shell|tool)access|tool(polic|set)"
    "|^(write|edit|bash|shell|network|access|policy)$|writable|no(write|edit|bash|shell|network)"
)


def limit_in(key: str, value: object) -> Restrictions | None:
    """None for a key that limits nothing. `key` is without capitals and separators."""
    if key in ("permission", "permissions"):
        return _permissions(value)
    word = normal(str(value))
    if key in _CHOICES:
        for spellings, limit in _CHOICES[key].items():
            if not word or word in spellings.split():
                return limit if word else _NONE
        raise ValueError(f'"{one_line(str(value), 40)}" is a limit that we do not know')
    if key == "mode" and word in ("plan", "readonly"):
        return _READ_ONLY
    if key in ("runner", "cli", "harness") and word not in ("", "pi"):
        raise ValueError("it names a program other than Pi to run the agent")
    if value and (looks_like_a_restriction(key) or (key == "hooks" and "pretooluse" in word)):
        raise ValueError(
            "it looks like a restriction; write `tools`, `disallowedTools` or `sandbox`"
        )
    return None


def asks_for_commands(key: str, value: object) -> bool:
    """A read-only definition has `bash`, in the sandbox, only if it asks in some way."""
    allows_bash = isinstance(value, dict) and normal(str(value.get("bash"))) == "allow"
    return key in ("sandbox", "sandboxmode") or (key.startswith("permission") and allows_bash)


def looks_like_a_restriction(key: str) -> bool:
    return _RESTRICTION.search(normal(key)) is not None


def _permissions(value: object) -> Restrictions:
    """OpenCode's. We can neither ask nor match commands, so all but a plain `allow` denies."""
    rules = value if isinstance(value, dict) else {"*": value}
    allowed, denied = list[str](), list[str]()
    for name, rule in rules.items():
        verdicts = {normal(str(e)) for e in (rule.values() if isinstance(rule, dict) else [rule])}
        if not verdicts <= {"allow", "ask", "deny"}:
            raise ValueError("each rule must be allow, ask or deny")
        is_a_tool = name.lower() in _OPENCODE_RULES or not isinstance(rule, dict)
        if verdicts != {"allow"} and (not is_a_tool or normal(name) in _NO_TOOLS):
            raise ValueError(f'"{one_line(name, 40)}" is no tool, and only tools can be denied')
        names = ["edit", "write"] if name.lower() == "edit" else [name]
        (allowed if verdicts == {"allow"} else denied).extend(names)
    sandbox: Sandbox = "workspace" if "external_directory" in denied else "none"
    if "edit" in denied:
        sandbox = "read-only"
    if "*" in denied:
        return Restrictions(Tools(tools.names_in(allowed)), sandbox=sandbox)
    named = [name for name in denied if name not in ("external_directory", "doom_loop")]
    return Restrictions(Tools(deny=tools.names_in(named)), sandbox=sandbox)
