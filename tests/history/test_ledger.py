"""The ledger's file: versions, damage, a full disk, and what must never be in it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sidecar.base import log
from sidecar.base.errors import ConfigError, LedgerError
from sidecar.history import database
from sidecar.history.entries import ENTRY_TYPES, Prose
from sidecar.history.ledger import open_ledger
from sidecar.history.record import Record, parsed
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.history.seed import seed_from
from sidecar.history.store import Store
from tests.editor.leads import ENDED, current, read, refusal
from tests.support.editor import eventually
from tests.support.releases import FIRST, SECOND, released
from tests.support.world import steps

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("ledger-v*"))


def sql(folder, statement):
    with closing(sqlite3.connect(folder / database.FILE_NAME, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def from_fixture(folder, fixture=FIXTURES[0]):
    folder.mkdir(exist_ok=True)
    shutil.copy(fixture / database.FILE_NAME, folder)


async def loaded(world, session):
    async with world.editor(session=False) as editor:
        await editor.open("session/load", sessionId=session)
    return editor


def test_every_format_has_a_fixture():
    assert {each.name for each in FIXTURES} == {f"ledger-v{n + 1}" for n in range(len(database.MIGRATIONS))}


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
async def test_a_ledger_of_any_released_format_opens_and_its_session_goes_on(world, fixture):
    from_fixture(world.state, fixture)
    async with world.editor(session=False) as editor:
        [session] = (await editor.request("session/list"))["sessions"]
        await editor.open("session/load", sessionId=session["sessionId"])
        assert await editor.prompt("Go on.") == ENDED
    with closing(Store(world.state, pytest.fail)) as store:
        rows = [row for record in store.records(editor.session) for row in store.entries(record.id)]

    assert len(parsed(rows)) == len(rows)
    assert fixture != FIXTURES[-1] or {each.entry.type for each in parsed(rows)} == ENTRY_TYPES.keys()
    assert "The notes say alpha." in editor.text() and current(editor.opened)["child_policy"] == "read-only"
    assert "[user]\nCheck the notes." in world.lead.prompts()[0]


def test_format_2_makes_one_job_of_a_run_and_one_of_each_child_of_another_session(tmp_path):
    records = [
        ("run", "0.1"),
        ("run", "0.1"),  # after a failover
        ("run", "0.2"),
        ("run", "0.2.1"),
        ("editor", "0"),
        ("editor", "0.1"),
        ("editor", "0.10"),
    ]
    for statement in database.MIGRATIONS[0]:
        sql(tmp_path, statement)
    sql(tmp_path, "PRAGMA user_version = 1")
    for kind in ("run", "editor"):
        sql(tmp_path, f"INSERT INTO sessions VALUES ('{kind}', '{kind}', '/', NULL, 0, 0, '{{}}')")
    for number, (session, child) in enumerate(records):
        sql(
            tmp_path,
            "INSERT INTO records (id, session_id, child_id, engine, policy, created, task, terms, delivery) "
            f"VALUES ('{number}', '{session}', '{child}', 'child', 'edit', {number}, 'Fix it', '{{}}', 'none')",
        )
    before = sql(tmp_path, "SELECT * FROM records")

    with closing(Store(tmp_path, pytest.fail)) as store:
        [run] = store.jobs("run")
        assert (sorted(run.attempts), run.task, run.state, run.best) == (["0.1", "0.2"], "Fix it", "done", None)
        assert [job.best for job in store.jobs("editor")] == ["0.1", "0.10"]
    assert sql(tmp_path, "SELECT * FROM records") == before


@pytest.mark.parametrize("release", [FIRST, SECOND])
def test_a_run_that_a_release_has_stored_opens_whole(world, release):
    world.mock("other")
    done = released(world, release)("run", "-e", "child,other", steps({"say": "KEPT"}))
    assert done.returncode == 0, done.stderr
    assert sql(world.state, "PRAGMA user_version") == [(1,)]
    [(stored,)] = sql(world.state, "SELECT count(*) FROM entries")

    with closing(Store(world.state, pytest.fail)) as store:
        [session] = store.sessions(10)
        [job] = store.jobs(session.id)
        records = store.records(session.id)
        entries = parsed([row for record in records for row in store.entries(record.id)])

    assert sorted(job.attempts) == ["0.1", "0.2"] and len(entries) == stored
    assert "KEPT" in world.cli("show", records[-1].id).stdout
    assert world.cli("send", records[-1].id, steps({"say": "MORE"})).stdout == "MORE\n"


def test_an_older_ledger_is_migrated_once_and_all_or_nothing(tmp_path, monkeypatch):
    from_fixture(tmp_path)
    released, step = database.MIGRATIONS, "ALTER TABLE entries ADD COLUMN mood TEXT"
    before = sql(tmp_path, "SELECT body FROM entries")

    monkeypatch.setattr(database, "MIGRATIONS", [*released, (step, "NONSENSE")])
    with pytest.raises(sqlite3.Error):
        Store(tmp_path, pytest.fail)
    assert sql(tmp_path, "PRAGMA user_version") == [(1,)]

    monkeypatch.setattr(database, "MIGRATIONS", [*released, (step,)])
    for _ in range(2):
        Store(tmp_path, pytest.fail).close()
    assert sql(tmp_path, "PRAGMA user_version") == [(len(released) + 1,)]
    assert sql(tmp_path, "SELECT body FROM entries WHERE mood IS NULL") == before


async def test_a_newer_ledger_is_refused_untouched(tmp_path):
    from_fixture(tmp_path)
    sql(tmp_path, "PRAGMA user_version = 999")
    before = (tmp_path / database.FILE_NAME).read_bytes()

    with pytest.raises(LedgerError, match="newer acp-sidecar"):
        async with open_ledger(tmp_path):
            pass

    assert (tmp_path / database.FILE_NAME).read_bytes() == before


async def test_writing_stops_when_a_newer_sidecar_migrates_the_ledger(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        sql(tmp_path, "PRAGMA user_version = 999")
        ledger.save(SessionRow("editor", "/"))
        await ledger.flush()
        assert "newer acp-sidecar" in ledger.trouble[0]

    assert sql(tmp_path, "SELECT id FROM sessions") == []


@pytest.mark.parametrize("intact", [0, 4096], ids=["header", "tables"])
async def test_a_damaged_ledger_is_set_aside_and_the_user_told(world, intact):
    from_fixture(world.state)
    file = world.state / database.FILE_NAME
    damaged = file.read_bytes()[:intact].ljust(file.stat().st_size, b"\xff")
    file.write_bytes(damaged)
    async with world.editor() as editor:
        assert await editor.prompt({"say": "KEPT"}) == ENDED

    [aside] = world.state.glob("ledger.damaged-*.sqlite3")
    assert aside.read_bytes() == damaged and aside.name in editor.text()
    assert "KEPT" in (await loaded(world, editor.session)).text()


async def test_a_session_moves_to_the_new_ledger_when_another_sidecar_sets_the_old_one_aside(world):
    world.mock("lead", reloads=True)
    async with world.editor() as editor:
        await editor.prompt("Hello.")
        database.set_aside(world.state, database.identity(world.state))
        await editor.prompt({"say": "KEPT"})

    assert (await loaded(world, editor.session)).text() == "KEPT"


async def test_one_unreadable_entry_costs_no_more_than_itself(world):
    async with world.editor() as editor:
        await editor.prompt({"say": "KEPT"})
    sql(world.state, "UPDATE entries SET body = '{\"ty' WHERE seq = 1")

    assert "KEPT" in (await loaded(world, editor.session)).text()


async def test_a_full_disk_is_reported_and_the_turn_is_saved_once_there_is_room(world, monkeypatch):
    connections, connect = [], database.connect
    monkeypatch.setattr(database, "connect", lambda folder: connections.append(connect(folder)) or connections[-1])
    long = "".join(f"{number} " for number in range(5000))
    async with world.editor() as editor:
        connections[0].execute("PRAGMA max_page_count = 1")
        assert await editor.prompt({"say": long}) == ENDED
        assert editor.text().count("History is not being saved") == 1 and "disk is full" in editor.text()
        session = editor.session
        connections[0].execute("PRAGMA max_page_count = 100000")
        await editor.prompt("Again.")
        await editor.open()
        await editor.prompt("Hello.")
        assert editor.text() == "ok"

    assert (await loaded(world, session)).text().startswith(f"{long}ok")


async def test_without_a_state_folder_work_goes_on(world):
    world.state.write_text("a file is in the way")
    async with world.editor() as editor:
        assert await editor.prompt("Hello.") == ENDED

    assert "History is not being saved" in editor.text()


async def test_chunks_are_stored_joined_and_a_stream_is_stored_before_it_ends(world):
    async with world.editor() as editor:
        turn = editor.prompt({"repeat": 500, "steps": [{"say": "ab"}]}, {"hang": True})
        await eventually(lambda: "ab" * 500 in str(sql(world.state, "SELECT body FROM entries")))
        editor.cancel()
        await turn

    assert len(sql(world.state, "SELECT seq FROM entries")) == 3
    assert [path for path in (world.state, *world.state.glob("ledger*")) if path.stat().st_mode & 0o077] == []


async def test_odd_text_and_deep_input_are_stored(world):
    deep = "x"
    for _ in range(350):
        deep = [deep]
    world.check_frames = False
    async with world.editor() as editor:
        call = {"call": {"kind": "read", "title": "\0\ud83d", "rawInput": {"\udc00": deep}}, "ask": False}
        assert await editor.prompt(call, {"say": "half \ud83d"}) == ENDED
        assert await editor.prompt("half \ud83d\0") == ENDED
        await editor.prompt("/lead child")
        assert await editor.prompt("Go on.") == ENDED

    assert len((await loaded(world, editor.session)).updates("tool_call")) == 1
    assert "[tool call, completed]" in world.child.prompts()[0]


async def test_a_seed_can_be_made_while_the_record_is_written(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        record = Record.new(ledger, RecordRow("session", "0", "lead", "passthrough"))
        record.streaming = lambda: Prose(text="half a sen")
        record.touch()

        assert [each.entry.text for each in await record.history()] == ["half a sen"]
        assert seed_from(record.row, await record.history()) is None


async def test_values_of_environments_and_headers_reach_neither_the_ledger_nor_the_log(world, monkeypatch, capfd):
    monkeypatch.setenv("ACP_SIDECAR_LOG_LEVEL", "debug")
    log._log_file.cache_clear()
    markers = {where: f"MARKER-{where}-7f3a" for where in ("lead", "child", "env", "header")}
    every = " ".join(markers.values())
    blurt = [
        *({"say": half} for half in (every[:9], every[9:])),
        {"raw": f"{every}\n"},
        {"stderr": every},
        read(every),
        {"update": {"sessionUpdate": "session_info_update", "title": "x" * 188 + every}},
    ]
    offers = {"agentCapabilities": {"mcpCapabilities": {"http": True}}}
    world.mock("child", {"env": {"KEY": markers["child"]}}, always=[*blurt, {"exit": 1}])
    world.mock("lead", {"env": {"KEY": markers["lead"]}}, greeting=offers, always=[*blurt, {"exit": 1}])
    bearer = {"name": "Authorization", "value": f"Bearer {markers['header']}"}
    servers = [
        {"name": "a", "command": "/bin/a", "args": [], "env": [{"name": "KEY", "value": markers["env"]}]},
        {"name": "b", "type": "http", "url": "http://127.0.0.1:1/mcp", "headers": [bearer]},
    ]
    async with world.editor(session=False) as editor:
        await editor.open(mcpServers=servers)
        await editor.prompt("/delegate Talk.")
        await editor.prompt(f"/delegate {steps({'say': every})}")
        await refusal(editor.prompt("Talk."))

    logged = capfd.readouterr().err
    stored = b"".join(file.read_bytes() for file in world.state.rglob("*") if file.is_file()).decode("latin-1")
    assert "[redacted]" in logged and "[redacted]" in stored
    assert [marker for marker in markers.values() if marker in logged + stored] == []


async def test_an_id_that_is_no_text_matches_no_record():
    async with open_ledger(None) as ledger:
        with pytest.raises(ConfigError, match="no record or session starts with"):
            await ledger.read(lambda store: store.find("\udcff"))
