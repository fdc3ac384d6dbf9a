"""Everyday jobs from a shell, with no id copied."""

import json
import os
import pty
import subprocess

import pytest

from tests.cli.test_status import attempt, status
from tests.support.jail import shell
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import contents

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def repository(world):
    world.make_repository()


def worktrees(world):
    return len(list(world.state.glob("workspaces/*/workspace.json")))


def test_with_no_id_a_review_is_passed_over_and_an_older_job_is_never_taken(world):
    attempt(world, "older", "echo a > a")
    attempt(world, "fix", "echo b > b")
    findings = world.cli("run", "--diff", "0.1", steps({"say": steps(shell("echo c >> b"))})).stdout

    unclear = world.cli("send", "Mend that.")
    assert unclear.returncode == 2 and "several jobs" in unclear.stderr and "fix (" in unclear.stderr
    assert world.cli("send", "fix", "-f", "-", stdin=findings).returncode == 0
    assert "+b\n+c\n" in world.cli("diff").stdout
    assert world.cli("apply").returncode == 0
    assert "applied already" in world.cli("apply").stderr
    assert contents(world.project) == {"notes.txt": b"alpha\n", "b": b"b\nc\n"}

    world.cli("apply", "older")
    assert world.cli("undo").stdout == "Undone:\n  a\n"


def test_jobs_that_ran_side_by_side_must_be_named(world):
    gate = world.root / "gate"
    world.cli("run", "--detach", "--name", "slow", "--worktree", steps({"until": str(gate)}, shell("echo a > a")))
    attempt(world, "quick", "echo b > b")
    gate.touch()
    world.cli("wait")

    done = world.cli("apply")

    assert done.returncode == 2 and "slow (" in done.stderr and "quick (" in done.stderr
    assert contents(world.project) == {"notes.txt": b"alpha\n"}


def test_a_mistyped_name_is_not_sent_as_a_message(world):
    world.cli("run", "--name", "job", "Go")

    assert world.cli("send", "jbo", "More.").returncode == 2
    assert world.cli("send", "yes").returncode == 0
    assert [prompt.split("\n")[-1] for prompt in world.child.prompts()][1:] == ["yes"]


def test_two_attempts_are_compared_by_the_ids_that_run_shows(world):
    world.mock("one", always=[shell("echo same > a; echo one > b; echo mine > notes.txt")])
    world.mock("two", always=[shell("echo same > a; echo two > b")])
    world.cli("run", "-e", "one,two", "--worktree", "Go")

    lines = world.cli("diff", "0.1", "0.2").stdout.splitlines()

    assert [line for line in lines if line[0] in "+-" and line[1] not in "+-"] == ["-one", "+two", "-mine", "+alpha"]
    assert "has no child 0.3" in world.cli("diff", "0.3").stderr


def test_discard_takes_what_failed_a_job_or_nothing_if_a_name_is_wrong(world):
    attempt(world, "good", "echo a > a", "--tries", "2")
    attempt(world, "bad", "echo b > b", check="false")
    attempt(world, "unchecked", "echo c > c", check="")

    assert world.cli("discard", "good", "typo").returncode == 2 and worktrees(world) == 4
    assert world.cli("discard", "--failed").returncode == 0
    assert [each["name"] for each in status(world)] == ["unchecked", "good"]
    assert world.cli("discard", "good", "unchecked").stdout == "Discarded 3 worktrees.\n"
    assert worktrees(world) == 0


def test_prune_takes_the_other_attempts_of_an_applied_job_once_it_is_old(world):
    attempt(world, "undone", "echo b > b", "--tries", "2", "--apply")
    world.cli("undo")
    attempt(world, "landed", "echo a > a", "--tries", "2", "--apply")

    world.cli("prune")
    assert "1 other attempt " in world.cli("prune", "--older-than", "0", "--dry-run").stdout and worktrees(world) == 4
    world.cli("prune", "--older-than", "0")

    assert worktrees(world) == 2 and [len(each["attempts"]) for each in status(world)] == [2]


@pytest.mark.parametrize("commands", [[["discard", "plan"]], [["apply"], ["prune", "--older-than", "0"]]])
def test_a_plans_tasks_go_with_it(world, commands):
    tasks = {"first": {"task": "write a a", "engine": "local", "tries": 2}}
    (world.home / "plan.json").write_text(json.dumps({"check": "true", "tasks": tasks}))
    world.cli("run", "--name", "plan", "--plan", world.home / "plan.json")
    assert [each["evidenceLabel"] for each in status(world)] == ["1/1 tasks"] and worktrees(world) == 3

    assert [world.cli(*command).returncode for command in commands] == [0] * len(commands)

    assert worktrees(world) == 0


def test_a_failed_plan_keeps_the_work_of_the_tasks_that_succeeded(world):
    tasks = {"good": {"task": "write a a"}, "bad": {"task": "write b b", "check": "false", "retries": 0}}
    (world.home / "plan.json").write_text(json.dumps({"engine": "local", "check": "true", "tasks": tasks}))
    world.cli("run", "--plan", world.home / "plan.json")

    assert "Kept the plan" in world.cli("discard", "--failed").stdout
    assert [(each["verdict"], each["changedFiles"]) for each in status(world)] == [("failed", 1)]


def test_what_is_changed_in_an_attempts_shell_is_part_of_it(world):
    attempt(world, "job", "echo a > a")

    done = world.cli("open", stdin="cat a; echo mine > b; exit 3")

    assert (done.returncode, done.stdout) == (3, "a\n") and contents(world.project) == {"notes.txt": b"alpha\n"}
    assert [(each["evidenceLabel"], each["changedFiles"]) for each in status(world)] == [("outdated", 2)]


def test_the_shell_gets_a_terminal_that_is_not_the_users(world):
    attempt(world, "job", "echo a > a")
    ours, theirs = pty.openpty()
    with subprocess.Popen([*SIDECAR, "open"], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.write(ours, f"[ -t 0 ] && [ ! /dev/stdin -ef {os.ttyname(theirs)} ] && exit 4; exit 1\n".encode())
        assert process.wait(60) == 4
    os.close(ours)
    os.close(theirs)


def test_the_page_opens_with_the_verdict_and_each_lane_ends_in_its_own(world):
    world.mock("wrong", always=[shell("echo '<script>x</script>' > '<b>'")])
    world.mock("right", always=[shell("echo a > a")])
    world.cli("run", "-e", "wrong,right", "--worktree", "--check", "ls a", "--retries", "0", "Go")

    world.cli("show", "--html", world.root / "page.html")

    body = (world.root / "page.html").read_text().partition("</style>")[2]
    assert body.lstrip().startswith('<article><header class="verdict good"><h1><b>Passed</b> 0.2 right')
    lanes = [lane.partition("</div>")[0] for lane in body.split('<div class="track">')[1:]]
    assert [lane.rpartition('<a class="')[2].split()[0] for lane in lanes] == ["bad", "good"]
    assert "+&lt;script&gt;x" in body and "<code>&lt;b&gt;</code>" in body and "<script" not in body
    assert world.cli("show").stdout.startswith("Passed · ")
