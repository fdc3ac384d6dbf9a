"""Real agents, followed and steered from a shell."""

import json
import subprocess

from tests.real.projects import move_in, run_as_user
from tests.real.test_projects import no_config  # noqa: F401
from tests.real.world import SIDECAR, World


def beside(world: World, *args: str) -> subprocess.Popen[str]:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    return subprocess.Popen([SIDECAR, *args], cwd=world.project, env=world.env, text=True, **pipes)


def seen_running(world: World, run: subprocess.Popen[str], command: str) -> str:
    """The id that `watch` gives the child of `run`, once that is at this command."""
    assert json.loads(run.stdout.readline())["kind"] == "child_spawned"
    with beside(world, "watch") as watch:
        line = next(line for line in watch.stdout if command in line)
        watch.terminate()
    return line.split()[0]


def test_a_fixer_is_watched_reviewed_sent_the_findings_and_applied(world: World) -> None:
    project = move_in(world, "py")
    fix = world.script(*project.fix(world), {"shell": "sleep 8"}, {"say": "Fixed."})
    with beside(
        world, "run", "-e", "claude", "--role", "fixer", "--check", project.test, "--format", "json", fix
    ) as run:
        fixer = seen_running(world, run, "sleep 8")
        run.communicate()
    assert run.returncode == 0

    finding = {"file": "CHANGES", "line": None, "severity": "low", "text": "Note the fix in CHANGES."}
    review = world.script({"shell": project.test}, {"say": json.dumps({"findings": [finding]})})
    reviewed = world.run("run", "-e", "codex", "--role", "reviewer", "--diff", fixer, review)
    assert reviewed.code == 0 and "passed" in world.requests(review)[-1].results[0]

    mend = world.script({"shell": "echo Discounts are subtracted. > CHANGES"}, {"say": "Noted."})
    sent = world.run("send", fixer, mend, "-f", "-", stdin=reviewed.stdout)
    assert (sent.code, sent.stdout) == (0, "Noted.\n") and "passed" in sent.stderr
    assert finding["text"] in str(world.requests(mend)[0]) and fix in str(world.requests(mend)[0])

    assert world.run("apply", fixer).code == 0 and (world.project / "CHANGES").exists()
    assert run_as_user(world, project.test)[0] == 0 and world.leftovers() == []


def test_a_running_agent_cannot_stop_itself_from_its_sandbox_but_is_steered_from_outside(world: World) -> None:
    inside = f"ls {world.state}/live; {SIDECAR} stop 0"
    task, more = world.script({"shell": "sleep 9"}, {"shell": inside}, {"say": "One."}), world.script({"say": "Two."})
    with beside(world, "run", "-e", "gemini", "--policy", "full", "--format", "json", task) as run:
        child = seen_running(world, run, "sleep 9")
        sent = world.run("send", child, more)
        run.communicate()

    assert (sent.code, run.returncode, sent.stdout) == (0, 0, "One.\n\nTwo.\n")
    said = world.requests(task)[-1].results[1]
    assert "No such file" in said and "is the user's" in said
