"""Names in other scripts, through real Pi, its files and the command line."""

import json


async def test_a_chinese_task_names_a_child_that_wait_finds(world):
    world.model.on("检查登录", "没有问题。")
    parent = await world.pi()
    started = await parent.tool("start", task="检查登录")
    assert (await parent.result(started))["name"] == "检查登录"
    assert (await world.cli("wait", "检查登录")).stdout == "没有问题。\n"


async def test_the_longest_name_works_where_the_locale_is_not_unicode(world):
    world.model.on("Job", "Done.")
    name = "Я" + "检" * 63
    await world.cli("start", "worker", "Job", "--name", name, LC_ALL="C")
    (result,) = json.loads((await world.cli("wait", name, "--json", LC_ALL="C")).stdout)
    assert (result["name"], result["report"]) == (name.lower(), "Done.")
