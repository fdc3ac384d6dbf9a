"""Sessions from the ledger: load, resume, fork, list, close and delete."""

import asyncio

from sidecar.history.ledger import open_ledger
from sidecar.history.rows import RecordRow, SessionRow
from tests.editor.leads import ENDED, MODES, current, read, refusal, select, sent, set_option
from tests.support.editor import choosing, eventually
from tests.support.world import steps

SEEDED = "could not reload this conversation"
FINDING = [{"think": "Hmm."}, read("THE-FINDING"), {"say": "Found "}, {"say": "it."}]


def story(editor):
    """The conversation as the editor was told it."""
    return [
        (update["sessionUpdate"].removesuffix("_chunk"), update.get("status") or update["content"]["text"])
        for update in editor.updates()
        if update["sessionUpdate"].endswith(("_chunk", "tool_call"))
    ]


async def listed(editor, **params):
    return [each["sessionId"] for each in (await editor.request("session/list", **params))["sessions"]]


async def test_load_replays_the_conversation_before_it_answers_and_resume_replays_nothing(world):
    lead = world.mock("lead", reloads=True, rounds=[[*FINDING, {"call": {"kind": "edit"}}]])
    async with world.editor() as first:
        await first.prompt("Look.")
    async with world.editor(session=False) as editor:
        await editor.open("session/load", sessionId=first.session)
        replay = story(editor)
        await editor.request("session/close", sessionId=editor.session)
        await editor.open("session/resume", sessionId=first.session)
        assert story(editor) == replay
        assert await editor.prompt({"say": "More."}) == ENDED

    assert replay == [
        ("user_message", "Look."),
        ("agent_thought", "Hmm."),
        ("tool_call", "completed"),
        ("agent_message", "Found it."),
        ("tool_call", "failed"),
    ]
    assert "result" in sent(editor)[len(replay) + 1]
    assert "THE-FINDING" in str(editor.updates("tool_call"))
    assert editor.received("session/request_permission") == []
    assert len({each["sessionId"] for each in lead.received("session/prompt")}) == 1
    assert lead.prompts()[-1] == steps({"say": "More."})


async def test_a_replay_shows_children_and_commands_but_only_what_this_editor_can_take(world):
    world.check_frames = False
    compaction = {"sessionUpdate": "compaction_update", "compactionId": "c", "status": "completed"}
    plan = {"sessionUpdate": "plan", "entries": []}
    same_id = {"call": {"toolCallId": "1", "kind": "read"}, "ask": False}
    async with world.editor({"session": {"compaction": {}}}) as first:
        await first.prompt({"update": compaction}, {"update": plan}, same_id)
        await first.prompt(same_id)
        await first.prompt(f"/delegate {steps({'say': 'THE-ANSWER'})}")
    async with world.editor(session=False) as editor:
        await editor.open("session/load", sessionId=first.session)

    calls = editor.updates("tool_call")
    assert plan in editor.updates() and compaction not in editor.updates()
    assert len({call["toolCallId"] for call in calls}) == 3
    assert "THE-ANSWER" in str(calls[-1]) and "THE-ANSWER" in editor.text()
    assert editor.updates("user_message_chunk")[-1]["content"]["text"].startswith("/delegate")


async def test_an_engines_own_replay_is_not_shown_again(world):
    greeting = {"agentCapabilities": {"loadSession": True}}
    replay = "agent.do_say(type(session)(session.params['sessionId'], {}), {'say': 'REPLAYED'})"
    lead = world.mock("lead", greeting=greeting, on={"session/load": [{"python": replay}]})
    async with world.editor() as first:
        await first.prompt("Hello.")
    async with world.editor(session=False) as editor:
        await editor.open("session/load", sessionId=first.session)
        await editor.prompt("Again.")

    assert editor.text() == "okok" and len(lead.received("session/load")) == 1


async def test_the_users_choices_come_back_with_the_session(world):
    default = {"sessionUpdate": "current_mode_update", "currentModeId": "default"}
    announce = f"agent.update(type(session)(session.params['sessionId'], {{}}), **{default})"
    state = {"modes": MODES, "configOptions": [select("effort", "low", "high")]}
    on = {"session/resume": [{"python": announce}], "session/set_mode": [{"say": "[MODE_UPDATE]"}]}
    lead = world.mock("lead", reloads=True, session=state, on=on)
    async with world.editor() as first:
        await first.prompt("Hello.")
        for option, value in {"mode": "plan", "effort": "high", "child_policy": "edit"}.items():
            await set_option(first, option, value)
    async with world.editor(session=False) as editor:
        await editor.open("session/resume", sessionId=first.session)

    assert current(editor.opened) == {"mode": "plan", "effort": "high", "child_policy": "edit", "lead": "lead"}
    assert editor.opened["modes"]["currentModeId"] == "plan" and default not in editor.updates()
    assert editor.text() == ""
    assert [each["modeId"] for each in lead.received("session/set_mode")] == ["plan", "plan"]


async def test_a_choice_that_the_lead_has_changed_since_does_not_come_back(world):
    lead = world.mock("lead", reloads=True, session={"configOptions": [select("mode", "default", "bypass")]})
    changed = {"sessionUpdate": "config_option_update", "configOptions": [select("mode", "default", "bypass")]}
    async with world.editor() as first:
        await set_option(first, "mode", "bypass")
        await first.prompt({"update": changed})
    async with world.editor(session=False) as editor:
        await editor.open("session/resume", sessionId=first.session)

    assert current(editor.opened)["mode"] == "default" and len(lead.received("session/set_config_option")) == 1


async def test_an_engine_that_cannot_reload_gets_our_record_once_and_the_user_is_told(world):
    lost = [{"error": {"code": -32002, "message": "No such session"}}]
    lead = world.mock("lead", reloads=True, on={"session/resume": lost})
    async with world.editor() as first:
        await first.prompt(*FINDING)
    async with world.editor({"session": {"notices": {}}}, session=False) as editor:
        await editor.open("session/resume", sessionId=first.session)
        await editor.prompt("Go on.")
        await editor.prompt("And on.")

    _, seeded, plain = lead.prompts()
    assert seeded.startswith("<conversation-history") and seeded.endswith("</conversation-history>\nGo on.")
    assert "\nTHE-FINDING" in seeded and plain == "And on."
    assert SEEDED in editor.updates("notice")[0]["title"]


async def test_a_session_whose_engine_fails_can_still_be_read_and_handed_over(world):
    async with world.editor() as first:
        await first.prompt(*FINDING)
    world.mock("lead", on={"session/new": [{"error": {"code": -32603, "message": "Quota exceeded"}}]})
    async with world.editor(session=False) as editor:
        await editor.open("session/load", sessionId=first.session)
        await editor.prompt("/lead child")
        await editor.prompt("Go on.")

    assert "Found it." in editor.text() and "Quota exceeded" in editor.text()
    assert "\nTHE-FINDING" in world.child.prompts()[0]


async def test_loading_an_open_session_replays_it_with_its_commands(world):
    async with world.editor() as editor:
        await editor.prompt("Hello.")
        await editor.open("session/load", sessionId=editor.session)
        await editor.prompt("Again.")

    assert editor.text() == "okokok" and len(editor.updates("available_commands_update")) == 2
    assert len(world.lead.received("session/new")) == 1


async def test_a_session_has_one_owner(world):
    async with world.editor() as first, world.editor(session=False) as editor:
        for method in ("session/load", "session/delete"):
            assert "another acp-sidecar" in str(await refusal(editor.open(method, sessionId=first.session)))
        assert await first.prompt("Hello.") == ENDED
        await first.request("session/close", sessionId=first.session)
        await editor.open("session/load", sessionId=first.session)

    assert editor.text().startswith("ok")


async def test_a_fork_is_native_where_it_can_be_and_goes_its_own_way(world):
    lead = world.mock("lead", reloads=True)
    async with world.editor() as editor:
        source = editor.session
        await editor.prompt(f"/delegate {steps({'say': 'one'})}")
        await editor.prompt({"say": "SHARED"})
        fork = await editor.open("session/fork", sessionId=source)
        await editor.prompt({"say": "ONLY-FORK"})
        await editor.prompt(f"/delegate {steps({'say': 'two'})}")
        await editor.request("session/delete", sessionId=source)
    async with world.editor(session=False) as later:
        await later.open("session/load", sessionId=fork)

    assert len(lead.received("session/fork")) == 1 and "conversation-history" not in str(lead.prompts())
    assert "ONLY-FORK" not in editor.text(source)
    assert all(text in later.text() for text in ("SHARED", "ONLY-FORK", "Child 0.1", "Child 0.2"))


async def test_a_fork_in_mid_turn_is_seeded_and_leaves_the_turn_alone(world):
    lead = world.mock("lead", reloads=True)
    async with world.editor() as editor:
        source = editor.session
        turn = editor.prompt(read("THE-FINDING"), {"say": "Well"}, {"until": str(world.root / "go")})
        await eventually(editor.text)
        await editor.open("session/fork", sessionId=source)
        await editor.prompt("Go on.")
        (world.root / "go").touch()
        assert await turn == ENDED

    assert lead.received("session/fork") == [] and "\nTHE-FINDING" in lead.prompts()[-1]


async def test_the_list_is_paged_newest_first_and_by_folder(world):
    rows = [
        SessionRow("editor", str(world.project if n % 2 else world.home), title="A", updated=n // 7) for n in range(120)
    ]
    async with open_ledger(world.state) as ledger:
        for row in [*rows, SessionRow("run", str(world.project))]:
            ledger.save(row)
    async with world.editor(session=False) as editor:
        pages = [await editor.request("session/list")]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(await editor.request("session/list", cursor=cursor))
        here = (await editor.request("session/list", cwd=f"{world.project}/"))["sessions"]
        await editor.open()
        await editor.prompt("Name   this\nsession")
        newest = (await editor.request("session/list"))["sessions"][0]

    expected = [row.id for row in sorted(rows, key=lambda row: (row.updated, row.id), reverse=True)]
    assert [each["sessionId"] for page in pages for each in page["sessions"]] == expected
    assert (len(pages), len(here), {each["cwd"] for each in here}) == (3, 50, {str(world.project)})
    assert (newest["sessionId"], newest["title"]) == (editor.session, "Name this session")


async def test_delete_ends_a_session_and_removes_all_of_it(world):
    async with world.editor() as editor:
        await editor.prompt(f"/delegate --background {steps({'hang': True})}")
        deleting = editor.request("session/delete", sessionId=editor.session)
        assert await asyncio.gather(deleting, editor.request("session/close", sessionId=editor.session)) == [{}, {}]
        assert await listed(editor) == []
        assert (await refusal(editor.open("session/load", sessionId=editor.session))).code == -32002
    async with open_ledger(world.state) as ledger:
        counts = "SELECT (SELECT count(*) FROM entries) + (SELECT count(*) FROM records)"
        assert await ledger.read(lambda store: store._rows(counts)[0][0]) == 0


async def test_delete_keeps_a_session_with_unapplied_work(world):
    session = SessionRow("editor", str(world.project))
    folder = world.state / "worktrees" / "0123456789abcdef"
    folder.mkdir(parents=True)
    worktree = dict.fromkeys(["project", "prefix", "repository", "git_dir", "base"], "") | {"path": str(folder)}
    record = RecordRow(session.id, "0.1", "child", "edit", worktree=worktree)
    async with open_ledger(world.state) as ledger:
        ledger.save(session)
        ledger.save(record)
    async with world.editor(session=False) as editor:
        assert record.id in str(await refusal(editor.request("session/delete", sessionId=session.id)))
        assert await listed(editor) == [session.id]


async def test_child_policy_governs_the_next_child(world):
    task = f"/delegate {steps({'call': {'kind': 'edit'}})}"
    async with world.editor() as editor:
        editor.handlers["session/request_permission"] = choosing("allow_once")
        await editor.prompt(task)
        await set_option(editor, "child_policy", "edit")
        await editor.prompt(task)

    assert [reply["result"]["outcome"]["optionId"] for reply in world.child.replies()] == ["no", "yes"]
