"""Checks each thing that delegation needs. Every failure comes with its fix."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from pi_subagents.app import installing
from pi_subagents.supervisor import settings
from pi_subagents.supervisor.agents import catalog, models
from pi_subagents.supervisor.children import sweep
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Data
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.locations import NAME, VERSION, Home
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.settings import Settings
from pi_subagents.supervisor.text import counted

SWEPT_SECONDS = 30
_EXTENSION = {
    "stale": "It points at another installation, or is from an older one.",
    "missing": "It is not installed.",
    "foreign": "Another file has its name; move that away.",
}


class Check(Data, frozen=True):
    name: str
    ok: bool
    found: str
    fix: str = ""


async def examine(client: Client) -> list[Check]:
    home, env = client.home, client.env | {"PI_CODING_AGENT_DIR": str(client.home.agent_dir)}
    chosen, profile = settings.load(home.settings(env), env), None
    try:
        profile = await program.probe(program.command_for(env), client.cwd, env)
        checks = [
            Check("Pi", True, f"{profile.version} ({profile.command[0]})"),
            *_in_pi(profile, chosen),
        ]
    except Refusal as refusal:
        checks = [Check("Pi", False, str(refusal), "Get `pi` itself to start in this folder.")]
    installed = installing.state(home)
    checks.append(
        Check("extension", True, str(home.loader))
        if installed == "current"
        else Check("extension", False, _EXTENSION[installed], f"Run `{NAME} install`.")
    )
    checks += [
        Check("settings", False, problem, "Correct or remove it.") for problem in chosen.problems
    ] or [
        Check(
            "settings", True, str(home.settings(env)) if home.settings(env).exists() else "defaults"
        )
    ]
    checks += _definitions(home, client.cwd, profile, chosen)
    checks += await _supervisor(client, chosen)
    return [*checks, Check("log", True, f"{home.log} (2 MB at most)")]


def _in_pi(profile: Profile, chosen: Settings) -> Iterator[Check]:
    if rival := profile.tools.get("subagent"):
        fix = "Remove that package (`pi list`, `pi remove`), or turn it off in `pi config`."
        yield Check("rivals", False, f"{rival} also has a `subagent` tool, so ours is off.", fix)
    else:
        yield Check("rivals", True, "no other `subagent` tool")
    try:
        default, _ = models.choose("", "", profile, chosen)
        for name in chosen.model_classes:
            models.choose(name, "", profile, chosen)
        yield Check(
            "models", True, f"{len(profile.models)} usable; children get {default.reference}"
        )
    except Refusal as refusal:
        yield Check("models", False, str(refusal), "Use /login in Pi, or correct the settings.")


def _definitions(home: Home, cwd: str, profile: Profile | None, chosen: Settings) -> list[Check]:
    found = catalog.load(home.definitions, cwd, program.saved_trust(home.agent_dir, cwd))
    faults = [*found.problems, *(f for each in found.definitions.values() for f in each.faults)]
    for each in found.definitions.values():
        try:
            if profile and profile.models and each.model:
                models.choose(each.model, each.thinking, profile, chosen)
        except Refusal as refusal:
            faults.append(f"{each.path}: {refusal}")
    names = listing((each.name for each in found.definitions.values()), 10)
    failed = [
        Check("definitions", False, fault, "Correct that file.") for fault in dict.fromkeys(faults)
    ]
    return failed or [Check("definitions", True, names)]


async def _supervisor(client: Client, chosen: Settings) -> list[Check]:
    try:
        live = await client.status(everywhere=True)
        past = await client.history(1_000, everywhere=True)
    except Refusal as refusal:
        return [Check("supervisor", False, str(refusal), f"Check {client.home.state} and its log.")]
    welcome, checks = client.link.welcome, []
    if welcome and welcome.version != VERSION:
        fix = "Close any old console; it then leaves once its children have ended."
        checks.append(
            Check("supervisor", False, f"It is {welcome.version}; this is {VERSION}.", fix)
        )
    elif welcome:
        checks.append(Check("supervisor", True, f"pid {welcome.pid}, {len(live)} live"))
    # The sweep of a child that has only just ended may still be under way.
    ended = {row.id for row in past if time.time() - (row.ended_at or 0) > SWEPT_SECONDS}
    left = [
        p for each in ended & _markers() for p in sweep.find(each, (), chosen.keep_processes).doomed
    ]
    kept = [row.name for row in past if (tree := row.kept_worktree) and Path(tree.path).exists()]
    if left:
        pids = " ".join(str(process.pid) for process in left)
        checks.append(
            Check("leftovers", False, listing(sweep.names(left)), f"Run `kill -9 {pids}`.")
        )
    else:
        worktrees = f"; {counted(len(kept), 'worktree')} to merge or discard: {listing(kept, 5)}"
        checks.append(Check("leftovers", True, "no stray process" + worktrees * bool(kept)))
    return checks


def _markers() -> set[str | None]:
    return {sweep.marker_of(process) for process in psutil.process_iter()}
