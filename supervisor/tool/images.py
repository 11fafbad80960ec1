"""Tells a model which of its new children will not see the images that the user has just sent."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import counted


async def remark(profile: Profile, launches: Sequence[Launch], store: Store) -> str:
    if (images := profile.images) is None:
        return ""
    blind, without = [], []
    for launch in launches:
        if launch.spec.process.model.reference in images.blind_models:
            blind.append(launch)
        elif not await _inherits(launch, images.entry, store):
            without.append(launch)
    if not blind and not without:
        return ""
    words = [f"The user's message has {counted(images.count, 'image')}."]
    if without:
        fork = ', or start a new child with context "fork" in its place'
        words.append(
            f"No image was given to {_names(without)}. If one is needed there, send its file's path"
            f" or describe it{fork if profile.session_file else ''}."
        )
    if blind:
        words.append(f'The model of {_names(blind)} takes no images, even with context "fork".')
    return " ".join(words)


async def _inherits(launch: Launch, entry: str, store: Store) -> bool:
    """A fork that is resumed has only the conversation that it began with."""
    process = launch.spec.process
    if not process.resume:
        return process.fork is not None
    was_forked = any(each.spec.process.fork for each in store.all_in(launch.session.path))
    return was_forked and await asyncio.to_thread(_holds, Path(launch.session.path), entry)


def _holds(path: Path, entry: str) -> bool:
    with suppress(OSError):
        return any(each.id == entry for each in session_file.entries_from(path, 0))
    return False


def _names(launches: Iterable[Launch]) -> str:
    return listing(dict.fromkeys(each.spec.step.group or each.name for each in launches), 10)
