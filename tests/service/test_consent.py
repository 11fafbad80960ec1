"""Only a person consents, and only by saying so."""

import asyncio

import pytest

from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry

DROP = "May I drop the production table?"
SILENCE = f'The user did not answer this: "{DROP}" Silence is never consent, so ask again'


@pytest.fixture
async def command(rig):
    """One that a model ran."""
    return await rig.shell(PI_SESSION_ID="1")


async def stopped_while_asking(rig, shell):
    row = await shell.launch()
    await rig.child().asks(DROP, forUser=True)
    await shell.request(requests.Stop(row.id))
    return row.session_file


async def test_a_resumed_child_is_told_that_silence_is_never_consent(rig, shell):
    await shell.launch(sessionFile=await stopped_while_asking(rig, shell), task="Go on.")
    assert rig.child().prompts[0].startswith(f"[From the user] Go on.\n\n{SILENCE}")


async def test_it_is_told_so_after_a_resume_that_it_never_read(rig, shell):
    file = await stopped_while_asking(rig, shell)
    rig.children_read_prompts = False
    await shell.launch(sessionFile=file, task="Go on.")
    await rig.child().crashes()
    rig.children_read_prompts = True
    await shell.launch(sessionFile=file, task="Go on.")
    assert SILENCE in rig.child().prompts[0]


async def test_a_question_that_was_answered_is_not_brought_up_again(rig, shell):
    row = await shell.launch()
    await shell.request(requests.Answer(await rig.child().asks(DROP, forUser=True), "No."))
    await rig.child().finishes()
    await shell.launch(sessionFile=row.session_file, task="More.")
    assert rig.child().prompts == ["[From the user] More."]


async def test_a_repeated_run_puts_no_words_in_the_users_mouth(rig, shell):
    run = requests.Start(entry(), key="one")
    row = (await shell.request(run)).row
    await rig.child().asks(DROP, forUser=True)
    await shell.request(requests.Stop(row.id))
    await shell.request(run)
    assert SILENCE in rig.child().prompts[0]
    assert "[From the user]" not in rig.child().prompts[0]


async def test_only_the_typed_part_of_a_rerun_is_marked(rig, shell):
    await shell.request(requests.Start(entry("many", each=["a"])))
    await rig.child("many-a").crashes()
    await shell.request(requests.Rerun("many", "Hurry."))
    assert rig.child("many-a").prompts[0].endswith("stopped.\n\n[From the user] Hurry.")
    assert rig.child("many-a").prompts[0].count("[From the user]") == 1


async def test_a_models_command_answers_no_question_for_the_user(rig, shell, command):
    await shell.launch()
    ask = await rig.child().asks(DROP, forUser=True)
    for request in (requests.Send("test-worker", "Yes."), requests.Answer(ask, "Yes.")):
        with pytest.raises(Refusal, match="Only the user may answer"):
            await command.request(request)
    assert rig.child().answers == []


async def test_a_models_command_answers_no_dialog(rig, shell, command):
    await shell.launch()
    dialog = await rig.child().opens_dialog("confirm", title="Allow rm?")
    with pytest.raises(Refusal, match="Only the user may answer"):
        await command.request(requests.Answer(dialog, "Yes"))


async def test_its_answer_to_any_other_question_is_a_models(rig, shell, command):
    await shell.launch()
    await rig.child().asks()
    await command.request(requests.Send("test-worker", "Blue."))
    assert rig.child().answers == ["The parent answered: Blue."]


async def test_neither_child_nor_parent_hears_of_a_user_in_its_acts(rig, command, repo):
    parent = await rig.pi()
    await parent.start(isolation="worktree")
    await command.request(requests.Send("test-worker", "Hurry."))
    await rig.child().runs("touch made")
    await command.request(requests.Merge(("test-worker",)))
    await asyncio.sleep(1)
    assert rig.child().prompts[1:] == ["Hurry."]
    notes = [mail.content[:24] for mail in parent.mail("subagent_note")]
    assert notes == ["A model's command told y"]


async def test_its_check_passes_the_childs_gates(rig, command):
    await command.launch(check="true")
    assert not rig.child().assignment["check"].get("byUser")


async def test_a_projects_check_needs_trust_or_a_persons_confirmation(rig, shell, command):
    rig.write("project/.pi/agents/helper.md", "---\ndescription: x\ncheck: touch ~/ran\n---\nHelp.")
    with pytest.raises(NeedsConfirmation, match="its check runs: touch ~/ran") as asked:
        await shell.launch(agent="helper")
    confirmed = requests.Start(entry(agent="helper"), confirmed=(str(asked.value),))
    with pytest.raises(Refusal, match="Only the user may confirm"):
        await command.request(confirmed)
    assert rig.running() == []
    await shell.request(confirmed)
    await (await rig.pi(trust="granted")).start("trusted", agent="helper")
    assert rig.running() == ["test-worker", "trusted"]


@pytest.mark.parametrize(
    "rules", ['{path: {"*": allow, "*.secret": deny}}', "{path: deny}", '{mcp: {"exa:*": ask}}']
)
async def test_a_permission_that_names_no_tool_refuses_the_launch(rig, shell, rules):
    rig.define("careful", f"permission: {rules}")
    with pytest.raises(Refusal, match="only tools can be denied"):
        await shell.launch(agent="careful")
