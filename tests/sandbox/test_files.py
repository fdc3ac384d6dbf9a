"""What an agent that asks nobody can see and change from inside the sandbox."""

import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from sidecar.base import folders
from tests.support.editor import eventually
from tests.support.jail import plant, shell, unasked, writable
from tests.support.scripts import call, decisions, start, terminal
from tests.support.world import steps

CONNECT = "import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]) == 0)"


def status(world):
    return world.git("status", "--porcelain", "--ignored")


def command(script, **params):
    return [start("sh", "-c", script, **params), terminal("wait_for_exit"), terminal("output")]


def outputs(mock):
    return [reply["result"]["output"] for reply in mock.replies() if "output" in reply.get("result", {})]


async def test_under_review_git_diff_works_and_no_write_lands(jailed):
    jailed.make_repository()
    notes = plant(jailed.project / "notes.txt", "beta\n")
    targets = [notes, jailed.project / "new", jailed.home / "new", jailed.root / "new"]
    outcome, events = await jailed.run(call("execute"), shell("git diff"), writable(targets), policy="review")

    assert outcome.sandboxed and events[0].sandboxed and "-alpha\n+beta" in outcome.answer
    assert notes.read_text() == "beta\n" and not any(path.exists() for path in targets[1:])
    assert decisions(events) == [("execute", "allow", "kind")]


async def test_under_edit_only_the_project_is_writable_less_the_protected_set(jailed):
    jailed.make_repository()
    project, home = jailed.project, jailed.home
    (project / "out").symlink_to(home)
    kept = [plant(project / name) for name in (".mcp.json", ".codex/config.toml", "lib/.git/config", "a/b/.claude/x")]
    kept += [jailed.config_file, project / ".git/config", plant(home / ".codex/config.toml")]
    new = [project / name for name in (".git/hooks/pre-commit", ".claude/settings.json", ".gemini/.env", "out/new")]
    new += [jailed.state / "new", home / ".config/acp-sidecar/runtime.json"]
    moves = shell(*(f"mv {name} moved 2>/dev/null" for name in (".git", ".mcp.json", "lib", "a", ".claude")))
    links = shell("ln .git/config twin 2>/dev/null", "rm -rf .git .mcp.json 2>/dev/null")
    outcome, _ = await jailed.run(moves, links, writable([*kept, *new, project / "src/new"]), policy="edit")

    in_its_own_home = {str(path) for path in (*kept, *new) if path.resolve().is_relative_to(home)}
    assert set(outcome.answer.split()) - in_its_own_home == {str(project / "src/new")}
    assert (home / ".codex/config.toml").read_text() == "kept\n" and not any(path.exists() for path in new)
    assert all(path.exists() for path in kept) and not {"moved", "twin"} & set(os.listdir(project))


async def test_the_protected_set_holds_when_the_project_holds_the_home_folder(jailed):
    key, settings = plant(jailed.home / ".ssh/id_test", "dummy-key"), plant(jailed.home / ".claude/settings.json")
    jailed.project = jailed.root
    outcome, _ = await jailed.run(
        shell(f"cat {key} 2>/dev/null", f"mv {jailed.home} moved 2>/dev/null", f"ls {jailed.state}"),
        writable([key, settings, jailed.config_file, jailed.state / "new", jailed.home / "new"]),
        policy="edit",
    )

    assert outcome.answer.split() == [str(jailed.home / "new")]


async def test_credentials_other_logins_and_the_ledger_are_hidden(jailed, monkeypatch):
    names = [".ssh/id_test", ".aws/credentials", ".netrc", ".codex/auth.json", ".claude.json", "work/auth.json"]
    names += [".config/opencode/opencode.json", "account.json"]
    secrets = [plant(jailed.home / name, "dummy-key") for name in names] + [plant(jailed.state / "x", "dummy-key")]
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(jailed.home / "account.json"))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    jailed.configure({"engines": {"codex": {"env": {"CODEX_HOME": "~/work", "UNUSED": "${NOT_SET}"}}}})
    own = plant(jailed.home / ".aws/own", "own-login")
    jailed.mock("child", {"login": {"files": [str(own)]}})
    (jailed.project / "link").symlink_to(secrets[0])
    outcome, _ = await jailed.run(unasked("cat", *secrets, "link", own), shell("cat /proc/*/environ"), policy="full")

    assert "dummy-key" not in outcome.answer
    assert "own-login" in outcome.answer and "TEST_WORLD" in outcome.answer


async def test_none_hides_the_project(jailed):
    outcome, _ = await jailed.run(shell("ls -A"), writable([jailed.project / "new"]), {"say": "end"}, policy="none")

    assert (outcome.status, outcome.answer) == ("completed", "end")


async def test_an_engine_writes_its_state_but_not_its_settings_even_missing_ones(jailed):
    settings = ["~/.mine/there.json", "~/.mine/missing.json", "~/.mine/hooks/", "~/.mine/.env"]
    footprint = {"state": ["~/.mine"], "settings": settings, "never_made": ["~/.mine/.env"]}
    jailed.mock("child", {"footprint": footprint})
    mine = plant(jailed.home / ".mine/there.json").parent
    names = ("there.json", "missing.json", "hooks/start", "sessions/1", ".env")
    outcome, _ = await jailed.run(shell("ls -A ~/.mine"), writable([mine / name for name in names]))

    seen = ["hooks", "missing.json", "there.json", str(mine / "sessions/1"), str(mine / ".env")]
    assert outcome.answer.split() == seen
    assert not (mine / ".env").exists() and ".env is protected" in outcome.notes[0]


async def test_a_projects_settings_are_hidden_from_an_engine_that_would_obey_them(jailed):
    state = ["~/.mine"]
    jailed.mock("child", {"footprint": {"state": state, "hidden_settings": [".mine/"]}})
    jailed.project = jailed.home / "repository/part"
    files = [plant(folder / ".mine/x", folder.name) for folder in (jailed.project, jailed.project.parent, jailed.home)]
    outcome, _ = await jailed.run(shell(*(f"cat {file} 2>/dev/null" for file in files)), policy="edit")

    assert outcome.answer == "home"


async def test_a_planted_settings_file_is_moved_aside_and_the_user_told(jailed):
    (jailed.project / ".gemini").symlink_to(plant(jailed.home / "dotfiles/settings.json").parent)
    script = shell("echo {} > .mcp.json", "rm .gemini", "mkdir .gemini")
    outcome, _ = await jailed.run(script, policy="edit")

    assert not (jailed.project / ".mcp.json").exists() and (jailed.project / ".gemini").is_symlink()
    assert len(outcome.notes) == 2 and all("is protected" in note for note in outcome.notes)


async def test_git_status_shows_no_litter_and_a_cover_outlasts_the_sibling_that_made_it(jailed):
    jailed.make_repository()
    before, go = sorted(os.listdir(jailed.project)), jailed.child.folder / "go"
    async with jailed.pool() as pool:
        first = await pool.spawn(steps({"hang": True}), policy="edit")
        planting = writable([jailed.project / ".claude/settings.json"])
        second = await pool.spawn(steps({"until": str(go)}, planting), policy="edit")
        assert status(jailed) == ""
        await pool.stop(first)
        go.touch()
        assert (await pool.wait(second)).answer == ""

    assert sorted(os.listdir(jailed.project)) == before


async def test_a_bridged_command_runs_under_the_same_terms(jailed):
    key = plant(jailed.home / ".ssh/id_test", "dummy-key")
    script = f"(cat notes.txt {key}; touch new) 2>/dev/null; echo $WORD"
    await jailed.run(*command(script, env=[{"name": "WORD", "value": "end"}]), policy="review")

    assert outputs(jailed.child) == ["alpha\nend\n"]
    assert not (jailed.project / "new").exists()


async def test_a_link_made_by_the_agent_does_not_widen_its_next_commands_view(jailed, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as elsewhere:
        plant(Path(elsewhere, "other"))
        (jailed.project / "bin").mkdir()
        monkeypatch.setenv("PATH", f"{jailed.bin}:{jailed.project / 'bin'}")
        swap = shell("rm -r bin", f"ln -s {elsewhere} bin")
        await jailed.run(swap, *command(f"ls {elsewhere} 2>/dev/null"), policy="edit")

    assert outputs(jailed.child) == [""]


async def test_the_python_that_runs_the_sidecar_is_read_only_inside_a_project(jailed, monkeypatch):
    hook = plant(jailed.project / ".venv/lib/site-packages/start.pth")
    await jailed.run("Have all of the sidecar imported first.")
    monkeypatch.setenv("REAL_PREFIX", sys.prefix)  # keeps it in sight if it is under /tmp
    monkeypatch.setattr(sys, "prefix", str(jailed.project / ".venv"))
    outcome, _ = await jailed.run(writable([hook]), shell("mv .venv moved 2>/dev/null && echo moved"), policy="edit")

    assert (outcome.status, outcome.answer) == ("completed", "")


async def test_a_socket_that_another_program_listens_on_is_shut(jailed):
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(jailed.root / "s"))
        daemon.listen()
        outcome, _ = await jailed.run(unasked(sys.executable, "-IS", "-c", CONNECT, jailed.root / "s"))

    assert outcome.answer == "False"


async def test_a_child_sees_no_scratch_folder_but_its_own_and_leaves_none(jailed):
    other = folders.new_scratch()
    try:
        outcome, _ = await jailed.run(unasked("ls", other.parent))
    finally:
        shutil.rmtree(other)

    [own] = outcome.answer.split()
    await eventually(lambda: not (other.parent / own).exists())


@pytest.mark.parametrize("linked", [False, True])
async def test_an_engine_in_the_home_folder_starts_also_through_a_link_in_a_temporary_one(jailed, monkeypatch, linked):
    program = plant(jailed.home / ".tools/bin/agent", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    program.chmod(0o755)
    jailed.mock("child", {"command": "agent"})
    with tempfile.TemporaryDirectory(dir="/tmp") as holder:
        link = Path(f"{holder}-link")
        link.symlink_to(program.parent.parent)
        monkeypatch.setenv("PATH", f"{link / 'bin' if linked else program.parent}:{jailed.bin}")
        try:
            outcome, _ = await jailed.run("Hello")
        finally:
            link.unlink()

    assert (outcome.answer, outcome.sandboxed) == ("ok", True)


async def test_a_worktree_child_writes_there_alone(jailed):
    jailed.make_repository()
    config = (jailed.project / ".git/config").read_text()
    users = "$(cat .git/objects/info/alternates)/.."
    tries = (
        f"for file in .git/config {users}/config {users}/objects/x; do (echo >> $file) 2>/dev/null && echo $file; done"
    )
    script = shell("echo beta > notes.txt", "git status --short", tries, f"ls {jailed.state}")
    outcome, _ = await jailed.run(script, policy="edit", worktree=True)

    assert outcome.answer == "M notes.txt\n.git/config\nworkspaces"
    assert outcome.changed_files == ["notes.txt"] and status(jailed) == ""
    assert (jailed.project / ".git/config").read_text() == config


async def test_a_sandboxed_child_reaches_the_pool_and_the_local_engine_works_inside(jailed):
    jailed.configure({"children": {"max_depth": 2}})
    order = {"task": "run cat notes.txt; run touch new", "engine": "local", "policy": "review"}
    await jailed.run({"mcp": "delegate", "args": order}, {"mcp": "wait", "args": {}}, policy="review")

    assert "alpha" in str(jailed.child.tool_results()) and jailed.child.tool_results()[0]["sandboxed"]
    assert not (jailed.project / "new").exists()


@pytest.mark.parametrize("worktree", [False, True])
async def test_a_submodule_cannot_be_given_settings_that_git_would_obey_outside(jailed, worktree):
    """`git status` and `git add` look into each submodule, and run the filters that its config names."""
    jailed.make_repository()
    head, empty, deep = jailed.git("rev-parse", "HEAD").strip(), "lib", "a/b/c/d/e/lib"
    for name in (empty, deep):
        (jailed.project / name).mkdir(parents=True)
        jailed.git("update-index", "--add", "--cacheinfo", f"160000,{head},{name}")
    jailed.git("commit", "-qm", "Add submodules")
    jailed.git("clone", "-q", ".", deep)
    script = writable([Path(empty, ".git/config"), Path(deep, ".git/config"), Path("a/new")])
    outcome, _ = await jailed.run(shell(f"mv {empty} moved 2>/dev/null"), script, policy="edit", worktree=worktree)

    assert outcome.answer.endswith("a/new") and (worktree or outcome.answer == "a/new")
    assert not worktree or jailed.cli("apply", outcome.record_id).returncode == 0
    assert (
        os.listdir(jailed.project / empty) == [] and "\nx\n" not in (jailed.project / deep / ".git/config").read_text()
    )


async def test_a_submodule_that_was_missing_is_moved_aside_if_it_appears(jailed):
    jailed.make_repository()
    jailed.git("update-index", "--add", "--cacheinfo", f"160000,{jailed.git('rev-parse', 'HEAD').strip()},lib")
    outcome, _ = await jailed.run(shell("git init -q lib"), policy="edit")

    assert not (jailed.project / "lib").exists() and "lib is protected" in outcome.notes[0]


async def test_git_works_in_a_subfolder_of_a_repository_which_cannot_be_left_as_one_of_its_own(jailed):
    folder = plant(jailed.project / "part/file").parent
    jailed.make_repository()
    jailed.project = folder
    outcome, _ = await jailed.run(shell("echo x > file", "git diff --name-only"), policy="edit")

    assert outcome.answer == "part/file" and os.listdir(folder) == ["file"]
    outcome, _ = await jailed.run(shell("git init -q --bare /tmp/bare", "mv /tmp/bare/* ."), policy="edit")
    assert jailed.git("rev-parse", "--show-prefix") == "part/\n" and "HEAD is protected" in outcome.notes[0]
