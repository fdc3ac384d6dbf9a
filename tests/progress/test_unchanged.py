"""An agent that has done its work, and goes on looking at it."""

import pytest

from sidecar import Step
from sidecar.progress.circuit import Circuit
from sidecar.progress.edits import edit_of
from sidecar.progress.reading import Reading
from sidecar.progress.settings import CircuitSettings
from tests.checks.cart import BUGGY, COUNT, TOTAL, make
from tests.checks.helpers import writing, yes
from tests.progress.steps import edit, finding, run, stop, verdicts, word
from tests.runners.helpers import UNITTEST
from tests.support.editor import eventually
from tests.support.remote import remote_machine
from tests.support.scripts import call
from tests.support.world import steps
from tests.workspaces.helpers import lend

RULE = "files_unchanged"
CHECK = "grep -q right notes.txt"
WHERE = {"in place": {}, "worktree": {"worktree": True}, "remote": {"on": "box"}}


def findings(count):
    return [finding() for _ in range(count)]


def test_after_an_edit_it_is_asked_at_thirty_tries_and_stopped_at_sixty():
    assert verdicts([edit(), *findings(60)], "balanced") == {31: ("warn", RULE), 61: ("stop", RULE)}


def test_one_that_changes_no_work_or_keeps_changing_it_is_left_alone():
    assert verdicts([run("git diff > review.patch", ""), *findings(100)], "balanced") == {}
    assert verdicts([step for _ in range(4) for step in (edit(), *findings(29))], "balanced") == {}


def test_reports_and_waits_neither_count_nor_start_the_count_again():
    asides = [run(f"git diff > {word()}.patch", ""), run("sleep 5", word())]
    assert stop([edit(), *findings(40), *asides, *findings(20)], "balanced") == (63, RULE)


def test_a_sub_agents_edit_is_a_change_and_its_reading_does_not_count():
    edited = Step("edit", "edit", {"path": "b.py"}, subagent="a")
    read = [Step("read", "read", {"path": word()}, output=word(), subagent="a") for _ in range(70)]
    assert verdicts([edit(), *findings(29), edited, *read, *findings(29)], "balanced") == {}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sed -i s/a/b/ a.py && pytest", "work"),
        ("cat > 'a.py' <<'EOF'\nprint(1)\nEOF", "work"),
        ("python - <<EOF\nopen('a.py', 'w').write('')\nEOF", "work"),
        ("cat > SUMMARY.md <<EOF\nIt's faster > before\nEOF", "aside"),
        ("pytest 2>&1 | tee /tmp/out", "aside"),
        ("echo 'old > new' \"a > b\" >/dev/null  # c > d", None),
        ("git apply --check my.patch", None),
    ],
)
def test_what_a_command_seems_to_change(command, expected):
    assert edit_of(Reading(run(command, ""))) == expected


def live(*, is_asked, state_at):
    """The number of the try that stops an agent whose files are looked at."""
    circuit = Circuit(CircuitSettings(), lambda: is_asked)
    for number in range(1, 200):
        if any(change.action == "warn" for change in circuit.observe(finding())) and is_asked:
            circuit.files.asked()
        if circuit.trip:
            return number
        if circuit.files.wants_a_look(is_alone=True):
            circuit.files.begin_look()
            circuit.files.end_look(state_at(number))
    return None


def test_a_live_agent_is_stopped_only_thirty_tries_after_it_was_asked():
    assert live(is_asked=True, state_at=lambda number: "a") == 66
    assert live(is_asked=False, state_at=lambda number: "a") is None
    assert live(is_asked=True, state_at=lambda number: "") is None


def test_a_new_state_of_the_files_is_a_change_and_a_return_to_an_old_one_is_none():
    assert live(is_asked=True, state_at=lambda number: str(number // 50)) is None
    assert live(is_asked=True, state_at=lambda number: str(number % 2)) == 71


@pytest.mark.parametrize(
    "spelled",
    [
        lambda dots: run(f"ls -l {dots}", "total 0"),
        lambda dots: run(f"cd '{dots}/src/..' && ls", "a.py"),
        lambda dots: Step("list", "read", {"dir_path": dots}, output="a.py"),
    ],
)
def test_one_place_spelled_in_several_ways_is_one_argument(spelled):
    assert stop([spelled("./" * count + ".") for count in range(26)], "balanced") == (9, "stale_steps")


def test_other_places_and_other_spellings_in_an_edit_are_other_work():
    places = [run(f"ls {'../' * count}.", "a.py") for count in range(26)]
    edits = [run(f"echo {'./' * count}a > a.sh", "") for count in range(26)]
    assert verdicts([*places, *edits], "balanced") == {}


# With a child's real files


def looking(count=10_000, each="pass"):
    """A new command each time. `each` is code that runs before it, with its `number`."""
    code = f"""
import time, uuid
for number in range({count}):
    {each}
    word = uuid.uuid4().hex
    time.sleep(0.005)
    agent.run(session, [{{"call": {{"kind": "execute", "rawInput": {{"command": word}}}}, "output": word}}])
"""
    return {"python": code}


FIX = call(
    "execute", fields={"rawInput": {"command": "echo right > notes.txt"}}, then=[writing({"notes.txt": "right"})]
)


def guards(events):
    return [event for event in events if event.kind == "child_guard"]


@pytest.fixture
def child(world):
    lend(world, "grep")
    world.make_repository()
    return world.mock("child", steering=True)


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.slow
async def test_one_that_goes_on_as_before_is_stopped_and_its_work_is_checked_and_kept(world, child, where):
    if where == "remote":
        remote_machine(world)
    reports = looking(each="open(f'report{number // 10}.md', 'w').write('All is well.')")
    outcome, events = await world.run(FIX, reports, policy="full", check=CHECK, on_ask=yes, **WHERE[where])

    assert (outcome.status, outcome.error_class, outcome.progress_reason) == ("error", "no_progress", RULE)
    assert outcome.check.status == "passed" and "notes.txt" in outcome.changed_files
    assert [event.action for event in guards(events)] == ["warn", "stop"]
    [hint] = child.received("_session/steering")
    assert "what is left" in hint["prompt"][0]["text"]


@pytest.mark.parametrize("where", ["in place", "worktree"])
async def test_edits_that_no_call_shows_count(world, child, where):
    unseen = looking(70, each="open('a.py', 'w').write(str(number))")
    outcome, events = await world.run(FIX, unseen, looking(), policy="full", **WHERE[where])

    assert outcome.progress_reason == RULE
    assert guards(events)[0].steps > 90


async def test_a_reviewer_is_not_asked_while_the_user_edits(world, child):
    by_the_user = writing({"notes.txt": "the user's"})
    outcome, events = await world.run(by_the_user, looking(70), {"say": "Fine."}, policy="full")
    assert (outcome.status, guards(events)) == ("completed", [])


async def test_one_that_cannot_be_asked_is_not_stopped(world, child):
    world.mock("child")
    outcome, _ = await world.run(FIX, looking(90), {"say": "Done."}, policy="full", worktree=True)
    assert (outcome.status, outcome.answer) == ("completed", "Done.")


async def test_one_that_answers_the_stop_as_if_it_had_finished_is_no_success(world, child):
    world.mock("child", steering=True, ignore_cancel=True)
    stopped = world.root / "stopped"
    task = steps(FIX, looking(each=f"if os.path.exists({str(stopped)!r}): break"), {"say": "Done."})

    def on_event(event):
        if event.kind == "child_guard" and event.action == "stop":
            stopped.touch()

    async with world.pool(on_event=on_event) as pool:
        outcome = await pool.delegate(task, policy="full", worktree=True)
    assert (outcome.status, outcome.progress_reason, outcome.answer) == ("error", RULE, "Done.")


async def test_a_cancel_ends_the_check_of_a_stopped_child(world, child):
    begun = world.root / "begun"
    check = f"if {CHECK}; then touch {begun}; sleep 600; fi"
    async with world.pool(on_ask=yes) as pool:
        child_id = await pool.spawn(steps(FIX, looking()), policy="full", worktree=True, check=check)
        await eventually(begun.exists)
        outcome = await pool.stop(child_id)
    assert (outcome.status, outcome.check) == ("interrupted", None)


@pytest.mark.parametrize(("profile", "runs"), [("balanced", 3), ("off", 5)])
async def test_retries_that_leave_the_same_tests_failing_end_early(world, profile, runs):
    make(world, COUNT, TOTAL)
    world.configure({"circuit": {"profile": profile}})
    child = world.mock("child", rounds=[[writing({"cart.py": f"{BUGGY}# {number}\n"})] for number in range(5)])
    outcome, _ = await world.run("Fix it", policy="full", worktree=True, check=UNITTEST, retries=4)

    assert (outcome.error_class, outcome.check.runs) == ("check", runs)
    is_on = profile != "off"
    assert ["The same tests fail" in prompt for prompt in child.prompts()[:3]] == [False, False, is_on]
    assert ("ended early" in outcome.error) == is_on
