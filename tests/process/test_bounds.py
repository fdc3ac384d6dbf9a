import os
import shlex
import sys

from sidecar.process.bounds import NICENESS
from tests.support.jail import shell
from tests.support.scripts import start
from tests.support.world import steps

HOG = [sys.executable, "-IS", "-c", "import time; held = b'x' * (150 << 20); time.sleep(600)"]


async def test_three_processes_of_150_mb_stop_their_child_and_no_other(world):
    """One is the agent's own, one is bridged, and one has left its session and its parent."""
    world.configure({"limits": {"max_memory_mb": 300}})
    world.sandbox("auto")
    gate, popen = world.child.folder / "go", f"import subprocess; subprocess.Popen({HOG!r})"
    orphan = f"import subprocess; subprocess.run(['sh', '-c', {shlex.join(HOG) + ' &'!r}], start_new_session=True)"
    async with world.pool() as pool:
        modest = await pool.spawn(steps({"python": popen}, {"until": str(gate)}, {"say": "well"}))
        task = steps({"python": popen}, {"python": orphan}, start(*HOG), {"hang": True})
        greedy = await pool.delegate(task, policy="full")
        gate.touch()

        assert (greedy.status, greedy.error_class) == ("error", "limit") and "max_memory_mb (300)" in greedy.error
        assert (await pool.wait(modest)).answer == "well"


async def test_a_check_counts_and_all_of_a_child_runs_at_a_lower_priority(world):
    world.configure({"limits": {"max_processes": 12}})
    niceness = shell(shlex.join([sys.executable, "-ISc", "import os; print(os.nice(0))"]), ": > begun")
    outcome, _ = await world.run(
        niceness, policy="full", check="test -e begun || exit; " + "sleep 600 & " * 20 + "wait"
    )

    assert (outcome.error_class, outcome.answer) == ("limit", str(min(os.nice(0) + NICENESS, 19)))
    assert "max_processes (12)" in outcome.error
