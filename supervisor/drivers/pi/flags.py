"""A child's restrictions as Pi's options."""

from collections.abc import Collection, Iterable

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import CHILD_TOOLS, MCP_TOOLS, TOOL_NAME, Tools


def of(restrictions: Restrictions, always: Collection[str] = CHILD_TOOLS) -> list[str]:
    prompt, words = restrictions.prompt, _of_tools(restrictions.tools, always)
    repeated = {
        "--system-prompt": [prompt.system_prompt] if prompt.system_prompt else (),
        "--append-system-prompt": prompt.append_system_prompt,
        "--skill": prompt.skills,
        "-e": restrictions.extensions,
    }
    words += [word for flag, values in repeated.items() for e in values for word in (flag, e)]
    switches = {
        "no-context-files": prompt.no_context_files,
        "no-skills": prompt.no_skills,
        "no-extensions": restrictions.no_extensions,
        "no-mcp": restrictions.no_mcp,
    }
    words += [f"--{name}" for name, is_on in switches.items() if is_on]
    return words + [f"--{k}" if v is True else f"--{k}={v}" for k, v in restrictions.flags.items()]


def _of_tools(tools: Tools, always: Collection[str]) -> list[str]:
    deny = [name for name in tools.deny if name not in always and TOOL_NAME.fullmatch(name)]
    if "bash" in deny:
        deny.append("powershell")
    words = []
    if tools.allow is not None:
        allow = [name for name in tools.allow if TOOL_NAME.fullmatch(name)]
        if not any(name.startswith("mcp__") for name in allow):
            # `--tools` alone leaves MCP tools within reach of codemode and tool_search.
            words.append("--no-mcp")
            deny += MCP_TOOLS
        words += ["--tools", _listed([*allow, *always])] if allow or always else ["--no-tools"]
    elif extra := [f"+{name}" for name in tools.extra if TOOL_NAME.fullmatch(name)]:
        words += ["--tools", _listed(extra)]
    return words + (["--exclude-tools", _listed(deny)] if deny else [])


def _listed(names: Iterable[str]) -> str:
    return ",".join(dict.fromkeys(names))
