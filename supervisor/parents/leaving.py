"""What becomes of a Pi's children when it leaves: they are stopped, unless they are kept or ask."""

import shlex
from collections.abc import Sequence

from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.parents.launch_hook import LaunchHooks
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.store.records import Attachment, Launch
from pi_subagents.supervisor.text import counted, printable


def would_stop(launch: Launch) -> bool:
    is_attached = launch.spec.attachment in (Attachment.OPEN, Attachment.ONE_SHOT)
    return is_attached and not launch.checkpoint.is_dormant


def keep(chosen: Sequence[Launch], launches: Launches, hooks: LaunchHooks) -> None:
    """A child's own children are never kept: they end with that child."""
    for launch in chosen:
        if launch.spec.attachment is Attachment.OPEN and not launch.spec.parent_launch:
            is_plain = hooks.adds_nothing(launch.client)
            launches.attach(launch.id, Attachment.NONE if is_plain else Attachment.KEPT)


def leave(children: Sequence[Launch], launches: Launches, profile: Profile) -> list[Launch]:
    """Returns those that it stops. The others wait for its session, if that can be reopened."""
    if profile.headless or not profile.session_file:
        launches.stop((each.id for each in children), Cause.PARENT_CLOSED)
        return list(children)
    return launches.put_aside(children, Cause.PARENT_CLOSED, with_idle=False)


def farewell(stopped: Sequence[Launch], dormant: Sequence[Launch]) -> str:
    stopped = [each for each in stopped if not each.spec.round]
    waiting = f"Reopen this session to go on with {counted(len(dormant), 'waiting subagent')}."
    return "\n".join(filter(None, (_cancelled(stopped), waiting if dormant else "")))


def _cancelled(stopped: Sequence[Launch]) -> str:
    if not stopped:
        return ""
    names = dict.fromkeys(each.spec.step.batch_name or each.name for each in stopped)
    lines = [f"Quitting cancelled {counted(len(stopped), 'subagent')}. To go on with the work:"]
    lines += [f"  {NAME} start --resume {shlex.quote(name)} 'Go on.'" for name in list(names)[:5]]
    return printable("\n".join([*lines, "Next time, /agents keep lets them outlive Pi."]))
