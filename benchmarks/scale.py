"""How costs grow with history, uptime and children."""

import asyncio
import json
import re
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.rig import HERE, SERVE, SIDECAR, Rig, Row, medians, seconds
from sidecar.agents.monitor import rebuilt
from sidecar.history.entries import Prompted
from sidecar.history.ledger import open_ledger
from sidecar.history.record import Record
from sidecar.history.rows import SessionRow, new_id
from sidecar.progress.settings import CircuitSettings

FIRST_RELEASE = "8aeac71"
SIZES = (1000, 10_000)
LINEAR, FLAT = 12, 2  # with room for noise


def growth(measure: str, took: dict[str, float], limit: float) -> Row:
    small, large = (took[str(size)] for size in SIZES)
    return Row(measure, f"{large * 1e3:.1f} ms", f"at 1,000: {small * 1e3:.1f} ms", large / small, limit)


def reopen_s(rig: Rig, method: str, session: str, serve: list[str] = SERVE) -> float:
    with rig.editor(serve) as editor:
        return seconds(lambda: editor.open(method, sessionId=session))


def first_release_row() -> Row:
    """Both load a session that the first release has stored. Its code comes from this checkout's history."""
    rig = Rig()
    config = json.loads((file := Path(rig.env["ACP_SIDECAR_CONFIG"])).read_text())
    del config["engines"]["trivial"]["dialect"]  # it has a newer key
    file.write_text(json.dumps(config))
    archive = rig.run("git", "-C", str(HERE.parent), "archive", FIRST_RELEASE)
    rig.run("tar", "-x", "-C", str(rig.root / "home"), stdin=archive)
    released = ["env", f"PYTHONPATH={rig.root / 'home'}", sys.executable, "-P", "-m", "sidecar", "serve"]
    with rig.editor(released) as editor:
        editor.turn(f"steps {max(SIZES)}")
    migrated = shutil.copytree(rig.state, rig.root / "migrated", symlinks=True)  # the release refuses a newer ledger
    load = partial(reopen_s, rig, "session/load", editor.session)
    ours = ["env", f"ACP_SIDECAR_STATE={migrated}", *SERVE]
    took = medians({"ours": partial(load, ours), "released": partial(load, released)})
    beside = f"the first release: {took['released']:.2f} s"
    return Row("`session/load`, 10,000 steps", f"{took['ours']:.2f} s", beside, took["ours"] / took["released"], 0.2)


async def restore_s(state: Path, session: str, *, empty: bool) -> float:
    async with open_ledger(state) as ledger:
        row = (await ledger.read(lambda store: store.records(session)))[-1]
        record = await Record.reopen(ledger, row)
        if empty:
            record.append(Prompted.of("user", "Go on."))
            await ledger.flush()
        began, times = time.perf_counter(), 50 if empty else 1
        for _ in range(times):
            rebuilt(CircuitSettings(), await record.epoch())
        return (time.perf_counter() - began) / times


def history_rows(rig: Rig) -> Iterator[Row]:
    sessions = {}
    with rig.editor(SERVE, session=False) as editor:
        for size in SIZES:
            editor.open()
            editor.turn(f"steps {size}")
            sessions[str(size)] = editor.session
    for method in ("session/load", "session/fork"):
        took = medians({size: partial(reopen_s, rig, method, session) for size, session in sessions.items()})
        yield growth(f"`{method}`, 10,000 steps", took, LINEAR)

    def restore(session: str, empty: bool) -> float:
        return asyncio.run(restore_s(rig.state, session, empty=empty))

    for empty, name, limit in ((False, "Circuit restore", LINEAR), (True, "The same, empty epoch", FLAT)):
        took = medians({size: partial(restore, session, empty) for size, session in sessions.items()})
        yield growth(f"{name}, 10,000 steps", took, limit)


def list_rows() -> Iterator[Row]:
    async def fill(rig: Rig, count: int) -> None:
        async with open_ledger(rig.state) as ledger:
            for number in range(count):
                ledger.save(SessionRow("editor", str(rig.project), title=f"Session {number}"))

    def listing_s(rig: Rig, whole: bool) -> float:
        with rig.editor(SERVE, session=False) as editor:
            editor.call("session/list")
            began, times = time.perf_counter(), 1 if whole else 50
            for _ in range(times):
                page = editor.call("session/list", cwd=editor.cwd)
                while whole and "nextCursor" in page:
                    page = editor.call("session/list", cwd=editor.cwd, cursor=page["nextCursor"])
            return (time.perf_counter() - began) / times

    rigs = {str(size): Rig() for size in SIZES}
    for size, rig in rigs.items():
        asyncio.run(fill(rig, int(size)))
    for whole, name, limit in ((True, "all pages", LINEAR), (False, "first page", FLAT)):
        took = medians({size: partial(listing_s, rig, whole) for size, rig in rigs.items()})
        yield growth(f"`session/list`, 10,000 sessions, {name}", took, limit)


async def copy_attempt(rig: Rig, copies: int) -> None:
    """The one attempt that is stored, again and again: each with a session, a job and a worktree of its own."""
    async with open_ledger(rig.state) as ledger:
        [(session, [job], [record])] = await ledger.read(lambda store: store.with_jobs(store.folders()))
        assert record.worktree
        original = Path(record.worktree["path"])
        for _ in range(copies):
            own = replace(session, id=new_id())
            folder = original.with_name(new_id())
            shutil.copytree(original, folder, symlinks=True, ignore=shutil.ignore_patterns("work"))
            ledger.save(own)
            ledger.save(replace(job, id=new_id(), session_id=own.id))
            ledger.save(
                replace(record, id=folder.name, session_id=own.id, worktree=record.worktree | {"path": str(folder)})
            )


def status_row() -> Row:
    def status_s(rig: Rig) -> float:
        return seconds(lambda: rig.run(SIDECAR, "status"))

    rigs = {str(count): Rig() for count in (50, 500)}
    for count, rig in rigs.items():
        rig.run("git", "init", "-q")
        rig.run("git", "-c", "user.name=B", "-c", "user.email=b@example.org", "commit", "--allow-empty", "-m", "Begin")
        rig.run(SIDECAR, "run", "-e", "local", "--worktree", "--check", "true", "write notes.txt beta")
        asyncio.run(copy_attempt(rig, int(count) - 1))
        lines = rig.run(SIDECAR, "status", "-n", "0", "--format", "json").splitlines()
        if sum(json.loads(line)["merges"] is True for line in lines) != int(count):
            raise RuntimeError("`status` has not found that every attempt merges")
    took = medians({count: partial(status_s, rig) for count, rig in rigs.items()})
    beside = f"with 50: {took['50']:.2f} s"
    return Row("`status`, 500 unapplied attempts", f"{took['500']:.2f} s", beside, took["500"] / took["50"], 3)


def uptime_row(rig: Rig) -> Row:
    with rig.editor(SERVE) as editor:
        memory = []
        for turns in (100, 900):
            for _ in range(turns):
                editor.turn("steps 5")
            memory.append(editor.memory_mb())
    return Row(
        "Memory after 1,000 turns", f"{memory[1]:.0f} MB", f"after 100: {memory[0]:.0f} MB", memory[1] / memory[0], 1.1
    )


def children_cpu_us(rig: Rig, children: int) -> float:
    """Starting and ending the children is measured alone, and taken off."""
    events, engines, spent = 3000, ",".join(["trivial"] * children), []
    with rig.editor(SERVE) as editor:
        for count in (1, 1, events):
            before = editor.cpu_s()
            editor.turn(f"/delegate {engines} stream {count}")
            spent.append(editor.cpu_s() - before)
    return (spent[2] - spent[1]) / (events * children) * 1e6


def cancel_s(rig: Rig) -> float:
    with rig.editor(SERVE) as editor:
        editor.prompt(f"/delegate {','.join(['trivial'] * 40)} stream 1000000")
        streaming: set[bytes] = set()  # the trivial agent would miss a cancel that it reads together with its prompt
        for line in editor.lines():
            streaming.update(re.findall(rb"sidecar-child-0\.\d+", line) if b"Chunk" in line else ())
            if len(streaming) == 40:
                break
        editor.send("session/cancel", is_request=False, sessionId=editor.session)
        began = time.perf_counter()
        if editor.result() != {"stopReason": "cancelled"}:
            raise RuntimeError("the cancel was not answered as one")
        return time.perf_counter() - began


def rows(rig: Rig) -> Iterator[Row]:
    yield first_release_row()
    yield from history_rows(rig)
    yield from list_rows()
    yield status_row()
    yield uptime_row(rig)
    cpu = medians({str(count): partial(children_cpu_us, rig, count) for count in (4, 40)}, runs=3)
    yield Row(
        "CPU per event, 40 children", f"{cpu['40']:.0f} µs", f"4 children: {cpu['4']:.0f} µs", cpu["40"] / cpu["4"], 1.5
    )
    took = medians({"cancel": partial(cancel_s, rig)}, runs=3)["cancel"]
    yield Row("Cancel answered, 40 children ended", f"{took:.2f} s", "the grace: 5 s", took, 5, " s")
