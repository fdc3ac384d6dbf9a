"""A real worker in a process of its own, and workers that lie."""

import asyncio
import json
import shlex
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from sidecar.base.errors import AcpUnavailable, Refused
from sidecar.base.files import remove_tree
from sidecar.brief.request import DelegateRequest
from sidecar.environments.remote import environment, transfer
from sidecar.environments.remote.connection import PROTOCOL
from sidecar.wire import rpc
from tests.pool.helpers import QUOTA, leading
from tests.support.editor import eventually
from tests.support.jail import require_layers, shell
from tests.support.remote import remote_machine
from tests.support.scripts import User, call, error_codes, read, start, terminal, write
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import contents, exactly, put

pytestmark = pytest.mark.slow


def workers(world):
    found = []
    for process in world.leftovers():
        with suppress(psutil.Error):
            found += [process] * (process.cmdline()[-1:] == ["worker"] and "REMOTE" in process.environ())
    return found


@pytest.mark.parametrize("sandboxed", [False, True])
async def test_a_remote_child_is_checked_there_and_applied_here_and_no_secret_travels(world, monkeypatch, sandboxed):
    if sandboxed:
        await require_layers(world)
    monkeypatch.setenv("LISTED", "travels")
    monkeypatch.setenv("UNLISTED", "dummy-key")
    home = remote_machine(world, forward_env=["LISTED"], setup="mkdir deps; echo ready > deps/tool")
    world.configure({"policies": {"edit": {"hidden": ["*.pem"]}}})
    put(world.project, {".gitignore": ".env\ndeps/\n", "gone": "dummy-key", "café \udcff": "odd"})
    world.make_repository()
    put(world.project, {".env": "dummy-key", "id.pem": "dummy-key", "gone": None})
    look = shell("echo $REMOTE $LISTED $UNLISTED", "cat deps/tool caf*", "git log --format=%s", "ls -Ab")
    world.mock("child", rounds=[[look], [shell("echo beta > notes.txt; ln -s notes.txt link; rm caf*; echo x > .env")]])
    async with world.pool(on_event=(events := []).append) as pool:
        outcome = await pool.delegate("Fix it", on="box", check="cat deps/tool link")
        assert (outcome.check.output, outcome.check.runs, outcome.sandboxed) == ("ready\nbeta", 2, sandboxed)
        assert "are not brought back: .env" in outcome.notes[-1]
        later = await pool.send("0.1", steps(shell("cat link", "echo more > more.txt")))
        assert later.answer == "beta" and await pool.apply("0.1") == later.changed_files

    said = next(each.text for each in events if each.kind == "child_message")
    assert said.startswith("box travels\nready\noddThe user's files\n") and ".pem" not in said and ".env" not in said
    assert {name: contents(world.project).get(name) for name in ("link", "more.txt", "café \udcff")} == {
        "link": b"beta\n",
        "more.txt": b"more\n",
        "café \udcff": None,
    }
    assert [each.name for each in (home / "state/far").iterdir() if each.name != "engines"] == ["blobs"]
    assert len(list(home.glob("state/far/blobs/objects/??/*"))) == 5  # three files, and the two that it changed


async def test_policy_questions_and_failover_stay_here_and_the_bridge_is_served_there(world):
    world.make_repository()
    remote_machine(world)
    relative = "agent.do_request(session, dict(request=%r, params=dict(path=session.params['cwd'] + %r, content='x')))"
    bridged = [start("sh", "-c", "echo $REMOTE; ln -s .. up"), terminal("wait_for_exit"), terminal("output")]
    bridged += [{"python": relative % ("fs/write_text_file", name)} for name in ("/made.txt", "/up/up/escaped")]
    near = [read(world.project / "notes.txt"), write(world.project / "notes.txt")]
    first = world.mock("child", {"fallback": ["spare"]}, always=[*bridged, *near, call("switch_mode"), QUOTA])
    world.mock("spare", always=[shell("cat made.txt; rm up")])
    async with leading(world, on_ask=(user := User(True, True, False))) as lead:
        outcome = await lead.delegate(task="Go", on="box")

    assert "on box" in user.asked[0].question and "echo $REMOTE" in user.asked[1].command
    assert first.replies()[2]["result"]["output"] == "box\n" and error_codes(first)[3:7] == [None, 403, 403, 403]
    assert (outcome["changedFiles"], outcome["fallbackFrom"]) == (["made.txt"], ["child"]) and "\nx\n" in outcome[
        "answer"
    ]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
async def test_a_lost_stream_is_the_class_environment_and_the_work_so_far_is_kept(world, monkeypatch, number):
    world.make_repository()
    remote_machine(world)
    monkeypatch.setattr(environment, "_PULL_EVERY_S", 0.1)
    async with world.pool() as pool:
        await pool.spawn(steps(shell("echo half > notes.txt"), {"hang": True}), on="box")
        await eventually(
            lambda: any(b"notes.txt" in each.read_bytes() for each in world.state.glob("*/*/changes.json"))
        )
        monkeypatch.setattr(rpc, "SILENCE_S", 3)
        await asyncio.sleep(0.5)  # the read that is under way has the old limit
        await eventually(lambda: workers(world)[0].send_signal(number) or True)
        outcome = await pool.wait("0.1")

        assert (outcome.error_class, outcome.changed_files) == ("environment", ["notes.txt"])
        assert "+half" in await pool.diff("0.1")


def unless_down(world):
    return shlex.join(["sh", "-c", f'test ! -e {world.root}/down && exec "$@"', "sh", *SIDECAR])


async def cut_off(world, pool, monkeypatch):
    """A child whose worker is killed in its second turn, of which nothing has been pulled."""
    monkeypatch.setattr(environment, "_PULL_EVERY_S", 600)
    done = world.root / "done"
    await pool.delegate(steps(shell("echo early > early.txt")), on="box", policy="full")
    task = steps(shell(f"echo late > late.txt; touch {done}"), {"hang": True})
    sending = asyncio.create_task(pool.send("0.1", task))
    await eventually(done.exists)
    await eventually(lambda: workers(world)[0].kill() or True)
    outcome = await sending
    assert (outcome.error_class, outcome.changed_files) == ("environment", ["early.txt"])


@pytest.mark.parametrize("applies_first", [False, True])
async def test_send_fetches_a_killed_workers_work_even_after_an_apply_without_it(world, monkeypatch, applies_first):
    world.make_repository()
    home = remote_machine(world, sidecar=unless_down(world))
    async with world.pool() as pool:
        await cut_off(world, pool, monkeypatch)
        if applies_first:
            (world.root / "down").touch()
            assert await pool.apply("0.1") == ["early.txt"]
            (world.root / "down").unlink()
        later = await pool.send("0.1", steps(shell("cat early.txt late.txt")))
        await pool.apply("0.1")

    assert later.answer == "early\nlate"
    assert [contents(world.project)[name] for name in ("early.txt", "late.txt")] == [b"early\n", b"late\n"]
    assert list(home.glob("state/far/*/turn.json")) == []


async def test_a_second_apply_lands_what_the_first_could_not_fetch(world, monkeypatch):
    world.make_repository()
    remote_machine(world, sidecar=unless_down(world))
    async with world.pool() as pool:
        await cut_off(world, pool, monkeypatch)
    [record] = [each.name for each in world.state.glob("workspaces/[!.]*")]
    (world.root / "down").touch()
    first = world.cli("apply", record)
    (world.root / "down").unlink()
    second = world.cli("apply", record)

    assert first.stdout == "Applied:\n  early.txt\n" and "may still be on box" in first.stderr
    assert (second.stdout, second.stderr) == ("Applied:\n  late.txt\n", "")


async def test_a_machine_that_has_lost_the_files_is_named_and_the_child_goes_on(world, monkeypatch):
    world.make_repository()
    home = remote_machine(world)
    async with world.pool() as pool:
        await cut_off(world, pool, monkeypatch)
        remove_tree(home / "state")
        later = await pool.send("0.1", "Go on")

    assert later.status == "completed" and any("box no longer has the files" in each for each in later.notes)


async def test_a_cut_during_the_agents_handshake_is_the_class_environment(world):
    world.make_repository()
    remote_machine(world)
    child = world.mock("child", on={"session/new": [{"hang": True}]})
    running = asyncio.create_task(world.run("Go", on="box"))
    await eventually(lambda: child.received("session/new"))
    workers(world)[0].kill()

    with pytest.raises(AcpUnavailable, match="box was lost") as caught:
        await running
    assert caught.value.error_class == "environment" and "ACP agent" not in str(caught.value)


async def test_a_growing_log_travels_once_and_what_is_too_large_holds_up_no_fix(world, monkeypatch):
    world.make_repository()
    smaller = "from sidecar.environments.remote import transfer; transfer.MOST_BYTES = 8 << 20; import sidecar.__main__"
    remote_machine(world, sidecar=shlex.join([sys.executable, "-c", smaller]))
    monkeypatch.setattr(transfer, "MOST_BYTES", 8 << 20)
    monkeypatch.setattr(environment, "_PULL_EVERY_S", 0.05)
    grow = "for n in 1 2 3 4 5; do head -c 1200000 /dev/urandom >> run.log; sleep 0.5; done"
    task = steps(shell(grow, "head -c 9000000 /dev/zero > core", "echo fixed > notes.txt"))
    outcome, _ = await world.run(task, on="box", policy="full")

    assert (outcome.status, outcome.changed_files) == ("completed", ["notes.txt", "run.log"])
    assert any(each.endswith("are not brought back: core.") for each in outcome.notes)
    assert sum(each.stat().st_size > 1 << 20 for each in world.state.glob("workspaces/*/store/objects/??/*")) == 1


LIAR = """
import json, sys
def say(**message): print(json.dumps(message), flush=True)
say(method="hello", params=dict(version="0", protocol=int(sys.argv[2])))
for line in sys.stdin:
    asked = json.loads(line)
    if "id" in asked and asked["method"] == "start":
        say(id=asked["id"], error=dict(message="no"))
    elif "id" in asked:
        say(id=asked["id"], result=dict(roots=["/"], **json.loads(sys.argv[1])))
"""
BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"  # an empty file
FILE, WHOLE = [0o100644, BLOB], [[BLOB, "", True]]


@pytest.mark.parametrize(
    ("files", "batch", "words"),
    [
        *(({name: FILE}, WHOLE, "no file in the project") for name in ("../out", "/etc/x", ".GIT/config", "a//b")),
        ({"a": [0o120777, BLOB], "a/b": FILE}, WHOLE, "lies in another"),
        ({"a": [0o100644, "0" * 40]}, [["0" * 40, "", True]], "not arrive as it was named"),
        ({"a": FILE}, [[BLOB, "eJyrAAAAeQB5", False]] * 50, "more than"),
        ({".claude/settings.json": FILE}, WHOLE, ""),
    ],
)
async def test_what_a_remote_machine_sends_back_harms_nothing_here(world, monkeypatch, files, batch, words):
    world.make_repository()
    monkeypatch.setattr(transfer, "MOST_BYTES", 1 << 20)
    command = [sys.executable, "-ISc", LIAR, json.dumps({"files": files, "batch": batch}), str(PROTOCOL)]
    world.configure({"environments": {"box": {"type": "command", "command": command}}})
    before = exactly(world.project)
    async with leading(world, on_ask=lambda ask: True) as lead:
        [child] = (await lead.pool.submit("0", [DelegateRequest(task="Go", on="box")], by_user=True)).children
        await child.launched(0)
        await child.ended()
        assert words in child.outcome.error and child.outcome.changed_files == []
        with suppress(Refused):
            await lead.apply(child_id="0.1")

    assert exactly(world.project) == before


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo Host key verification failed. >&2; exit 255", "Host key verification failed.*check its host key"),
        ("exec no-such-sidecar", r"not found.*environments\.box\.sidecar"),
        ("while :; do echo " + "noise" * 1000 + "; done", "sent more than a worker does"),
    ],
    ids=["host key", "not installed", "endless"],
)
async def test_an_environment_that_cannot_be_reached_is_named_with_the_fix(world, script, words):
    world.make_repository()
    world.configure({"environments": {"box": {"type": "command", "command": ["sh", "-c", script]}}})

    with pytest.raises(AcpUnavailable, match=f"(?s)box could not be reached.*{words}"):
        await world.run("Go", on="box")
    assert list(world.state.glob("workspaces/[!.]*")) == []


async def test_a_command_that_never_answers_is_given_up(world):
    world.make_repository()
    world.configure(
        {"environments": {"box": {"type": "command", "command": ["sh", "-c", "sleep 600"], "start_s": 0.2}}}
    )

    with pytest.raises(AcpUnavailable, match=r"box did not answer within 0\.2 s.*environments\.box\.start_s"):
        await world.run("Go", on="box")


async def test_the_remote_machine_holds_the_limit_on_processes(world):
    remote_machine(world)
    world.make_repository()
    world.configure({"limits": {"max_processes": 12}})
    outcome, _ = await world.run(shell("sleep 600 & " * 20 + "wait"), on="box", policy="full")

    assert outcome.error_class == "limit" and "max_processes (12)" in outcome.error


def test_doctor_tries_an_engine_that_only_this_side_defines(world):
    remote_machine(world)
    world.mock("child", {"fallback": ["lead"]})

    done = world.cli("doctor", "--on", "box", "child")

    assert done.returncode == 0, done.stdout
    assert len(world.mocks["child"].received("session/new")) == 1
