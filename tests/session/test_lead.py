"""A lead that cannot start, crashes, ignores a cancel, or runs under a policy."""

from tests.editor.leads import CANCELLED, ENDED, MODES, read, refusal, set_option
from tests.support.editor import choosing, eventually

STRICT = {"strict": {"mode": "plan"}}


async def test_a_lead_that_cannot_start_is_explained_when_a_session_opens(world):
    world.mock("lead", on={"initialize": [{"stderr": "NO-LICENCE"}, {"exit": 7}]})
    async with world.editor(session=False) as editor:
        error = str(await refusal(editor.open()))
        assert await editor.request("session/list") == {"sessions": []}

    assert "exited with code 7" in error and "NO-LICENCE" in error


async def test_a_crash_fails_the_turn_and_the_next_prompt_reloads_the_lead_in_its_mode(world):
    lead = world.mock("lead", reloads=True, session={"modes": MODES})
    async with world.editor() as editor:
        await set_option(editor, "mode", "plan")
        await editor.prompt("Hello.")
        error = str(await refusal(editor.prompt({"stderr": "OUT-OF-MEMORY"}, {"exit": 9})))
        assert await editor.prompt("Again.") == ENDED

    methods = [frame["method"] for sender, frame in lead.logs()[1] if sender == "client"]
    assert "OUT-OF-MEMORY" in error
    assert methods[:4] == ["initialize", "session/resume", "session/set_mode", "session/prompt"]
    assert lead.prompts()[-1] == "Again."


async def test_the_user_is_told_each_time_that_a_lead_starts_from_our_record(world):
    async with world.editor() as editor:
        for _ in range(2):
            await refusal(editor.prompt(read("THE-FINDING"), {"exit": 1}))
            await editor.prompt("Again.")

    assert editor.text().count("could not reload") == 2
    assert "\nTHE-FINDING" in world.lead.prompts()[-1] and "was not answered" in world.lead.prompts()[-1]


async def test_a_cancel_during_the_revival_loses_neither_history_nor_mode(world):
    gate = world.root / "go"
    wait = f"import time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)"
    lead = world.mock("lead", session={"modes": MODES}, on={"session/set_mode": [{"python": wait}]})
    async with world.editor() as editor:
        gate.touch()
        await set_option(editor, "mode", "plan")
        await refusal(editor.prompt(read("THE-FINDING"), {"exit": 1}))
        gate.unlink()
        turn = editor.prompt("Again.")
        await eventually(lambda: len(lead.received("session/set_mode")) == 2)
        editor.cancel()
        assert await turn == CANCELLED
        gate.touch()
        await editor.prompt("Once more.")

    assert "\nTHE-FINDING" in lead.prompts()[-1]
    assert lead.received("session/set_mode")[-1]["sessionId"] == lead.received("session/prompt")[-1]["sessionId"]


async def test_the_user_is_told_of_a_mode_that_could_not_be_restored(world):
    world.mock("lead", session={"modes": MODES})
    async with world.editor() as first:
        await set_option(first, "mode", "plan")
    world.mock("lead", session={"modes": MODES}, on={"session/set_mode": [{"error": {"code": 1, "message": "No"}}]})
    async with world.editor(session=False) as editor:
        await editor.open("session/resume", sessionId=first.session)

    assert "did not take your earlier mode (plan)" in editor.text()


async def test_a_lead_that_ignores_cancel_is_replaced_and_other_sessions_keep_theirs(world):
    world.configure({"limits": {"cancel_grace_s": 0.1}})
    lead = world.mock("lead", ignore_cancel=True)
    async with world.editor() as editor:
        other = editor.session
        await editor.open()
        turn = editor.prompt({"say": "on"}, {"hang": True})
        await eventually(editor.text)
        editor.cancel()
        assert await turn == CANCELLED
        assert (await editor.prompt("Again."), await editor.prompt("Hello.", session=other)) == (ENDED, ENDED)

    old, new = map(str, lead.logs())
    assert "Hello." in old and "Again." in new


async def test_a_lead_under_a_policy_is_decided_by_the_sidecar_and_keeps_its_strict_mode(world):
    world.configure({"lead": {"policy": "review"}})
    lead = world.mock("lead", STRICT, reloads=True, session={"modes": MODES})
    async with world.editor({"subagents": {}}) as first:
        first.handlers["session/request_permission"] = choosing("allow_once")
        await first.prompt(*({"call": {"kind": kind}} for kind in ("read", "edit", "fetch")))
        assert (await refusal(set_option(first, "mode", "bypass"))).code == -32602
    world.configure({"lead": {"policy": "passthrough"}})
    async with world.editor(session=False) as editor:
        await editor.open("session/resume", sessionId=first.session)
        await refusal(editor.request("session/set_mode", sessionId=editor.session, modeId="bypass"))
        await editor.prompt({"call": {"kind": "edit"}})

    assert [reply["result"]["outcome"]["optionId"] for reply in lead.replies()] == ["yes", "no", "yes", "no"]
    assert len(first.received("session/request_permission")) == 1
    assert [each["modeId"] for each in lead.received("session/set_mode")] == ["plan", "plan"]


async def test_the_mode_is_fixed_even_when_setting_it_is_what_starts_the_lead(world):
    world.configure({"lead": {"policy": "review"}})
    broken = world.root / "broken"
    fail = {"python": f"os.path.exists({str(broken)!r}) and os._exit(1)"}
    lead = world.mock("lead", STRICT, session={"modes": MODES}, on={"session/new": [fail]})
    async with world.editor() as editor:
        await editor.request("session/close", sessionId=editor.session)
        broken.touch()
        await editor.open("session/resume", sessionId=editor.session)
        broken.unlink()
        error = await refusal(editor.request("session/set_mode", sessionId=editor.session, modeId="bypass"))

    assert "fixes its mode" in str(error) and "bypass" not in str(lead.received("session/set_mode"))
