"""Which tools a parent's model can call now, and so which it may give a child."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pi_subagents.supervisor.agents.tools import BUILT_IN, CHILD_TOOLS, READING, Tools
from pi_subagents.supervisor.pi.profile import DEFAULT_TOOLS, Flags, Profile

_GATEWAYS = ("codemode", "tool_search")
_LOADER = re.compile(r"(?!mcp__)\w+_(enable|activate)|(enable|activate|load)_\w*tools|mcp")
_MODE_FLAG = re.compile(r"\b(plan|preset|read-?only)\b")


@dataclass(frozen=True)
class Reach:
    limits: Tools
    is_planning: bool
    """It has `bash` and cannot edit, so some extension may be filtering its commands."""


def of_parent(profile: Profile, granted: Collection[str], *, lists_its_tools: bool) -> Reach:
    """Tools that the parent does not know stay open: a launch hook or a slow server brings some."""
    active = set(profile.active_tools)
    is_planning = "bash" in active and not _can_edit(active) and "bash" not in granted
    callable_now = active | _indirect(profile) | _loadable(profile)
    if is_planning:
        callable_now -= {"bash", "powershell"}
    reading = READING if "read" in active else ()

    def is_granted(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in granted)

    open_to_it = {*callable_now, *reading, *CHILD_TOOLS, "subagent"}
    known = dict.fromkeys((*BUILT_IN, *_GATEWAYS, *profile.tools))
    flags = _of_flags(profile.flags)
    deny = [*flags.deny, *(name for name in known if name not in open_to_it)]
    off_by_default = (n for n in profile.active_tools if n in BUILT_IN and n not in DEFAULT_TOOLS)
    asked_for = reading if lists_its_tools else ()  # A list of Pi's turns on all that it names.
    limits = Tools(
        allow=None if flags.allow is None else (*flags.allow, *asked_for, *granted),
        deny=tuple(dict.fromkeys(name for name in deny if not is_granted(name))),
        extra=(*flags.extra, *off_by_default, *(name for name in granted if "*" not in name)),
    )
    return Reach(limits, is_planning=is_planning)


def binding_flags(profile: Profile, granted: Collection[str]) -> dict[str, str | bool]:
    """Its extensions' flags, apart from one for a mode that it has left or that `granted` lifts."""
    first, now = profile.first_tools or profile.active_tools, profile.active_tools
    has_left = any(name in now and name not in first for name in DEFAULT_TOOLS)
    flags = profile.flags.extension_flags
    if has_left or _can_edit(granted):
        return {name: value for name, value in flags.items() if not _MODE_FLAG.search(name)}
    return flags


def _can_edit(names: Collection[str]) -> bool:
    return "edit" in names or "write" in names


def _indirect(profile: Profile) -> set[str]:
    """Pi turns on a gateway when a server connects. codemode reaches all that tool_search does."""
    if profile.connecting or "codemode" in profile.active_tools:
        return {*_GATEWAYS, *profile.indirect_tools}
    return set(profile.indirect_tools) if "tool_search" in profile.active_tools else set()


def _loadable(profile: Profile) -> set[str]:
    """Some packages keep their tools off until the model calls one such as `web_enable`."""
    loaders = (name for name in profile.active_tools if _LOADER.fullmatch(name))
    sources = {profile.tools.get(name) for name in loaders}
    return {name for name, source in profile.tools.items() if source in sources}


def _of_flags(flags: Flags) -> Tools:
    """The tools that its command line rules out are missing from its list, so they count too."""
    listed = flags.tools or ()
    added = tuple(name[1:] for name in listed if name.startswith("+"))
    removed = tuple(name[1:] for name in listed if name.startswith("-"))
    if flags.tools is not None and not added and not removed:
        return Tools(flags.tools, flags.exclude_tools)
    return Tools(added if flags.no_tools else None, flags.exclude_tools + removed, added)
