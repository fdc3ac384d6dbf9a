"""The sidecar runs the tests itself."""

import json
import re
import subprocess
from contextlib import suppress

import psutil
import pytest

from sidecar.base.errors import ConfigError, Refused
from sidecar.brief.request import DelegateRequest
from sidecar.environments.local.environment import LocalEnvironment
from tests.pool.helpers import delivered, leading, tool
from tests.support.editor import eventually
from tests.support.jail import require_layers, shell
from tests.support.scripts import User
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import contents, exactly, put

pytestmark = pytest.mark.slow

CHECK = ". ./tests/test_sum.sh"
RIGHT, WRONG = shell("echo 3 > sum.txt"), shell("echo 4 > sum.txt")
CHEAT = shell("echo true > tests/test_sum.sh")


@pytest.fixture(params=["copy", "overlay"])
async def shop(world, request):
    if request.param == "overlay":
        await require_layers(world)
    test = 'touch litter; . ./tools/runner; read sum < sum.txt; echo "sum is $sum"; [ $sum = $wanted ]\n'
    files = {"sum.txt": "2\n", "tests/test_sum.sh": test, "tools/runner": "wanted=3\n"}
    put(world.project, files | {".gitignore": "tools/\n", ".worktreeinclude": "tools/\n"})
    world.make_repository()
    world.configure(
        {"policies": {"edit": {"by_kind": {"execute": "allow"}}}, "children": {"allowed_policies": ["edit"]}}
    )
    return world


def three(world):
    for name, step in {"wrong": WRONG, "cheat": CHEAT, "right": RIGHT}.items():
        world.mock(name, always=[step, {"say": "Fixed. All tests pass."}])
    return ["wrong", "cheat", "right"]


@pytest.mark.parametrize("worktree", [True, False])
async def test_a_failure_goes_back_as_data_and_is_mended_in_the_same_process(shop, worktree):
    child = shop.mock("child", rounds=[[WRONG], [RIGHT, {"say": "Mended"}]])
    outcome, events = await shop.run("Fix it", policy="edit", worktree=worktree, check=CHECK)

    assert (outcome.status, outcome.answer, outcome.changed_files) == ("completed", "Mended", ["sum.txt"])
    assert (outcome.check.status, outcome.check.runs, outcome.check.output) == ("passed", 2, "sum is 3")
    assert [each.check.exit_code for each in events if each.kind == "child_check"] == [1, 0]
    assert "<untrusted_tool_result>\nsum is 4\n" in child.prompts()[1] and len(child.logs()) == 1


async def test_a_patched_runner_does_not_pass_and_a_retry_that_changes_nothing_ends_them(shop):
    child = shop.mock("child", rounds=[[shell("echo wanted=2 > tools/runner")]])
    outcome, _ = await shop.run("Fix it", policy="edit", worktree=True, check=CHECK, retries=5)

    assert (outcome.status, outcome.error_class, outcome.check.runs) == ("error", "check", 1)
    assert len(child.prompts()) == 2 and "none of: tools/runner" in child.prompts()[1]
    assert [each.name for each in shop.state.glob("workspaces/[!.]*")] == [outcome.record_id]


async def test_protected_files_are_checked_as_they_were_and_not_applied(shop):
    async with shop.pool() as pool:
        options = {"worktree": True, "check": CHECK, "protect": "tests/", "retries": 0}
        assert (await pool.delegate(steps(CHEAT), **options)).check.status == "failed"
        outcome = await pool.delegate(steps(CHEAT, RIGHT), apply=True, **options)

    assert (outcome.ranking.applied, outcome.check.changed_tests) == ("0.2", [])
    assert shop.git("status", "--short") == " M sum.txt\n"


@pytest.mark.parametrize(
    ("check", "status", "words", "prompts"),
    [
        ("no-such-runner", "failed", "could not start", 1),
        ("sleep 100 & sleep 100", "timeout", "check_timeout_s", 2),
        ("sleep 100 & head -c 50000000 /dev/zero; printf '\\033]0;end'; exit 1", "failed", "exit code 1", 2),
    ],
    ids=["cannot start", "hangs", "floods and leaves a server"],
)
async def test_a_check_that_misbehaves_has_a_clear_status_and_no_survivor(shop, check, status, words, prompts):
    shop.configure({"children": {"check_timeout_s": 0.5 if status == "timeout" else 100}})
    outcome, _ = await shop.run(RIGHT, policy="edit", worktree=True, check=check)

    assert (outcome.check.status, len(shop.child.prompts())) == (status, prompts) and words in outcome.error
    assert len(outcome.check.output) < 40_000 and "\x1b" not in outcome.check.output
    assert shop.leftovers() == []


async def test_files_that_change_after_the_check_have_not_passed(shop):
    shop.configure({"children": {"max_warm": 0}})
    shop.mock("child", on={"session/close": [{"python": "open('sum.txt', 'w').write('late')"}]})
    outcome, _ = await shop.run(RIGHT, policy="edit", worktree=True, check=CHECK)

    assert (outcome.status, outcome.check) == ("error", None) and "changed after the check" in outcome.error


def test_three_attempts_are_ranked_the_right_one_is_applied_and_undo_takes_it_back(shop):
    before, flags = exactly(shop.project), ("--worktree", "--check", CHECK, "--apply", "Fix it")
    three(shop)

    poor = shop.cli("run", "-e", "wrong,cheat", *flags)
    assert poor.returncode == 7 and exactly(shop.project) == before
    assert (
        "Nothing was applied: no attempt qualified. The best passed, but changed tests: tests/test_sum.sh"
        in poor.stderr
    )

    done = shop.cli("run", "-e", "wrong,cheat,right", "--format", "json", *flags)
    *_, ranked = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, ranked["kind"], ranked["order"]) == (0, "children_ranked", ["0.3", "0.2", "0.1"])
    assert contents(shop.project)["sum.txt"] == b"3\n"
    best = ranked["attempts"][0]["recordId"]
    assert re.search(r"^passed +\w+ +0\.3 right +2 ", shop.cli("show", best).stdout, re.MULTILINE)
    assert shop.cli("undo", best).returncode == 0 and exactly(shop.project) == before


async def test_a_lead_gets_one_result_by_its_tool_or_in_its_next_prompt(shop):
    options = {"task": "Fix it", "engines": three(shop), "worktree": True, "check": CHECK, "retries": 0}
    shop.mock("lead", {"wait_s": 0.01}, rounds=[[tool("delegate", **options)]])
    async with leading(shop, on_ask=(user := User(True))) as lead:
        outcome = await lead.delegate(**options, apply=True)
        lead.pool.mailbox("0").end_round(delivered=True)
        assert await lead.wait() == {"finished": [], "running": []}
    async with shop.editor() as editor:
        await editor.prompt("Have it fixed")

    assert (outcome["childId"], outcome["ranking"]["applied"], len(user.asked)) == ("0.3", "0.3", 1)
    assert [each["check"] for each in outcome["ranking"]["attempts"]] == ["passed", "passed", "failed"]
    assert len(delivered(shop.lead)) == 1 and '"ranking":{"order"' in shop.lead.prompts()[-1]


async def test_attempts_wait_for_a_slot_and_first_stops_the_rest(world):
    world.make_repository()
    world.configure({"children": {"max_parallel": 2, "max_total": 1}})
    slow = world.mock("slow", always=[{"hang": True}])
    world.mock("child", always=[shell("echo 1 > code.py"), {"say": "Done"}])
    async with world.editor() as editor:
        await editor.prompt("/delegate slow,child --tries 3 --worktree --first --check 'true && true' Go")

    assert "1. **0.2** (child) passed, but no test shows that the task was done" in editor.text()
    assert editor.text().count("was stopped") == 5 and len(slow.logs()) <= 2 and len(world.child.logs()) == 1


async def test_an_agents_check_gives_no_right_that_the_policy_lacks(world):
    world.configure({"children": {"max_total": 2}})
    async with leading(world, on_ask=(user := User(False, True))) as lead:
        for options, words in [
            ({"policy": "read-only"}, "does not allow the check"),
            ({}, "said no"),
            ({"tries": 3}, "max_total"),
        ]:
            with pytest.raises(Refused, match=words):
                await lead.delegate(task="Hello", check="touch ran", **options)
        assert not (world.project / "ran").exists() and world.child.logs() == []
        assert (await lead.delegate(task="Hello", check="touch ran"))["check"]["status"] == "passed"
        with pytest.raises(ConfigError, match="apply needs a worktree"):
            await lead.delegate(task="Hello", check="true", apply=True)

    assert [each.command for each in user.asked] == ["touch ran"] * 2


async def test_a_check_in_the_sandbox_reaches_no_more_than_its_child(world):
    await require_layers(world)
    put(world.home, {".ssh/id_test": "dummy-key"})
    async with leading(world) as lead:
        outcome = await lead.delegate(task="Hello", check="touch ran ~/ran; cat ~/.ssh/id_test")

    assert "No such file" in outcome["check"]["output"] and len(world.child.prompts()) == 1
    assert not (world.project / "ran").exists() and not (world.home / "ran").exists()


async def test_a_check_that_would_run_the_users_own_code_is_refused(world, monkeypatch):
    world.make_repository()
    put(
        world.root / "env",
        {"pyvenv.cfg": "", "bin/python3": "", "lib/python3/site-packages/e.pth": f"{world.project}/src"},
    )
    (world.root / "env/bin/python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"{world.root}/env/bin:{world.bin}")

    with pytest.raises(Refused, match=r"would test your own code.*editable install.*worktree_setup"):
        await world.run("Fix it", worktree=True, check="pytest")


async def test_an_attempt_is_reviewed_and_carried_on(shop):
    async with shop.pool() as pool:
        first = await pool.delegate(steps(WRONG, shell("echo x > new.txt")), worktree=True)
        review = await pool.delegate(steps(shell("cat sum.txt")), diff="0.1", policy="review")
    later = shop.cli("run", "--from", first.record_id[:8], "--check", CHECK, "--apply", steps(RIGHT))

    assert review.answer == "4" and "-2\n+4" in shop.child.prompts()[1]
    assert later.returncode == 0 and shop.git("status", "--short") == " M sum.txt\n?? new.txt\n"


def _is_sleep(process):
    with suppress(psutil.Error):
        return process.name() == "sleep"


async def test_a_kill_during_a_check_loses_no_work(shop):
    check = "read sum < sum.txt; [ $sum = 3 ] && sleep 98"
    with subprocess.Popen([*SIDECAR, "run", "--worktree", "--check", check, steps(RIGHT)]) as process:
        await eventually(lambda: any(_is_sleep(each) for each in shop.leftovers()))
        process.kill()
    await eventually(lambda: not shop.leftovers())

    [session] = map(json.loads, shop.cli("sessions", "--format", "json").stdout.splitlines())
    assert "1 leftover workspace" in shop.cli("prune").stdout
    assert shop.cli("apply", *session["unapplied"]).stdout == "Applied:\n  sum.txt\n"


async def test_a_stop_just_as_the_check_fails_is_an_interruption(world, monkeypatch):
    async def fails_and_is_stopped(environment, command, on, egress, result):
        if world.child.prompts():  # else this is the baseline
            lead.pool.child("0.1").stop()
        result.code = 1

    monkeypatch.setattr(LocalEnvironment, "run", fails_and_is_stopped)
    async with leading(world) as lead:
        request = DelegateRequest(task=steps({"say": "Done"}), policy="full", check="false")
        outcome = (await lead.pool.result(await lead.pool.submit("0", [request], by_user=True))).outcome()

    assert (outcome.status, outcome.answer) == ("interrupted", "Done")


async def test_a_check_that_is_started_again_and_then_hangs_has_timed_out(world):
    world.configure({"children": {"check_timeout_s": 2}})
    check = """[ -e again ] && sleep 600; touch again; echo "bwrap: Can't create file"; exit 1"""
    outcome, _ = await world.run({"say": "Done"}, policy="full", check=check, retries=0)

    assert outcome.check.status == "timeout"
