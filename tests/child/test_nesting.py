"""What a child's own children mean for it."""

from pathlib import Path

from tests.support.world import steps


async def test_a_parents_clock_stands_still_while_its_child_asks_the_user(world, turn_time):
    world.configure({"children": {"max_depth": 2}})

    async def on_ask(ask):
        await turn_time.pass_by(1000)
        return True

    inner = {"mcp": "delegate", "args": {"task": steps({"call": {"kind": "execute"}})}}
    async with world.pool(on_ask=on_ask) as pool:
        outcome = await pool.delegate(steps(inner), timeout_s=100)

    assert (turn_time.now, outcome.status) == (1000, "completed")


async def test_the_set_up_command_never_runs_on_what_a_parent_child_may_have_written(world):
    world.make_repository()
    children = {"max_depth": 2, "allowed_policies": ["edit"], "worktree_setup": "touch set-up"}
    world.configure({"children": children})

    await world.run({"mcp": "delegate", "args": {"task": "Look.", "worktree": True}}, policy="edit")

    _, inner = (Path(each["cwd"]) for each in world.child.received("session/new"))
    assert (inner / "notes.txt").exists()
    assert not (inner / "set-up").exists()
