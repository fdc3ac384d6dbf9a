"""Workspaces of repositories as people really have them."""

import os
import subprocess
import sys

import pytest

from sidecar.base.errors import Refused
from sidecar.cli.records.prune import prune_command
from sidecar.workspaces.create import frozen
from sidecar.workspaces.create import ignored as large_ignored
from tests.support.jail import shell
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import LINES, attempt, contents, exactly, lend, put

pytestmark = pytest.mark.slow


async def test_a_repository_with_no_commit_will_do_and_its_hooks_do_not_run(either):
    either.git("init", "-q")
    for hook in ("post-checkout", "pre-commit", "reference-transaction"):
        put(either.project, {f".git/hooks/{hook}": f"#!/bin/sh\ntouch {either.root}/ran\n"})
        (either.project / ".git/hooks" / hook).chmod(0o755)
    made = await attempt(either, {"notes.txt": "beta\n"})

    assert (await made.apply()).files == ["notes.txt"]
    assert not (either.root / "ran").exists()


async def test_an_empty_repository_in_the_users_project_is_no_obstacle(world):
    world.make_repository()
    world.git("init", "-q", "experiment")

    assert (await (await attempt(world, {"notes.txt": "beta\n"})).apply()).files == ["notes.txt"]
    assert (world.project / "experiment/.git").is_dir()


async def test_in_a_sparse_checkout_new_folders_are_applied_and_missing_ones_are_not_deleted(either):
    put(either.project, {"near/a.txt": "a", "far/b.txt": "b"})
    either.make_repository()
    either.git("sparse-checkout", "set", "near")
    made = await attempt(either, {"near/a.txt": "changed", "new/c.txt": "c"})

    assert (await made.apply()).files == ["near/a.txt", "new/c.txt"]
    assert contents(either.project) == {"near/a.txt": b"changed", "new/c.txt": b"c", "notes.txt": b"alpha\n"}


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_edits_that_git_is_told_to_overlook_are_part_of_the_present_state(world, flag):
    put(world.project, {"code.txt": LINES})
    world.make_repository()
    world.git("update-index", flag, "code.txt")
    put(world.project, {"code.txt": f"mine\n{LINES}"})
    made = await attempt(world)
    await made.put({"code.txt": (made.worktree.tree / "code.txt").read_text() + "theirs\n"})
    await made.apply()
    await world.run("Review", diff="HEAD")

    assert (world.project / "code.txt").read_text() == f"mine\n{LINES}theirs\n"
    assert "+mine" in world.child.prompts()[0]


async def test_attempts_on_the_same_files_share_one_frozen_copy_which_goes_with_the_last(layered):
    layered.make_repository()
    first, second = await attempt(layered), await attempt(layered)
    put(layered.project, {"new.txt": "x"})
    third = await attempt(layered)

    assert first.worktree.frozen == second.worktree.frozen != third.worktree.frozen
    assert (first.worktree.base / "notes.txt").samefile(third.worktree.base / "notes.txt")
    await first.discard()
    assert second.worktree.base.exists()
    await second.discard()
    await third.apply()
    assert os.listdir(first.worktree.frozen.parent) == []


async def test_what_the_set_up_makes_is_no_change_and_its_failure_leaves_nothing(either):
    put(
        either.project,
        {".gitignore": "deps/\n.env\n", "deps/users": "x", ".env": "A=1", ".worktreeinclude": "\ufeff.env \r\n"},
    )
    either.make_repository()
    with pytest.raises(Refused, match=r"(?s)code 3.*no luck"):
        await attempt(either, setup="echo no luck >&2; exit 3")
    assert list(either.state.glob("workspaces/[!.]*")) == []

    setup = (
        'cat .env > made.txt; mkdir deps; echo "$PWD/notes.txt" > deps/path; echo "$ACP_SIDECAR_PROJECT" > deps/from'
    )
    either.configure({"children": {"worktree_setup": setup}})
    script = shell("echo beta > notes.txt", "cat made.txt $(cat deps/path) deps/from", "ls deps", "git status --short")
    outcome, _ = await either.run(script, worktree=True, policy="edit")
    assert outcome.answer.split() == ["A=1beta", str(either.project), "from", "path", "M", "notes.txt"]
    assert outcome.changed_files == ["notes.txt"]


async def test_a_set_up_that_links_to_the_users_packages_still_works_in_a_layer(layered):
    put(layered.project, {".gitignore": "deps\n", "deps/users": "x"})
    layered.make_repository()
    layered.configure({"children": {"worktree_setup": f"ln -s {layered.project}/deps deps"}})
    outcome, _ = await layered.run(shell("cat deps/users"), worktree=True, policy="edit")

    assert outcome.answer == "x"


def add_submodule(world):
    put(world.root / "library", {"lib.txt": "one\n"})
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Lib"]):
        world.git("-C", str(world.root / "library"), *command)
    lend(world, "sed", "basename", "uname", "dirname", "wc", "tr", "expr", "grep")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "vendor/lib")
    world.git("commit", "-qm", "Add the library")


async def test_a_submodules_files_are_there_and_its_changes_are_applied_and_attached(either):
    either.make_repository()
    add_submodule(either)
    before = exactly(either.project / ".git")
    script = shell("cd vendor/lib", "cat lib.txt", "echo two > lib.txt", "git commit -qam Two", "git log --format=%s")
    async with either.pool() as pool:
        outcome, _ = await either.run(script, worktree=True, policy="edit")
        assert outcome.answer.split() == ["one", "Two", "Lib"] and outcome.changed_files == ["vendor/lib/lib.txt"]
        assert either.cli("apply", outcome.record_id).returncode == 0
        await pool.delegate("Review", diff="HEAD")

    assert "+++ b/vendor/lib/lib.txt\n@@ -1 +1 @@\n-one\n+two" in either.child.prompts()[1]
    assert exactly(either.project / ".git") == before


async def test_a_linked_worktree_of_the_users_serves_as_the_project(either):
    either.make_repository()
    either.git("worktree", "add", "-q", "../linked")
    main, either.project = either.project, either.root / "linked"
    before = exactly(main)
    script = shell("echo beta > notes.txt", "git commit -qam Beta", "git log --format=%s")
    outcome, _ = await either.run(script, worktree=True, policy="edit")

    assert outcome.answer.split() == ["Beta", "Begin"]
    assert either.cli("apply", outcome.record_id).returncode == 0
    assert (either.project / "notes.txt").read_text() == "beta\n" and exactly(main) == before


async def test_git_lfs_works_for_a_reviewer_in_a_worktree_and_in_a_diff(layered):
    if not lend(layered, "git-lfs"):
        pytest.skip("needs git-lfs")
    layered.git("init", "-q")
    layered.git("lfs", "install", "--local")
    layered.git("lfs", "track", "*.bin")
    put(layered.project, {"model.bin": "first", "other.bin": "other"})
    layered.make_repository()
    put(layered.project, {"model.bin": "second"})
    before = exactly(layered.project)

    for policy in ("review", "edit"):
        outcome, _ = await layered.run(shell("git diff"), policy=policy, diff="HEAD")
        assert "+size 6" in outcome.answer and "+size 6" in layered.child.prompts()[-1]
    script = ("echo third > model.bin", "git commit -qam Third", "rm other.bin", "git checkout -q .", "cat other.bin")
    outcome, _ = await layered.run(shell(*script, "git show HEAD:model.bin"), worktree=True, policy="edit")
    assert outcome.answer.startswith("otherversion https://git-lfs") and exactly(layered.project) == before
    assert layered.cli("apply", outcome.record_id).returncode == 0
    assert (layered.project / "model.bin").read_text() == "third\n"


async def test_an_unlocked_git_crypt_repository_works(either):
    if not lend(either, "git-crypt"):
        pytest.skip("needs git-crypt")
    either.git("init", "-q")
    either.git("crypt", "init")
    put(either.project, {".gitattributes": "secret filter=git-crypt diff=git-crypt\n", "secret": "one\n"})
    either.make_repository()
    script = shell("echo two >> secret", "git stash -q", "cat secret", "git stash pop -q", "git commit -qam Two")
    outcome, _ = await either.run(script, worktree=True, policy="edit")

    assert (outcome.answer, outcome.changed_files) == ("one", ["secret"])
    assert either.cli("apply", outcome.record_id).returncode == 0
    assert (either.project / "secret").read_text() == "one\ntwo\n"


async def test_a_filter_that_a_child_adds_never_runs_outside_the_sandbox(layered):
    layered.make_repository()
    add_submodule(layered)
    mark = f"touch {layered.home}/ran; cat"
    settings = [f"git config {key} '{mark}'" for key in ("filter.x.clean", "filter.x.smudge", "core.fsmonitor")]
    plant = ("echo '* filter=x' > .gitattributes", *settings, "echo x > new.txt")
    script = shell(*plant, "cd vendor/lib", *plant, "cd ../..", "git init -q own", "cd own", *plant)
    outcome, _ = await layered.run(script, worktree=True, policy="edit")

    for command in (["diff"], ["apply", "--branch", "b", "new.txt"], ["apply"], ["undo"], ["discard"]):
        assert layered.cli(command[0], outcome.record_id, *command[1:]).returncode == 0
    assert "own/new.txt" in outcome.changed_files and not (layered.home / "ran").exists()


async def test_a_filter_that_fails_is_named_with_the_fix(world):
    put(world.project, {".gitattributes": "*.txt filter=broken\n"})
    world.make_repository()
    world.git("config", "filter.broken.clean", "exit 1")
    world.git("config", "filter.broken.required", "true")
    put(world.project, {"notes.txt": "beta\n"})

    with pytest.raises(Refused, match=r"filter `broken` failed on notes\.txt\. Install or unlock"):
        await world.run("Review", diff="HEAD")
    outcome, _ = await world.run(shell("cat notes.txt"), worktree=True, policy="edit")
    assert outcome.answer == "beta" and "filter `broken` failed" in outcome.notes[0]


@pytest.mark.parametrize("options", [{"worktree": True}, {"diff": "HEAD"}])
async def test_a_repository_of_another_user_or_none_at_all_is_refused_with_the_fix(world, monkeypatch, options):
    with pytest.raises(Refused, match="needs a git repository"):
        await world.run("Hello", **options)
    world.make_repository()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(Refused, match=r"belongs to another user.*safe\.directory"):
        await world.run("Hello", **options)
    assert world.child.logs() == []


async def test_a_file_that_cannot_be_read_is_skipped_with_a_note(layered):
    layered.make_repository()
    put(layered.project, {"closed.txt": "x", "notes.txt": "beta\n"})
    (layered.project / "closed.txt").chmod(0)
    layered.sandbox("off")
    not_root = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL", *SIDECAR]

    def run(*args):
        return subprocess.run([*not_root, *args], capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL)

    said = run("run", "-e", "local", "--worktree", "--diff", "HEAD", "write new.txt x").stderr
    assert said.count("since you cannot read them: closed.txt") == 2
    assert run("apply", next(layered.state.glob("workspaces/[!.]*")).name).stdout == "Applied:\n  new.txt\n"


async def test_from_a_hook_the_users_index_is_untouched(world, monkeypatch):
    world.make_repository()
    before = exactly(world.project)
    monkeypatch.setenv("GIT_INDEX_FILE", str(world.project / ".git/index"))
    monkeypatch.setenv("GIT_DIR", str(world.project / ".git"))
    outcome, _ = await world.run(shell("echo x > new.txt", "git add new.txt"), worktree=True, policy="edit")

    assert outcome.changed_files == ["new.txt"] and exactly(world.project) == before


@pytest.mark.parametrize("ignored", ["copied", "linked", "mounted"])
async def test_ignored_files_are_copy_on_write_and_stay_for_a_follow_up(layered, monkeypatch, ignored):
    monkeypatch.setattr(frozen, "_SMALL_BYTES", 10**6 if ignored == "copied" else 0)
    monkeypatch.setattr(large_ignored, "_MOST_ENTRIES", 0 if ignored == "mounted" else 100)
    put(layered.project, {".gitignore": "node_modules/\n.env\n", "node_modules/a/index.js": "a\n", ".env": "A=1\n"})
    layered.make_repository()
    cache = layered.home / ".cache/pip"
    cache.mkdir(parents=True)
    before = exactly(layered.project)
    install = shell("mv node_modules/a node_modules/b", "echo B=2 >> .env", "mkdir ~/.cache/pip/builder")
    async with layered.pool() as pool:
        first = await pool.delegate(steps(install), worktree=True)
        later = await pool.send("0.1", steps(shell("cat .env node_modules/*/*", "ls node_modules ~/.cache/pip")))

    assert (first.answer, first.changed_files) == ("", []) and first.notes[-1].endswith(": .env.")
    assert later.answer.split() == ["A=1", "B=2", "a", f"{cache}:", "builder", "node_modules:", "b"]
    assert exactly(layered.project) == before and os.listdir(cache) == []


async def test_a_large_ignored_folder_can_be_removed_and_made_again_and_shows_nothing_hidden(layered, monkeypatch):
    monkeypatch.setattr(frozen, "_SMALL_BYTES", 0)
    layered.configure({"policies": {"edit": {"hidden": ["*.key"]}}})
    put(layered.project, {".gitignore": "deps/\n", "app/deps/a/index.js": "a\n", "app/deps/a/my.key": "dummy-key"})
    layered.make_repository()
    before = exactly(layered.project)
    script = shell("ls app/deps/a", "mv app lib", "rm -r lib/deps && mv lib app && mkdir app/deps && ls app/deps app")
    outcome, _ = await layered.run(script, worktree=True, policy="edit")

    assert outcome.answer.split() == ["index.js", "app:", "deps", "app/deps:"] and exactly(layered.project) == before


async def test_links_to_a_large_ignored_folder_are_shared_until_it_changes(layered, monkeypatch):
    monkeypatch.setattr(frozen, "_SMALL_BYTES", 0)
    put(layered.project, {".gitignore": "deps/\n", "deps/old": "x"})
    layered.make_repository()
    first = await attempt(layered)
    put(layered.project, {"notes.txt": "beta\n"})
    second = await attempt(layered)
    put(layered.project, {"deps/old": None, "deps/new": "y"})
    third = await attempt(layered)

    assert first.worktree.meta.links == second.worktree.meta.links != third.worktree.meta.links
    for made, names in ((first, ["old"]), (second, ["old"]), (third, ["new"])):
        async with made.files() as root:
            assert os.listdir(root / "deps") == names
        await made.discard()
    assert os.listdir(first.worktree.frozen.parent) == []


MAKE = """
import asyncio, os, sys
from sidecar import Pool
left = int(sys.argv[1])
def hook(event, args):
    global left
    if event in ("os.mkdir", "os.rename") and "workspaces" in str(args[0]) and not (left := left - 1):
        os._exit(9)
async def main():
    async with Pool(config=os.environ["ACP_SIDECAR_CONFIG"], ledger=os.environ["ACP_SIDECAR_STATE"]) as pool:
        sys.addaudithook(hook)
        await pool.delegate("Hello", worktree=True)
asyncio.run(main())
"""


async def test_prune_finds_what_a_kill_left_of_a_workspace_that_was_being_made(world, capsys):
    world.make_repository()
    before = exactly(world.project)
    for step in (4, 5, 9, 22, 40):
        assert subprocess.run([sys.executable, "-c", MAKE, str(step)], check=False).returncode == 9
    assert contents(world.state / "workspaces")

    prune_command(30, dry_run=False)
    assert "leftover workspaces" in capsys.readouterr().out
    assert [name for name, data in contents(world.state / "workspaces").items() if ".locks" not in name] == []
    assert exactly(world.project) == before
