"""Whole definition files, as other products have them written."""

import pytest

from pi_subagents.supervisor.agents import catalog

FILES = {
    "claude.md": "name: auditor\ndescription: Audits.\ntools: Read, Grep, Glob\nmodel: sonnet",
    "auditor.agent.md": "description: 'Audits.'\ntools: ['search/codebase', 'read']",
    "gemini.md": "name: auditor\ndescription: Audits.\nkind: local\ntools:\n  - read_file",
    "auditor.md": "description: Audits.\nmode: subagent\npermission:\n  edit: deny\n  bash: deny",
}


@pytest.mark.parametrize("name", FILES, ids=["Claude Code", "Copilot", "Gemini", "OpenCode"])
def test_a_read_only_agent_loads_and_stays_read_only(tmp_path, name):
    (tmp_path / name).write_text(f"---\n{FILES[name]}\n---\nLook closely.\n")
    found = catalog.load(tmp_path, str(tmp_path), "unasked", (), str(tmp_path)).find("auditor")
    tools, _ = found.tools_among(("read", "grep", "find", "ls", "bash", "edit", "write"))
    assert found.body == "Look closely."
    assert [each for each in ("read", "bash", "edit", "write") if tools.permits(each)] == ["read"]
