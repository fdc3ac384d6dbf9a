"""`fs/*` and `terminal/*`, as the sidecar serves them."""

import os

import pytest

from sidecar.agents.requests.bridge import REFUSED
from tests.support.scripts import User, amend, call, error_codes, read, request, start, terminal, write
from tests.support.world import steps

ONE = {"toolCallId": "1"}


def results(mock):
    return [reply.get("result") for reply in mock.replies()]


@pytest.mark.parametrize(
    ("policy", "offered"), [("none", [False] * 3), ("read-only", [True, False, False]), ("ask", [True] * 3)]
)
async def test_only_what_the_policy_can_allow_is_advertised(world, policy, offered):
    await world.run("Hello", policy=policy)

    capabilities = world.child.received("initialize")[0]["clientCapabilities"]
    assert [
        capabilities["fs"]["readTextFile"],
        capabilities["fs"]["writeTextFile"],
        capabilities["terminal"],
    ] == offered


async def test_files_are_written_and_read_by_line(world):
    file = world.project / "new" / "é.txt"
    outcome, _ = await world.run(write(file, "a\r\nb\x0cb\nc"), read(file), read(file, line=2, limit=1), policy="edit")

    assert results(world.child) == [{}, {"content": "a\r\nb\x0cb\nc"}, {"content": "b\x0cb\n"}]
    assert outcome.changed_files == ["new/é.txt"]


async def test_a_write_keeps_the_files_mode_and_leaves_a_hard_links_other_name_alone(world):
    notes = world.project / "notes.txt"
    notes.chmod(0o750)
    os.link(notes, world.home / "twin")
    await world.run(write(notes), policy="edit")

    assert (notes.stat().st_mode & 0o777, notes.read_text()) == (0o750, "changed\n")
    assert (world.home / "twin").read_text() == "alpha\n"


async def test_bad_requests_get_errors_and_the_turn_goes_on(world):
    (world.project / "binary").write_bytes(b"\xff")
    os.mkfifo(world.project / "pipe")
    outcome, _ = await world.run(
        read("notes.txt"),
        request("fs/write_text_file", path=str(world.project / "a")),
        read(world.project / "missing"),
        request("terminal/output", terminalId="unknown"),
        request("fs/delete"),
        *(read(world.project / name) for name in ("binary", "pipe", ".")),
        policy="full",
    )

    assert error_codes(world.child) == [-32602, -32602, -32002, -32002, -32601, -32603, -32603, -32603]
    assert outcome.status == "completed"


async def test_the_fence_holds_under_the_widest_policy(world):
    (world.home / "secret").write_text("secret")
    (world.project / "link").symlink_to(world.home / "secret")
    await world.run(
        read(world.project / "link"),
        write(world.project / "link"),
        write(world.project / ".git/hooks/pre-commit"),
        start("ls", cwd=str(world.home)),
        policy="full",
    )

    assert error_codes(world.child) == [REFUSED] * 4
    assert (world.home / "secret").read_text() == "secret"


async def test_a_command_gets_its_environment_and_reports_output_and_exit_code(world):
    command = start("sh", "-c", "echo $WORD; pwd >&2; exit 3", env=[{"name": "WORD", "value": "hi"}])
    methods = map(terminal, ("wait_for_exit", "output", "release", "output"))
    await world.run(command, *methods, policy="full")

    output = {"output": f"hi\n{world.project}\n", "truncated": False, "exitStatus": {"exitCode": 3}}
    assert results(world.child)[1:] == [{"exitCode": 3}, output, {}, None]


async def test_a_killed_terminal_stays_usable_and_a_forgotten_one_ends_with_the_turn(world):
    await world.run(start("sleep", "600"), terminal("kill"), terminal("output"), start("sleep", "600"), policy="full")

    assert results(world.child)[2]["exitStatus"] == {"signal": "SIGKILL"}
    assert world.leftovers() == []


async def test_output_over_its_limit_loses_its_start_at_a_characters_edge(world):
    command = start("printf aéé", outputByteLimit=3)
    await world.run(command, terminal("wait_for_exit"), terminal("output"), policy="full")

    assert results(world.child)[2] == {"output": "é", "truncated": True, "exitStatus": {"exitCode": 0}}


async def test_a_whole_command_line_may_begin_with_a_full_path(world):
    wait = terminal("wait_for_exit")
    await world.run(start("/bin/sh -c 'exit 4'"), wait, start("no-such-program"), wait, policy="full")

    assert results(world.child)[1::2] == [{"exitCode": 4}, {"exitCode": 127}]


async def test_a_call_that_was_just_approved_is_not_asked_about_twice(world):
    user, notes = User(True, True), world.project / "notes.txt"
    await world.run(
        call("edit", notes, then=[read(notes), write(notes)]),
        call("execute", fields={"rawInput": {"command": "ls -a"}}, then=[start("ls", "-a")]),
        policy="ask",
        on_ask=user,
    )

    assert (len(user.asked), error_codes(world.child)) == (2, [None] * 5)


async def test_an_approval_covers_nothing_else(world):
    notes, other = world.project / "notes.txt", world.project / "other"
    await world.run(
        call("edit", notes, then=[write(other)]),
        write(notes),
        call("execute", fields={"rawInput": {"command": "ls"}}, then=[start("touch", "other")]),
        policy="ask",
        on_ask=User(True, False, False, True),
    )

    assert error_codes(world.child) == [None, REFUSED, REFUSED, None, REFUSED]


async def test_an_approved_read_does_not_become_a_write_by_changing_its_kind(world):
    notes = world.project / "notes.txt"
    await world.run(call("read", notes, fields=ONE, then=[amend("1", kind="edit"), write(notes)], status="failed"))

    assert notes.read_text() == "alpha\n"


async def test_an_approval_does_not_grow_with_later_paths_or_commands(world):
    other = world.project / "other"
    more_paths = [amend("1", locations=[{"path": str(other)}]), write(other)]
    new_command = [amend("2", rawInput={"command": "touch other"}), start("touch", "other")]
    await world.run(
        call("edit", "notes.txt", fields=ONE, then=more_paths, status="failed"),
        call("execute", fields={"toolCallId": "2", "rawInput": {"command": "ls"}}, then=new_command),
        policy="ask",
        on_ask=User(True, False, True),
    )

    assert error_codes(world.child) == [None, REFUSED, None, REFUSED]


async def test_one_allowed_command_does_not_open_the_way_for_the_next(world):
    world.configure({"policies": {"lister": {"extends": "read-only", "commands": [["ls"]]}}})
    script = call("execute", ask=False, then=[start("ls"), start("touch", "other")])
    outcome, _ = await world.run(script, policy="lister")

    assert error_codes(world.child) == [None, REFUSED]
    assert outcome.unasked == {}


async def test_an_edit_that_was_approved_at_the_bridge_is_no_violation(world):
    notes = world.project / "notes.txt"
    outcome, _ = await world.run(call("edit", notes, ask=False, then=[write(notes)]), policy="ask", on_ask=User(True))

    assert (outcome.status, outcome.unasked) == ("completed", {})


async def test_a_child_can_neither_write_nor_start_a_command_after_its_turn(world):
    child = world.mock("child", on={"session/close": [write(world.project / "late"), start("sleep", "5")]})
    await world.run("Hello", policy="full")

    assert set(error_codes(child)) <= {REFUSED}
    assert not (world.project / "late").exists()


async def test_an_editor_that_offers_files_serves_them_behind_the_fence(world):
    task = steps(read(world.project / "notes.txt"), read(world.home / "secret"))
    async with world.editor({"fs": {"readTextFile": True}}) as editor:
        editor.handlers["fs/read_text_file"] = lambda params: {"content": "unsaved"}
        await editor.prompt({"mcp": "delegate", "args": {"task": task}})

    assert results(world.child) == [{"content": "unsaved"}, None]
    assert [each["sessionId"] for each in editor.received("fs/read_text_file")] == [editor.session]
