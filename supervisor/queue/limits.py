"""Each caller's settings and limits as they stand now. A saved change applies at once."""

from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.settings import Loaded, SettingsSource
from pi_subagents.supervisor.store.records import Launch, Limits
from pi_subagents.supervisor.store.store import Store


class CurrentSettings:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_good: dict[str, Json | None] = {}

    def load(self, source: SettingsSource) -> Loaded:
        if source.path not in self._last_good:
            self._last_good[source.path] = self._store.settings(source.path)
        loaded = settings.load(source, self._last_good[source.path])
        if loaded.values not in (None, self._last_good[source.path]):
            self._last_good[source.path] = loaded.values
            self._store.save_settings(source.path, loaded.values or {})
        return loaded

    def with_limits(self, launches: Iterable[Launch]) -> Iterator[tuple[Launch, Limits]]:
        """A launch keeps the limits that it began with while its file is gone or of no use."""
        load = cache(self.load)
        for launch in launches:
            limits = launch.spec.limits
            loaded = load(limits.source)
            if loaded.values is not None and not loaded.refusal:
                now = loaded.settings
                limits = replace(
                    limits,
                    max_concurrent=now.max_concurrent,
                    max_cost_usd=now.max_cost_usd,
                    model_slots=now.model_slots,
                )
            yield launch, limits

    def with_spared(self, launches: Iterable[Launch]) -> Iterator[tuple[Launch, tuple[str, ...]]]:
        """The `keepProcesses` of each launch whose file is there."""
        load = cache(self.load)
        for launch in launches:
            if (loaded := load(launch.spec.limits.source)).values is not None:
                yield launch, loaded.settings.keep_processes
