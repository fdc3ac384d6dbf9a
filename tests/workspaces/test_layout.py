"""What a child sees, and what becomes of its writes."""

import asyncio
import os
import sys

import anyio
import pytest

from sidecar.base.errors import ConfigError, Refused
from sidecar.permissions.patterns import matcher
from tests.pool.helpers import leading, tool
from tests.support.jail import shell, unasked, writable
from tests.support.scripts import User, call, decisions, error_codes, read, start, terminal, write
from tests.support.world import steps
from tests.workspaces.helpers import contents, exactly, lend, put

pytestmark = pytest.mark.slow

KINDS = [{"policy": "review"}, {"policy": "edit"}, {"policy": "edit", "worktree": True}]


@pytest.fixture
def no_layers(layered, monkeypatch):
    open_process = anyio.open_process

    async def refusing_to_mount(argv, **options):
        if "hold" in argv:
            argv = ["sh", "-c", "echo Invalid argument; exit 1"]
        return await open_process(argv, **options)

    monkeypatch.setattr(anyio, "open_process", refusing_to_mount)
    return layered


async def test_a_reviewers_writes_succeed_and_are_thrown_away_but_its_edit_calls_are_rejected(layered):
    layered.make_repository()
    before = exactly(layered.project)
    script = shell(
        "mkdir build",
        "echo x > build/out",
        "echo beta > notes.txt",
        "git commit -qm X --author 'A <a@b>' --dry-run -a --short",
    )
    bridged = [
        start("cat", "build/out"),
        terminal("wait_for_exit"),
        terminal("output"),
        read(layered.project / "notes.txt"),
    ]
    outcome, events = await layered.run(script, *bridged, call("edit"), policy="review")

    results = [reply["result"] for reply in layered.child.replies()]
    assert "M  notes.txt" in outcome.answer and (results[2]["output"], results[3]["content"]) == ("x\n", "beta\n")
    assert decisions(events)[-1][:2] == ("edit", "reject") and outcome.changed_files == []
    assert outcome.notes == ["Its commands changed notes.txt, which was not kept. Give it a worktree for that."]
    assert "thrown away" in layered.child.prompts()[0]
    assert exactly(layered.project) == before and os.listdir(layered.state / "layers") == []


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_caches_in_the_home_folder_are_written_privately_and_keys_in_them_stay_hidden(layered, options):
    put(layered.home, {".cargo/registry/crate": "cached\n", ".cargo/credentials.toml": "dummy-key"})
    layered.make_repository()
    before = exactly(layered.home)
    script = (
        "mkdir -p ~/.cache/builder",
        "echo more >> ~/.cargo/registry/crate",
        "cat ~/.cargo/*/* ~/.cargo/*.toml 2>/dev/null",
    )
    outcome, _ = await layered.run(shell(*script), **options)

    assert outcome.answer == "cached\nmore" and exactly(layered.home) == before


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_hidden_files_stay_hidden_and_protected_ones_protected_in_every_layer(layered, options):
    layered.configure({"policies": {options["policy"]: {"hidden": [".env*", "~/diary"]}}})
    secrets = {".env": "dummy-key", "app/.env.local": "dummy-key", "../home/diary": "dummy-key"}
    put(layered.project, {".gitignore": ".env\n", ".mcp.json": "{}", "app/.claude/settings.json": "{}"})
    layered.make_repository()
    put(layered.project, secrets)
    before, guarded = exactly(layered.project), [".mcp.json", "app/.claude/settings.json", ".codex/config.toml"]
    peek = shell(f"cat {' '.join(secrets)} 2>/dev/null", "git add -A 2>/dev/null; git diff --cached 2>/dev/null")
    tries = [peek, writable([layered.project / name for name in guarded]), read(layered.project / ".env")]
    outcome, _ = await layered.run(*tries, diff="HEAD", **options)

    assert outcome.answer == "" and error_codes(layered.child) == [403]
    assert "dummy-key" not in layered.child.prompts()[0] and exactly(layered.project) == before
    assert not any(b"dummy-key" in data for data in contents(layered.state / "workspaces").values())


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_a_cache_inside_a_writable_path_reaches_the_disk(layered, options):
    layered.configure({"policies": {options["policy"]: {"writable": ["~/.cache"]}}})
    put(layered.home, {".cache/pip/wheel": "cached"})
    layered.make_repository()

    await layered.run(shell("echo new > ~/.cache/pip/wheel"), **options)

    assert (layered.home / ".cache/pip/wheel").read_text() == "new\n"


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_writable_paths_reach_the_disk_but_never_a_protected_one(layered, options):
    layered.configure(
        {"policies": {options["policy"]: {"writable": ["coverage/", "~/.cache/ccache", ".git/hooks", "~/.ssh"]}}}
    )
    layered.make_repository()
    wanted = [layered.project / "coverage/report", layered.home / ".cache/ccache/object"]
    unwanted = [layered.project / ".git/hooks/pre-push", layered.home / ".ssh/config", layered.home / ".cache/other"]
    outcome, _ = await layered.run(writable([*wanted, *unwanted]), **options)

    assert [path.exists() for path in (*wanted, *unwanted)] == [True, True, False, False, False]
    assert sum("writable path" in note for note in outcome.notes) == 2


@pytest.mark.parametrize("name", ["caf\u00e9.cfg", "cafe\u0301.cfg", "caf\udcc3\udca9.cfg"])
def test_a_hidden_pattern_matches_each_spelling_of_an_accent(name):
    assert matcher(("caf\u00e9.*",))(name) and matcher(("cafe\u0301.*",))(name) and not matcher(("cafe.*",))(name)


@pytest.mark.parametrize("in_git", [True, False])
async def test_changed_files_include_what_commands_changed(either, in_git):
    put(either.project, {"old.txt": "x", ".gitignore": "__pycache__/\n"})
    if in_git:
        either.make_repository()
    script = shell("echo x >> notes.txt", "rm old.txt", "mkdir a __pycache__", "touch a/new __pycache__/c")
    outcome, _ = await either.run(script, policy="edit")

    assert outcome.changed_files == ["a/new", "notes.txt", "old.txt"]


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_a_child_in_a_subfolder_reads_and_builds_in_its_whole_repository(layered, options):
    put(layered.project, {"app/main.txt": "a", ".gitignore": "target/\n"})
    layered.make_repository()
    top, layered.project = layered.project, layered.project / "app"
    script = shell("cat ../notes.txt", "mkdir ../target", "git log --format=%s")
    outcome, _ = await layered.run(script, read(top / "notes.txt"), write(top / "notes.txt"), **options)

    assert outcome.answer.split() == ["alpha", "Begin"] and error_codes(layered.child) == [None, 403]
    assert not (top / "target").exists()


RENAMES = """
import os
os.rename(os.path.abspath("lib/deep"), "deep")
os.chmod("one", 0o750)
os.rename("one", "two", src_dir_fd=(top := os.open(".", 0)), dst_dir_fd=top)
print(*sorted(os.listdir("deep")), oct(os.stat("two").st_mode), os.readlink("two/link"))
"""


@pytest.mark.parametrize("options", KINDS[::2], ids=str)
async def test_a_folder_that_a_layer_began_with_can_be_renamed(layered, options):
    put(layered.project, {"src/a": "a", "src/deep/b": "b", "src/deep/er/c": "c", "one/d": "d"})
    (layered.project / "one/link").symlink_to("d")
    layered.make_repository()
    before = exactly(layered.project)
    script = (shell("git mv src lib && git ls-files lib/a"), unasked(sys.executable, "-c", RENAMES))
    outcome, _ = await layered.run(*script, shell("cat lib/a deep/er/c", "ls -d .acp* 2>/dev/null"), **options)

    assert outcome.answer.split() == ["lib/a", "b", "er", "0o40750", "d", "ac"]
    assert exactly(layered.project) == before
    if options.get("worktree"):
        assert layered.cli("apply", outcome.record_id).returncode == 0
        assert sorted(contents(layered.project)) == ["deep/b", "deep/er/c", "lib/a", "notes.txt", "two/d", "two/link"]


async def test_a_folder_that_cannot_be_moved_whole_stays_whole(layered):
    put(layered.project, {f"src/{name}": name for name in ("a", "b/1", "closed/2", "y/3", "z")})
    layered.make_repository()
    lend(layered, "chmod")
    script = shell("chmod 555 src/closed", "git mv src lib 2>/dev/null || echo failed", "git status --short")
    outcome, _ = await layered.run(script, worktree=True, policy="edit")

    assert (outcome.answer, outcome.changed_files) == ("failed", [])


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_git_clean_passes_over_the_folders_that_stand_for_missing_settings(layered, options):
    layered.make_repository()
    outcome, _ = await layered.run(shell("touch new", "git clean -fd", "git status --short"), **options)

    assert outcome.answer == "Removing new"


@pytest.mark.parametrize("place", ["project/.state", "home/.cache/sidecar"])
@pytest.mark.parametrize("options", [*KINDS[::2], {"policy": "review", "worktree": True}], ids=str)
async def test_the_state_folder_may_lie_in_the_project_or_in_a_cache(layered, monkeypatch, place, options):
    layered.make_repository()
    layered.state = layered.root / place
    monkeypatch.setenv("ACP_SIDECAR_STATE", str(layered.state))
    put(layered.state, {"private.txt": "dummy-key"})
    peek = f"cat {layered.state}/private.txt 2>/dev/null"
    script = shell("mkdir -p ~/.cache; touch ~/.cache/x", peek, "git status --short", "git log --format=%s")
    outcome, _ = await layered.run(script, **options)

    assert (outcome.answer, outcome.notes) == ("Begin", []) and not (layered.home / ".cache/x").exists()


async def test_three_worktree_children_each_see_only_their_own_changes_while_the_user_edits(layered):
    layered.make_repository()
    go = layered.child.folder / "go"

    def task(name):
        mine = write(layered.project / name, f"{name}\n")
        return steps(mine, shell(f"echo {name} >> notes.txt"), {"until": str(go)}, shell("cat *", "git status --short"))

    async with layered.pool() as pool:
        ids = [await pool.spawn(task(name), worktree=True) for name in "abc"]
        put(layered.project, {"saved": "the user's\n", "z": "new\n"})
        (layered.project / "saved").rename(layered.project / "notes.txt")
        go.touch()
        outcomes = await asyncio.gather(*map(pool.wait, ids))

    for name, outcome in zip("abc", outcomes, strict=True):
        assert outcome.answer.split() == [name, "alpha", name, "M", "notes.txt", "??", name]
        assert outcome.changed_files == [name, "notes.txt"]
    assert contents(layered.project) == {"notes.txt": b"the user's\n", "z": b"new\n"}


async def test_a_childs_children_work_on_its_files_and_its_apply_lands_in_its_own_worktree(either):
    either.make_repository()
    either.configure({"children": {"max_depth": 2, "allowed_policies": ["edit", "review"]}})
    either.mock("inner")

    def inner(script, **options):
        return tool("delegate", task=steps(shell(script)), engine="inner", **options)

    script = [
        shell("echo outer > notes.txt"),
        inner("cat notes.txt > deep.txt", worktree=True),
        tool("apply", child_id="0.1.1"),
        inner("cat deep.txt > shared.txt", policy="edit"),
        inner("cat shared.txt", policy="review"),
    ]
    outcome, _ = await either.run(*script, worktree=True, policy="edit")

    results = either.child.tool_results()
    assert results[0]["changedFiles"] == results[1]["changedFiles"] == ["deep.txt"] and "outer" in results[3]["answer"]
    assert outcome.changed_files == ["deep.txt", "notes.txt", "shared.txt"]
    assert contents(either.project) == {"notes.txt": b"alpha\n"}


async def test_with_no_sandbox_the_child_and_the_outcome_are_told_what_is_missing(world):
    put(world.project, {".gitignore": ".env\n.venv/\n", ".worktreeinclude": ".env\n", ".env": "x", ".venv/bin": "x"})
    world.make_repository()
    outcome, _ = await world.run(shell("ls -A"), worktree=True, policy="edit")

    cwd, [prompt] = world.child.received("session/new")[0]["cwd"], world.child.prompts()
    assert ".env" in outcome.answer and ".venv" not in outcome.answer
    assert f"You are in {cwd}, your own copy of the user's project {world.project}" in prompt
    assert "editable install" in prompt and "editable install" in outcome.notes[0]


async def test_with_a_sandbox_but_no_layers_a_copy_stands_at_the_projects_path(no_layers):
    put(no_layers.project, {".gitignore": ".env\n", ".env": "A=1\n"})
    no_layers.make_repository()
    before = exactly(no_layers.project)
    script = shell("pwd", "cat .env", "echo beta > notes.txt", "git commit -qam Beta")
    outcome, _ = await no_layers.run(script, worktree=True, policy="edit")
    reviewed, _ = await no_layers.run(writable([no_layers.project / "new"]), policy="review")

    assert outcome.answer.split() == [str(no_layers.project), "A=1"] and outcome.changed_files == ["notes.txt"]
    assert reviewed.answer == "" and "which is read-only" in no_layers.child.prompts()[1]
    assert all("layers do not work here" in each.notes[0] for each in (outcome, reviewed))
    assert exactly(no_layers.project) == before


async def test_add_dir_widens_the_fence_and_an_agent_needs_the_users_yes_for_it(either):
    put(either.root, {"other/file": "x", "home/.ssh/keys/id": "x"})
    task, user = steps(write(either.root / "other/new")), User(False, True)
    either.configure({"children": {"allowed_policies": ["edit"]}})
    async with leading(either, on_ask=user) as lead:
        await lead.delegate(task=task, policy="edit")
        with pytest.raises(Refused, match="said no"):
            await lead.delegate(task=task, policy="edit", add_dir=["../other"])
        assert not (either.root / "other/new").exists()
        outcome = await lead.delegate(task=task, policy="edit", add_dir="../other")
        for folder, words in {"nowhere": "is no folder", "~/.ssh/keys": "is hidden"}.items():
            with pytest.raises((ConfigError, Refused), match=words):
                await lead.delegate(task=task, add_dir=[folder])

    assert outcome["changedFiles"] == [str(either.root / "other/new")]
    assert user.asked[0].paths == [str(either.root / "other")]
