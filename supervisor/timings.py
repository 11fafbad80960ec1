"""The fixed waits of the supervisor, in seconds on a clock that stands still during sleep."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timings:
    start: float = 60
    """For Pi to boot and accept the task."""
    silence: float = 30
    """For a settled child to report or to start another run."""
    orphan: float = 120
    """For a child to finish once its parent is gone."""
    term: float = 2
    """From a stop to SIGTERM."""
    kill: float = 7
    """From a stop to SIGKILL."""
    close: float = 10
    """For a finished child to exit by itself, before SIGTERM."""
    abandon: float = 5
    """From SIGKILL to giving up on a process."""
    reminder: float = 120
    """For a command in the background to end, before its child is asked whether it needs it."""
    siblings: float = 0.045
    """For a result to wait for others, so that they cost the parent one turn together."""
    ahead: float = 10
    """For the reply to a request that fills the prompt cache, before its siblings send theirs."""
    spare: float = 300
    """For the launch that a spare was started for."""
    lately: float = 3_600
    """From a launch, while each turn of a parent in its project gets a spare."""
    unused: float = 300
    """For a headless supervisor to wait for a client, and a runner for work, before it exits."""
    runner: float = 30
    """For a client to start a runner."""
    reconnect: float = 5
    """For a client or its runner to come back, as after the death of a supervisor."""
    reload: float = 60
    """For a reloading Pi to come back, before another Pi on its session gets its children."""

    @property
    def longest_cleanup(self) -> float:
        """From a result to the end of its sweep."""
        return self.close + self.kill + 2 * self.abandon
