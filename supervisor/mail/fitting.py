"""Cuts mail that is too long for its parent, and saves each whole message beside its session."""

import os

from msgspec.structs import replace

from pi_subagents.supervisor import context_budget
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import rows
from pi_subagents.supervisor.mail import messages
from pi_subagents.supervisor.protocol.events import Mail
from pi_subagents.supervisor.runner import jobs


async def fit(due: list[Mail], room: int, client: str, core: Core) -> list[Mail]:
    sizes = [context_budget.size_of(mail.content) for mail in due]
    fitted = list(zip(due, sizes, context_budget.shares(sizes, room), strict=False))
    files = {_path(mail): _whole(mail, core) for mail, size, share in fitted if share < size}
    try:
        if files:
            await core.runners.run(client, jobs.SaveReports(files))
    except Refusal:
        files = {}  # The child's session file holds its words too.
    mails = []
    for mail, size, share in fitted:
        path = _path(mail) if files else mail.details["sessionFile"]
        content = context_budget.cut(mail.content, share, path) if share < size else mail.content
        mails.append(replace(mail, content=content))
    return mails


def _path(mail: Mail) -> str:
    folder = os.path.dirname(mail.details["sessionFile"])
    return os.path.join(folder, f"{mail.details['name']}-{mail.id}.message.md")


def _whole(mail: Mail, core: Core) -> str:
    """A very long report was already cut when its mail was written."""
    if (launch := core.launches.find(mail.id)) and launch.ending and not launch.ending.passed_to:
        return messages.worded(
            rows.result(launch, launch.ending), messages.handle_in_result(launch)
        )
    return mail.content
