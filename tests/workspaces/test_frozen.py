"""What the user does meanwhile never changes a worktree, and a worktree leaves the user's files as they were."""

import os
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from sidecar.workspaces.create import frozen, ignored
from tests.support.jail import shell
from tests.support.toolchains import as_user, require
from tests.support.world import steps
from tests.workspaces.helpers import attempt, contents, put

LARGE = bytes(9 << 20)


@pytest.mark.slow
async def test_the_users_build_does_not_make_a_childs_broken_source_pass(layered):
    require(layered, "make")
    makefile = "build/out: source\n\tcat source > build/out\ntest: build/out\n\tgrep good build/out\n"
    put(layered.project, {"Makefile": makefile, "source": "good\n", "build/big": LARGE, ".gitignore": "build\n"})
    as_user(layered, "make")
    layered.make_repository()
    async with layered.pool() as pool:
        first = await pool.delegate(steps(shell("echo broken > source")), worktree=True)
    as_user(layered, "touch source && make")

    assert layered.cli("check", first.record_id, "--check", "make test").returncode == 7


@pytest.mark.slow
async def test_the_users_cargo_build_does_not_replace_the_childs_program(layered):
    require(layered, "cargo", "rustc", "cc")
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
    put(layered.project, {"Cargo.toml": manifest, "src/main.rs": 'fn main() { println!("old"); }\n'})
    put(layered.project, {".gitignore": "target\n", "target/big": LARGE})
    as_user(layered, "cargo build --offline")
    layered.make_repository()
    async with layered.pool() as pool:
        first = await pool.delegate(steps(shell("sed -i s/old/new/ src/main.rs")), worktree=True)
        as_user(layered, "touch src/main.rs && cargo build --offline")

        assert (await pool.send(first.child_id, steps(shell("cargo run --quiet --offline")))).answer == "new"


async def test_a_large_database_that_the_user_writes_to_is_whole_in_the_copy(layered):
    put(layered.project, {".gitignore": "dev.db*\n"})
    layered.make_repository()
    with closing(sqlite3.connect(layered.project / "dev.db", isolation_level=None, check_same_thread=False)) as users:
        users.executescript("PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=20; CREATE TABLE t (a, b UNIQUE)")
        users.execute("INSERT INTO t VALUES (zeroblob(9000000), 0)")
        done = threading.Event()

        def write():
            while not done.wait(0.002):
                users.execute("INSERT INTO t VALUES (randomblob(3000), randomblob(20))")

        writer = threading.Thread(target=write)
        writer.start()
        try:
            made = await attempt(layered)
        finally:
            done.set()
            writer.join()
    async with made.files() as root:
        put(layered.root / "seen", {file.name: file.read_bytes() for file in root.glob("dev.db*")})

    with closing(sqlite3.connect(layered.root / "seen/dev.db")) as copy:
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_a_checkout_during_the_copy_gives_one_branch(either, monkeypatch):
    names = [f"file{number}" for number in range(10)]
    put(either.project, dict.fromkeys(names, "one"))
    either.make_repository()
    either.git("branch", "one")
    put(either.project, dict.fromkeys(names, "two"))
    either.git("commit", "-am", "Two")
    copy_files = frozen.copy_files

    def with_a_checkout_half_way(top, files, *rest):
        monkeypatch.setattr(frozen, "copy_files", copy_files)
        missed = copy_files(top, list(files)[:5], *rest)
        either.git("checkout", "one")
        return [*missed, *copy_files(top, list(files)[5:], *rest)]

    monkeypatch.setattr(frozen, "copy_files", with_a_checkout_half_way)
    async with (await attempt(either)).files() as root:
        assert {(root / name).read_text() for name in names} == {"one"}


async def test_the_users_files_keep_no_extra_link_once_the_work_is_gone(layered, monkeypatch):
    monkeypatch.setattr(ignored, "_COPIED_BYTES", 1 << 20)
    put(layered.project, {f"src/{number}": "" for number in range(2001)} | {".gitignore": "data\n", "data/big": LARGE})
    layered.make_repository()
    made = await attempt(layered, {"a": "a"})
    assert (layered.project / "data/big").stat().st_nlink == 2
    await made.discard()

    assert (layered.project / "data/big").stat().st_nlink == 1


def stored_bytes(folder):
    return sum({(found := path.lstat()).st_ino: found.st_size for path in folder.rglob("*") if path.is_file()}.values())


async def test_a_second_worktree_stores_no_unchanged_file_again(layered):
    layered.make_repository()
    files = {"untracked": os.urandom(3 << 20), "small/file": os.urandom(3 << 20), "large/file": LARGE}
    put(layered.project, files | {".gitignore": "small\nlarge\n"})
    await attempt(layered)
    first = stored_bytes(layered.state)
    put(layered.project, {"notes.txt": "saved\n"})
    await attempt(layered)

    assert stored_bytes(layered.state) - first < 200_000


async def test_a_cache_that_ignores_itself_is_no_change_and_no_conflict(either):
    either.make_repository()
    put(either.project, {".own_cache/.gitignore": "*\n", ".own_cache/last": "before"})
    made = await attempt(either, {"notes.txt": "fixed\n", ".own_cache/.gitignore": "*\n", ".own_cache/last": "child's"})
    put(either.project, {".own_cache/last": "user's"})

    assert (await made.apply()).files == ["notes.txt"] and contents(either.project)[".own_cache/last"] == b"user's"


async def test_work_is_listed_and_git_works_after_the_state_folder_is_moved(either, monkeypatch):
    either.make_repository()
    first, _ = await either.run(shell("touch made"), policy="edit", worktree=True)
    monkeypatch.setenv("ACP_SIDECAR_STATE", str(either.state.rename(either.root / "moved")))
    sent = either.cli("send", first.record_id, steps(shell("git log --format=%s", "git status --short")))

    assert first.record_id[:8] in either.cli("sessions").stdout
    assert sent.stdout.split() == ["Begin", "??", "made"], sent.stderr


async def test_an_undo_on_another_branch_can_be_done_again_on_the_right_one(either):
    either.make_repository()
    either.git("branch", "other")
    made = await attempt(either, {"notes.txt": "fixed\n"})
    await made.apply()
    either.git("commit", "-am", "Fix")
    either.git("checkout", "other")
    assert (await made.undo()).files == []
    either.git("checkout", "-")

    assert (await made.undo()).files == ["notes.txt"] and (either.project / "notes.txt").read_text() == "alpha\n"


async def test_a_file_that_was_added_by_force_lands_in_a_sha256_repository(either):
    put(either.project, {".gitignore": "*.log\n"})
    either.git("init", "--object-format=sha256")
    either.git("add", "-A")
    either.git("commit", "-m", "Begin")
    lines = shell("echo kept > a.log", "git add -f a.log")
    outcome, _ = await either.run(lines, policy="edit", worktree=True)

    assert outcome.changed_files == ["a.log"]


async def test_hooks_in_gits_config_do_not_run(world):
    world.make_repository()
    ran = world.root / "ran"
    world.git("config", "hook.mine.command", f"touch {ran}; :")
    for event in ("post-index-change", "reference-transaction"):
        world.git("config", "--add", "hook.mine.event", event)
    world.git("branch", "trial")
    if not ran.exists():
        pytest.skip("this git has no hooks in its config")
    ran.unlink()
    put(world.project, {"uncommitted": "work"})
    await (await attempt(world, {"a": "a"})).apply(branch="fix")

    assert not ran.exists()


def clone(world, *options):
    """Make the project a clone of what it was."""
    origin = world.project.rename(world.root / "origin")
    subprocess.run(["git", "clone", "--quiet", *options, origin.as_uri(), world.project], cwd=world.root, check=True)
    os.chdir(world.project)
    return origin


def test_a_diff_with_no_common_commit_in_a_shallow_clone_is_refused_with_the_fix(world):
    world.make_repository()
    for branch in ("one", "two"):
        world.git("checkout", "-b", branch, "HEAD" if branch == "one" else "HEAD~")
        world.git("commit", "--allow-empty", "-m", branch)
    clone(world, "--depth=1", "--no-single-branch")
    done = world.cli("run", "--diff", "origin/one", "Review")

    assert done.returncode and "git fetch --unshallow" in done.stderr and not world.child.prompts()


async def test_a_branch_is_made_offline_in_a_sparse_partial_clone(world):
    put(world.project, {"far/away": "never fetched\n"})
    world.make_repository()
    world.git("config", "uploadpack.allowFilter", "true")
    clone(world, "--filter=blob:none", "--sparse").rename(world.root / "offline")
    await (await attempt(world, {"notes.txt": "fixed\n"})).apply(branch="fix")

    assert world.git("show", "fix:notes.txt") == "fixed\n"
