"""`send`, `stop` and `watch`, as commands of their own beside a running sidecar."""

import asyncio
import json
import shlex
import subprocess
import sys

import pytest

from sidecar import AcpUnavailable
from sidecar.cli.control.screen import frame
from sidecar.control.status import ChildStatus
from sidecar.control.watching import status_of
from tests.pool.helpers import HANG, delivered, says, writes
from tests.support.editor import eventually
from tests.support.jail import require_bubblewrap, unasked
from tests.support.scripts import call, start, terminal
from tests.support.world import SIDECAR, steps

COSTS = {"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": 0.25, "currency": "USD"}}}


async def test_a_child_of_run_is_followed_up_from_elsewhere_with_its_agent_and_its_folders_config(world, monkeypatch):
    world.make_repository()
    agent = shlex.join([world.child.entry["command"], *world.child.entry["args"]])
    ran = world.cli("run", "--agent", agent, "--worktree", "--format", "json", steps(writes("a", "1"), COSTS))
    record = json.loads(ran.stdout.splitlines()[-1])["outcome"]["recordId"]
    world.configure({"projects": {str(world.project): {"limits": {"max_tool_calls": 1}}}})
    monkeypatch.chdir(world.home)
    monkeypatch.delenv("ACP_SIDECAR_CONFIG")

    sent = world.cli("send", record[:8], steps(writes("b", "2"), COSTS, call("read"), call("read"), {"hang": True}))

    assert sent.returncode == 1 and "max_tool_calls (1)" in sent.stderr and "Changed: a, b" in sent.stderr
    assert json.loads(world.cli("sessions", "--format", "json").stdout)["costUsd"] == 0.5


def test_an_agent_with_the_name_of_a_shipped_engine_is_followed_up_as_it_was_started(world):
    (world.bin / "qwen").symlink_to(sys.executable)
    ran = world.cli("run", "--agent", shlex.join(["qwen", *world.child.entry["args"]]), "--format", "json", "Hello")
    record = json.loads(ran.stdout.splitlines()[-1])["outcome"]["recordId"]

    assert world.cli("send", record, says("again")).stdout == "again\n"


async def test_a_shell_hears_that_the_child_it_has_written_to_could_not_start(world):
    gate = world.root / "go"
    world.mock("child", on={"initialize": [{"until": str(gate)}, {"exit": 1}]})
    async with world.pool() as pool:
        spawning = asyncio.create_task(pool.spawn("Hello"))
        await eventually(lambda: world.child.received("initialize"))
        [child] = await pool.children()
        send = await asyncio.create_subprocess_exec(*SIDECAR, "send", child.record_id, "More", stderr=subprocess.PIPE)
        assert (await send.stderr.readline()).startswith(b"Sent to")
        gate.touch()
        with pytest.raises(AcpUnavailable):
            await spawning

        assert b"could not start" in await asyncio.wait_for(send.stderr.read(), 20) and await send.wait() == 2


async def test_an_editors_child_is_watched_stopped_and_sent_on(world):
    build = call("execute", fields={"rawInput": {"command": "make"}}, then=[{"hang": True}])
    async with world.editor() as editor:
        await editor.prompt(f"/delegate child --background --policy full {steps(COSTS, build)}")
        watch = await asyncio.create_subprocess_exec(*SIDECAR, "watch", stdout=subprocess.PIPE)
        while not (line := (await watch.stdout.readline()).decode()).endswith("$0.25 working: make\n"):
            assert line
        record = line.split()[0]
        stopped = await asyncio.to_thread(world.cli, "stop", record)
        assert stopped.stdout == f"Stopped {record} (0.1 child).\n"
        assert (await watch.stdout.read()).endswith(b" interrupted\n") and await watch.wait() == 0

        sent = await asyncio.to_thread(world.cli, "send", record, says("again"))
        assert (sent.returncode, sent.stdout) == (0, "again\n")
        await editor.prompt("And?")

    assert [each[1] for each in delivered(world.lead)] == ["interrupted", "completed"]
    assert list((world.state / "live").iterdir()) == []


async def test_a_sandboxed_child_reaches_neither_the_socket_nor_the_token(world):
    await require_bubblewrap(world)
    async with world.pool() as pool:
        other = await pool.spawn(HANG)
        [file] = (world.state / "live").iterdir()
        token, address = file.read_text().split(" ", 1)
        request = f"{token}\n{json.dumps({'do': 'stop', 'children': [other]})}\n".encode()
        connect = (
            f"import socket; s = socket.socket(socket.AF_UNIX); s.connect({address!r}); s.send({request!r}); s.recv(9)"
        )
        tries = [unasked("cat", file), unasked(sys.executable, "-ISc", connect)]
        outcome = await pool.delegate(steps(*tries), policy="full")

        assert outcome.sandboxed and outcome.answer.count("No such file or directory") == 2
        reader, writer = await asyncio.open_unix_connection(address)
        writer.write(request.replace(token.encode(), b"wrong"))
        assert await reader.read() == b""
        writer.close()
        assert (await pool.children())[0].status == "running"


@pytest.mark.slow
async def test_a_watcher_sees_what_a_command_has_printed_so_far(world):
    script = "printf '1%%\\r\\033[31m99%%\\n'; sleep 600"
    runs = call("execute", fields={"rawInput": {"command": script}}, then=[start(script), terminal("wait_for_exit")])
    async with world.pool() as pool:
        child = pool._pool.child(await pool.spawn(steps(runs), policy="full"))
        await eventually(lambda: status_of(pool._pool, child).output == ["99%"])


def test_forty_children_fit_a_small_window_and_of_more_one_that_asks_stays_in_sight():
    def shown(states):
        children = [
            ChildStatus("s", f"0.{n}", f"{n:08}", "claude", "/p", "Fix", state, state != "completed", 61, 0.5, "failed")
            for n, state in enumerate(states, 1)
        ]
        lines = [line.plain for line in frame(children, 80, 24)]
        assert len(lines) <= 24 and max(map(len, lines)) <= 80
        return "\n".join(lines)

    assert shown(["working"] * 40).count("claude working   1:01  $0.50 ✗") == 40
    crowded = shown(["completed"] * 10 + ["working"] * 49 + ["asking"])
    assert "00000060 claude asking" in crowded and "… and 10 completed, 8 working" in crowded
