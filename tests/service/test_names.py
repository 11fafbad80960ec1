"""Children, groups and batches are found by their names, in any script."""

import asyncio

import pytest

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.protocol import requests
from tests.support.folders import entry


@pytest.mark.parametrize(
    ("task", "name"),
    [("检查登录模块。", "检查登录模块"), ("Проверь модуль входа сейчас", "проверь-модуль-входа")],
)
async def test_a_child_is_named_in_the_script_of_its_task(rig, task, name):
    parent = await rig.pi()
    assert (await parent.tool("start", task=task))["name"] == name
    await rig.child(name).finishes("Found.")
    assert (await parent.result(name.upper())).report == "Found."


async def test_a_child_that_a_person_does_not_name_is_named_after_its_agent(rig):
    rig.define("Рецензент")
    shell = await rig.shell()
    started = await shell.request(requests.Start({"agent": "Рецензент", "task": "Work"}))
    assert started.row.name.startswith("рецензент-")


async def test_steps_find_each_other_in_any_script(rig):
    parent = await rig.pi()
    children = [entry("查找"), entry("Правка", each=["@查找"]), entry("审查", after=["ПРАВКА"])]
    await parent.tool("start", name="Работа", children=children)
    await rig.child("查找").gives('["文档/说明.md"]')
    await rig.child("правка-文档-说明-md").finishes()
    assert rig.running() == ["审查"]
    assert len(await parent.request(requests.Members("работа"))) == 3


async def test_a_later_call_waits_for_a_child_in_any_script(rig):
    parent = await rig.pi()
    await parent.start("Поиск")
    await parent.start("Итог", after=["Поиск"])
    assert (await parent.row("итог")).waiting_on == ("поиск",)


async def test_a_name_that_was_stored_without_its_accent_is_another_name(rig):
    parent = await rig.pi()
    await parent.delegate("Plain.", name="cafe")
    await parent.delegate("Accented.", name="Café")
    assert [(await parent.result(e)).report for e in ("cafe", "café")] == ["Plain.", "Accented."]


@pytest.mark.parametrize(("words", "count"), [("ВХОД", 1), ("отчёт 登录", 1), ("\ud800", 0)])
async def test_the_history_is_filtered_in_any_script_and_case(rig, words, count):
    parent = await rig.pi()
    await parent.delegate(name="вход", title="Отчёт 登录")
    assert len(await parent.request(requests.History(None, 9, words=words))) == count


async def test_half_a_character_names_no_child(rig):
    with pytest.raises(Refusal, match="No child"):
        await (await rig.shell()).row("\ud800")


async def test_a_person_finds_a_child_by_its_session_file_as_its_parent_does(rig):
    parent = await rig.pi()
    started = await parent.start()
    assert (await parent.row(started["sessionFile"])).id == started["id"]
    await parent.tool("stop", id=started["sessionFile"])
    await asyncio.sleep(1)
    assert rig.running() == []
