"""`apply` tests what it will write, and a child can go on from the present files."""

import asyncio

import pytest

from sidecar.base.errors import Refused
from tests.checks.helpers import notes_of, writing
from tests.landing.helpers import UNIQUE, attempt, counted, make, parts, task, with_line
from tests.support.editor import eventually
from tests.support.jail import require_layers, shell
from tests.support.remote import remote_machine
from tests.support.world import steps
from tests.workspaces.helpers import contents, put

pytestmark = pytest.mark.slow


@pytest.fixture(params=["copy", "overlay", "remote"])
async def where(world, request):
    make(world)
    if request.param == "overlay":
        await require_layers(world)
    if request.param == "remote":
        remote_machine(world)
        return {"on": "box"}
    return {}


async def test_what_breaks_on_the_present_files_is_not_applied(world, where):
    async with world.pool() as pool:
        record = (await attempt(pool, {"parts/child": "2\n"}, **where)).record_id
    put(world.project, {"parts/mine": "2\n"})

    refused = world.cli("apply", record)
    assert (refused.returncode, parts(world)) == (7, ["first", "mine"]) and "--update" in refused.stderr
    assert world.cli("apply", record, "--no-check").returncode == 0 and "child" in parts(world)


async def test_the_check_runs_again_only_if_the_project_has_changed(world):
    make(world)
    check, runs = counted(world)
    async with world.pool() as pool:
        await attempt(pool, {"parts/a": "2\n"}, check)
        await attempt(pool, {"parts/b": "3\n"}, check)
        runs.write_text("")
        (world.project / "code.txt").touch()
        await pool.apply("0.1")
        assert runs.read_text() == ""
        await pool.apply("0.2")
        assert runs.read_text() == "x"


async def test_a_failure_that_the_user_has_caused_alone_holds_nothing_back(world):
    make(world)
    async with world.pool() as pool:
        record = (await attempt(pool, {"parts/child": "2\n"})).record_id
    put(world.project, {"parts/mine": "1\n"})

    done = world.cli("apply", record)
    assert done.returncode == 0 and "It fails without these changes too" in done.stdout


async def test_a_fix_that_no_longer_fixes_is_not_applied(world):
    make(world)
    async with world.pool() as pool:
        await attempt(pool, {"parts/child": "2\n"}, f"test -e parts/child && {UNIQUE}")
        put(world.project, {"parts/mine": "2\n"})

        with pytest.raises(Refused, match="on the present files"):
            await pool.apply("0.1")


async def test_a_file_that_is_saved_during_the_check_is_checked_too(world):
    make(world)
    mark = world.root / "checking"
    wait = f"if [ -e parts/other ]; then touch {mark}; until [ -e {mark}.go ]; do sleep 0.05; done; fi"
    async with world.pool() as pool:
        await attempt(pool, {"parts/child": "2\n"}, f"{wait}; {UNIQUE}")
        put(world.project, {"parts/other": "3\n"})
        applying = asyncio.create_task(pool.apply("0.1"))
        await eventually(mark.exists)
        put(world.project, {"parts/saved": "2\n"})
        mark.with_suffix(".go").touch()

        with pytest.raises(Refused, match="on the present files"):
            await applying
    assert "child" not in parts(world)


@pytest.mark.parametrize(
    ("line", "words"),
    [("git checkout -qb other", "now on the branch other"), ("mkdir .git/rebase-merge", "a rebase is under way")],
)
def test_an_apply_that_nobody_typed_waits_if_the_user_has_gone_elsewhere(world, line, words):
    make(world)
    script = steps(writing({"parts/child": "2\n"}), shell(f"cd {world.project}", line))
    done = world.cli("run", "--worktree", "--check", UNIQUE, "--apply", "--name", "job", script)

    assert (done.returncode, parts(world)) == (7, ["first"]) and words in done.stderr
    assert world.cli("apply", "job").returncode == 0 and "child" in parts(world)


async def test_an_update_marks_conflicts_for_the_child_and_marks_never_land(world, where):
    async with world.pool() as pool:
        await attempt(pool, {"code.txt": with_line(3, "child"), "parts/child": "2\n"}, **where)
        put(world.project, {"code.txt": with_line(3, "mine"), "parts/mine": "3\n"})

        looked = await pool.send("0.1", steps(shell("cat parts/mine code.txt")), update=True)
        assert "3\nline 0" in looked.answer and "<<<<<<< project\nmine\n=======\nchild\n" in looked.answer
        assert "code.txt" in notes_of(looked) and "These files conflict: code.txt" in world.child.prompts()[-1]
        with pytest.raises(Refused, match="conflict marks"):
            await pool.apply("0.1")

        await pool.send("0.1", task({"code.txt": with_line(3, "both")}))
        assert await pool.apply("0.1") == ["code.txt", "parts/child"]
    assert contents(world.project)["code.txt"].decode() == with_line(3, "both")


async def test_an_update_shows_both_versions_of_a_file_that_both_sides_have_added(world):
    make(world)
    async with world.pool() as pool:
        await attempt(pool, {"CHANGES": "child\n"})
        put(world.project, {"CHANGES": "mine\n"})
        looked = await pool.send("0.1", steps(shell("cat CHANGES")), update=True)

    assert looked.answer == "<<<<<<< project\nmine\n=======\nchild\n>>>>>>> yours"


async def test_a_child_goes_on_after_an_apply_and_after_an_undo(world, where):
    before = contents(world.project)
    async with world.pool() as pool:
        await attempt(pool, {"parts/a": "2\n"}, **where)
        await pool.apply("0.1")
        second = await pool.send("0.1", steps(shell("cat parts/a; echo 3 > parts/b")))
        assert (second.answer, await pool.apply("0.1")) == ("2", ["parts/b"])
        assert "parts/a" in await pool.diff("0.1")

        await pool.undo("0.1")
        await pool.undo("0.1")
        assert contents(world.project) == before
        third = await pool.send("0.1", task({"parts/c": "4\n"}))

        assert third.changed_files == await pool.apply("0.1") == ["parts/a", "parts/b", "parts/c"]


async def test_an_update_whose_set_up_fails_loses_nothing(world):
    make(world)
    world.configure({"children": {"worktree_setup": "test ! -e broken"}})
    async with world.pool() as pool:
        await attempt(pool, {"parts/a": "2\n"})
        put(world.project, {"broken": ""})
        assert (await pool.send("0.1", update=True)).status == "error" and "parts/a" in await pool.diff("0.1")

        put(world.project, {"broken": None})
        assert (await pool.send("0.1", task({"parts/b": "3\n"}))).changed_files == ["parts/a", "parts/b"]


async def test_send_replaces_the_check(world):
    make(world)
    async with world.pool() as pool:
        record = (await attempt(pool, {"parts/a": "1\n"})).record_id

    assert world.cli("send", record, "--check", "test -e parts/a", "Go on").returncode == 0
    assert world.cli("check", record).returncode == 0
