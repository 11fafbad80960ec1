"""The arguments and environment of a child's Pi."""

import sys
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.batches import groups
from pi_subagents.supervisor.data import Data, dumps
from pi_subagents.supervisor.drivers.interface import Additions
from pi_subagents.supervisor.drivers.pi import flags
from pi_subagents.supervisor.locations import EXTENSION, RUN_VARIABLE
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.protocol.requests import Secrets
from pi_subagents.supervisor.runner.sweep import MARKER
from pi_subagents.supervisor.store.records import ProcessSpec

# A child mostly waits for its model, so a small young heap and one malloc arena cost it no time
# and save a fifth of its memory. It drops them from its environment before it runs any command.
_LEAN = {"NODE_OPTIONS": "--max-semi-space-size=1", "MALLOC_ARENA_MAX": "1"}
_PER_LAUNCH = (
    groups.VARIABLE,
    RUN_VARIABLE,
    "PI_SUBAGENT_PARENT_SESSION",
    "PI_SUBAGENT_API_KEY",
    "PI_SUBAGENT_DELEGATES",
)


class Preload(Data, frozen=True):
    """What decides the code that a spare loads. It serves any launch with an equal one."""

    node: str
    script: str
    folder: str | None = None
    """None loads no extension, for a worktree that is not there yet: one may note its folder."""
    trusted: bool = False
    extensions: tuple[str, ...] = ()
    no_extensions: bool = False
    flags: dict[str, str | bool] = {}


def preload(spec: ProcessSpec, secrets: Secrets, *, isolated: bool) -> Preload:
    """It refuses a Pi that cannot be started so."""
    node, script = program.as_script(program_words(spec, secrets), secrets.env)
    if isolated:
        return Preload(node, script)
    own = _restrictions(spec, secrets, Additions())
    return Preload(
        node,
        script,
        spec.cwd,
        trusted=spec.trust == "granted",
        extensions=own.extensions,
        no_extensions=own.no_extensions,
        flags=own.flags,
    )


def spare_arguments(spec: ProcessSpec, secrets: Secrets, loaded: Preload) -> tuple[str, ...]:
    expected = arguments(spec, secrets, Additions()) if loaded.folder else ()
    return (loaded.node, str(Path(EXTENSION, "spare.mjs")), loaded.script, *expected)


def program_words(
    spec: ProcessSpec, secrets: Secrets, *, notes_reads: bool = False
) -> tuple[str, ...]:
    words = (*spec.command, *program.chosen_command(secrets.env)[1:])
    if not notes_reads:
        return words
    node, script = program.as_script(words, secrets.env)
    return node, "--import", Path(EXTENSION, "reads.mjs").as_uri(), script


def arguments(spec: ProcessSpec, secrets: Secrets, added: Additions) -> tuple[str, ...]:
    """All but the program and the session file."""
    return (
        *("--mode", "rpc", "-e", str(Path(EXTENSION, "child.ts"))),
        *("--model", spec.model.reference, "--thinking", spec.thinking),
        "--approve" if spec.trust == "granted" else "--no-approve",
        *flags.of(_restrictions(spec, secrets, added)),
        *(word for skill in spec.skills for word in ("--skill", skill)),
    )


def _restrictions(spec: ProcessSpec, secrets: Secrets, added: Additions) -> Restrictions:
    restrictions = spec.restrictions.unmasked(secrets.originals)
    sources = dict.fromkeys(
        (*restrictions.extensions, *added.extensions, *(spec.found_extensions or ()))
    )
    restrictions = replace(
        restrictions,
        extensions=program.without(sources, spec.excluded_extensions),
        no_extensions=restrictions.no_extensions or spec.found_extensions is not None,
    )
    if not spec.delegates:
        restrictions &= Restrictions(Tools(deny=("subagent",)))  # Another package's, that is.
    return restrictions


def environment(
    spec: ProcessSpec, launch_id: str, session_file: str, secrets: Secrets, added: Additions
) -> dict[str, str]:
    inherited = {k: v for k, v in (secrets.env | added.env).items() if k not in _PER_LAUNCH}
    own = {
        MARKER: launch_id,
        "PI_SUBAGENT_SESSION": session_file,
        "PI_SUBAGENT_NAME": spec.name,
        "PI_SUBAGENT_AGENT": spec.agent,
        "PI_SUBAGENT_PARENT_SESSION": spec.parent_session,
        "PI_SUBAGENT_ASK_TIMEOUT_MS": str(spec.ask_timeout_ms),
        "PI_SUBAGENT_API_KEY": dumps(secrets.api_key) if secrets.api_key else None,
        # A child that delegates starts a runner of its own, with this Python.
        "PI_SUBAGENT_DELEGATES": sys.executable if spec.delegates else None,
    }
    lean = {name: value for name, value in _LEAN.items() if name not in inherited}
    own |= groups.environment(spec.item)
    own |= lean | {"PI_SUBAGENT_BOOT_ONLY": " ".join([*lean, "PI_SUBAGENT_API_KEY"])}
    return inherited | {name: value for name, value in own.items() if value}
