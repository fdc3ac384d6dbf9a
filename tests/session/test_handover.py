"""History that moves to another engine: a new lead, and a forked child."""

import re

from sidecar.history.ledger import open_ledger
from tests.editor.leads import CANCELLED, ENDED, MODES, current, read, refusal, select, set_option
from tests.support.editor import eventually

QUOTA = {"error": {"code": -32603, "message": "You have exceeded your quota"}}


async def test_the_lead_option_moves_the_conversation_for_good(world):
    commands = {"sessionUpdate": "available_commands_update", "availableCommands": [{"name": "old", "description": ""}]}
    world.mock("lead", session={"modes": MODES}, rounds=[[read("THE-FINDING"), {"update": commands}]])
    other = world.mock("other", reloads=True, session={"configOptions": [select("model", "small")]})
    async with world.editor() as first:
        await set_option(first, "mode", "plan")
        await first.prompt("Look.")
        options = await set_option(first, "lead", "other")
        await first.prompt("Go on.")
    async with world.editor(session=False) as editor:
        await editor.open("session/load", sessionId=first.session)
        await editor.prompt("And on.")
    async with open_ledger(world.state) as ledger:
        old, new = await ledger.read(lambda store: store.records(first.session))

    seeded, plain = other.prompts()
    assert current(options) == current(editor.opened) == {"model": "small", "lead": "other", "child_policy": "review"}
    assert "[user]\nLook." in seeded and "THE-FINDING" in seeded and seeded.endswith("\nGo on.") and plain == "And on."
    assert "'old'" not in str(first.updates("available_commands_update")[-1])
    assert [each["content"]["text"] for each in editor.updates("user_message_chunk")] == ["Look.", "Go on."]
    assert other.received("session/set_mode") == [] and len(world.lead.received("session/close")) == 1
    assert (new.source["recordId"], new.model) == (old.id, "small")


async def test_the_new_leads_own_command_goes_alone_and_the_background_waits_even_over_a_restart(world):
    other = world.mock("other", reloads=True)
    async with world.editor() as first:
        await first.prompt("THE-START")
        await first.prompt("/lead other")
        await first.prompt("/status")
    async with world.editor(session=False) as editor:
        await editor.open("session/resume", sessionId=first.session)
        await editor.prompt("/status now")
        await editor.prompt("/usr/bin/cc fails.")
        await editor.prompt("And on.")

    one, two, seeded, plain = other.prompts()
    assert (one, two, plain) == ("/status", "/status now", "And on.") and "THE-START" in seeded


async def test_after_a_quota_error_the_new_lead_gets_the_earlier_turns_and_the_unanswered_message(world):
    world.mock("lead", rounds=[[{"say": "ONE"}], [{"say": "TWO"}], [QUOTA]])
    async with world.editor() as editor:
        await editor.prompt("First.")
        await editor.prompt("Second.")
        await refusal(editor.prompt("Third."))
        assert "/lead ENGINE" in editor.text()
        assert await editor.prompt("/lead child") == ENDED

    [prompt] = world.child.prompts()
    assert "First.\n\n[assistant]\nONE\n\n[user]\nSecond.\n\n[assistant]\nTWO" in prompt
    assert prompt.endswith("</conversation-history>\nThird.") and prompt.count("Third.") == 1
    assert editor.text().endswith("ok")


async def test_a_handover_that_fails_or_is_cancelled_changes_nothing(world):
    world.mock("broken", on={"session/new": [QUOTA]})
    slow = world.mock("slow", on={"session/new": [{"hang": True}]})
    async with world.editor() as editor:
        await editor.prompt("Hello.")
        running = len(world.leftovers())
        await refusal(set_option(editor, "lead", "broken"))
        turn = editor.prompt("/lead slow")
        await eventually(lambda: slow.received("session/new"))
        editor.cancel()
        assert await turn == CANCELLED
        await editor.prompt("Still you?")
        await eventually(lambda: len(world.leftovers()) == running)
        await editor.request("session/close", sessionId=editor.session)
        await editor.open("session/resume", sessionId=editor.session)

    assert world.lead.prompts() == ["Hello.", "Still you?"] and current(editor.opened)["lead"] == "lead"


async def test_a_new_lead_that_takes_no_images_is_told_of_them(world):
    world.mock("lead", greeting={"agentCapabilities": {"promptCapabilities": {"image": True}}})
    async with world.editor() as editor:
        await editor.prompt("/lead child")
        image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
        await editor.request("session/prompt", sessionId=editor.session, prompt=[image])

    assert world.child.received("session/prompt")[0]["prompt"] == [{"type": "text", "text": "[image]"}]


async def test_a_forked_child_sees_the_results_so_far_and_not_the_round_in_flight(world):
    def delegating(**args):
        return [{"say": "IN-FLIGHT"}, {"mcp": "delegate", "args": {"task": "Verify it.", **args}}]

    rounds = [[read("OLD")], [read("NEW"), *delegating(context="fork")], [read("LAST"), *delegating(fork_turns=1)]]
    world.mock("lead", rounds=[*rounds, delegating()])
    async with world.editor() as editor:
        for text in ("First.", "Second.", "Third.", "Fourth."):
            await editor.prompt(text)

    whole, last_turn, fresh = (
        re.sub(r"(?s)<sidecar-note>.*?</sidecar-note>\n", "", each) for each in world.child.prompts()
    )
    assert all(text in whole for text in ("First.", "OLD", "Second.", "NEW")) and "IN-FLIGHT" not in whole
    assert whole.endswith("</conversation-history>\nVerify it.")
    assert "LAST" in last_turn and "NEW" not in last_turn and "IN-FLIGHT" not in last_turn
    assert fresh == "Verify it."


async def test_run_forks_from_a_session_that_is_still_open(world):
    world.mock("lead", rounds=[[read("THE-FINDING"), {"say": "IN-FLIGHT"}, {"hang": True}]])
    async with world.editor() as editor:
        turn = editor.prompt("Look.")
        await eventually(editor.text)
        await editor.request("session/list")  # which has the ledger written
        done = world.cli("run", "--fork", editor.session[:6], "--format", "quiet", "Verify it.")
        editor.cancel()
        await turn

    [prompt] = world.child.prompts()
    assert done.returncode == 0, done.stderr
    assert "THE-FINDING" in prompt and "IN-FLIGHT" not in prompt and prompt.endswith("\nVerify it.")


async def test_a_request_is_not_lost_behind_the_users_retry(world):
    world.mock("lead", always=[QUOTA])
    async with world.editor() as editor:
        for text in ("THE-REQUEST", "Try again.", "Try again."):
            await refusal(editor.prompt(text))
        await editor.prompt("/lead child")

    [prompt] = world.child.prompts()
    assert "THE-REQUEST" in prompt and prompt.endswith("\nTry again.") and prompt.count("Try again.") == 1
