"""What binds a child, and every later launch of its session file."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.data import Data, Sandbox
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.pi.profile import PromptFlags


def stricter(*modes: Sandbox) -> Sandbox:
    return max(modes, key=("none", "workspace", "read-only").index)


class Restrictions(Data, frozen=True):
    tools: Tools = Tools()
    extensions: tuple[str, ...] = ()
    no_extensions: bool = False
    no_mcp: bool = False
    flags: dict[str, str | bool] = {}
    """Those of extensions, such as a gate's mode."""
    prompt: PromptFlags = PromptFlags()
    sandbox: Sandbox = "none"

    @property
    def is_confined(self) -> bool:
        """Whether the sandbox has anything to hold."""
        return self.sandbox != "none" and any(map(self.tools.permits, ("bash", "edit", "write")))

    @property
    def is_read_only(self) -> bool:
        writes = any(map(self.tools.permits, ("bash", "edit", "write")))
        return self.sandbox == "read-only" or not writes

    def __and__(self, other: "Restrictions") -> "Restrictions":
        return Restrictions(
            self.tools & other.tools,
            tuple(dict.fromkeys(self.extensions + other.extensions)),
            no_extensions=self.no_extensions or other.no_extensions,
            no_mcp=self.no_mcp or other.no_mcp,
            flags=other.flags | self.flags,
            prompt=self.prompt & other.prompt,
            sandbox=stricter(self.sandbox, other.sandbox),
        )

    def masked(self, known: Collection[str]) -> tuple["Restrictions", dict[str, str]]:
        """These restrictions as they may be stored, and the originals of what was masked."""
        originals: dict[str, str] = {}
        flags: dict[str, str | bool] = {}
        for name, value in self.flags.items():
            flags[name] = value
            if isinstance(value, str):
                whole = secrets.has_secret_name(name)
                flags[name] = secrets.HIDDEN if whole else secrets.mask(value, known)
                if flags[name] != value:
                    originals[f"--{name}"] = value
        extensions = tuple(secrets.mask(source) for source in self.extensions)
        for source, original in zip(extensions, self.extensions, strict=True):
            if source != original:
                originals[source] = original
        return replace(self, extensions=extensions, flags=flags), originals

    def unmasked(self, originals: Mapping[str, str]) -> "Restrictions":
        """A flag that is only a key may be left out. Anything else may be part of a gate."""

        def original(key: str) -> str:
            if key not in originals:
                raise Refusal(
                    f"It runs with {key}, which holds a secret that is never stored."
                    " Resume it from a Pi that was started with the same."
                )
            return originals[key]

        flags: dict[str, str | bool] = {}
        for name, value in self.flags.items():
            if not isinstance(value, str) or secrets.HIDDEN not in value:
                flags[name] = value
            elif f"--{name}" in originals or not secrets.has_secret_name(name):
                flags[name] = original(f"--{name}")
        extensions = tuple(original(s) if secrets.HIDDEN in s else s for s in self.extensions)
        return replace(self, extensions=extensions, flags=flags)
