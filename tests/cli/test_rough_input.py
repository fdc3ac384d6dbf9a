"""Dashes, links, control characters and a full disk."""

import json
import os
import re
import shutil
import subprocess

import click
import pytest

from sidecar.cli.commands import cli
from tests.history.test_ledger import from_fixture, sql
from tests.support import nursery
from tests.support.scripts import call
from tests.support.world import SIDECAR

CODES = "a\x1b]0;title\x07\x9b2J\x7f\r\u202e\x08z"


@pytest.mark.parametrize("task", ["- fix it", "--verbose is broken", "-e is broken", "-help me", "-x", "-for now"])
def test_a_task_that_begins_with_a_dash_is_told_the_fix(world, command, task):
    with pytest.raises(click.UsageError) as error:
        cli.main(["run", task], standalone_mode=False)

    assert "put -- before" in error.value.format_message()


async def test_the_fix_for_a_dash_works(world):
    assert world.cli("run", "--model", "- a b", "--", "- fix it").returncode != 2
    assert world.cli("run", "--", "- fix it").returncode == 0
    async with world.editor() as editor:
        await editor.prompt("/delegate --verbose is broken")
        assert "put -- before" in editor.text()
        await editor.prompt("/delegate -- --verbose is broken")

    assert [each.splitlines()[-1] for each in world.child.prompts()[-2:]] == ["- fix it", "--verbose is broken"]


@pytest.mark.parametrize(("stored", "asked"), [("link", "project"), ("project", "link")])
async def test_a_project_reached_through_a_link_is_the_same_project(world, command, stored, asked):
    (world.root / "link").symlink_to(world.project)
    stored, asked = str(world.root / stored), str(world.root / asked)
    from_fixture(world.state)
    sql(world.state, f"UPDATE sessions SET cwd = '{stored}'")

    assert len(command("sessions", "--cwd", asked, "--format", "json").output.splitlines()) == 1
    assert command("sessions", "--cwd", world.home, "--format", "json").output == ""
    async with world.editor(session=False) as editor:
        [listed] = (await editor.request("session/list", cwd=asked))["sessions"]
        await editor.open("session/load", sessionId=listed["sessionId"], cwd=asked)
        assert listed["cwd"] == asked and "The notes say alpha." in editor.text()
        assert len((await editor.request("session/list", cwd=stored))["sessions"]) == 1


def on_a_terminal(*args):
    ours, theirs = os.openpty()
    shown = b""
    with open(os.devnull) as nothing, open(theirs, "wb") as screen, nursery.forked(args, (nothing, screen, screen)):
        screen.close()
        with open(ours, "rb", buffering=0) as terminal:
            try:
                while data := terminal.read(65536):
                    shown += data
            except OSError:  # how Linux says that the other end is closed
                pass
    return shown.decode().replace("\r\n", "\n")


@pytest.mark.slow
def test_no_control_character_reaches_a_terminal_and_a_pipe_gets_the_answer_exactly(world, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("NO_COLOR", "1")
    noisy = call("read", CODES, fields={"title": CODES, "toolCallId": CODES, "rawInput": {CODES: CODES}}, output=CODES)
    failure = {"error": {"code": 1, "message": CODES}}
    greeting = {"agentInfo": {"name": CODES, "version": CODES}}
    script = [{"raw": "\x1b[2J\n"}, {"stderr": CODES}, noisy, {"say": CODES}, failure]
    world.mock("child", always=script, greeting=greeting, session={"models": {"currentModelId": CODES}})
    world.check_frames = False
    shown = {output: on_a_terminal("run", "--format", output, CODES) for output in ("text", "quiet", "json")}
    [(record,), *_] = sql(world.state, "SELECT id FROM records")
    for args in (["show", record, "--full"], ["show", record], ["sessions"], ["doctor", "child"]):
        for output in ("text", "json"):
            shown[f"{args} {output}"] = on_a_terminal(*args, "--format", output)

    assert [name for name, text in shown.items() if re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\u202e]", text)] == []
    assert [name for name, text in shown.items() if "title" not in text] == []
    piped = [
        subprocess.run([*SIDECAR, "run", "--format", each, "Hi"], capture_output=True) for each in ("quiet", "json")
    ]
    assert piped[0].stdout.decode() == f"{CODES}\n"
    assert json.loads(piped[1].stdout.splitlines()[-1])["outcome"]["answer"] == CODES


def on_a_full_disk(world, script):
    """`$disk` is a small tmpfs that only this shell sees, and `fill` leaves no room on it."""
    disk, tools = world.root / "disk", {name: shutil.which(name, path=os.defpath) for name in ("unshare", "mount")}
    disk.mkdir()
    shell = [tools["unshare"], "-rm", "sh", "-c"]
    mount = f"disk={disk}; {tools['mount']} -t tmpfs -o size=1m tmpfs $disk"
    if not all(tools.values()) or subprocess.run([*shell, mount], capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted in a namespace here")
    script = f"{mount}; fill() {{ cat /dev/zero >$disk/filler 2>/dev/null; }}; {script}"
    return subprocess.run([*shell, script, "sh", *SIDECAR], stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.mark.parametrize("before", ["", '"$@" run Hi >/dev/null 2>&1;'], ids=["new", "used"])
@pytest.mark.slow
def test_a_run_on_a_full_disk_answers_and_claims_no_record(world, before):
    done = on_a_full_disk(world, f'export ACP_SIDECAR_STATE=$disk/state; {before} fill; "$@" run Hi')

    assert (done.returncode, done.stdout) == (0, "ok\n") and "Record:" not in done.stderr
    assert "Free some space" in done.stderr and "is lost" in done.stderr


@pytest.mark.parametrize("command", ["show $id --html $disk/page", "show $id >$disk/out", "run Hi >$disk/out"])
def test_output_to_a_full_disk_names_the_fix(world, command):
    from_fixture(world.state)
    [(session,)] = sql(world.state, "SELECT id FROM sessions")
    done = on_a_full_disk(world, f'id={session}; fill; "$@" {command}')

    assert done.returncode == 1 and "Free some space" in done.stderr and "Wrote" not in done.stdout
