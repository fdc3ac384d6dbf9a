"""Permission requests, and calls that ran without one."""

import asyncio

import pytest

from tests.support.scripts import User, amend, call, choices, decisions
from tests.support.world import steps

GIVE_UP = [{"end": {"stopReason": "cancelled"}}]


def options(**kinds):
    return [{"optionId": name, "name": "Allow", "kind": kind} for name, kind in kinds.items()]


async def test_the_kind_decides_and_a_denial_is_never_silent(world):
    outcome, events = await world.run(
        call("read", fields={"title": "TITLE rm -rf"}),
        call("edit", fields={"title": "TITLE Read a file"}),
        call(None),
        call("teleport"),
        {"say": "done"},
    )

    assert choices(world.child) == ["yes", "no", "no", "no"]
    assert decisions(events) == [("read", "allow", "kind"), ("edit", "reject", "default")] + 2 * [
        ("other", "reject", "default")
    ]
    assert (outcome.status, outcome.denied) == ("completed", {"edit": 1, "other": 2})
    assert "TITLE" not in str(events[1:])
    assert [event.seq for event in events] == sorted({event.seq for event in events})


async def test_options_are_picked_by_kind_and_the_refusal_that_continues_comes_first(world):
    await world.run(
        call("read", options=options(a="allow_always", b="reject_once", c="allow_once")),
        call("edit", options=options(cancel="reject_once", never="reject_always", decline="reject_once")),
        call("edit", options=options(a="allow_once", never="reject_always")),
    )

    assert choices(world.child) == ["c", "decline", None]


async def test_a_call_that_can_only_be_allowed_for_good_is_refused_without_a_question(world):
    user = User(True)
    script = (call(kind, options=options(a="allow_always", b="reject_once")) for kind in ("read", "execute"))
    outcome, events = await world.run(*script, policy="review", on_ask=user)

    assert choices(world.child) == ["b", "b"]
    assert [decision for _, decision, _ in decisions(events)] == ["reject", "reject"]
    assert (outcome.denied, user.asked) == ({"read": 1, "execute": 1}, [])


async def test_a_request_is_merged_with_earlier_updates_and_the_stricter_kind_wins(world):
    _, events = await world.run(
        amend("1", kind="edit"),
        call("read", fields={"toolCallId": "1"}),
        amend("2", locations=[{"path": str(world.home / "secret")}]),
        call("read", world.project / "notes.txt", fields={"toolCallId": "2"}),
    )

    assert decisions(events) == [("edit", "reject", "default"), ("read", "reject", "fence")]


async def test_an_allowed_call_outside_the_fence_is_rejected(world):
    (world.project / "link").symlink_to(world.home)
    outside = (world.home / "a", "../home/a", world.project / "link/a", f"{world.project}-twin/a", ".git/config")
    _, events = await world.run(*(call("edit", path) for path in (*outside, "new/file")), policy="edit")

    assert decisions(events) == [("edit", "reject", "fence")] * 5 + [("edit", "allow", "kind")]


async def test_the_user_is_asked_in_the_sidecars_words(world):
    user = User(True, False)
    diff = {"type": "diff", "path": "notes.txt", "oldText": "alpha", "newText": "beta"}
    _, events = await world.run(
        call("execute", fields={"title": "TITLE", "rawInput": {"command": "make\x1b[2K"}}),
        call("edit", fields={"content": [diff]}),
        policy="ask",
        on_ask=user,
    )

    command, edit = user.asked
    assert (command.question, command.command) == ("Child 0.1 (child) wants to run a command (execute)", r"make\x1b[2K")
    assert edit.paths == ["notes.txt"] and "-alpha\n+beta" in edit.diff
    assert decisions(events) == [("execute", "allow", "user"), ("edit", "reject", "user")]


@pytest.mark.parametrize("on_ask", [None, lambda ask: 1 / 0, lambda ask: "no"], ids=["nobody", "fails", "truthy"])
async def test_only_a_plain_yes_approves(world, on_ask):
    outcome, _ = await world.run(call("edit"), policy="ask", on_ask=on_ask)

    assert (outcome.denied, choices(world.child)) == ({"edit": 1}, ["no"])


async def test_a_background_childs_unanswered_question_is_a_refusal(world):
    world.configure({"limits": {"ask_s": 0.05}})
    async with world.pool(on_ask=lambda ask: asyncio.Event().wait()) as pool:
        await pool.delegate(steps(call("execute")), policy="review", background=True)

    assert choices(world.child) == ["no"]


async def test_an_engine_that_gives_up_at_a_refusal_is_told_why_and_goes_on(world):
    child = world.mock("child", rounds=[[call("edit", on_reject=GIVE_UP)], [{"say": "Here is my answer."}]])
    outcome, events = await world.run("Fix it")

    assert (outcome.status, outcome.answer, outcome.denied) == ("completed", "Here is my answer.", {"edit": 1})
    assert "the policy does not allow edit calls" in child.prompts()[1]
    assert sum(hasattr(event, "outcome") for event in events) == 1


async def test_it_goes_on_also_when_a_parallel_call_was_allowed_after_the_refusal(world):
    world.mock("child", rounds=[[call("edit"), call("read", then=GIVE_UP)], [{"say": "Here is my answer."}]])
    outcome, _ = await world.run("Fix it")

    assert (outcome.status, outcome.answer) == ("completed", "Here is my answer.")


async def test_three_such_refusals_without_a_successful_call_are_an_error(world):
    world.configure({"circuit": {"profile": "off"}})
    refused = call("edit", on_reject=GIVE_UP)
    child = world.mock("child", rounds=[[refused], [refused], [call("read"), refused]], always=[refused])
    outcome, _ = await world.run("Fix it")

    assert (outcome.status, outcome.stop_reason) == ("error", "denied")
    assert len(child.prompts()) == 5


async def test_a_call_that_ran_unasked_is_counted_unless_it_was_allowed_anyway(world):
    failed_edit = call("edit", ask=False, status="failed")
    outcome, _ = await world.run(call("read", ask=False), call("execute", ask=False), failed_edit)

    assert (outcome.status, outcome.unasked) == ("completed", {"execute": 1})


@pytest.mark.parametrize(
    ("policy", "script"),
    [
        ("read-only", [call("edit", "notes.txt", ask=False)]),
        ("read-only", [call("edit", "notes.txt", fields={"toolCallId": "1"}, ask=False), {"hang": True}]),
        ("edit", [call("edit", "../outside", ask=False)]),
        ("read-only", [call("read", fields={"toolCallId": "1"}, then=[amend("1", kind="edit")])]),
        ("edit", [call("edit", "a", fields={"toolCallId": "1"}, then=[amend("1", locations=[{"path": "../b"}])])]),
    ],
    ids=["then-finishes", "then-goes-on", "outside", "approved-as-a-read", "approved-for-inside"],
)
async def test_a_write_without_approval_stops_the_child(world, policy, script):
    outcome, _ = await world.run(*script, policy=policy)

    assert (outcome.status, outcome.stop_reason, outcome.unasked) == ("error", "policy_violation", {"edit": 1})


async def test_an_approved_edit_is_listed_among_the_changed_files(world):
    outcome, _ = await world.run(call("edit", world.project / "notes.txt"), policy="ask", on_ask=User(True))

    assert (outcome.status, outcome.changed_files, outcome.unasked) == ("completed", ["notes.txt"], {})


async def test_a_stop_withdraws_an_open_question(world):
    asked = asyncio.Event()

    async def absent_user(ask):
        asked.set()
        await asyncio.Event().wait()

    async with world.pool(on_ask=absent_user) as pool:
        child_id = await pool.spawn(steps(call("execute")), policy="review")
        await asked.wait()
        outcome = await pool.stop(child_id)

    assert (outcome.status, outcome.denied, choices(world.child)) == ("interrupted", {}, [None])


async def test_the_sidecars_own_tools_are_allowed_under_any_policy_but_a_lookalike_is_not(world):
    world.configure({"children": {"max_depth": 2}})
    marked = [{"_meta": {"mcp": {"server": server, "tool": "delegate"}}} for server in ("sidecar", "tracker")]
    lookalike = {"title": "mcp__sidecar__delegate", "rawInput": {"command": "mcp__sidecar__delegate"}}
    outcome, _ = await world.run(*(call("read", fields=each) for each in marked), call("execute", fields=lookalike))

    assert choices(world.child) == ["yes", "no", "no"]
    assert outcome.denied == {"other": 1, "execute": 1}
