"""From one entry of a call to a launch's spec: its definition, tools, model and limits."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from pi_subagents.supervisor.agents import models
from pi_subagents.supervisor.agents.catalog import Catalog
from pi_subagents.supervisor.agents.definition import Definition
from pi_subagents.supervisor.agents.restrictions import Restrictions, stricter
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.calls.faults import BadField, mended_as
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.data import Unattended, dumps
from pi_subagents.supervisor.errors import Refusal, nearest
from pi_subagents.supervisor.locations import Home, is_inside, repository_root
from pi_subagents.supervisor.naming import TITLE_CHARACTERS
from pi_subagents.supervisor.parents.pis import Caller
from pi_subagents.supervisor.pi import program, secrets
from pi_subagents.supervisor.pi.forking import Conversation
from pi_subagents.supervisor.pi.profile import Model, Trust
from pi_subagents.supervisor.planning import folders, limiting, step_fields
from pi_subagents.supervisor.planning.granting import Granter
from pi_subagents.supervisor.planning.limiting import Limiter
from pi_subagents.supervisor.planning.model_choice import ModelChooser
from pi_subagents.supervisor.planning.probes import Probes
from pi_subagents.supervisor.planning.resuming import ResumedSession, real_path
from pi_subagents.supervisor.protocol.child import LaunchEntry
from pi_subagents.supervisor.settings import Pin, Settings, SettingsSource
from pi_subagents.supervisor.store import records
from pi_subagents.supervisor.store.records import Attachment, LaunchSpec, Limits, ProcessSpec
from pi_subagents.supervisor.text import one_line, printable

BLOCKED_PARK_SECONDS = 600


@dataclass(frozen=True)
class LaunchOrigin:
    """On what terms a launch is asked for."""

    report_to: records.Nobody | records.ParentSession
    attachment: Attachment
    by_tool: bool = True
    """Otherwise by the console, the command line or Python."""
    by_human: bool = False
    private: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
    conversation: Conversation | None = None
    """What a fork starts from."""
    key: str = ""
    unattended: Unattended = Unattended()  # noqa: RUF009 (it is frozen)
    call_key: str = field(default_factory=limiting.new_key)
    """That of the budget which the call's launches share."""
    run_by: str = ""
    """The id of the launch whose command this is."""
    account: str = ""
    """The parent whose total it counts against, if that is not its own."""
    enclosing: records.Launch | None = None
    """The child that asks for it, in any way."""
    earlier: records.Launch | None = None
    """The one that it resumes."""


@dataclass(frozen=True)
class Plan:
    spec: LaunchSpec
    notes: tuple[str, ...]
    confirmation: str | None
    """What the human must agree to first."""
    originals: dict[str, str] = field(repr=False)
    """The secrets that are masked in the spec."""
    members: tuple[LaunchSpec, ...] = ()
    """What is launched: the spec itself, or one like it for each item."""


@dataclass(frozen=True)
class EntryPlanner:
    """Plans the entries of one call. It changes nothing."""

    home: Home
    caller: Caller
    source: SettingsSource
    settings: Settings
    catalog: Catalog
    probes: Probes

    async def plan(
        self, entry: CallEntry, name: str, resumed: ResumedSession | None, origin: LaunchOrigin
    ) -> Plan:
        caller, profile, settings = self.caller, self.caller.profile, self.settings
        earlier = resumed.entry if resumed else LaunchEntry()
        definition = self._definition(entry, resumed, origin)
        limiter = self._limiter(entry, definition, origin)
        step, notes = step_fields.step(entry, name, resumed), list[str]()
        entry = replace(entry, fork=entry.fork and not resumed)
        if definition.disabled:
            notes.append("Your settings disable this agent, so no model can start it.")
        if entry.fork:
            entry = step_fields.like_its_parent(entry, definition, origin.conversation)
        entry, cwd, check_in = self._placed(entry, resumed, notes)
        follows_a_worktree = step.worktree_of is not None and not resumed
        isolated = definition.isolated or entry.isolation == "worktree" or follows_a_worktree
        with mended_as(replace(entry, isolation="")):
            if resumed and isolated and not resumed.worktree:
                raise Refusal("That session began with no worktree and cannot move into one.")
            if isolated and not resumed and repository_root(Path(profile.cwd)) is None:
                raise Refusal(f"A worktree needs a git checkout, and {profile.cwd} is in none.")
        excluded = settings.exclude_extensions + definition.excluded_extensions
        granter = Granter(_without_extensions(caller, excluded), settings, self.probes)
        bound_before = resumed.restrictions if resumed else Restrictions()
        restrictions, originals = await granter.grant(entry, definition, bound_before, notes)
        choice = self._chooser(definition, limiter.overrides, notes).choose(entry, earlier)
        process = self._process(choice, name, definition, resumed, restrictions, cwd, notes)
        isolated = isolated or bool(resumed and resumed.worktree)
        source = resumed.source if resumed else cwd
        process = await self._with_extensions(process, excluded, source, isolated=isolated)
        parent_launch = caller.parent_launch.spec if caller.parent_launch else None
        skills = profile.skills.values() if isolated else ()
        unseen_tasks = resumed.unseen_tasks if resumed else ()
        if budget := limiter.budget:
            self._require_price(process.model, entry, limiter)
        spec = LaunchSpec(
            process=process,
            title=one_line(entry.title or earlier.title or entry.task, TITLE_CHARACTERS),
            limits=Limits(
                source=self.source,
                max_concurrent=settings.max_concurrent,
                max_cost_usd=settings.max_cost_usd,
                idle_seconds=settings.idle_minutes * 60,
                time_seconds=limiter.time_seconds,
                max_turns=limiter.max_turns,
                park_seconds=self._park_seconds(origin),
                budget=budget,
                model_slots=settings.model_slots,
                overrides=limiter.overrides,
                users_seconds=limiter.users_seconds,
            ),
            parent=caller.parent,
            project=caller.project,
            account=origin.account or caller.account,
            report_to=origin.report_to,
            template=entry.task,
            unseen_tasks=tuple(task for task in unseen_tasks if task not in entry.task),
            role=_role(definition, process.skills),
            color=definition.color,
            step=step,
            key=origin.key,
            parent_title=one_line(profile.session_name or "", 60),
            fallback=self._fallback(notes, is_capped=budget is not None),
            no_ask=origin.unattended.no_ask or bool(parent_launch and parent_launch.no_ask),
            parents_tools=granter.parents_tools(restrictions),
            servers=granter.servers_for(restrictions),
            priced=models.is_priced(process.model, settings),
            isolated=isolated,
            project_skills=tuple(each for each in skills if is_inside(each, caller.project)),
            attachment=origin.attachment,
            parent_launch=caller.parent_launch.id if caller.parent_launch else None,
            run_by=origin.enclosing.id if origin.enclosing and not parent_launch else "",
            depth=caller.depth + 1,
            by_human=origin.by_human and not entry.is_rerun,
            silence=resumed.silence if resumed else (),
            users_words=resumed.users_words if resumed else (),
            private=origin.private,
            earlier=resumed.earlier if resumed else None,
            metadata=origin.metadata,
        )
        questions = []
        if not origin.private:
            if judge := self._reviewers_definition(entry, definition, resumed, origin):
                spec, own = await self._with_reviewer(spec, judge, resumed, source, notes)
                questions.append(self._confirmation(judge, spec))
                originals |= own
            earlier_check = resumed.check if resumed else None
            check = step_fields.check(entry, definition, spec, earlier_check, check_in)
            schema = entry.schema or (resumed and resumed.schema) or definition.schema
            spec = structs.replace(spec, check=check, schema=schema)
        if entry.fork and origin.conversation:
            spec = step_fields.as_fork(spec, entry, definition, origin.conversation, notes)
        question = " ".join(filter(None, (self._confirmation(definition, spec), *questions)))
        return Plan(spec, tuple(notes), question or None, originals)

    def _limiter(self, entry: CallEntry, definition: Definition, origin: LaunchOrigin) -> Limiter:
        if models.is_no_wish(entry.model, self.caller.profile, self.settings):
            entry = replace(entry, model="")
        earlier, enclosing = (e.spec if e else None for e in (origin.earlier, origin.enclosing))
        return Limiter(
            entry, definition, self.settings, origin.by_human, origin.call_key, earlier, enclosing
        )

    def _chooser(self, definition: Definition, overrides: Pin, notes: list[str]) -> ModelChooser:
        profile, path = self.caller.profile, self.source.path
        return ModelChooser(definition, overrides, profile, self.settings, path, notes)

    def _require_price(self, model: Model, entry: CallEntry, limiter: Limiter) -> None:
        """A call can be mended only if the limit is its own."""
        try:
            models.require_price(model, self.settings)
        except Refusal as error:
            if limiter.without_its_own_cost().budget:
                raise
            raise BadField(str(error), replace(entry, max_cost=0, total_cost=0)) from error

    def _reviewers_definition(
        self,
        entry: CallEntry,
        definition: Definition,
        resumed: ResumedSession | None,
        origin: LaunchOrigin,
    ) -> Definition | None:
        """Whatever its file says, it only reads, and its own check and review do not apply."""
        agent = entry.review or (resumed and resumed.review) or definition.review
        if not agent or (resumed and resumed.is_reviewer):
            return None
        try:
            found = self.catalog.find(agent, by_human=origin.by_human)
        except Refusal as error:
            meant = nearest(agent, self._usable_agents) or "reviewer"
            raise BadField(f"review: {error}", replace(entry, review=meant)) from error
        tools = found.tools & Tools(deny=("subagent",))
        return replace(found, sandbox="read-only", tools=tools, check="")

    async def _with_reviewer(
        self,
        spec: LaunchSpec,
        judge: Definition,
        resumed: ResumedSession | None,
        folder: str,
        notes: list[str],
    ) -> tuple[LaunchSpec, dict[str, str]]:
        """With the secrets that are masked in it. Its rights come from the child's parent."""
        settings, entry, own_notes = self.settings, CallEntry(""), list[str]()
        excluded = settings.exclude_extensions + judge.excluded_extensions
        granter = Granter(_without_extensions(self.caller, excluded), settings, self.probes)
        try:
            granted, originals = await granter.grant(entry, judge, Restrictions(), own_notes)
            choice = self._chooser(judge, Pin(), own_notes).choose(entry, LaunchEntry())
            process = self._process(choice, "", judge, None, granted, folder, own_notes)
            process = await self._with_extensions(process, excluded, folder, isolated=spec.isolated)
            if spec.limits.budget or judge.pin.max_cost_usd:
                models.require_price(process.model, settings)
        except Refusal as error:
            raise Refusal(f"Its reviewer, {judge.name}, cannot start. {error}") from error
        notes += [f"About its reviewer: {note}" for note in own_notes]
        reviewer = records.Reviewer(
            process,
            color=judge.color,
            max_turns=min(filter(None, (judge.max_turns, settings.max_turns)), default=None),
            time_seconds=(settings.max_minutes or 0) * 60 or None,
            priced=models.is_priced(process.model, settings),
            parents_tools=granter.parents_tools(granted),
            servers=granter.servers_for(granted),
            began_in=resumed.review_began_in if resumed and resumed.review == judge.name else "",
            max_cost_usd=judge.pin.max_cost_usd,
        )
        role = _role(judge, process.skills)
        return structs.replace(spec, reviewer=reviewer, reviewers_role=role), originals

    @property
    def _usable_agents(self) -> list[str]:
        return [each.name for each in self.catalog.definitions.values() if each.is_usable]

    def _park_seconds(self, origin: LaunchOrigin) -> float:
        seconds = self.settings.park_hours * 3600
        is_blocking = origin.unattended.is_awaited or origin.attachment is Attachment.ONE_SHOT
        if self.caller.parent_launch:
            return min(seconds, self.caller.parent_launch.spec.limits.park_seconds)
        return min(seconds, BLOCKED_PARK_SECONDS) if is_blocking else seconds

    def _fallback(self, notes: list[str], *, is_capped: bool) -> Model | None:
        if not (wanted := self.settings.fallback_model):
            return None
        try:
            model, _ = models.choose(wanted, "", self.caller.profile, self.settings)
            if is_capped:
                models.require_price(model, self.settings)
        except Refusal as error:
            notes.append(f"The fallbackModel setting is of no use. {error}")
            return None
        return model

    def is_isolated(self, entry: CallEntry) -> bool:
        """Whether it asks for a worktree of its own."""
        with suppress(Refusal):
            named = entry.name if entry.name in self.catalog.definitions else ""
            if self.catalog.find(entry.agent or named, by_human=True).isolated:
                return True
        return entry.isolation == "worktree"

    def _placed(
        self, entry: CallEntry, resumed: ResumedSession | None, notes: list[str]
    ) -> tuple[CallEntry, str, str]:
        """The entry, the folder that its Pi starts in, and any other that it is to work in."""
        own = self.caller.profile.cwd
        with mended_as(replace(entry, cwd="")):
            cwd = folders.chosen(entry.cwd, self.caller) if entry.cwd else own
            if resumed and entry.cwd and Path(cwd).resolve() != Path(resumed.source).resolve():
                raise Refusal("A resumed child keeps its folder. Leave out cwd.")
        if resumed:
            return entry, resumed.cwd, ""
        if cwd == own or not any(map(folders.has_pi_settings, (own, cwd))):
            return entry, cwd, ""
        there = os.path.relpath(cwd, Path(own).resolve())
        notes.append(
            f"It starts in {own}, whose Pi settings bind it, and is told to work in {there}."
        )
        return replace(entry, task=f"{entry.task}\n\nWork in the folder {there}."), own, there

    def _definition(
        self, entry: CallEntry, resumed: ResumedSession | None, origin: LaunchOrigin
    ) -> Definition:
        agent = entry.agent or (resumed.entry.agent if resumed else "")
        if resumed and not agent:
            fault = f"{entry.session_file} records no agent, so the resume needs agent."
            raise BadField(fault, replace(entry, agent="worker"))
        try:
            return self.catalog.find(agent, by_human=origin.by_human)
        except Refusal as error:
            meant = nearest(agent, self._usable_agents) or "explore"  # When in doubt, less.
            raise BadField(str(error), replace(entry, agent=meant)) from error

    def _process(
        self,
        choice: tuple[Model, str],
        name: str,
        definition: Definition,
        resumed: ResumedSession | None,
        restrictions: Restrictions,
        cwd: str,
        notes: list[str],
    ) -> ProcessSpec:
        profile, (model, thinking) = self.caller.profile, choice
        skills = {skill: profile.skills.get(skill) for skill in definition.skills}
        notes += [f'There is no skill "{skill}".' for skill, path in skills.items() if not path]
        ask_timeout = profile.env.get("PI_SUBAGENT_ASK_TIMEOUT_MS", "")[:12]
        return ProcessSpec(
            client=self.caller.client,
            name=name,
            agent=definition.name,
            model=model,
            thinking=thinking,
            restrictions=restrictions,
            cwd=cwd,
            resume=resumed.path if resumed else None,
            session_dir=self._session_dir(),
            parent_session=profile.session_file,
            command=program.program_for(profile.env, profile.cwd, profile.command),
            trust=self._trust(resumed.source if resumed else cwd),
            delegates=self.caller.depth + 2 <= self.settings.max_depth
            and "subagent" not in restrictions.tools.deny,
            credential=hashlib.sha256(
                dumps([sorted(secrets.in_environment(profile.env)), profile.api_key]).encode()
            ).hexdigest()[:4],
            fork=resumed.fork if resumed else None,
            item=resumed.item if resumed else None,
            skills=tuple(filter(None, skills.values())),
            ask_timeout_ms=(ask_timeout.isdecimal() and int(ask_timeout))
            or records.DEFAULT_ASK_TIMEOUT_MS,
        )

    async def _with_extensions(
        self, process: ProcessSpec, excluded: tuple[str, ...], folder: str, *, isolated: bool
    ) -> ProcessSpec:
        """A worktree's child gets those of the checkout, which it cannot edit."""
        has_own = any(Path(folder, ".pi", e).exists() for e in ("settings.json", "extensions"))
        differs = isolated and process.trust == "granted" and has_own
        found = None
        if (excluded or differs) and not process.restrictions.no_extensions:
            client, profile = self.caller.client, self.caller.profile
            found = await self.probes.extensions_in(client, folder, process.trust, profile)
        return structs.replace(process, found_extensions=found, excluded_extensions=excluded)

    def _session_dir(self) -> str:
        """Not beside the parent's file, or `pi -c` would reopen a child."""
        profile = self.caller.profile
        if chosen := profile.env.get("PI_SUBAGENT_SESSION_DIR"):
            return real_path(chosen, profile.cwd, profile.env)
        if self.caller.parent_launch:
            return str(Path(self.caller.parent_launch.session.path).parent)
        if profile.session_file:
            return os.path.realpath(Path(profile.session_file).resolve().parent / "subagents")
        return os.path.realpath(self.home.sessions)

    def _trust(self, folder: str) -> Trust:
        """A parent's trust covers its own folder and the worktrees made from it."""
        profile = self.caller.profile
        if Path(folder).resolve() == Path(profile.cwd).resolve():
            return profile.trust
        if profile.trust == "declined":
            return "declined"
        return program.saved_trust(self.home.agent_dir, folder)

    def _confirmation(self, definition: Definition, spec: LaunchSpec) -> str | None:
        if definition.scope != "project":
            return None
        known = self.caller.profile.tools
        own, shadowed = definition.tools_among(known)[0], definition.shadows
        while shadowed and shadowed.scope == "project":
            shadowed = shadowed.shadows
        question = f'Start this project\'s agent "{definition.name}" ({definition.path})?'
        question += f" It gets {own.describe()}."
        runs = spec.check.command if spec.check and definition.check else ""
        runs_untrusted = bool(runs) and self.caller.profile.trust != "granted"
        if shadowed and _exceeds(definition, shadowed, known):
            before = shadowed.tools_among(known)[0].describe()
            confined = f" in the {shadowed.sandbox} sandbox" if shadowed.sandbox != "none" else ""
            question += f" It replaces the {shadowed.scope} one, which gets {before}{confined}."
        elif not (self.settings.confirm_project_agents or runs_untrusted):
            return None
        question = one_line(question, 2000)
        if runs_untrusted:  # It must be seen whole.
            question += f" You have not trusted this project, and its check runs: {printable(runs)}"
        return question


def _without_extensions(caller: Caller, excluded: tuple[str, ...]) -> Caller:
    """Their tools do not exist for the child."""
    if not excluded:
        return caller
    kept = program.without(caller.profile.tools.values(), excluded)
    tools = {name: source for name, source in caller.profile.tools.items() if source in kept}
    return replace(caller, profile=structs.replace(caller.profile, tools=tools))


def _exceeds(one: Definition, other: Definition, known: Collection[str]) -> bool:
    own = one.tools_among(known)[0]
    is_less_confined = stricter(one.sandbox, other.sandbox) != one.sandbox
    can_change = not Restrictions(own).is_read_only
    return own.exceeds(other.tools_among(known)[0]) or (is_less_confined and can_change)


def _role(definition: Definition, skills: tuple[str, ...]) -> str:
    reading = f"Read these skills before you start: {', '.join(skills)}" if skills else ""
    return "\n\n".join(filter(None, (definition.body, reading)))
