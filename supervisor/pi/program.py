"""Finding the Pi program, the trust that it has saved, and choosing its extensions."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.profile import Trust

UNREAD_SETTINGS = re.compile(r"Invalid (settings file|\w+ settings).*")
"""Pi only warns, and then runs without the extensions that the file names."""
LOCKED = "already being held"
"""Pi waits only 200 ms for the lock on its settings, which many Pis that start at once outlast."""
STARTS = 4
EXCLUDING = "To keep an extension out of children, name it in the excludeExtensions setting."
_PI_FILES = ("settings.json", "models.json", "auth.json", "trust.json", "mcp.json", "extensions")
_PROJECT_FILES = ("", "settings.json", "mcp.json", "extensions")


def command_for(env: Mapping[str, str], cwd: str, own: Sequence[str] = ()) -> tuple[str, ...]:
    """`PI_SUBAGENT_PI_COMMAND`, else the parent's own command, else `pi` on its PATH."""
    return (*program_for(env, cwd, own), *chosen_command(env)[1:])


def chosen_command(env: Mapping[str, str]) -> list[str]:
    try:
        return shlex.split(env.get("PI_SUBAGENT_PI_COMMAND", ""))
    except ValueError as error:
        raise Refusal(f"PI_SUBAGENT_PI_COMMAND cannot be read: {error}.") from error


def program_for(env: Mapping[str, str], cwd: str, own: Sequence[str]) -> tuple[str, ...]:
    """The part of the command that may be stored: the user's arguments may hold a key."""
    words = chosen_command(env)
    if own and not words:
        return tuple(own)
    name = words[0] if words else "pi"
    path = os.pathsep.join(os.path.join(cwd, each) for each in os.get_exec_path(env))
    program = shutil.which(os.path.join(cwd, name) if os.sep in name else name, path=path)
    if program is None:
        raise Refusal(
            f'Cannot find Pi: "{name}" is no program on PATH. Install it with `npm install -g'
            " @earendil-works/pi-coding-agent`, or set PI_SUBAGENT_PI_COMMAND."
        )
    return (program,)


def as_script(command: Sequence[str], env: Mapping[str, str]) -> tuple[str, str]:
    """Node and Pi's script, for a spare, which imports the code that lies beside that script."""
    *runtime, script = command
    real = Path(script).resolve()
    is_script = real.name == "cli.js" and real.with_name("index.js").is_file()
    if not is_script or len(runtime) > 1:
        raise Refusal(f"{command[0]} is a compiled Pi or a wrapper, and not Pi's own script.")
    node = runtime[0] if runtime else shutil.which("node", path=env.get("PATH"))
    if not node or not Path(node).name.startswith("node"):
        raise Refusal("Pi does not run on Node.")
    return node, script


def is_installers_launcher(program: str) -> bool:
    """Pi's installer writes `bin/pi`, which runs the npm package of a release in `install`."""
    real = Path(program).resolve()
    return real.match("bin/pi") and (real.parent.parent / "install/current-version").is_file()


def is_wrapper(program: str) -> bool:
    """A script, but not Pi's own."""
    with suppress(OSError), open(program, "rb") as file:
        return Path(program).resolve().name != "cli.js" and file.read(2) == b"#!"
    return False


def set_up_times(agent_dir: Path, cwd: str, more: Iterable[str] = ()) -> tuple[int, ...]:
    """They change when Pi's settings or the extensions that it finds do."""
    files = [agent_dir / name for name in _PI_FILES]
    files += [Path(cwd, ".pi", name) for name in _PROJECT_FILES]
    return tuple(os.stat(e).st_mtime_ns for e in (*map(str, files), *more) if os.path.exists(e))


def saved_trust(agent_dir: Path, cwd: str) -> Trust:
    """The decision that Pi has saved for the nearest folder, or else its default."""
    with suppress(OSError, ValueError, msgspec.ValidationError):
        content = json.loads((agent_dir / "trust.json").read_bytes())
        saved = msgspec.convert(content, dict[str, bool | None])
        for folder in (real := Path(cwd).resolve(), *real.parents):
            if (decision := saved.get(str(folder))) is not None:
                return "granted" if decision else "declined"
    with suppress(OSError, ValueError, AttributeError):
        default = json.loads((agent_dir / "settings.json").read_bytes()).get("defaultProjectTrust")
        if default in ("always", "never"):
            return "granted" if default == "always" else "declined"
    return "unasked"


def without(sources: Iterable[str], excluded: Collection[str]) -> tuple[str, ...]:
    """An extension is named by its whole source, its package, its folder or its file."""
    meant = (name for name in excluded if name.strip() not in ("", "index"))
    names = [re.escape(re.sub("^(npm|git):", "", name)) for name in meant]
    named = re.compile(rf"(^|[/:])({'|'.join(names)})(\.[cm]?[jt]s$|[/@]|$)", re.IGNORECASE)
    kept = (source for source in sources if source not in excluded)
    return tuple(source for source in kept if not (names and named.search(_own_part(source))))


def _own_part(source: str) -> str:
    """A name must not match the folders that every extension is under."""
    return re.split(r"/node_modules/|/(?:agent|\.pi)/extensions/", source, maxsplit=1)[-1]


def only(extensions: Iterable[str]) -> tuple[str, ...]:
    return ("--no-extensions", *(word for source in extensions for word in ("-e", source)))
