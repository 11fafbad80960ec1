"""Has Linux act as a Mac, in every process of a Python that `scripts/test_as_mac` has set up.

Our code then has no subreaper and no /proc, and cannot read a system program's environment.
"""

import os

import psutil

from pi_subagents.supervisor import system

IS_ACTING = False
true_environment = psutil.Process.environ
"""The tests still see everything, so that they notice what the product misses."""

_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/lib/")
_NOT_APPLES = ("python", "node")


def act():
    global IS_ACTING
    IS_ACTING = True
    system.HAS_SUBREAPERS = system.SHOWS_ENVIRONMENTS = False
    system.PROC = "/no-proc"
    psutil.Process.environ = _environment


def _environment(process):
    folder, name = os.path.split(process.exe())
    if not f"{folder}/".startswith(_SYSTEM_FOLDERS) or name.startswith(_NOT_APPLES):
        return true_environment(process)
    if process.pid % 2:  # As psutil 7.2 does there for some.
        raise SystemError(
            "<built-in function proc_environ> returned a result with an exception set"
        )
    return {}
