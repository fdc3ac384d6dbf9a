"""Children on other machines: real ssh, Slurm and runc."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.real.projects import built, move_in, run_as_user
from tests.real.remote_machines import container, slurm, ssh_server, until
from tests.real.world import SIDECAR, World

ATTEMPTS = int(os.environ.get("SLURM_ATTEMPTS", "6"))
LOCAL = ("run", "-e", "local", "--format", "json")


def processes(*ending: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (tuple(process.cmdline()[-len(ending) :]) == ending)
    return found


def test_over_ssh_a_real_agent_fixes_a_project_passes_its_check_there_and_is_applied_here(world: World) -> None:
    project = move_in(world, "py")
    packages = next(built().glob("py/.venv/lib/*/site-packages"))
    setup = f"{built()}/py/.venv/bin/python -m venv --without-pip .venv && "
    setup += f"printf '%s\\n' $PWD/src {packages} > $(echo .venv/lib/*/site-packages)/remote.pth"
    fix = {"shell": f"ls {world.project} {world.state}; sed -i 's/+ discount/- discount/' {project.source}"}
    marker, blobs = world.script(fix, {"say": "Fixed."}), world.root / "remote/home/.local/state/acp-sidecar/far/blobs"
    with ssh_server(world, setup=setup):
        doctor = world.run("doctor", "--on", "box", "claude")
        flags = ("--on", "box", "--check", ".venv/bin/python -m pytest -q", "--apply", "--format", "json")
        run = world.run("run", "-e", "claude", *flags, f"Fix the test. {marker}")
        before = {each: each.stat().st_ino for each in blobs.glob("objects/??/*")}
        second = world.run(*LOCAL, "--on", "box", "say hello")

    [outcome] = [each["outcome"] for each in run.events("child_completed")]
    assert (doctor.code, run.code, second.code, outcome["sandboxed"]) == (0, 0, 0, True)
    assert "2 passed" in outcome["check"]["output"] and "pyproject" not in world.requests(marker)[-1].results[0]
    assert run_as_user(world, project.test)[0] == 0
    after = {each: each.stat().st_ino for each in blobs.glob("objects/??/*")}
    assert len(after.items() - before.items()) == 1, "only the file that was applied travels again"


def test_an_unknown_host_key_and_a_refused_login_are_clear_errors(world: World) -> None:
    with ssh_server(world) as keys:
        (keys / "id.pub").write_text("")
        refused = world.run(*LOCAL, "--on", "box", "say hello")
        (keys / "known").write_text("")
        unknown = world.run("doctor", "--on", "box")

    assert (refused.code, "ssh-copy-id box" in refused.stderr) == (4, True)
    assert (unknown.code, "check its host key" in unknown.stdout) == (4, True)


@pytest.mark.parametrize("victim", ["the connection", "a silent connection", "the worker", "this side"])
def test_whatever_ends_the_work_so_far_is_kept_and_no_process_is_left(world: World, victim: str) -> None:
    argv = [SIDECAR, *LOCAL, "--on", "box", "write half.txt done; run sleep 987"]
    with ssh_server(world), subprocess.Popen(argv, cwd=world.project, env=world.env, stdout=subprocess.PIPE) as near:
        until(
            lambda: (
                processes("sleep", "987")
                and any(b"half" in each.read_bytes() for each in world.state.glob("*/*/changes.json"))
            )
        )
        client = next(each for each in psutil.Process(near.pid).children(recursive=True) if each.name() == "ssh")
        target = {"the worker": processes("sidecar", "worker")[-1], "this side": near}.get(victim, client)
        target.send_signal(signal.SIGSTOP if "silent" in victim else signal.SIGKILL)
        until(lambda: not (processes("sleep", "987") or processes("sidecar", "worker") or client.is_running()), 40)
        said = near.communicate()[0]

    assert victim == "this side" or (near.returncode, b'"errorClass":"environment"' in said) == (4, True)
    [session] = world.run("sessions", "--format", "json").lines
    assert world.run("apply", *session["unapplied"]).stdout == "Applied:\n  half.txt\n"


@pytest.mark.timeout(60 + 20 * ATTEMPTS)
def test_through_slurm_attempts_queue_run_and_come_back_ranked(world: World) -> None:
    with slurm(world, places=2) as queue:
        flags = ("--on", "cluster", "--tries", str(ATTEMPTS), "--check", "grep beta notes.txt", "--apply")
        argv = [SIDECAR, *LOCAL, *flags, "run sleep 2; write notes.txt beta"]
        done = subprocess.run(argv, cwd=world.project, env=world.env, capture_output=True, text=True, check=False)
        until(lambda: not queue(), 30)

    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, [each["check"] for each in events[-1]["attempts"]]) == (0, ["passed"] * ATTEMPTS), (
        done.stderr
    )
    assert {"Resources", "Priority"} & {each["reason"] for each in events if each["kind"] == "child_waiting"}
    assert world.notes.read_text() == "beta"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["stopped", "killed"])
def test_no_job_outlives_its_sidecar(world: World, number: int) -> None:
    argv = [SIDECAR, *LOCAL, "--on", "cluster", "--tries", "2", "run sleep 987"]
    with slurm(world, places=1) as queue, subprocess.Popen(argv, cwd=world.project, env=world.env) as near:
        until(lambda: processes("sleep", "987") and " PD " in queue())
        near.send_signal(number)
        until(lambda: not (queue() or processes("sleep", "987")), 40)


def test_a_child_runs_in_a_container(world: World) -> None:
    listed = container(world)
    run = world.run(
        *LOCAL,
        "--on",
        "image",
        "--check",
        f"test ! -e {world.project} && grep beta notes.txt",
        "--apply",
        "write notes.txt beta",
    )

    assert (run.code, world.notes.read_text(), listed()) == (0, "beta", "")
