"""What a child's own children mean for it."""

from pathlib import Path

from tests.support.world import steps


async def test_a_parents_clock_stands_still_while_its_child_asks_the_user(world):
    world.configure({"children": {"max_depth": 2}})
    left = []

    def on_ask(ask):
        clock = pool._pool.roster.present["0.1"].agent.latest_turn.clock
        left.extend(clock.next_limit(busy=True) for _ in range(2))
        return True

    inner = {"mcp": "delegate", "args": {"task": steps({"call": {"kind": "execute"}})}}
    async with world.pool(on_ask=on_ask) as pool:
        await pool.delegate(steps(inner), timeout_s=100)

    assert left[0][1] == "timeout"
    assert left[0] == left[1]


async def test_the_set_up_command_never_runs_on_what_a_parent_child_may_have_written(world):
    world.make_repository()
    children = {"max_depth": 2, "allowed_policies": ["edit"], "worktree_setup": "touch set-up"}
    world.configure({"children": children})

    await world.run({"mcp": "delegate", "args": {"task": "Look.", "worktree": True}}, policy="edit")

    _, inner = (Path(each["cwd"]) for each in world.child.received("session/new"))
    assert (inner / "notes.txt").exists()
    assert not (inner / "set-up").exists()
