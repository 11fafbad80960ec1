"""Early boot: children that start, unprompted, while the parent's model still writes their task."""

import asyncio
from collections.abc import Collection
from pathlib import Path

from pi_subagents.supervisor.children.plan import Additions, Boot
from pi_subagents.supervisor.children.seat import Seat, new_launch_id
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents.shared import Shared


class Standbys:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._seats: dict[Seat, asyncio.TimerHandle] = {}
        self._keep: Collection[str] = ()

    def __len__(self) -> int:
        return len(self._seats)

    async def boot(self, boot: Boot, keep: Collection[str]) -> None:
        shared, self._keep = self._shared, keep
        if boot.resume in shared.seats or any(seat.boot.name == boot.name for seat in self._seats):
            return
        seat = Seat(new_launch_id(), boot, boot.cwd, shared.store)
        shared.seats[seat.path] = seat
        try:
            await seat.spawn(Additions())
        except Refusal:
            await self.discard(seat)
            raise
        expiry = asyncio.get_running_loop().call_later(shared.timings.standby, self.drop, seat.path)
        self._seats[seat] = expiry

    def take(self, boot: Boot) -> Seat | None:
        for seat in self._seats:
            if seat.boot == boot and seat.process and not seat.process.exited.is_set():
                self._seats.pop(seat).cancel()
                return seat
        return None

    def drop(self, path: Path | None = None) -> None:
        """Discard the standby for one session file, or all."""
        for seat in [seat for seat in self._seats if path in (None, seat.path)]:
            self._seats.pop(seat).cancel()
            self._shared.spawn(self.discard(seat))

    async def discard(self, seat: Seat) -> None:
        try:
            await seat.unboot(self._keep, self._shared.timings)
        finally:
            seat.give_back()
            self._shared.vacate(seat)
