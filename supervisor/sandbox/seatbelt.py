"""What a Mac needs beside the writable paths: Seatbelt rules, and temp files sent elsewhere.

nono denies by default and puts these rules after its own. The last rule that matches decides.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

from pi_subagents.supervisor import system
from pi_subagents.supervisor.sandbox.paths import Policy, is_within

_ALWAYS = (
    # /dev/stdout and /dev/stderr lead here. Opening one only copies a descriptor, with its mode.
    '(allow file-write-data (subpath "/dev/fd"))',
    # The system grants this extension for a terminal that was opened inside the sandbox.
    '(allow file-write* (require-all (regex #"^/dev/ttys[0-9]+$")'
    ' (extension "com.apple.sandbox.pty")))',
    "(allow ipc-posix-sem*)",
)
_KEYCHAIN = ("SecurityServer", "securityd", "security.keychaind", "secd", "security.agent")
# Apple's mktemp ignores $TMPDIR unless it is given a template, and has -p only since macOS 14.
_MKTEMP = """#!/bin/sh
flags= prefix=
while getopts :dqut: flag; do
    case $flag in
        d | q | u) flags="$flags -$flag" ;;
        t) prefix=$OPTARG ;;
        *) case "$*" in
            --directory) exec "$0" -d ;;
            *) exec /usr/bin/mktemp "$@" ;;
        esac ;;
    esac
done
shift $((OPTIND - 1))
if [ -n "$prefix" ] || [ $# -eq 0 ]; then
    set -- "${TMPDIR:-$PI_SUBAGENT_SCRATCH}/${prefix:-tmp}.XXXXXXXXXX" "$@"
fi
exec /usr/bin/mktemp $flags -- "$@"
"""


def rules(policy: Policy) -> list[str]:
    denied = []
    for path in policy.protected:
        inside = (each for each in policy.writable if each != path and is_within(each, path))
        spared = "".join(f" (require-not {_subpath(each)})" for each in inside)
        denied.append(f"(deny file-write* (require-all {_subpath(path)}{spared}))")
    # Its services would store for a read-only child, which has no network to use a password on.
    # nono's own choice depends on its version, which may take reading `/` for a grant.
    verdict = "deny" if policy.is_read_only else "allow"
    keychain = [f'({verdict} mach-lookup (global-name "com.apple.{name}"))' for name in _KEYCHAIN]
    return [*denied, *_ALWAYS, *keychain]


def redirect_temp_files(scratch: str, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that hold Apple's programs to `scratch`.

    The user's temp folder stays closed: it holds other programs' files, and the cache that says
    which program /usr/bin/git runs.
    """
    tools, cache = os.path.join(scratch, ".bin"), os.path.join(scratch, "xcrun_db")
    with suppress(OSError):  # The command may need neither.
        if _is_apples_mktemp_first(env):
            os.makedirs(tools, exist_ok=True)
            _provide(os.path.join(tools, "mktemp"), _MKTEMP.encode(), 0o700)
        # With an empty cache, the first git would have to ask Xcode where it is.
        with open(f"{system.user_folder('temp')}/xcrun_db", "rb") as users:
            _provide(cache, users.read(), 0o600)
    return {
        "PATH": f"{tools}:{env.get('PATH', os.defpath)}",
        "xcrun_db": cache,
        "TMPPREFIX": os.path.join(scratch, "zsh"),
    }


def _is_apples_mktemp_first(env: Mapping[str, str]) -> bool:
    """Another, such as GNU's, follows $TMPDIR and has options that ours would lose."""
    found = filter(os.path.exists, (f"{folder}/mktemp" for folder in os.get_exec_path(env)))
    return os.path.realpath(next(found, "/")) == "/usr/bin/mktemp"


def _provide(path: str, content: bytes, mode: int) -> None:
    """It appears whole, since a child's commands may run side by side."""
    if not os.path.exists(path):
        with open(draft := f"{path}.{os.getpid()}", "wb") as file:
            file.write(content)
        os.chmod(draft, mode)
        os.replace(draft, path)


def _subpath(path: str) -> str:
    return f"(subpath {json.dumps(path, ensure_ascii=False)})"
