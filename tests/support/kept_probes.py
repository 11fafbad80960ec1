"""What real Pi answered to a probe, kept for later tests that set Pi up in just the same way."""

from pathlib import Path

from pi_subagents.supervisor.data import dumps
from pi_subagents.supervisor.launches.runners import Runners
from pi_subagents.supervisor.runner.jobs import Probe

_NOT_PIS = ("agents", "pi-subagents-tui", "sessions", "subagent-worktrees", "models-store")
_answers = {}


def keep_probes(monkeypatch, world):
    """For a supervisor in this process. Any other asks Pi each time."""
    run = Runners.run

    async def run_or_recall(runners, client, job):
        if not isinstance(job, Probe):
            return await run(runners, client, job)
        key = dumps(job), *_set_up(world, job.cwd)
        if key not in _answers:
            _answers[key] = await run(runners, client, job)
        return _answers[key]

    monkeypatch.setattr(Runners, "run", run_or_recall)


def _set_up(world, cwd):
    """Each file that Pi may read. Only the model's port differs between two new worlds."""
    tops = (*world.home.agent_dir.iterdir(), *Path(cwd).glob(".pi/*"))
    for top in sorted(each for each in tops if each.stem not in _NOT_PIS):
        for path in sorted(each for each in (top, *top.rglob("*")) if each.is_file()):
            yield path, path.read_text().replace(world.model.url, "")
