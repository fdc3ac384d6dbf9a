"""What was cut short does not read as success, and what a child reported reaches its caller."""

import pytest

from sidecar import AcpEngineSpec, AcpUnavailable
from tests.support.jail import require_bubblewrap
from tests.support.scripts import User, amend, call, choices, request
from tests.support.world import steps

END = {"end": {"stopReason": "end_turn"}}
REPORT = "The parser drops the last line. " * 20 + "That is all."
TODO = call("other", ask=False, fields={"title": "todowrite"})
OPTIONS = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}, {"optionId": "no", "kind": "reject_once"}]


def of_kind(events, kind):
    return [event for event in events if event.kind == kind]


async def test_a_turn_with_nothing_in_it_is_an_error_that_shows_stderr(world):
    outcome, _ = await world.run({"stderr": "model not found"}, {"think": "Hm."}, {"say": "\n"}, {"sleep": 0.1}, END)

    assert (outcome.status, outcome.error_class) == ("error", "empty")
    assert "model not found" in outcome.error


async def test_a_call_or_a_change_is_something(world):
    world.make_repository()
    called, _ = await world.run(call("read"), END)
    changed, _ = await world.run({"python": "open('new.txt', 'w').close()"}, END, policy="full", worktree=True)

    assert (called.status, changed.status, changed.changed_files) == ("completed", "completed", ["new.txt"])


async def test_a_silent_change_is_still_judged_by_its_check(world):
    world.make_repository()
    script = {"python": "open('new.txt', 'w').close()"}, END
    outcome, _ = await world.run(*script, policy="full", worktree=True, check="exit 1", retries=0)

    assert outcome.error_class == "check"


@pytest.mark.parametrize(
    ("script", "answer"),
    [
        ([REPORT, TODO, "See above."], f"{REPORT}\n\nSee above."),
        (["Line 3 is off by one.", TODO, "See above."], "Line 3 is off by one.\n\nSee above."),
        (["Let me look.", call("read"), REPORT, call("read"), "Tidying.", TODO, "Done."], f"{REPORT}\n\nDone."),
        (["Let me look at the file.", call("read"), "Fine."], "Fine."),
        ([REPORT, call("read"), REPORT.upper()], REPORT.upper()),
    ],
    ids=["long", "short", "after more work", "narration", "a later report"],
)
async def test_a_report_outlasts_the_closing_words(world, script, answer):
    outcome, _ = await world.run(*({"say": step} if isinstance(step, str) else step for step in script))

    assert outcome.answer == answer


async def test_text_just_behind_the_response_is_kept(world):
    world.mock("child", {"dialect": {"late_text_s": 0.5}})
    late = "import threading; threading.Timer(0.05, agent.do_say, (session, {'say': ' 42.'})).start()"

    assert (await world.run({"say": "It is"}, {"python": late}))[0].answer == "It is 42."


async def test_an_agent_that_quits_at_a_refusal_is_told_to_go_on_and_the_outcome_says_so(world):
    world.mock("child", rounds=[[{"say": "I will edit."}, call("edit"), END], [{"say": "I could not edit."}]])
    outcome, _ = await world.run("Fix it")

    assert (outcome.status, outcome.answer) == ("completed", "I could not edit.")
    assert "quit at a refusal" in outcome.notes[0] and "was refused" in world.child.prompts()[1]


@pytest.mark.parametrize("then", [[call("edit"), END], [END]], ids=["again", "in silence"])
@pytest.mark.slow
def test_one_that_will_not_go_on_is_no_success_even_in_the_quiet_format(world, then):
    world.mock("child", rounds=[[{"say": "I will edit."}, call("edit"), END]], always=then)
    done = world.cli("run", "--policy", "read-only", "--format", "quiet", "Fix it")

    assert done.returncode == 5 and "could not go on" in done.stderr


@pytest.mark.parametrize("asks_first", [False, True])
async def test_a_request_under_an_id_of_its_own_approves_the_call_that_it_describes(world, asks_first):
    def edit(name, path="notes.txt"):
        described = {"kind": "edit", "title": "Edit", "locations": [{"path": str(world.project / path)}]}
        announce = {"update": {"sessionUpdate": "tool_call", "toolCallId": name, **described}}
        meta = described | {"toolCallId": "ask", "locations": [{"path": str(world.project / "notes.txt")}]}
        ask = request("session/request_permission", toolCall=meta, options=OPTIONS)
        return [*([ask, announce] if asks_first else [announce, ask]), amend(name, status="completed")]

    outcome, events = await world.run(*edit("c1"), *edit("c2"), policy="ask", on_ask=User(True, True))
    other, _ = await world.run(*edit("c1", "other.txt"), policy="ask", on_ask=User(True))

    assert (outcome.status, outcome.unasked, outcome.changed_files) == ("completed", {}, ["notes.txt"])
    assert [event.status for event in of_kind(events, "child_tool_done")] == ["completed"] * 2
    assert other.stop_reason == "policy_violation"


async def test_a_question_shows_its_choices_and_no_policy_answers_it(world):
    answers = [{"optionId": name, "name": f"Use {name}", "kind": "allow_once"} for name in ("mysql", "sqlite")]
    question, user = call("other", options=[*answers, OPTIONS[1]]), User(False, True)
    await world.run(question, policy="full", on_ask=user)
    alone, _ = await world.run(question, policy="full")

    assert choices(world.child) == ["sqlite", "no"] and alone.denied == {"other": 1}
    assert "1. Use mysql\n2. Use sqlite" in user.asked[0].detail and "number 2" in user.asked[1].question


async def test_an_id_that_is_used_again_names_a_new_call(world):
    same = call("read", fields={"toolCallId": "c"})
    _, events = await world.run(same, same, same)

    begun, ended = ([each.tool_call_id for each in of_kind(events, kind)] for kind in ("child_tool", "child_tool_done"))
    assert begun == ended == ["c", "c#2", "c#3"]


async def test_how_a_command_ended_is_read_from_geminis_text(world):
    world.mock("child", {"dialect": AcpEngineSpec.named("gemini").dialect.model_dump()})
    ends = {
        "Output: no\nExit Code: 3\nProcess Group PGID: 7": ("failed", 3),
        "Output: Exit Code: 1\nok\nProcess Group PGID: 7": ("completed", 0),
        "Output: (empty)\nSignal: 9\nProcess Group PGID: 7": ("failed", None),
        "Command exited with code: 2": ("failed", 2),
        "plain": ("completed", None),
    }
    _, events = await world.run(*(call("execute", output=text) for text in ends), policy="full")

    assert [(each.status, each.exit_code) for each in of_kind(events, "child_tool_done")] == list(ends.values())


@pytest.mark.parametrize("line", ["/usr/bin/env nodejs99", "/usr/bin/env -S nodejs99 --flag", "/no/nodejs99"])
async def test_a_missing_interpreter_is_named_with_the_fix(world, line):
    script = world.bin / "agent"
    script.write_text(f"#!{line}\n")
    script.chmod(0o755)
    world.configure({"engines": {"script": {"command": "agent"}}})
    with pytest.raises(AcpUnavailable, match=r"Its interpreter, \S*nodejs99") as caught:
        await world.run("Hi", engine="script")

    assert "env" not in line or f"searched: {world.bin}\nInstall it, or set engines.script.env" in str(caught.value)


async def test_a_sandboxed_agent_that_closes_its_output_has_crashed(world):
    await require_bubblewrap(world)
    outcome, _ = await world.run(steps({"python": "os.close(1)"}, {"hang": True}))

    assert (outcome.sandboxed, outcome.stop_reason) == (True, "crashed") and "closed its output" in outcome.error
