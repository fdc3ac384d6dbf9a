"""Each strict rule below, at and past its threshold, and what resets it."""

from dataclasses import replace

import pytest

from sidecar import ProgressCircuit, Step
from tests.progress.steps import essay, failure, finding, run, stop, verdicts, word, words

SAME = run("ls", "a b")
MALFORMED = "InputValidationError: the parameter is missing: "
QUIET_TOOLS = {"tool_warn": 99}


def alike():
    """Much like the others of its sort, and no finding."""
    return Step(
        "grep", "search", {"query": f"find the total of the cart in the shop module {word()}"}, "failed", words(2)
    )


RULES = {
    "same_action": (3, lambda count: [SAME] * count),
    "consecutive_malformed": (2, lambda count: [failure(MALFORMED + word()) for _ in range(count)]),
    "similar_tool_error": (2, lambda count: [failure(f"no row {number} for id a{number}f") for number in range(count)]),
    "long_text_repeat": (3, lambda count: [essay(1)] * count),
    "similar_action": (6, lambda count: [alike() for _ in range(count)]),  # five that are like the one before
    "stalled": (15, lambda count: [failure() for _ in range(count)]),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_trips_at_its_threshold_not_below_and_stays_tripped(rule):
    threshold, make = RULES[rule]
    assert stop(make(threshold - 1)) is None
    assert stop(make(threshold)) == (threshold, rule)
    assert verdicts([*make(threshold), finding()])[threshold + 1] == ("stop", rule)


@pytest.mark.parametrize("rule", sorted(RULES.keys() - {"long_text_repeat"}))
@pytest.mark.parametrize("between", [finding, lambda: essay(7)], ids=["a finding", "new long prose"])
def test_a_streak_is_reset_by(rule, between):
    threshold, make = RULES[rule]
    assert stop([*make(threshold - 1), between(), *make(threshold - 1)], **QUIET_TOOLS) is None


@pytest.mark.parametrize("rule", RULES)
def test_a_new_epoch_resets_every_rule(rule):
    threshold, make = RULES[rule]
    circuit = ProgressCircuit("strict")
    assert [circuit.observe(step).action for step in make(threshold)][-1] == "stop"
    circuit.reset()
    assert "stop" not in [circuit.observe(step).action for step in make(threshold - 1)]


@pytest.mark.parametrize("rule", RULES)
def test_a_threshold_can_be_overridden(rule):
    threshold, make = RULES[rule]
    raised = {rule: threshold + 1 - (rule == "similar_action")}
    assert stop(make(threshold + 1), **raised) == (threshold + 1, rule)


def test_same_action_ignores_key_order_and_white_space_but_keeps_numbers():
    spellings = [{"a": "x  y", "b": 1}, {"b": 1, "a": "x y"}, {"a": "x\ny", "b": 1}]
    assert stop([Step("t", "read", each, output="same") for each in spellings]) == (3, "same_action")
    assert stop([run("status", f"{percent}% done") for percent in range(30)]) is None


def test_same_action_counts_the_call_alone_when_there_is_no_result():
    assert stop([Step("read", "read", {"path": "a"})] * 3) == (3, "same_action")
    assert verdicts([Step("read", "read", {"path": word()}) for _ in range(20)]) == {}


@pytest.mark.parametrize("between", [Step(text="Once more."), replace(essay(3), thought=True)])
def test_thoughts_and_short_prose_do_not_reset_same_action(between):
    assert stop([SAME, between, SAME, SAME]) == (4, "same_action")


def test_a_commands_own_usage_error_is_not_malformed():
    assert stop([run(words(3), f"invalid arguments: {word()}", failed=True) for _ in range(2)]) is None


@pytest.mark.parametrize("error", ["Rate limit hit", "Overloaded", "Service unavailable", "Connection reset by peer"])
def test_provider_errors_neither_count_nor_reset(error):
    assert stop([failure(error), failure(error)]) is None
    assert stop([failure("no such row"), failure(error), failure("no such row")]) == (3, "similar_tool_error")


def test_long_text_must_be_long_alike_and_of_like_length():
    text = essay(1, 1000).text

    def thrice(other):
        return stop([Step(text=text), Step(text=text), Step(text=other)])

    assert stop([essay(1, 399)] * 3) is None
    assert stop([essay(1, 400)] * 3) == (3, "long_text_repeat")
    assert thrice("Z" * 29 + text[29:]) == (3, "long_text_repeat")
    assert thrice("Z" * 31 + text[31:]) is None
    head = essay(2, 8000).text
    assert stop([Step(text=head + essay(seed, 300).text) for seed in range(3)]) == (3, "long_text_repeat")
    assert stop([Step(text=head), Step(text=head), Step(text=head + essay(0, 500).text)]) is None


def test_similar_action_warns_at_three_and_stalled_at_eight():
    assert verdicts([alike() for _ in range(5)], **QUIET_TOOLS) == {4: ("warn", "similar_action")}
    assert verdicts([failure() for _ in range(14)]) == {8: ("warn", "stalled")}


def test_the_third_unheeded_warning_stops_and_a_finding_heeds():
    def warning():
        name = word()
        return [failure(name=name) for _ in range(3)]

    assert stop([*warning(), *warning(), *warning()], stalled_warn=99) == (9, "stalled")
    assert stop([*warning(), *warning(), finding(), *warning(), *warning()], stalled_warn=99) is None


ECHOES = [
    "No such file: authentication.py",
    "No src/unauthorized.ts",
    "No connection.py",
    "line 401",
    "assert 401 == 200",
]


def phases(outputs, name="web", kind="fetch", status="failed"):
    steps = [Step(name, kind, {"url": words(4)}, status, output) for output in outputs]
    return {number: action for number, (action, rule) in verdicts(steps).items() if rule == "tool_phase"}


@pytest.mark.parametrize("problem", ["Not found", "No results for", "Permission denied", "Duplicate", *ECHOES])
def test_what_the_model_can_fix_is_warned_at_three_and_never_blocked(problem):
    assert phases(f"{problem} {word()}" for _ in range(2)) == {}
    assert phases(f"{problem} {word()}" for _ in range(7)) == {3: "warn"}


@pytest.mark.parametrize("problem", ["Rate limit exceeded", "Timed out"])
def test_transient_errors_block_at_five(problem):
    assert phases(f"{problem} {word()}" for _ in range(4)) == {3: "warn"}
    assert phases(f"{problem} {word()}" for _ in range(6)) == {3: "warn", 5: "block"}


@pytest.mark.parametrize(
    "problem",
    ["Unauthorized", "HTTP 401", "Login required.", "Invalid API key", "The tool is not configured", "Internal error"],
)
def test_login_config_and_internal_errors_block_at_once(problem):
    assert phases([problem]) == {1: "block"}


def test_empty_partial_and_near_duplicate_successes_are_problems():
    known = words(18)
    assert phases(["", " ", "Partial results: none"], status="completed") == {3: "warn"}
    assert phases((f"{known} {words(2)}" for _ in range(4)), status="completed") == {4: "warn"}
    assert phases((f"{known} {words(3)}" for _ in range(6)), status="completed") == {}
    short = words(8)
    assert phases((f"{short} {word()}" for _ in range(6)), status="completed") == {}


def test_a_good_result_recovers_a_tool_and_a_new_epoch_unblocks_it():
    circuit = ProgressCircuit("strict")
    for recover in (lambda: circuit.observe(replace(finding(), name="web")), circuit.reset):
        circuit.observe(failure("Unauthorized", "web"))
        assert (circuit.blocks("web"), circuit.blocks("other")) == (True, False)
        recover()
        assert not circuit.blocks("web")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("TodoWrite", "other"),
        ("ExitPlanMode", "other"),
        ("update_plan", "other"),
        ("delegate", "other"),
        ("ponder", "think"),
    ],
)
def test_planning_and_delegation_tools_have_no_phases(name, kind):
    assert phases(["Internal error"], name, kind) == {}


def test_a_name_that_only_contains_the_letters_of_plan_is_no_planning_tool():
    assert phases(["Internal error"], "get_explanation") == phases(["Internal error"], "planet_search") == {1: "block"}


def test_an_id_that_begins_with_letters_is_masked_like_any_other():
    errors = [f"Job {start}-1111-2222-3333-444444444444 broke" for start in ("deadbeef", "01234567")]
    assert verdicts([failure(error, "web") for error in errors])[2] == ("stop", "similar_tool_error")
