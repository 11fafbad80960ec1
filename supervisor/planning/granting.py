"""What a child may do: the least of its definition, its call, the settings and its parent."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from msgspec import structs

from pi_subagents.supervisor.agents import reach, tools
from pi_subagents.supervisor.agents.definition import Definition
from pi_subagents.supervisor.agents.restrictions import Restrictions, stricter
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.calls.faults import BadField
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.data import Sandbox
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import EXTENSION
from pi_subagents.supervisor.parents.pis import Caller
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.pi.profile import DEFAULT_TOOLS
from pi_subagents.supervisor.planning.probes import Probes
from pi_subagents.supervisor.settings import Settings

_NOT_ADDED = (*tools.BUILT_IN, "subagent", "subagent_enable")
"""An extension may register one of these anew."""
_SEE_CHILD_TOOLS = "The user can grant more with the childTools setting."


@dataclass(frozen=True)
class Granter:
    caller: Caller
    settings: Settings
    probes: Probes

    async def grant(
        self, entry: CallEntry, definition: Definition, earlier: Restrictions, notes: list[str]
    ) -> tuple[Restrictions, dict[str, str]]:
        """With the secrets that are masked in them. `earlier` bound the session that it resumes."""
        profile, parent_launch = self.caller.profile, self.caller.parent_launch
        sandbox = stricter(definition.sandbox, self.settings.sandbox, earlier.sandbox)
        if parent_launch:
            sandbox = stricter(sandbox, parent_launch.spec.process.restrictions.sandbox)
        flags, brought = profile.flags, await self._tools_brought_by(definition)
        wanted, unusable = self._wanted(entry, definition, sandbox, brought)
        if unusable:
            notes.append(f"These tools do not exist here: {', '.join(unusable)}.")
        restrictions, originals = Restrictions(
            self._within_reach(entry, wanted, brought, notes),
            flags.extensions + definition.extensions,
            no_extensions=flags.no_extensions,
            no_mcp=flags.no_mcp,
            flags=reach.binding_flags(profile, self._child_tools),
            prompt=flags.prompt,
            sandbox=sandbox,
        ).masked(secrets.in_environment(profile.env))
        granted = filter(restrictions.tools.permits, DEFAULT_TOOLS)
        if lost := [name for name in granted if not earlier.tools.permits(name)]:
            notes.append(f"It lacks {listing(lost)}, as it did before. A new child would not.")
        restrictions = await self._enforceable(restrictions & earlier, notes)
        if restrictions.tools.describe() == "no tools":
            notes.append("It has no tools.")
        return restrictions, originals

    def parents_reach(self) -> Tools:
        return reach.of_parent(self.caller.profile, self._child_tools, lists_its_tools=True).limits

    def parents_tools(self, granted: Restrictions) -> tuple[str, ...]:
        """Those that it shares with this child. Ours come and go with the `activation` setting."""
        shared = self.parents_reach() & granted.tools & Tools(deny=("subagent*",))
        known = dict.fromkeys((*tools.BUILT_IN, *self.caller.profile.tools))
        return tuple(filter(shared.permits, known))

    async def confined(
        self, granted: Restrictions, sandbox: Sandbox, notes: list[str]
    ) -> Restrictions:
        tools = granted.tools.read_only() if sandbox == "read-only" else granted.tools
        narrowed = structs.replace(granted, tools=tools, sandbox=sandbox)
        return await self._enforceable(narrowed, notes)

    def servers_for(self, granted: Restrictions) -> tuple[str, ...]:
        """The namespaces of its parent's MCP servers that it may use."""
        offered = () if granted.no_mcp else self.caller.profile.tools
        names = (name for name in offered if name.startswith("mcp__"))
        usable = (name.split("__")[1] for name in names if granted.tools.permits(name))
        return tuple(f"mcp__{server}" for server in dict.fromkeys(usable))

    @property
    def _child_tools(self) -> tuple[str, ...]:
        named = () if self.caller.parent_launch else self.settings.child_tools
        return Tools(named).resolved(self.caller.profile.tools)[0].allow or ()

    async def _tools_brought_by(self, definition: Definition) -> tuple[str, ...]:
        profile = self.caller.profile
        if not definition.extensions:
            return ()
        flags, parent_launch = profile.flags, self.caller.parent_launch
        # A child may have the flag only because we listed its extensions for it.
        binding = parent_launch.spec.process.restrictions if parent_launch else flags
        if binding.no_extensions and not set(definition.extensions) <= set(flags.extensions):
            raise Refusal(
                f'"{definition.name}" loads extensions, and Pi runs with --no-extensions.'
            )
        return await self.probes.tools_of(self.caller.client, definition.extensions, profile)

    def _wanted(
        self, entry: CallEntry, definition: Definition, sandbox: Sandbox, brought: tuple[str, ...]
    ) -> tuple[Tools, list[str]]:
        """With the names that stand for no tool."""
        profile, own = self.caller.profile, definition.tools
        known = [*profile.tools, *brought, *self.settings.child_tools]
        if own.allow is not None:
            own = Tools((*own.allow, *brought), own.deny)
        own, unknown = own.resolved(known)
        # An unknown name that is denied stays denied: the child may yet come by such a tool.
        unusable, call = [name for name in unknown if name not in own.deny], Tools()
        for given in entry.tools:
            asked, unknown = given.resolved(known)
            _require_known(entry, given, asked, unknown, known)
            call, unusable = call & asked, unusable + unknown
        if sandbox == "read-only" or (own & call).denies_all_writing:
            own = own.read_only()  # Before the call's list, which must not add a tool to it.
        own &= call
        if definition.without_extension_tools:
            added = [n for n, source in profile.tools.items() if not source.startswith("builtin:")]
            own &= Tools(deny=("mcp__*", *(n for n in added if n not in _NOT_ADDED)))
        unusable += [name for name in own.allow or () if self._is_missing_server(name)]
        return own.without(unusable), unusable

    def _is_missing_server(self, name: str) -> bool:
        profile = self.caller.profile
        if not name.startswith("mcp__") or name.removesuffix("__*") in profile.tools:
            return False
        if any(fnmatchcase(tool, name) for tool in profile.tools):
            return False
        return not any(name.startswith((f"{each}__", "mcp__*")) for each in profile.connecting)

    def _within_reach(
        self, entry: CallEntry, wanted: Tools, brought: tuple[str, ...], notes: list[str]
    ) -> Tools:
        profile = self.caller.profile
        parent = reach.of_parent(
            profile, (*self._child_tools, *brought), lists_its_tools=wanted.allow is not None
        )
        allowed = wanted & parent.limits.resolved(profile.tools)[0]
        named = [name for name in wanted.allow or () if wanted.permits(name)]
        withheld = [name for name in named if not self._reaches(allowed, name)]
        if parent.is_planning and wanted.permits("bash"):
            notes.append(f"It has no bash, since its parent cannot edit. {_SEE_CHILD_TOOLS}")
        if lacked := [name for name in withheld if name != "bash" or not parent.is_planning]:
            notes.append(f"It lacks {listing(lacked)}, as its parent does. {_SEE_CHILD_TOOLS}")
        if entry.tools and named and withheld == named:
            fault = f"Its parent cannot give it {listing(named)}. {_SEE_CHILD_TOOLS}"
            raise BadField(fault, replace(entry, tools=(Tools(tools.READING),)))
        return allowed

    def _reaches(self, allowed: Tools, name: str) -> bool:
        matching = [tool for tool in self.caller.profile.tools if fnmatchcase(tool, name)]
        return any(map(allowed.permits, matching or [name]))

    async def _enforceable(self, restrictions: Restrictions, notes: list[str]) -> Restrictions:
        """A read-only child needs the sandbox only for `bash`, and loses that without it."""
        mode, profile = restrictions.sandbox, self.caller.profile
        if not restrictions.is_confined:
            return restrictions
        problem = await self.probes.sandbox_problem(self.caller.client, mode, profile)
        shell = profile.tools.get("bash", "builtin:")
        if not shell.startswith("builtin:") and shell != str(EXTENSION / "child.ts"):
            problem = f"{shell} replaces Pi's bash, and cannot be confined."
        if problem and mode == "workspace":
            raise Refusal(f"It needs the workspace sandbox. {problem}")
        if problem:
            notes.append(f"It has no bash, since it is read-only. {problem}")
        lost = Tools(deny=("bash",) if problem else ("powershell",))
        return structs.replace(restrictions, tools=restrictions.tools & lost)


def _require_known(
    entry: CallEntry, given: Tools, asked: Tools, unknown: list[str], known: list[str]
) -> None:
    wrong = [name for name in asked.deny if name in unknown]
    if asked.allow and set(asked.allow) <= set(unknown):
        wrong += asked.allow
    if wrong:
        real = (name for name in (*tools.BUILT_IN, *known) if not name.startswith("subagent"))
        fault = f"No tool is called {listing(wrong)}. Tools: {listing(dict.fromkeys(real))}."
        mended = (Tools(tools.READING) if each is given else each for each in entry.tools)
        raise BadField(fault, replace(entry, tools=tuple(mended)))
