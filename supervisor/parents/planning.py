"""From one entry of a call to a plan: the definition, tools, model and limits. No side effects."""

from dataclasses import dataclass
from pathlib import Path

from pi_subagents.supervisor.agents import catalog, models, tools
from pi_subagents.supervisor.agents.definition import Definition
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.children.plan import Boot, Bounds, LaunchRecord, Plan
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents import resuming
from pi_subagents.supervisor.parents.calls import Entry
from pi_subagents.supervisor.parents.parent import Parent
from pi_subagents.supervisor.parents.resuming import Past
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile, Trust, require_supported
from pi_subagents.supervisor.pi.secrets import is_secret
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.worktrees.worktree import source_of


@dataclass(frozen=True)
class Planner:
    parent: Parent
    profile: Profile
    """The parent's own, or the caller's when no Pi is there."""

    async def plan(self, entry: Entry) -> Plan:
        parent, profile, settings = self.parent, self.profile, self.parent.settings()
        require_supported(profile.version)
        past = await self._past(entry)
        record = past.record if past else LaunchRecord()
        definition = self._definition(entry, past)
        bounds, notes = await self._bounds(entry, definition)
        asked_thinking = entry.thinking or record.thinking or definition.thinking
        wanted = entry.model or record.model or definition.model
        model, thinking = models.choose(wanted, asked_thinking, profile, settings)
        if asked_thinking and asked_thinking not in model.levels:
            notes.append(
                f"{model.reference} has no thinking level {thinking}; the nearest is used."
            )
        skills = {name: profile.skills.get(name) for name in definition.skills}
        notes += [f'There is no skill "{name}".' for name, path in skills.items() if not path]
        isolated = definition.isolated or entry.isolation == "worktree"
        if past and isolated and not past.worktree:
            raise Refusal("That session began with no worktree and cannot move into one.")
        boot = Boot(
            name=entry.name or (past.name if past else ""),
            agent=definition.name,
            model=model,
            thinking=thinking,
            bounds=bounds & past.bounds if past else bounds,
            cwd=past.cwd if past else profile.cwd,
            resume=past.path if past else None,
            session_dir=self._session_dir(),
            parent_session=profile.session_file,
            command=program.command_for(profile.env, profile.command),
            trust=self._trust(past),
            delegates=len(list(parent.ancestry())) + 2 <= settings.max_depth,
            skills=tuple(filter(None, skills.values())),
            secret_flags={k: v for k, v in profile.flags.extension_flags.items() if is_secret(k)},
            env=profile.env,
            api_key=profile.api_key,
        )
        limits = filter(None, (entry.timeout_ms / 1000, (settings.max_minutes or 0) * 60))
        return Plan(
            boot=boot,
            title=one_line(entry.title or record.title or entry.task, 120),
            task=entry.task,
            role="" if past and past.briefed else _role(definition, boot.skills),
            color=definition.color,
            priced=models.is_priced(model, settings),
            idle_seconds=settings.idle_minutes * 60,
            limit_seconds=min(limits, default=None),
            isolated=isolated or bool(past and past.worktree),
            replaces=past.row if past else None,
            notes=tuple(notes),
            confirmation=self._confirmation(definition, settings.confirm_project_agents),
        )

    async def _past(self, entry: Entry) -> Past | None:
        if not entry.session_file:
            return None
        path = resuming.real_path(entry.session_file, self.profile.cwd)
        resuming.require_free(path, self.parent)
        return resuming.recall(path, self.parent.shared.store)

    def _definition(self, entry: Entry, past: Past | None) -> Definition:
        name = entry.agent or (past.record.agent if past else "")
        if not name:
            raise Refusal(f"{entry.session_file} records no agent, so the resume needs agent.")
        home, profile = self.parent.shared.home, self.profile
        return catalog.load(home.definitions, profile.cwd, profile.trust).find(name)

    async def _bounds(self, entry: Entry, definition: Definition) -> tuple[Bounds, list[str]]:
        flags, known = self.profile.flags, list(self.profile.tools)
        brought: tuple[str, ...] = ()
        if definition.extensions:
            if flags.no_extensions and not set(definition.extensions) <= set(flags.extensions):
                raise Refusal(
                    f'"{definition.name}" loads extensions, and Pi runs with --no-extensions.'
                )
            brought = await self.parent.shared.probes.tools_of(definition.extensions, self.profile)
        own = definition.tools
        if own.allow is not None:
            own = Tools((*own.allow, *brought), own.deny)
        own, unknown = own.resolved([*known, *brought])
        narrowed, unknown_asked = Tools(entry.tools).resolved([*known, *brought])
        inherited, _ = tools.of_parent(flags).resolved(known)
        limits = (own & narrowed).without(_ungranted(own, unknown) + unknown_asked) & inherited
        notes = []
        if unusable := _ungranted(own, unknown) + unknown_asked:
            notes.append(f"These tools do not exist here: {', '.join(unusable)}.")
        if limits.describe() == "no tools":
            notes.append("It has no tools.")
        extensions = flags.extensions + definition.extensions
        storable = {k: v for k, v in flags.extension_flags.items() if not is_secret(k)}
        return Bounds(limits, extensions, flags.no_extensions, flags.no_mcp, storable), notes

    def _session_dir(self) -> Path:
        """Not beside the parent's file, or `pi -c` would reopen a child."""
        profile = self.profile
        if chosen := profile.env.get("PI_SUBAGENT_SESSION_DIR"):
            return resuming.real_path(chosen, profile.cwd)
        if self.parent.above:
            return self.parent.above[1].seat.path.parent
        if profile.session_file:
            return Path(profile.session_file).resolve().parent / "subagents"
        return self.parent.shared.home.sessions

    def _trust(self, past: Past | None) -> Trust:
        """A parent's trust covers its own folder and the worktrees made from it."""
        if past is None:
            return self.profile.trust
        tree = past.worktree
        folder = source_of(tree) if tree else Path(past.cwd)
        if folder.resolve() == Path(self.profile.cwd).resolve():
            return self.profile.trust
        return program.saved_trust(self.parent.shared.home.agent_dir, str(folder))

    def _confirmation(self, definition: Definition, always: bool) -> str | None:
        if definition.scope != "project":
            return None
        own, shadowed = definition.tools.resolved(self.profile.tools)[0], definition.shadows
        question = f'Start this project\'s agent "{definition.name}" ({definition.path})?'
        question += f" It gets {own.describe()}."
        if shadowed and own.exceeds(before := shadowed.tools.resolved(self.profile.tools)[0]):
            question += f" It replaces the {shadowed.scope} one, which gets {before.describe()}."
        elif not always:
            return None
        return one_line(question, 2000)


def _ungranted(limits: Tools, unknown: list[str]) -> list[str]:
    """An unknown name that is denied stays denied: the child may yet come by such a tool."""
    return [name for name in unknown if name not in limits.deny]


def _role(definition: Definition, skills: tuple[str, ...]) -> str:
    reading = f"Read these skills before you start: {', '.join(skills)}" if skills else ""
    return "\n\n".join(filter(None, (definition.body, reading)))
