"""A ledger that another process holds. The lock outlasts each wait here, so a wait without an end fails the test."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

from sidecar.history import database, ledger
from sidecar.history.rows import SessionRow
from sidecar.history.store import Store
from tests.editor.leads import ENDED, refusal
from tests.support.editor import eventually
from tests.support.world import steps
from tests.tools.test_standalone import serving

pytestmark = pytest.mark.timeout(40)
LOCKED = "another process holds"


@contextmanager
def locked(folder, *, against_readers=False):
    Store(folder, pytest.fail).close()
    with closing(sqlite3.connect(folder / database.FILE_NAME, isolation_level=None)) as other:
        if against_readers:
            other.execute("PRAGMA locking_mode = EXCLUSIVE")
        other.execute("BEGIN EXCLUSIVE")
        yield


def stored(folder):
    with closing(sqlite3.connect(folder / database.FILE_NAME)) as reader:
        return str(reader.execute("SELECT body FROM entries").fetchall())


@pytest.fixture
def patience(monkeypatch):
    return lambda seconds: monkeypatch.setattr(ledger, "PATIENCE_S", seconds)


async def test_a_turn_waits_once_says_so_and_is_saved_by_itself_afterwards(world, patience):
    patience(0.1)
    async with world.editor() as editor:
        with locked(world.state):
            assert await editor.prompt({"say": "FIRST"}) == ENDED
            assert editor.text().count(LOCKED) == 1
            patience(600)
            assert await editor.prompt({"say": "SECOND"}) == ENDED
            await editor.prompt("/delegate --fork Go on.")
            assert "SECOND" in world.child.prompts()[0] and "FIRST" not in stored(world.state)
        await eventually(lambda: "saved again" in editor.text())
        assert "FIRST" in stored(world.state) and "SECOND" in stored(world.state)


@pytest.mark.parametrize("script", [[{"hang": True}], []], ids=["in the turn", "in its wait"])
async def test_a_cancel_never_waits(world, patience, script):
    patience(600)
    async with world.editor() as editor:
        with locked(world.state):
            turn = editor.prompt({"say": "BEGUN"}, *script)
            await eventually(lambda: "BEGUN" in editor.text())
            await editor.request("session/list")
            editor.cancel()
            assert (await turn)["stopReason"] in ("cancelled", "end_turn") and "History" not in editor.text()
            patience(0)  # for closing the session


async def test_a_time_limit_never_waits(world, patience):
    patience(600)
    with locked(world.state):
        outcome, _ = await world.run({"hang": True}, timeout_s=0.2)

    assert outcome.stop_reason == "timeout"


@pytest.mark.parametrize("against_readers", [False, True])
def test_what_a_run_could_not_save_is_kept_for_the_next_command(world, against_readers):
    with locked(world.state, against_readers=against_readers):
        done = world.cli("run", "--timeout", 0.3, steps({"say": "KEPT"}, {"hang": True}))

    assert (done.returncode, done.stdout) == (3, "KEPT\n")
    assert LOCKED in done.stderr and "is kept in" in done.stderr and "Record:" not in done.stderr
    session = world.cli("sessions").stdout.splitlines()[1].split()[0]
    assert "says     KEPT" in world.cli("show", session).stdout and not list(world.state.glob("unsaved/*"))


async def test_a_session_is_not_called_deleted_before_it_is(world, patience):
    patience(0.1)
    async with world.editor() as editor:
        with locked(world.state):
            error = await refusal(editor.request("session/delete", sessionId=editor.session))

    assert "not been removed" in str(error) and LOCKED in str(error)


async def test_an_mcp_client_is_told(world, patience):
    patience(0.1)
    with locked(world.state):
        async with serving(world) as (client, _):
            result = await client.call("delegate", task="Hello.")

    assert result["status"] == "completed" and LOCKED in result["warnings"][0]


def test_a_command_says_that_it_waits_and_goes_on_when_it_can(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "QUIET_S", 0.05)
    told, lock = [], locked(tmp_path)
    lock.__enter__()
    with closing(Store(tmp_path, lambda words: told.append(words) or lock.__exit__(None, None, None))) as store:
        store.write([("DELETE FROM sessions", [])])

    assert len(told) == 1 and "Waiting" in told[0] and LOCKED in told[0]


@pytest.mark.parametrize("room", [True, False])
async def test_more_than_memory_may_hold_goes_to_a_file_or_is_reported_lost(tmp_path, monkeypatch, patience, room):
    patience(0)
    monkeypatch.setattr(ledger, "_MAX_UNWRITTEN_BYTES", 1000)
    if not room:
        (tmp_path / "unsaved").write_text("in the way")
    async with ledger.open_ledger(tmp_path) as book:
        with locked(tmp_path):
            for _ in range(20):
                book.save(SessionRow("editor", "/"))
            assert not await book.flush()
        assert await book.flush()
        count = len(await book.read(lambda store: store.sessions(-1)))

    assert (count == 20) == room != ("is lost" in str(book.trouble))


async def test_a_damaged_file_of_unsaved_history_is_set_aside(tmp_path):
    (tmp_path / "unsaved").mkdir()
    (tmp_path / "unsaved" / "1.jsonl").write_text('["DELETE FROM ses')
    async with ledger.open_ledger(tmp_path) as book:
        book.save(SessionRow("editor", "/"))
        assert await book.flush()

    assert "1.damaged" in book.trouble[0] and (tmp_path / "unsaved" / "1.damaged").exists()
