"""`sessions`, `show`, `prune`, `diff`, `apply` and `discard`, on what a real pool stored."""

import json

import anyio
import pytest
from click.testing import CliRunner

from sidecar.base.errors import ConfigError, Refused
from sidecar.cli.commands import cli
from tests.support.world import steps

USAGE = {"inputTokens": 1000, "outputTokens": 50, "totalTokens": 1050}


async def printed(*args):
    result = await anyio.to_thread.run_sync(
        lambda: CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False)
    )
    assert result.exit_code == 0
    return result.stdout


async def conversation(world, answer="Found it."):
    task = steps({"call": {"kind": "edit"}}, {"say": answer}, {"end": {"stopReason": "end_turn", "usage": USAGE}})
    async with world.editor() as editor:
        await editor.prompt({"mcp": "delegate", "args": {"task": task}}, {"say": "Done."})
    return editor.session


async def test_listing_an_empty_ledger_creates_nothing(world):
    assert "No sessions yet" in await printed("sessions")
    assert not world.state.exists()


async def test_sessions_are_listed_and_shown_as_a_tree(world):
    session = await conversation(world)

    [row] = map(json.loads, (await printed("sessions", "--format", "json")).splitlines())
    assert (row["sessionId"], row["engines"], row["children"]) == (session, ["lead"], 1)
    assert "No sessions" in await printed("sessions", "--cwd", world.home)
    lines = (await printed("show", session[:6])).splitlines()
    assert lines[1].startswith("● 0 lead · passthrough · completed")
    assert any(line.startswith("│ ● 0.1 child · review · completed · 1,050 tokens") for line in lines)
    assert "│ │ reject   edit, by default" in lines
    assert lines[-1] == "In all: 1,050 tokens (partial)"
    with pytest.raises(ConfigError, match="no record or session starts with 'zz'"):
        await printed("show", "zz")


async def test_a_childs_escapes_and_markup_stay_text(world):
    session = await conversation(world, "\x1b[2J<script>alert(1)</script>")

    assert "\x1b" not in await printed("show", session, "--full")
    await printed("show", session, "--html", world.root / "page.html")
    page = (world.root / "page.html").read_text()
    assert "\\x1b[2J&lt;script&gt;alert(1)" in page
    assert "<script" not in page
    assert page.count('class="who"') == 2


async def test_prune_keeps_what_is_recent_open_or_unapplied(world):
    world.make_repository()
    old = await conversation(world)
    kept, _ = await world.run("write new.txt x", engine="local", policy="edit", worktree=True)

    assert "Removed 0 sessions" in await printed("prune")
    assert "Would remove 1 session " in await printed("prune", "--older-than", 0, "--dry-run")
    async with world.editor() as editor:
        report = await printed("prune", "--older-than", 0)

    assert f"Kept {editor.session[:8]}: it is open." in report
    assert f"worktree of {kept.record_id[:8]}" in report
    listed = await printed("sessions")
    assert (old[:8] in listed, editor.session[:8] in listed, len(listed.splitlines())) == (False, False, 2)


async def test_a_worktree_is_applied_or_discarded_after_its_sidecar_has_gone(world):
    world.make_repository()
    first, _ = await world.run("write notes.txt one", engine="local", policy="edit", worktree=True)
    second, _ = await world.run("write notes.txt two", engine="local", policy="edit", worktree=True)

    assert "-alpha\n+one" in await printed("diff", first.record_id[:8])
    assert await printed("apply", first.record_id[:8]) == "Applied:\n  notes.txt\n"
    with pytest.raises(Refused, match=r"conflict .* notes\.txt"):
        await printed("apply", second.record_id)
    await printed("discard", second.record_id)

    assert (world.project / "notes.txt").read_text() == "one"
    assert len(world.git("worktree", "list").splitlines()) == 1
    with pytest.raises(Refused, match=r"has been (applied|discarded)"):
        await printed("diff", second.record_id)


async def test_a_session_that_is_still_open_learns_that_its_worktree_was_applied(world):
    world.make_repository()
    async with world.pool() as pool:
        outcome = await pool.delegate("write notes.txt one", engine="local", policy="edit", worktree=True)
        await printed("apply", outcome.record_id)

        assert [child.has_worktree for child in await pool.children()] == [False]
        assert (await pool.send(outcome.child_id, "say more")).changed_files == []
