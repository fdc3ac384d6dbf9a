"""A value in the ledger that does not fit its place. SQLite notices none of these."""

import shutil

import pytest
from click.testing import CliRunner

from sidecar.base.errors import SidecarError
from sidecar.cli.commands import cli
from tests.editor.leads import ENDED
from tests.history.test_ledger import from_fixture, sql

NOT_JSON, NOT_TEXT = "'{\"cut'", "x'ff00'"
SESSIONS = {
    "settings": [NOT_JSON, "'[]'", """'{"notes": 1, "choices": [], "child_policy": [], "ids_taken": ["x"]}'"""],
    "updated": ["'soon'", "1e300"],
    **{column: [NOT_TEXT] for column in ("title", "cwd", "created")},
}
CHILDREN = {
    "outcome": [NOT_JSON, "'7'", """'{"status": "fine"}'""", "CAST(x'ff' AS TEXT)"],
    "source": ["""'{"seq": 1}'"""],
    "worktree": [NOT_JSON, """'{"path": null}'"""],
    "terms": [NOT_JSON, """'{"policy": 3}'"""],
    "child_id": ["'0.x'"],
    **{column: [NOT_TEXT] for column in ("engine", "task", "delivery")},
}
ENTRIES = {
    "body": [NOT_JSON, NOT_TEXT, """'{"type":"update","update":{}}'""", """'{"type":"prose","text":1}'"""],
    "at": ["'noon'"],
    "seq": ["'x'"],
}
DAMAGE = [
    f"UPDATE {table} SET {column} = {value} WHERE {where}"
    for table, where, columns in [
        ("sessions", "1", SESSIONS),
        ("records", "child_id != '0'", CHILDREN),
        ("entries", "seq = 2", ENTRIES),
    ]
    for column, values in columns.items()
    for value in values
]


def said_by(*args):
    """Any error but one of ours is raised."""
    result = CliRunner().invoke(cli, args, standalone_mode=False)
    if result.exception and not isinstance(result.exception, SidecarError):
        raise result.exception
    return f"{result.output}{result.exception or ''}"


def damaged(world, statement):
    shutil.rmtree(world.state, ignore_errors=True)
    from_fixture(world.state)
    [(session, child)] = sql(world.state, "SELECT session_id, id FROM records WHERE child_id != '0' LIMIT 1")
    sql(world.state, statement)
    return session, child


@pytest.mark.parametrize("statement", DAMAGE)
def test_each_command_reads_what_is_left(world, statement):
    session, child = damaged(world, statement)

    shown = said_by("show", session, "--full")
    assert session[:8] in said_by("sessions") and "0 first" in shown
    assert "SET terms" in statement or ("is damaged" in shown and "backup" in shown)
    for args in (["--format", "json"], ["--html", "page.html"]):
        said_by("show", session, *args)
    for name in ("show", "diff", "apply", "discard"):
        said_by(name, child)
    assert "Removed" in said_by("prune", "--older-than", "0")


@pytest.mark.slow
async def test_an_editor_is_told_and_goes_on(world):
    for statement in DAMAGE:
        session, _ = damaged(world, statement)
        sql(world.state, "UPDATE records SET delivery = 'waiting' WHERE delivery = 'delivered'")
        async with world.editor(session=False) as editor:
            assert len((await editor.request("session/list"))["sessions"]) == 1
            await editor.open("session/load", sessionId=session)
            assert await editor.prompt("/children") == ENDED
            if "SET terms" in statement:
                await editor.prompt("/send 0.1 Go on.")
                assert "start a new child" in editor.text() and world.child.logs() == []
            assert await editor.prompt("Go on.") == ENDED
        assert "is damaged" in editor.text(), statement


def test_a_fork_takes_what_is_left(world):
    session, _ = damaged(world, DAMAGE[-3])
    done = world.cli("run", "--fork", session, "Go on.")

    assert done.returncode == 0 and "acp-sidecar: Entry 2 of record" in done.stderr
    assert "Check the notes." in world.child.prompts()[0]
