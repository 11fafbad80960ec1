"""A reviewer in the console."""

from tests.support.driving import console


async def test_a_reviewer_stands_under_its_child_and_is_no_member_of_the_batch(rig):
    await rig.api.start("explore", "Look", name="many", each=["a", "b"], review="reviewer")
    await (await rig.at_work("many-a")).finishes()
    reviewer = await rig.at_work("many-a-review")
    async with console(rig, (80, 24)) as ui:
        await ui.shows("many-a-review", "waits on its reviewer", "0/2")
        (x, y), (_, last) = ui.place_of("many-a-review"), ui.place_of("many-b")
        assert x > ui.place_of("many-a")[0]
        assert ui.place_of("many-a")[1] < y < last
        await reviewer.gives({"approved": True, "findings": []})
        await ui.shows("1/2", "many-a-review Approved in round 1.")
