import pytest

from sidecar.base.errors import ConfigError
from sidecar.session.parsing import parse_delegate
from tests.pool.helpers import HANG, delivered, says, writes
from tests.support.editor import eventually
from tests.support.world import steps

ENGINES = ["claude", "codex"]


@pytest.mark.parametrize(
    ("text", "engines", "fields"),
    [
        ("Fix it\n  now --fork", [None], {"task": "Fix it\n  now --fork", "context": "fresh"}),
        ("codex claude is wrong", ["codex"], {"task": "claude is wrong"}),
        ("Claude, codex Fix it", ["claude", "codex"], {"task": "Fix it"}),
        (
            "—worktree --timeout 5 codex --policy=edit Go",
            ["codex"],
            {"worktree": True, "timeout_s": 5, "policy": "edit"},
        ),
        ("--fork --background --diff main -- codex is it", [None], {"task": "codex is it", "diff": ("main",)}),
    ],
)
def test_engines_and_flags_come_first_and_the_task_is_as_typed(text, engines, fields):
    orders = parse_delegate(text, ENGINES).attempts(ENGINES)
    assert [order.engine for order in orders] == engines
    assert {name: getattr(orders[0], name) for name in fields} == fields


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("codex", "empty"),
        ("--wroktree Go", "--worktree"),
        ("--timeout soon Go", "timeout"),
        ("--worktree=false Go", "takes no value"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(ConfigError, match=words):
        parse_delegate(text, ENGINES)


async def test_a_mistake_is_answered_in_the_conversation(world):
    async with world.editor() as editor:
        for line in (
            "/delegate",
            "/delegate child,nobody Go",
            "/send 0.1",
            "/stop 0.4",
            "/diff",
            "/apply 7",
            "/lead x",
        ):
            before = editor.text()
            assert await editor.prompt(line) == {"stopReason": "end_turn"}
            assert f"{line.split()[0]} failed" in editor.text().removeprefix(before)
    assert world.lead.prompts() == world.child.prompts() == []


async def test_the_user_sees_results_at_once_and_the_lead_with_its_next_prompt(world):
    world.mock("other", always=[{"say": "SECOND-VIEW"}])
    world.mock("child", always=[{"say": "FIRST-VIEW"}])
    async with world.editor() as editor:
        await editor.prompt({"say": "EARLIER"})
        await editor.prompt("/delegate child,other --fork What do you think?")
        assert "FIRST-VIEW" in editor.text() and "SECOND-VIEW" in editor.text()
        await editor.prompt("/children")
        assert "| 0.2 | other | completed" in editor.text() and len(world.lead.prompts()) == 1
        await editor.prompt("Compare them")

    assert sorted(each[3] for each in delivered(world.lead)) == ["FIRST-VIEW", "SECOND-VIEW"]
    assert "EARLIER" in world.child.prompts()[0]


@pytest.mark.slow
async def test_stop_ends_a_background_child_that_ignores_everything(world):
    world.configure({"limits": {"cancel_grace_s": 0.1}})
    child = world.mock("child", ignore_cancel=True, ignore_sigterm=True, ignore_eof=True)
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --background {HANG}")
        await eventually(child.prompts)
        await editor.prompt(f"/send 0.1 {says('unread')}")
        await editor.prompt("/stop")
        assert "Sent to child 0.1" in editor.text() and "Stopped 0.1" in editor.text()
        assert "before it had read 1 message" in str(editor.updates())
        assert not any("child.log" in " ".join(each.cmdline()) for each in world.leftovers())


async def test_a_worktree_is_reviewed_after_a_restart_and_the_lead_is_told(world):
    world.make_repository()
    async with world.editor() as editor:
        await editor.prompt(f"/delegate child,child --worktree {steps(writes('notes.txt', 'beta'))}")
    async with world.editor(session=False) as again:
        await again.open("session/resume", sessionId=editor.session)
        for line in ("/diff 0.1 --patch", "/apply 0.1", "/discard 0.2"):
            await again.prompt(line)
        again.prompt({"hang": True})
        await eventually(world.lead.prompts)
        again.cancel()
        await again.prompt("Again")
        await again.prompt("Next")

    assert "+beta" in again.text() and again.received("session/request_permission") == []
    assert (world.project / "notes.txt").read_text() == "beta"
    assert ["applied the changes of child 0.1" in each for each in world.lead.prompts()] == [True, True, False]
