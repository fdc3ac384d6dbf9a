import pytest

from sidecar.base.errors import AcpUnavailable
from sidecar.child.failover import Breakers
from sidecar.child.grant import FollowUp
from sidecar.cli.flags import configured
from sidecar.pool.admission.engines import chosen_engine
from tests.pool.helpers import QUOTA, answer, leading, says, tool, writes
from tests.support.editor import ErrorReply, eventually


def test_a_breaker_opens_at_one_quota_error_or_three_of_a_class_and_closes_again():
    now = [0.0]
    breakers = Breakers(lambda: now[0])
    for error_class in ("crash", "crash", "provider", "crash", "crash", None, "crash", "timeout", "crash"):
        breakers.note("flaky", error_class)
        assert not breakers.is_open("flaky")
    breakers.note("flaky", "crash")
    breakers.note("spent", "quota")
    assert breakers.is_open("flaky") and breakers.is_open("spent")
    now[0] = 3600
    assert not (breakers.is_open("flaky") or breakers.is_open("spent"))


def test_auto_prefers_another_vendor_and_skips_an_open_breaker(world):
    config, breakers = configured(None), Breakers()
    assert chosen_engine(config, "auto", breakers, "lead") == "child"
    breakers.note("child", "quota")
    assert chosen_engine(config, "auto", breakers, "lead") == "lead"
    breakers.note("lead", "login")
    with pytest.raises(AcpUnavailable, match="just failed"):
        chosen_engine(config, "auto", breakers)


async def test_a_fallback_carries_on_with_the_history_and_the_worktree(world):
    world.make_repository()
    found = {"call": {"kind": "read"}, "output": "THE-CLUE"}
    first = world.mock("child", {"fallback": ["spare"]}, always=[found, writes("half.txt", "a"), QUOTA])
    spare, events = world.mock("spare", always=[writes("rest.txt", "b"), {"say": "done"}]), []
    async with world.pool(on_event=events.append) as pool:
        outcome = await pool.delegate("Mend it", worktree=True)
        assert await pool.apply("0.1") == ["half.txt", "rest.txt"]
        later = await pool.delegate("Another")

    assert (outcome.status, outcome.engine, outcome.fallback_from) == ("completed", "spare", ["child"])
    assert "Carried on from child" in outcome.notes[0] and "quota" in outcome.notes[0]
    assert "THE-CLUE" in spare.prompts()[0] and spare.prompts()[0].endswith("Mend it")
    assert [each.kind for each in events if hasattr(each, "outcome")] == ["child_completed"] * 2
    assert (later.engine, len(first.logs())) == ("spare", 1), "an open breaker is not tried again"


async def test_work_moves_only_where_the_user_listed_and_three_failures_halt_it(world):
    for name, follower in ("ab", "bc", "cd"):
        world.mock(name, {"fallback": [follower]}, always=[QUOTA])
    last = world.mock("d", always=[QUOTA])
    async with world.pool() as pool:
        halted = await pool.delegate("Hello", engine="a")
        assert last.logs() == []
        alone = await pool.delegate("Hello", engine="d")

    assert (halted.status, halted.error_class, halted.fallback_from) == ("error", "quota", ["a", "b"])
    assert (alone.error_class, alone.fallback_from) == ("quota", [])


async def test_a_message_reaches_the_engine_that_takes_over(world):
    gate = world.root / "go"
    world.mock("child", {"fallback": ["spare"]}, always=[QUOTA])
    spare = world.mock("spare", on={"session/new": [{"until": str(gate)}]})
    async with leading(world) as lead:
        await lead.delegate(task="Mend it", background=True)
        await eventually(lambda: spare.received("session/new"))
        await lead.pool.send("0", "0.1", FollowUp(says("heard")))
        gate.touch()
        [outcome] = (await lead.wait())["finished"]

    assert (answer(outcome), outcome["fallbackFrom"]) == ("ok\n\nheard", ["child"])


async def test_a_cancel_holds_failover_back_until_the_user_speaks(world):
    gate = world.root / "go"
    world.mock("child", {"fallback": ["spare"]}, always=[{"until": str(gate)}, QUOTA])
    spare = world.mock("spare")
    async with leading(world) as lead:
        await lead.delegate(task="Mend it", background=True)
        lead.pool.cancel()
        gate.touch()
        await eventually(lambda: lead.pool.breakers.is_open("child"))
        assert ((await lead.wait(timeout_s=0.2))["running"], spare.logs()) == (["0.1"], [])
        lead.pool.new_epoch()
        assert (await lead.wait())["finished"][0]["engine"] == "spare"


async def test_the_leads_fallback_gets_the_history_the_message_and_the_results(world):
    world.mock(
        "lead", {"fallback": ["spare"]}, rounds=[[{"say": "FIRST-ANSWER"}], [tool("delegate", task="Hi"), QUOTA]]
    )
    spare = world.mock("spare")
    async with world.editor() as editor:
        await editor.prompt("First question")
        assert await editor.prompt("Second question") == {"stopReason": "end_turn"}

    [prompt] = spare.prompts()
    assert "FIRST-ANSWER" in prompt and prompt.endswith("Second question")
    assert 'child_id="0.1" status="completed" redelivered="true"' in prompt
    assert "spare carries on" in editor.text()


async def test_a_lead_with_no_fallback_offers_a_handover_that_takes_up_the_message(world):
    world.mock("lead", always=[QUOTA])
    async with world.editor() as editor:
        with pytest.raises(ErrorReply, match="quota"):
            await editor.prompt("My question")
        assert "/lead ENGINE" in editor.text()
        await editor.prompt("/lead child")

    assert world.child.prompts()[0].endswith("My question")


async def test_a_follow_up_to_a_child_that_failed_at_once_brings_its_task_and_diff_again(world):
    world.make_repository()
    (world.project / "notes.txt").write_text("beta\n")
    child = world.mock("child", always=[{"error": {"code": -32603, "message": "Overloaded"}}])
    async with world.pool() as pool:
        await pool.delegate("Review it", diff="HEAD")
        await pool.send("0.1", "Try again")
        assert (await pool.send("0.1", says("done"))).answer == "done"

    first, *_ = prompts = sorted(child.prompts(), key=len)
    assert "+beta" in first and prompts[1:] == [f"{first}\nTry again", f"{first}\nTry again\n{says('done')}"]
