import pytest

from benchmarks.chaos import Chaos

pytestmark = pytest.mark.own_supervisor


async def test_a_short_chaos_run_loses_repeats_and_leaves_nothing(world):
    tally = await Chaos(world, seed=7, real_share=0.12).run(40)
    assert tally.lost == 0
    assert tally.repeated == 0
    assert tally.processes == 0
    assert tally.stray_files == 0
    assert tally.edits_lost == 0 < tally.edits
    assert tally.faults["merge"] > 0
    assert tally.launches >= 30
    assert tally.real > 0
