"""Children on other machines: real ssh, Slurm and runc."""

import json
import os
import random
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.real.projects import built, move_in, run_as_user
from tests.real.remote_machines import PORT, PYTHON, container, slurm, ssh_server, until
from tests.real.world import SIDECAR, Run, World

ATTEMPTS = int(os.environ.get("SLURM_ATTEMPTS", "6"))
CUTS = int(os.environ.get("CONNECTION_CUTS", "3"))
UNCONFINED = ("--policy", "full", "--sandbox", "off")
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


def test_the_users_ssh_config_neither_stops_a_child_nor_makes_it_the_master(world: World) -> None:
    socket = world.outside / "m"
    unusual = "RemoteCommand tmux attach\nStdinNull yes\nIgnoreUnknown UseKeychain\nUseKeychain yes\n"
    with ssh_server(world) as keys:
        with (keys / "config").open("a") as config:
            config.write(f"ControlMaster auto\nControlPath {socket}\n{unusual}")
        alone = world.run(*LOCAL, "--on", "box", *UNCONFINED, f"run ls -A {world.outside} > seen.txt")
        assert "+m" not in world.run("diff", alone.outcome["recordId"]).stdout

        own = ["ssh", "-F", keys / "config", "-o", "RemoteCommand=none", "-N", "box"]
        with subprocess.Popen(own, env=world.env) as users:
            until(socket.exists)
            (keys / "id.pub").write_text("")  # only the user's master can let it in now
            shared = world.run(*LOCAL, "--on", "box", "say hello")
            is_alive = users.poll() is None
            users.terminate()

    assert (alone.code, alone.outcome["changedFiles"], shared.code, is_alive) == (0, ["seen.txt"], 0, True)


@pytest.mark.timeout(120 + 90 * CUTS)
def test_wherever_the_connection_is_cut_the_finished_work_arrives(world: World) -> None:
    order = world.root / "cut"
    finished = world.outside / "finished"
    world.write("work.sh", f"head -c 3000 /dev/urandom > $1 && echo $1 $(cksum < $1) >> {finished}")
    chance = random.Random(30)

    def work(case: int) -> Run:
        finished.write_text("")
        task = "; ".join(f"run sh work.sh part-{case}-{number}" for number in range(5))
        return world.run(*LOCAL, "--on", "box", *UNCONFINED, "--check", "ls", task)

    with ssh_server(world) as keys:
        with (keys / "config").open("a") as config:
            config.write(f"ProxyCommand {PYTHON} -IS {Path(__file__).with_name('cutter.py')} {PORT} {order}\n")
        assert work(0).code == 0
        whole = int(order.with_suffix(".passed").read_text())
        for case in range(1, CUTS + 1):
            order.write_text(str(point := chance.randrange(whole)))
            run = work(case)
            until(lambda: not processes("sidecar", "worker"))
            parts = finished.read_text().splitlines()
            print(f"Case {case}: cut at {point} of {whole} bytes, exit code {run.code}, {len(parts)} parts finished")
            assert run.code in (0, 4) and "starts an ACP agent" not in run.stderr + run.stdout
            if not parts:
                continue
            record = run.outcome["recordId"]
            if case % 2:
                order.write_text(str(chance.randrange(whole // 2)))  # the first try to fetch it is cut as well
                world.run("diff", record)
                order.unlink(missing_ok=True)
            if case % 3:
                assert world.run("send", record, "say hello").code == 0
            assert world.run("apply", record, "--no-check").code == 0
            for name, *sums in map(str.split, parts):
                assert subprocess.check_output(["cksum", name], cwd=world.project, text=True).split()[:2] == sums
            for part in world.project.glob("part-*"):
                part.unlink()


def test_what_a_child_finishes_while_this_side_sleeps_is_fetched_later(world: World) -> None:
    waits = f"touch {world.outside}/begun; until [ -e {world.outside}/go ]; do sleep 0.1; done"
    world.write("work.sh", f"{waits}; ls > late")
    argv = [SIDECAR, *LOCAL, "--on", "box", *UNCONFINED, "run sh work.sh"]
    with ssh_server(world), subprocess.Popen(argv, cwd=world.project, env=world.env, stdout=subprocess.PIPE) as near:
        until((world.outside / "begun").exists)
        near.send_signal(signal.SIGSTOP)
        (world.outside / "go").touch()
        until(lambda: not processes("sidecar", "worker"))
        near.send_signal(signal.SIGCONT)
        outcome = json.loads(near.communicate()[0].splitlines()[-1])["outcome"]
        assert (outcome["status"], outcome["errorClass"], outcome["changedFiles"]) == ("error", "environment", [])
        assert "completed" not in world.run("sessions").stdout
        assert "Kept" in world.run("prune", "--older-than", "0").stdout

        assert world.run("apply", outcome["recordId"]).stdout == "Applied:\n  late\n"
    assert not list(world.root.glob("remote/home/.local/state/acp-sidecar/far/*/turn.json"))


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


def test_from_inside_a_job_each_attempt_is_a_job_of_its_own(world: World) -> None:
    """Each waits for the other, so they must run at once. The label would come before each line of the stream."""
    world.env["SLURM_LABELIO"] = "1"
    meet = f"touch {world.outside}/$$; until [ $(ls {world.outside} | wc -l) = 2 ]; do sleep 0.1; done"
    world.write("meet.sh", meet)
    with slurm(world, places=3):
        flags = ("--on", "cluster", "--tries", "2", "--timeout", "100", *UNCONFINED)
        argv = ["salloc", "--ntasks=1", SIDECAR, *LOCAL, *flags, "run sh meet.sh"]
        done = subprocess.run(argv, cwd=world.project, env=world.env, capture_output=True, text=True, check=False)

    assert (done.returncode, len(list(world.outside.iterdir()))) == (0, 2), done.stderr


def test_a_job_that_runs_but_never_answers_is_given_up(world: World) -> None:
    with slurm(world, places=1) as queue:
        mute = {"type": "slurm", "sidecar": "sh -c 'sleep 987'", "start_s": 1}
        world.configure({"environments": {"cluster": mute}})
        run = world.run(*LOCAL, "--on", "cluster", "say hello")
        until(lambda: not queue(), 30)

    assert (run.code, "environments.cluster.start_s" in run.stderr) == (4, True)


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
