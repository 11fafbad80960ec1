"""How each package is installed, and how its model starts children."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pi_subagents.app import installing
from pi_subagents.app.demo import toolchain

_PACKAGES = ("pi-subagents@0.88.1", "@tintinweb/pi-subagents@0.19.0")


@dataclass
class Contender:
    name: str
    calls: Callable | None = None
    pi_settings: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)

    async def set_up(self, world, packages=()):
        world.write(
            "agent/agents/scout.md", "---\nname: scout\ndescription: Looks around.\n---\nLook."
        )
        own = self.pi_settings.get("packages", ())
        world.pi_settings(**self.pi_settings | {"packages": [*packages, *own]})
        for name, content in self.files.items():
            world.write(name, content)
        if self.name != "ours":
            installing.uninstall(world.home)
        # Pi compiles an extension once, the first time that it meets it at a path.
        await world.run("pi", "--no-session", "-p", "Warm up.")
        await world.end_supervisor()
        world.model.requests.clear()


def _batch(wrap):
    def calls(tasks):
        each = [{"agent": "scout", "task": task} for task in tasks]
        return [("subagent", wrap(each) if tasks[1:] else each[0])]

    return calls


def _tintinweb(tasks):
    return [
        ("Agent", {"subagent_type": "scout", "description": "Look around", "prompt": t})
        for t in tasks
    ]


OURS, BARE = Contender("ours", _batch(lambda each: {"children": each})), Contender("bare Pi")


def competitors():
    fetched = toolchain.packages("competitors", "--legacy-peer-deps", *_PACKAGES)
    example = toolchain.pinned_pi() / toolchain.PI_PACKAGE / "examples/extensions/subagent/index.ts"
    return [
        Contender(
            "pi-subagents",
            _batch(lambda each: {"workflow": "parallel", "args": {"tasks": each}}),
            {"packages": [str(fetched / "pi-subagents")]},
        ),
        Contender(
            "tintinweb",
            _tintinweb,
            {"packages": [str(fetched / "@tintinweb/pi-subagents")]},
            {"agent/subagents.json": {"defaultJoinMode": "async"}},
        ),
        Contender(
            "Pi's example", _batch(lambda each: {"tasks": each}), {"extensions": [str(example)]}
        ),
    ]
