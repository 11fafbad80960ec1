"""Carries out what the console, the command line and the Python API ask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from pi_subagents.supervisor.agents import catalog, models
from pi_subagents.supervisor.batches.steps import outdated, with_waiters
from pi_subagents.supervisor.calls import authors
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Result, Roster, Row, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.inspection.gathering import inspect
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.lookup import Lookup
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.mail.reporting import Reporting
from pi_subagents.supervisor.parents import leaving
from pi_subagents.supervisor.parents.pis import Caller, Peer
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.planning import roster
from pi_subagents.supervisor.planning.submitting import Submitter, catalog_for
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.requests import ClientInfo, Delivery, HumanRequest
from pi_subagents.supervisor.service.dormant import Dormant
from pi_subagents.supervisor.service.human_starts import HumanStarts
from pi_subagents.supervisor.service.merging import Merging
from pi_subagents.supervisor.service.pruning import prune
from pi_subagents.supervisor.service.review import Review
from pi_subagents.supervisor.service.subscribers import Subscribers
from pi_subagents.supervisor.store import labels, totals
from pi_subagents.supervisor.store.records import Launch


@dataclass(frozen=True)
class FromHuman:
    core: Core
    starts: HumanStarts
    submitter: Submitter
    reporting: Reporting
    review: Review
    merging: Merging
    subscribers: Subscribers
    dormant: Dormant

    async def handle(self, request: HumanRequest[Any], peer: Peer, client: ClientInfo) -> object:
        launches = self.core.launches
        match request:
            case requests.Start():
                return request.reply(await self.starts.start(request, client))
            case requests.Rerun():
                return request.reply(await self.starts.rerun(request, client))
            case requests.Members(name, project):
                members = self._in(project).require_members(name)
                return request.reply([launches.row(each.id) for each in members])
            case requests.WaitForAll(name, project):
                return request.reply(await self._results(name, project))
            case requests.Status(project):
                return request.reply([launches.row(each.id) for each in launches.live(project)])
            case requests.History(project, limit, offset, only, words):
                limit = max(0, min(limit, requests.MAX_HISTORY_PAGE))
                page = self.core.store.history(project, limit, offset, only=only, words=words)
                return request.reply([launches.row_of(each) for each in page if each.ending])
            case requests.Summarise(project):
                return request.reply(totals.overview(self.core.store.database, project))
            case requests.SumSpending(project, by, days):
                return request.reply(totals.spending(self.core.store.database, project, by, days))
            case requests.Inspect(name, project):
                return request.reply(await inspect(self.core, name, project, client))
            case requests.Prune():
                freed = await self.review.prune(request, client)
                pruning = await prune(request, freed, self.core, client.id)
                if request.deletes:
                    self.subscribers.start_over()
                return request.reply(pruning)
            case requests.MarkSeen(ids, collected):
                launches.mark_seen(ids, collected=collected)
            case requests.Find(name, project):
                return request.reply(launches.row(self._in(project).require_child(name).id))
            case requests.Send(name, _, project):
                launch = self._in(project).require_live_child(name)
                return request.reply(self._send(launch, request, client))
            case requests.Stop(name, project):
                return request.reply(await self._stop_named(name, project, client))
            case requests.Retry(name, model, project):
                chosen = self._in(project).require_live_members(name)
                return request.reply(await self._retry(chosen, model, client))
            case requests.Keep(name, project):
                chosen = with_waiters(self._in(project).require_live_members(name), launches.live())
                leaving.keep(chosen, launches, self.core.hooks)
                return request.reply([launches.row(each.id) for each in chosen])
            case requests.StopAll(project):
                return request.reply(self._stop(launches.live(project), client))
            case requests.WaitForResult(name, project):
                return request.reply(await self._result(name, project))
            case requests.Reopen(name, project):
                launch = self._in(project).require_child(name)
                return request.reply(await self.review.reopening(launch, client))
            case requests.Diffs(names, project, since):
                worktrees = self._worktrees(names, project)
                return request.reply(await self.review.diffs(worktrees, since, client))
            case requests.MakePatch(names, project, binary):
                worktrees = self._worktrees(names, project)
                return request.reply(await self.review.patch(worktrees, client, binary=binary))
            case requests.Merge(names):
                worktrees = self._worktrees(names)
                return request.reply(await self.merging.merge(worktrees, request, client))
            case requests.WatchMerge(ticket, offset):
                return request.reply(self.merging.progress(ticket, offset))
            case requests.CatchUp(name, others, branch):
                worktrees = self._worktrees((name, *others))
                return request.reply(await self.merging.catch_up(worktrees, branch, client))
            case requests.LastMerge():
                return request.reply(await self.merging.last_merge(client))
            case requests.UndoMerge():
                return request.reply(await self.merging.undo_merge(client))
            case requests.Discard(names, project):
                worktrees = self._worktrees(names, project)
                return request.reply(await self.review.discard(worktrees, client))
            case requests.Answer(ask, text):
                self._answer(ask, text, client)
            case requests.Hold(ask):
                launches.hold(ask)
            case requests.Pass(ask):
                launches.pass_on(ask)
            case requests.Agents(check):
                return request.reply(await self._roster(client, check=check))
            case requests.Models():
                caller = self._open_pi(client) or await self.starts.like_client(client, client.cwd)
                return request.reply([model.reference for model in caller.profile.models])
            case requests.Watch():
                watch = structs.replace(request, answers=request.answers and not client.is_model)
                self.subscribers.join(peer, watch, tuple(self.core.store.database.damage))
            case requests.Follow(launch_id):
                self.subscribers.follow(peer, launch_id)
        return None

    def _in(self, project: str | None) -> Lookup:
        return self.core.lookup(project=project)

    def _worktrees(self, names: Sequence[str], project: str | None = None) -> list[Worktree]:
        """Each of these children, groups and batches must have one."""
        if not names:
            raise Refusal("Name a child, a group or a batch.")
        members = map(self._in(project).require_members, names)
        found = (each for launches in members for each in self.review.worktrees_of(launches))
        return list({each.path: each for each in found}.values())

    async def _stop_named(self, name: str, project: str | None, client: ClientInfo) -> Row:
        """For a child that has ended, what it left running."""
        lookup = self._in(project)
        if lookup.batch(name):
            chosen = lookup.require_live_members(name)
            return self._stop(with_waiters(chosen, self.core.launches.live()), client)[0]
        launch = lookup.require_child(name)
        in_session = self.core.store.all_in(launch.session.path)
        keeping = [each for each in in_session if each.ending and each.ending.processes]
        if launch.ending and keeping:
            for each in keeping:
                await self.core.launches.stop_lasting_processes(each, client.id)
            return self.core.launches.row(launch.id)
        return self._stop([lookup.require_live_child(name)], client)[0]

    async def _retry(self, chosen: list[Launch], wanted: str, client: ClientInfo) -> list[Row]:
        first, model, priced = chosen[0], None, True
        if wanted:
            pi = self.core.pis.parent_of(first)
            caller = pi.caller if pi else await self.starts.like_client(client, client.cwd)
            own = self.core.settings_of(first)
            model, _ = models.choose(wanted, "", caller.profile, own)
            if any(each.spec.limits.budget for each in chosen):
                models.require_price(model, own)
            for spec in (each.spec for each in chosen if client.is_model):
                pin, agent = own.agents.get(spec.process.agent.lower()), spec.process.agent
                if pin and pin.model and model.reference != spec.process.model.reference:
                    raise Refusal(f"The user has fixed the model of {agent}. Leave out --model.")
            priced = models.is_priced(model, own)
        going_on = [each.id for each in self.dormant.go_on(chosen, client)]
        held = self.core.launches.retry((each.id for each in chosen), model, priced=priced)
        if not (held := list(dict.fromkeys(held + going_on))):
            self._require_awake([first])
            if self.core.launches.question(first.id):
                raise Refusal(f"{first.name} waits for an answer, not for its provider.")
            raise Refusal(f"{first.name} is not parked, and no provider holds it back.")
        return list(map(self.core.launches.row, held))

    async def _results(self, name: str, project: str | None) -> list[Result]:
        if not (members := self._in(project).batch(name)):
            return [await self._result(name, project)]
        steps, launches = {each.spec.step.label for each in members}, self.core.launches

        def unended() -> Iterator[Launch]:
            live = (each for step in steps for each in launches.live_where(step=step))
            return (each for each in live if not each.spec.private)

        await self._until_ended(unended)
        batch = self.core.store.batch_of(members[0])
        batch.sort(key=lambda each: labels.position(each.spec.step.label))
        notes, results = outdated(batch), []
        for each in batch:
            if each.ending and each.spec.step.label in steps:
                result = self.core.launches.result_of(each, each.ending)
                more = (notes[each.id],) if each.id in notes else ()
                results.append(structs.replace(result, notes=result.notes + more))
        return results

    def _send(self, launch: Launch, request: requests.Send, client: ClientInfo) -> Delivery:
        message, interrupt = request.message, request.interrupt
        if not message.strip():
            raise Refusal("The message is empty.")
        question = self.core.launches.question(launch.id)
        if question and request.may_answer and not interrupt:
            self._answer(question.id, message, client)
            return "ask"
        if question and question.for_user and interrupt and client.is_model:
            raise Refusal(f"{launch.name} waits for the user, whose question this would close.")
        prompt = authors.from_model(message) if client.is_model else authors.from_user(message)
        delivery = self.core.launches.send(launch.id, prompt, interrupt=interrupt)
        if not launch.spec.private:
            words = f"{client.actor} told your subagent {launch.name}: {message}"
            self.reporting.tell_parent(launch, words)
        return delivery

    def _answer(self, ask_id: str, text: str | None, client: ClientInfo) -> None:
        if text and client.is_model:
            text = authors.from_model(text)
        asker = self.core.launches.answer(ask_id, text, "parent" if client.is_model else "user")
        self.dormant.go_on([asker], client)

    def _stop(self, launches: list[Launch], client: ClientInfo) -> list[Row]:
        cause = Cause.COMMAND if client.is_model else Cause.HUMAN
        self.core.launches.hand_to(client.id, launches)  # For the last look at their worktrees.
        self.core.launches.stop((each.id for each in launches), cause)
        return [self.core.launches.row(each.id) for each in launches]

    async def _result(self, name_or_id: str, project: str | None) -> Result:
        """A name passes over side chats, to the result that still stands."""
        row = self.core.launches.row(self._in(project).require_child(name_or_id).id)
        launch_id = row.id if name_or_id == row.id else row.reported_by or row.id
        launches = self.core.launches
        await self._until_ended(
            lambda: [launches[launch_id]] if launches.is_live(launch_id) else []
        )
        launch = self.core.launches.find(launch_id)
        if launch is None or launch.ending is None:
            raise Refusal(f"No result is stored for {launch_id}. See {self.core.home.log}")
        return self.core.launches.result_of(launch, launch.ending)

    async def _until_ended(self, unended: Callable[[], Iterable[Launch]]) -> None:
        """A dormant launch would be waited for until somebody happened to look."""
        events = self.core.launches.events
        await events.until(lambda: all(each.checkpoint.is_dormant for each in unended()))
        self._require_awake(unended())

    def _require_awake(self, launches: Iterable[Launch]) -> None:
        for launch in (each for each in launches if each.checkpoint.is_dormant):
            cause = self.core.launches.why_wait(launch)
            raise Refusal(f"{launch.name} does not go on by itself. It waits on {cause}")

    def _open_pi(self, client: ClientInfo) -> Caller | None:
        project, callers = project_of(client.cwd), (pi.caller for pi in self.core.pis.all())
        return next((e for e in callers if e.project == project and not e.parent_launch), None)

    async def _roster(self, client: ClientInfo, *, check: bool) -> Roster:
        """Without an open Pi, trying the definitions costs the start of one."""
        home, caller = self.core.home, self._open_pi(client)
        loaded = self.core.load_settings(client.env)
        problems, planner, chosen = loaded.problems, None, loaded.settings
        try:
            if check and caller is None:
                caller = await self.starts.like_client(client, client.cwd)
            planner = await self.submitter.planner(caller) if caller else None
        except Refusal as refusal:
            problems = tuple(dict.fromkeys((*problems, str(refusal))))
        trust = caller.profile.trust if caller else program.saved_trust(home.agent_dir, client.cwd)
        found = await catalog_for(home, client.cwd, trust, client.env, chosen)
        user_home = client.env.get("HOME", "~")
        return Roster(
            await roster.agents_in(found, planner and replace(planner, catalog=found)),
            found.problems + problems,
            tuple(map(str, found.folders)),
            catalog.other_products_folders(client.cwd, chosen.agent_folders, user_home),
        )
