"""The default profile: the loops that it must stop, and the work that it must leave alone."""

import tracemalloc
from dataclasses import replace

import pytest

from sidecar import ProgressCircuit, Step
from tests.progress.steps import edit, essay, failure, finding, run, stop, verdicts, word, words

FAILING = run("pytest", "FAILED test_a", failed=True)


def stopped(steps):
    return stop(steps, "balanced")


def test_one_failing_command_is_warned_and_then_stopped():
    assert verdicts([FAILING] * 9, "balanced") == {6: ("warn", "stale_steps"), 9: ("stop", "stale_steps")}
    assert verdicts([FAILING] * 50, "off") == {}


def test_times_addresses_and_a_reworded_comment_do_not_hide_a_loop():
    steps = [
        replace(
            run("", f"failed in {n}.5s at 12:00:{n:02} <a at 0x7f00{n:04}>", True),
            input={"command": "t", "description": word()},
        )
        for n in range(12)
    ]
    assert stopped(steps) == (9, "stale_steps")


def test_a_three_step_cycle_with_equal_results_is_stopped():
    assert stopped([finding(), edit(), FAILING] * 6) == (11, "stale_steps")


def test_a_reworded_search_that_finds_the_same_is_stopped():
    assert stopped([Step("grep", "search", {"query": words(2)}, output="a.py\nb.py") for _ in range(20)]) == (
        15,
        "stale_steps",
    )


def test_new_edits_that_never_change_the_failure_are_stopped_in_the_end():
    assert stopped([step for _ in range(20) for step in (edit(), FAILING)]) == (28, "same_result")


def test_a_call_that_only_reads_a_clock_is_stopped():
    assert stopped([run("date +%S", f"{n:02}") for n in range(60)]) == (40, "same_call")


def test_a_wait_has_an_allowance_of_its_own():
    assert stopped([run("sleep 5; cat log", "building")] * 25) == (20, "endless_wait")


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([s for _ in range(10) for s in (edit(None), FAILING)], id="ten new edits, the same failure"),
        pytest.param([s for _ in range(10) for s in (edit(), run("make", "ok"), FAILING)], id="the same with a build"),
        pytest.param(
            [s for _ in range(100) for s in (edit(), run("pytest", "5 passed"))], id="tests that keep passing"
        ),
        pytest.param([run("cat status", f"{n}% done") for n in range(30)], id="a poll whose answer moves"),
        pytest.param([run("ready", f"{n} of 30 up", failed=True) for n in range(30)], id="a moving poll that fails"),
        pytest.param([run("sleep 9; cat status", f"{n} done") for n in range(200)], id="a long poll with sleeps"),
        pytest.param([Step("read", "read", {"title": word()}) for _ in range(50)], id="reads with no output"),
        pytest.param([Step("read", "read", {"title": "big.py"})] * 25, id="pages that look alike, with no output"),
        pytest.param([run(f"echo {n}", f"{n}") for n in range(50)], id="commands that print their argument"),
        pytest.param([essay(seed, 8000) for seed in range(20)], id="long prose that moves on"),
        pytest.param([Step(text="=" * 8000)] * 20, id="rulers"),
    ],
)
def test_healthy_work_runs_to_its_end(steps):
    assert stopped(steps) is None


@pytest.mark.parametrize("profile", ["balanced", "strict"])
@pytest.mark.parametrize("phrase", ["Wait, let me check that again. I should look at the file. ", "and so on "])
def test_a_loop_in_thought_is_warned_and_stopped_with_no_tool_call(profile, phrase):
    block = Step(text=(phrase * 1000)[:8000], thought=True)
    assert verdicts([block] * 2, profile, prose_loop=16_000) == {1: ("warn", "prose_loop"), 2: ("stop", "prose_loop")}
    assert stop([block, finding(), block], profile, prose_loop=16_000) is None


def test_no_tool_is_ever_blocked():
    circuit = ProgressCircuit()
    assert {circuit.observe(failure("Unauthorized", "shell")).action for _ in range(20)} == {None, "warn", "stop"}
    assert not circuit.blocks("shell")


@pytest.mark.parametrize("profile", ["balanced", "strict"])
@pytest.mark.slow
def test_memory_stops_growing(profile):
    circuit = ProgressCircuit(profile)

    def after(count):
        for _ in range(count):
            assert circuit.observe(Step(word(), "read", {"path": word()}, output=word())).action is None
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        full, later = after(2500), after(2500)
    finally:
        tracemalloc.stop()
    assert later < full * 1.5


@pytest.mark.parametrize(
    "step",
    [
        lambda n: Step("shell", "execute", {"command": "git status", "timeout": 1000 + n}, output="clean"),
        lambda n: Step("status", "other", {"job_id": "build", "nonce": word()}, output="pending"),
        lambda n: Step("read", "read", {"path": "a.txt", "limit": 100 + n}, output="hello"),
        lambda n: run(f"tail -n {n + 5} log", "done"),
        lambda n: run(f"true # {word()}", ""),
    ],
    ids=["time-out", "nonce", "limit", "count", "comment"],
)
def test_the_same_answer_is_a_loop_when_only_an_idle_argument_varies(step):
    assert stopped([step(n) for n in range(30)]) == (14, "same_answer")


@pytest.mark.parametrize(
    "step",
    [
        lambda n: Step("close", "other", {"issue_id": n, "state": "done"}, output="OK"),
        lambda n: run(f"pytest test_{n}.py", "1 passed"),
        lambda n: run(f"kill {n}", "(Bash completed with no output)"),
        lambda n: Step("glob", "search", {"pattern": f"src/m{n}.py"}, output=f"src/m{n}.py"),
        lambda n: run(f"ls {n}", "<tool_use_error>Sibling tool call errored</tool_use_error>", failed=True),
    ],
    ids=["ids", "files", "silence", "globs", "cancelled"],
)
def test_the_same_answer_about_different_things_is_not_even_warned(step):
    assert verdicts([step(n) for n in range(60)], "balanced") == {}


@pytest.mark.parametrize("sentence", ["I am done. ", "Done.\n", "我会检查。", "wait no ", "Let me see. Hm, no. "])
def test_one_sentence_said_hundreds_of_times_is_stopped_however_short(sentence):
    text = Step(text=sentence * 200)
    assert stopped([text]) == stopped([Step(text=f"First the plan.\n{text.text}")]) == (1, "prose_loop")
    assert stopped([Step(text=sentence * 40)]) is stop([text], "balanced", prose_loop=50_000) is None


def test_rows_that_recur_in_a_listing_are_no_chant():
    listing = "".join(f"def {word()}():\n    return None\n}}\n" for _ in range(300))
    assert stopped([Step(text=listing), Step(text="0, 0, 0\n" * 300)]) is None
