"""Checks each thing that delegation needs. Every failure comes with its fix."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from pi_subagents.app import installing, sandbox_trial
from pi_subagents.app.folders import offer
from pi_subagents.supervisor import settings
from pi_subagents.supervisor.agents import catalog, models
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Data, Roster
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import NAME, VERSION
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.runner import sweep
from pi_subagents.supervisor.runner.jobs import CheckSandbox, Probe, ProcessTree
from pi_subagents.supervisor.runner.probe import probe, sandbox_problem
from pi_subagents.supervisor.settings import Settings
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import trial
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.making import making
from pi_subagents.supervisor.worktrees.merging import scratch

SWEPT_SECONDS = 30
_EXTENSION = {
    "stale": "It points at another installation, or is from an older one.",
    "missing": "It is not installed.",
    "foreign": "Another file has its name; move that away.",
}


class Diagnosis(Data, frozen=True):
    name: str
    ok: bool
    found: str
    fix: str = ""


def _passed(name: str, found: str) -> Diagnosis:
    return Diagnosis(name, ok=True, found=found)


def _failed(name: str, found: str, fix: str) -> Diagnosis:
    return Diagnosis(name, ok=False, found=found, fix=fix)


async def examine(client: Client) -> list[Diagnosis]:
    home, env = client.home, client.env
    loaded = settings.load(settings.source_for(home, env))
    chosen, profile = loaded.settings, None
    try:
        profile = probe(Probe(program.command_for(env, client.cwd), client.cwd, env))
        checks = [
            _passed("Pi", f"{profile.version} ({profile.command[0]})"),
            *_in_pi(profile, chosen),
            _spares(profile),
        ]
    except Refusal as refusal:
        checks = [_failed("Pi", str(refusal), "Get `pi` itself to start in this folder.")]
    installed = installing.state(home)
    checks.append(
        _passed("extension", str(home.loader))
        if installed == "current"
        else _failed("extension", _EXTENSION[installed], f"Run `{NAME} install`.")
    )
    checks += [
        _failed("settings", problem, "Correct or remove it.") for problem in loaded.causes
    ] or [
        _passed("settings", str(home.settings(env)) if home.settings(env).exists() else "defaults")
    ]
    checks += _projects_settings(client)
    has_pi = all(check.ok for check in checks if check.name in ("Pi", "models"))
    checks += [
        _sandbox(client),
        _worktrees(client),
        *await _definitions(client, loaded.causes, has_pi=has_pi),
    ]
    checks += await _supervisor(client, chosen)
    for damaged in sorted(home.state.glob("launches.sqlite.damaged-*[0-9]")):
        found = f"A damaged store was set aside as {damaged}."
        checks.append(_failed("store", found, "Delete it once you need nothing from it."))
    return [*checks, _passed("log", f"{home.log} (2 MB at most)")]


def _in_pi(profile: Profile, chosen: Settings) -> Iterator[Diagnosis]:
    if rival := profile.tools.get("subagent"):
        fix = "Remove that package (`pi list`, `pi remove`), or turn it off in `pi config`."
        yield _failed("rivals", f"{rival} also has a `subagent` tool, so ours is off.", fix)
    else:
        yield _passed("rivals", "no other `subagent` tool")
    try:
        default, _ = models.choose("", "", profile, chosen)
        for name in chosen.model_classes:
            models.choose(name, "", profile, chosen)
        yield _passed("models", f"{len(profile.models)} usable; children get {default.reference}")
    except Refusal as refusal:
        yield _failed("models", str(refusal), "Use /login in Pi, or correct the settings.")
    for pattern, most in chosen.model_slots.items():
        if found := [each.reference for each in profile.models if models.matches(pattern, each)]:
            yield _passed("slots", f"{pattern}: {most} at once, on {listing(found, 3)}")
        else:
            fix = 'Write a pattern for provider/id, such as "ollama/*".'
            yield _failed("slots", f'"{pattern}" in modelSlots matches no model that Pi has.', fix)


def _projects_settings(client: Client) -> list[Diagnosis]:
    """A cloned repository must not loosen a limit, so such a file is never read."""
    own = client.home.settings(client.env)
    unread = Path(client.cwd, ".pi", f"{NAME}.json")
    if not unread.exists() or unread.resolve() == own.resolve():
        return []
    return [_passed("project", f"{unread} is not read; only {own} holds settings")]


def _spares(profile: Profile) -> Diagnosis:
    """Without them, delegation still works."""
    try:
        program.as_script(profile.command, profile.env)
    except Refusal as refusal:
        return _passed("spares", _who_starts_cold(profile, refusal))
    return _passed("spares", "children can load ahead of their call")


def _who_starts_cold(profile: Profile, refusal: Refusal) -> str:
    """A Pi starts its children as it runs itself, past any wrapper, unless a command is chosen."""
    pi = profile.command[0]
    if program.chosen_command(profile.env) or not program.is_wrapper(pi):
        return f"not available, so each child starts cold, about a second later. {refusal}"
    others = (
        f"Those that a command or the console starts go through {pi} and start cold, about a"
        " second later."
    )
    if program.is_installers_launcher(pi):
        return f"a Pi session's children can load ahead of their call. {others}"
    return (
        f"{others} A Pi session's children can load ahead of their call, if that wrapper runs"
        " Pi's script on Node."
    )


def _worktrees(client: Client) -> Diagnosis:
    """Where there can be none, delegation still works."""
    try:
        checkout = making.locate(client.cwd, client.env, str(client.home.agent_dir))
        git = Git(checkout.top, client.env)
        untracked = git.fields("ls-files", "--others", "--exclude-standard")
    except Refusal as refusal:
        return _passed("worktrees", f"not available. {refusal}")
    try:
        trial.run(checkout, client.env, str(client.home.agent_dir))
    except Refusal as refusal:
        fix = f"See that git can write both in the project and in {checkout.worktrees_folder}."
        return _failed("worktrees", f"A trial failed. {refusal}", fix)
    found = [f"one was made in {checkout.worktrees_folder}, merged and removed"]
    if git.attempt("config", "--bool", "core.sparseCheckout").stdout.strip() == b"true":
        found.append("each is as sparse as this checkout")
    if nested := [path for path in untracked if path.endswith("/")]:
        found.append(f"they lack the nested repositories {listing(nested, 5)}")
    return _passed("worktrees", "; ".join(found))


def _sandbox(client: Client) -> Diagnosis:
    """Where there is none, delegation still works."""
    found, is_faulty = [], False
    for mode in ("read-only", "workspace"):
        if problem := sandbox_problem(CheckSandbox(mode, client.env)):
            found.append(f"{mode} is not available. {problem}")
        elif faults := list(sandbox_trial.faults(mode, client.env)):
            found.append(f"In {mode}, {'; '.join(faults)}.")
            is_faulty = True
        else:
            found.append(f"{mode} works.")
    if is_faulty:
        fix = "It works outside. See whether a wrapper on your PATH writes elsewhere, or report it."
        return _failed("sandbox", " ".join(found), fix)
    return _passed("sandbox", " ".join(found))


async def _definitions(client: Client, said: Collection[str], *, has_pi: bool) -> list[Diagnosis]:
    try:
        roster = await client.agents(check=has_pi)
    except Refusal:
        return []  # The supervisor's own check says why.
    faults = [each for each in roster.problems if not each.startswith(tuple(said))]
    faults = [each for each in faults if ".toml is not loaded" not in each]
    faults = [each for each in faults if not each.startswith(catalog.STRAY_PIN)]
    for agent in (each for each in roster.agents if not each.usable and not each.disabled):
        faults += [p if agent.path in p else f"{agent.path}: {p}" for p in agent.problems]
    checks = [
        _failed("definitions", fault, "Correct that file, or the settings.")
        for fault in dict.fromkeys(faults)
    ]
    checks = checks or [_passed("definitions", listing((each.name for each in roster.agents), 10))]
    if roster.offered_folders:
        checks.append(_passed("folders", offer(roster.offered_folders)))
    return [*checks, *_pins(roster)]


def _pins(roster: Roster) -> Iterator[Diagnosis]:
    if pinned := [f"{each.name}: {each.what_is_pinned}" for each in roster.agents if each.pinned]:
        yield _passed("agents", "; ".join(pinned))
    for stray in (each for each in roster.problems if each.startswith(catalog.STRAY_PIN)):
        is_a_slip = catalog.is_a_slip(stray)
        yield _failed("agents", stray, "Correct it.") if is_a_slip else _passed("agents", stray)


async def _supervisor(client: Client, chosen: Settings) -> list[Diagnosis]:
    try:
        live = await client.status(everywhere=True)
        past = await client.history(1_000, everywhere=True)
    except Refusal as refusal:
        return [_failed("supervisor", str(refusal), f"Check {client.home.state} and its log.")]
    welcome, checks = client.link.welcome, []
    if welcome and welcome.version != VERSION:
        fix = "Close any old console; it then leaves once its children have ended."
        checks.append(_failed("supervisor", f"It is {welcome.version}; this is {VERSION}.", fix))
    elif welcome:
        checks.append(_passed("supervisor", f"pid {welcome.pid}, {len(live)} live"))
    # The sweep of a child that has only just ended may still be under way.
    ended = {row.id for row in past if time.time() - (row.ended_at or 0) > SWEPT_SECONDS}
    ended -= {row.id for row in past if row.processes}
    markers = _markers()
    ended |= {each for each in markers if each and _is_a_finished_checks(each)}
    left = [
        p
        for each in ended & markers
        for p in sweep.find(ProcessTree(each), chosen.keep_processes)[0]
    ]
    kept = [row.name for row in past if (tree := row.shown_worktree) and Path(tree.path).exists()]
    if left:
        pids = " ".join(str(process.pid) for process in left)
        checks.append(_failed("leftovers", listing(sweep.names(left)), f"Run `kill -9 {pids}`."))
    else:
        found = "no stray process"
        if kept:
            found += f"; {counted(len(kept), 'worktree')} to merge or discard: {listing(kept, 5)}"
        checks.append(_passed("leftovers", found))
    return checks


def _is_a_finished_checks(marker: str) -> bool:
    """While a merge's check runs, its processes are under the runner's job."""
    if not marker.startswith(scratch.MARK):
        return False
    own = [each for each in psutil.process_iter() if sweep.marker_of(each) == marker]
    with suppress(psutil.Error):
        return not any(sweep.is_ours(above) for each in own for above in each.parents())
    return False


def _markers() -> set[str | None]:
    return {sweep.marker_of(process) for process in psutil.process_iter()}
