"""All the definitions that one folder can use. Files are looked at anew on each call."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import msgspec

from pi_subagents.supervisor.agents import definition as definitions
from pi_subagents.supervisor.agents.definition import Definition, Scope
from pi_subagents.supervisor.agents.frontmatter import Unreadable, normal
from pi_subagents.supervisor.agents.models import NO_WISH
from pi_subagents.supervisor.data import Agent
from pi_subagents.supervisor.errors import Refusal, listing, suggestion
from pi_subagents.supervisor.locations import repository_root
from pi_subagents.supervisor.pi.profile import Trust
from pi_subagents.supervisor.settings import Pin
from pi_subagents.supervisor.text import one_line

MAX_ENTRIES = 10_000
MAX_FOLDER_DEPTH = 8
ROSTER_CHARACTERS = 4_000
STRAY_PIN = "The agents setting names"
_GENERAL = ("", "general", "generalpurpose", "generalist", *NO_WISH)
"""What other products call the agent that does anything."""
_OTHER_FOLDERS = (
    *("~/.claude/agents", "~/.gemini/agents", "~/.cursor/agents", "~/.copilot/agents"),
    *("~/.config/opencode/agent", "~/.config/opencode/agents", ".opencode/agent"),
    *(".opencode/agents", ".claude/agents", ".gemini/agents", ".cursor/agents", ".github/agents"),
)
_BUILT_IN = Path(__file__).with_name("builtin")


@dataclass(frozen=True)
class Catalog:
    definitions: dict[str, Definition]
    """By name in lower case."""
    problems: tuple[str, ...]
    folders: tuple[Path, ...]

    def pinned(self, pins: Mapping[str, Pin]) -> "Catalog":
        """With the `agents` setting, which holds for whichever definition has the name."""
        known = self.definitions
        found = {name: known[name].pinned(pin) for name, pin in pins.items() if name in known}
        strays = (
            f'{STRAY_PIN} "{one_line(name, 80)}", which is no definition here.'
            + suggestion(name, known.keys() - pins.keys())
            for name in pins
            if name not in known
        )
        return Catalog(known | found, (*self.problems, *strays), self.folders)

    def find(self, name: str, *, by_human: bool = False) -> Definition:
        """A person may start one that only their `agents` setting has disabled."""
        found = self.definitions.get(name.lower())
        if found is None and normal(name) in _GENERAL:
            found = self.definitions.get("worker")
        if found is None:
            names = [each.name for each in self.definitions.values() if not each.disabled]
            files = (f"/{name.lower()}.md:", f"/{name.lower()}.toml ")
            causes = [f" {p}" for p in self.problems if any(e in p.lower() for e in files)]
            raise Refusal(
                f'No agent "{one_line(name, 80)}".{"".join(causes) or suggestion(name, names)}'
                f" Agents: {listing(names)}."
            )
        if found.pin.enabled is False and not by_human:
            raise Refusal(f'The user has disabled the agent "{found.name}" in their settings.')
        if found.disabled and found.pin.enabled is None:
            raise Refusal(f'The agent "{found.name}" is disabled in {found.path}.')
        if found.faults:
            raise Refusal(f'The agent "{found.name}" cannot start. {" ".join(found.faults)}')
        return found

    def roster_message(self, models: str = "") -> str:
        """What the parent's model reads. Descriptions shrink as the roster grows."""
        usable = [each for each in self.definitions.values() if each.is_usable]
        room = ROSTER_CHARACTERS - sum(len(_label(each)) + 3 for each in usable)
        share = min(200, room // max(1, len(usable)))
        if share >= 30:
            lines = "\n".join(f"{_label(e)} {one_line(e.description, share)}" for e in usable)
        else:
            lines = listing((each.name for each in usable), most=200)
        lines += f"\n{models}" if models else ""
        return f"<subagent-roster>\nValues for subagent's agent:\n{lines}\n</subagent-roster>"

    def agents(self, known_tools: Collection[str]) -> tuple[Agent, ...]:
        return tuple(_shown(each, known_tools) for each in self.definitions.values())


def load(
    user_folder: Path, cwd: str, trust: Trust, added: Sequence[str] = (), home: str = "~"
) -> Catalog:
    """`added` are the `agentFolders`. A relative one is the project's."""
    scopes: dict[Path, Scope] = {_BUILT_IN: "built-in"}
    for name in (each for each in added if each.startswith(("~", "/"))):
        scopes[_located(name, cwd, home)] = "user"
    scopes[user_folder] = "user"
    for name in (*added, ".pi/agents"):
        scopes.setdefault(_located(name, cwd, home), "project")
    problems: list[str] = []
    found: dict[str, Definition] = {}
    for folder, scope in scopes.items():
        if scope == "project" and trust == "declined":
            if folder.is_dir():
                problems.append(f"{folder} is not read, because Pi does not trust this project.")
            continue
        for name, each in _scan(folder, scope, problems).items():
            found[name] = replace(each, shadows=found.get(name))
    folders = dict.fromkeys((user_folder, _located(".pi/agents", cwd, home), *scopes))
    del folders[_BUILT_IN]
    return Catalog(dict(sorted(found.items())), tuple(problems), tuple(folders))


def is_a_slip(problem: str) -> bool:
    """A pinned name that is near none here may be that of another project's definition."""
    return problem.startswith(STRAY_PIN) and problem.endswith("?")


def other_products_folders(cwd: str, added: Sequence[str], home: str) -> tuple[str, ...]:
    """Those that exist and are not yet among the `agentFolders`."""
    seen, found = {_located(name, cwd, home) for name in added}, []
    for name in _OTHER_FOLDERS:
        if (folder := _located(name, cwd, home)) not in seen and os.path.isdir(folder):
            seen.add(folder)
            found.append(name)
    return tuple(found)


def _located(name: str, cwd: str, home: str) -> Path:
    """A relative folder is the nearest up to the repository's root, or where a new one would go."""
    if name.startswith(("~", "/")):
        return Path(os.path.expanduser(home + name[1:] if name.startswith("~/") else name))
    here = Path(cwd)
    top = repository_root(here) or here
    candidates = [f / name for f in (here, *here.parents) if f.is_relative_to(top)]
    return next((folder for folder in candidates if os.path.isdir(folder)), candidates[-1])


def _scan(folder: Path, scope: Scope, problems: list[str]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for path in _markdown_files(folder, problems):
        try:
            status = path.stat()
            each = _read(path, scope, (status.st_ino, status.st_ctime_ns, status.st_size))
        except OSError as error:
            each = Unreadable(1, error.strerror or "the file cannot be read")
        if isinstance(each, Unreadable):
            problems.append(problem := f"{path}:{each.line}: {each}.")
            if (_BUILT_IN / path.name.lower()).exists() or scope == "project":
                # It may have been meant to restrict the definition that it would shadow.
                broken = Definition(path.stem, path, scope, "", faults=(problem,))
                found.setdefault(path.stem.lower(), broken)
        elif each and (twin := found.get(each.name.lower())) and twin.description:
            fault = f'{twin.path} and {path} are both named "{each.name}". Rename one.'
            found[each.name.lower()] = replace(twin, faults=(*twin.faults, fault))
        elif each:
            found[each.name.lower()] = each
    return found


@lru_cache(maxsize=MAX_ENTRIES)
def _read(path: Path, scope: Scope, _stamp: object) -> Definition | Unreadable | None:
    try:
        return definitions.read(path, scope)
    except Unreadable as error:
        return error.with_traceback(None)


def _markdown_files(top: Path, problems: list[str]) -> Iterator[Path]:
    """Links are followed, and each real folder or file is visited once."""
    visited: set[str] = set()
    entries = 0
    for folder, subfolders, names in os.walk(top, followlinks=True):
        entries += 1 + len(names)
        if entries > MAX_ENTRIES:
            problems.append(f"{top} holds over {MAX_ENTRIES:,} files; the rest are not read.")
            return
        real = os.path.realpath(folder)
        too_deep = len(Path(folder).relative_to(top).parts) > MAX_FOLDER_DEPTH
        if too_deep:
            problems.append(f"{folder} is over {MAX_FOLDER_DEPTH} folders deep and is not read.")
        if too_deep or real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n != "node_modules")
        for name in sorted(n for n in names if n.lower().endswith(".toml")):
            problems.append(f"{folder}/{name} is not loaded: only Markdown definitions are.")
        for name in sorted(n for n in names if n[0] != "." and n.lower().endswith(".md")):
            path = Path(folder, name)
            target = os.path.realpath(path) if path.is_symlink() else os.path.join(real, name)
            # Reading a pipe or a device would never end; a dangling link is worth a message.
            if target not in visited and (path.is_file() or not path.exists()):
                visited.add(target)
                yield path


def _label(each: Definition) -> str:
    return f"{each.name}: (fixed model)" if each.pin.model else f"{each.name}:"


def _shown(each: Definition, known_tools: Collection[str]) -> Agent:
    tools, unknown = each.tools_among(known_tools)
    return Agent(
        name=each.name,
        description=each.description,
        scope=each.scope,
        path=str(each.path),
        tools=tools.without(unknown).describe(),
        display_name=each.display_name,
        color=each.color,
        model=each.model,
        thinking=each.thinking,
        isolation="worktree" if each.isolated else "",
        ignored=each.ignored,
        problems=each.faults + ((f"Unknown tools: {', '.join(unknown)}.",) if unknown else ()),
        usable=each.is_usable,
        disabled=each.disabled,
        sandbox="" if each.sandbox == "none" else each.sandbox,
        max_turns=each.max_turns or None,
        max_cost_usd=each.pin.max_cost_usd,
        pinned=tuple(k for k, v in msgspec.to_builtins(each.pin).items() if v not in (None, "")),
    )
