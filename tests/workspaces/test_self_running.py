"""Nothing that a child has written runs outside the sandbox unseen."""

import asyncio
import json

import pytest

from tests.support.editor import eventually
from tests.support.jail import require_bubblewrap, shell, writable
from tests.support.secrets import notes_in
from tests.support.world import steps
from tests.workspaces.helpers import put

HELD = {
    ".husky/pre-commit": "",
    "tools/hooks/pre-push": "",
    ".pre-commit-config.yaml": "",
    ".envrc": "",
    "api/.envrc": "",
    ".vscode/tasks.json": "",
    ".zed/tasks.json": "",
    ".github/workflows/ci.yml": "",
    ".gitlab-ci.yml": "",
    "package.json": """echo '{"scripts": {"postinstall": "sh x"}}' > package.json""",
    "key": "ln -s ~/.ssh/id_ed25519 key",
    "up": "ln -s ../elsewhere up",
    "settings": "ln -s .git/config settings",
    ".vscode": "mkdir ours && touch ours/tasks.json && ln -s ours .vscode",
}


def making(name):
    return shell(HELD.get(name) or f"mkdir -p ./{name.rpartition('/')[0]} && echo run > {name}", "touch plain.txt")


def attempt(world, step, *flags):
    """The exit code of `run --apply`, and its ranking."""
    done = world.cli("run", "--worktree", "--check", "true", "--apply", "--format", "json", *flags, steps(step))
    [ranking] = [event for event in map(json.loads, done.stdout.splitlines()) if "order" in event]
    return done.returncode, ranking


@pytest.mark.parametrize("name", HELD)
@pytest.mark.slow
def test_apply_holds_back_what_runs_by_itself_and_a_typed_apply_names_it(world, name):
    world.make_repository()
    world.git("config", "core.hooksPath", "tools/hooks")
    code, ranking = attempt(world, making(name))

    assert code == 7 and ranking["heldBack"] == [name] and ranking["applied"] is None
    assert world.git("status", "--porcelain") == ""
    typed = world.cli("apply", ranking["attempts"][0]["recordId"])
    assert typed.returncode == 0 and f"lead out of the project: {name}." in typed.stderr
    assert (world.project / "plain.txt").exists()


def test_ordinary_changes_and_links_within_the_project_are_applied(world):
    put(world.project, {"package.json": '{"scripts": {"prepare": "husky"}}'})
    world.make_repository()
    manifest = """echo '{"scripts": {"prepare": "husky", "start": "vite"}}' > package.json"""
    code, ranking = attempt(world, shell(manifest, "ln -s notes.txt also.txt", "mkdir .github", "touch .github/README"))

    assert code == 0 and ranking["heldBack"] == [] and (world.project / "also.txt").is_symlink()


@pytest.mark.parametrize("answer", [True, False])
async def test_the_user_is_asked_with_the_diff_of_just_those_files(either, answer):
    either.make_repository()
    asked = []

    async def on_ask(ask):
        asked.append(ask)
        return answer

    outcome, _ = await either.run(
        making(".envrc"), policy="edit", worktree=True, check="true", apply=True, on_ask=on_ask
    )

    assert [ask.paths for ask in asked] == [[".envrc"]] and "+run" in asked[0].diff and "plain" not in asked[0].diff
    assert (either.project / ".envrc").exists() == answer == bool(outcome.ranking.applied)


async def test_an_agent_that_may_edit_cannot_apply_them_unasked(world):
    world.make_repository()
    world.configure({"lead": {"policy": "edit"}, "children": {"allowed_policies": ["edit"]}})
    delegating = {"mcp": "delegate", "args": {"task": steps(making(".envrc")), "worktree": True}}
    async with world.editor() as editor:
        await editor.prompt(delegating, {"mcp": "apply", "args": {"child_id": "0.1"}})

    assert ".envrc" in json.dumps(world.lead.tool_results()[-1]) and not (world.project / ".envrc").exists()


async def test_in_place_no_ignored_hook_is_written_and_a_change_to_another_is_named(world):
    await require_bubblewrap(world)
    put(world.project, {".husky/pre-commit": "npm test\n", ".husky/_/.gitignore": "*\n", ".husky/_/h": "kept\n"})
    put(world.project, {".gitignore": ".envrc\n", ".envrc": "layout python\n"})
    world.make_repository()
    world.git("config", "core.hooksPath", ".husky/_")
    names = (".husky/_/h", ".husky/_/pre-push", ".envrc", ".git/hooks/pre-commit", ".husky/pre-commit")
    outcome, _ = await world.run(writable([world.project / name for name in names]), policy="edit")

    assert outcome.answer.split() == [str(world.project / ".husky/pre-commit")]
    assert "read that first: .husky/pre-commit" in notes_in(outcome)


async def test_an_ignored_hook_that_was_written_in_a_worktree_does_not_land(layered):
    put(layered.project, {".husky/_/.gitignore": "*\n", ".husky/_/h": "kept\n"})
    layered.make_repository()
    await layered.run(shell("echo run > .husky/_/h", "touch a"), policy="edit", worktree=True, check="true", apply=True)

    assert (layered.project / "a").exists() and (layered.project / ".husky/_/h").read_text() == "kept\n"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("git init -q deep/er && git -C deep/er config core.fsmonitor ./run", ".git"),
        ("git init -q deep/er && touch deep/er/.git/hooks/post-checkout", ".git"),
        ("git init -q --separate-git-dir store deep/er", ".git"),
        ("mkdir -p deep/er/.claude && touch deep/er/.claude/settings.json", ".claude"),
        ("mkdir -p deep/er && touch deep/er/.mcp.json", ".mcp.json"),
    ],
)
async def test_in_place_a_new_repository_or_setting_that_could_run_something_is_moved_aside(world, line, name):
    await require_bubblewrap(world)
    world.make_repository()
    outcome, _ = await world.run(shell(line), policy="edit")

    [found] = (world.project / "deep/er").iterdir()
    assert found.name.startswith(f"{name}.refused-") and f"renamed to {found.name}" in notes_in(outcome)


async def test_the_users_own_settings_stay_if_they_are_links_or_hidden_and_so_do_another_childs_covers(world):
    await require_bubblewrap(world)
    world.make_repository()
    put(world.project, {"private/.mcp.json": "{}", "ours/settings.json": "{}", "api/main.py": ""})
    (world.project / "api/.claude").symlink_to("../ours")
    world.configure({"policies": {"edit": {"hidden": ["private/"]}}})
    started = world.child.folder / "started"
    done = world.child.folder / "done"
    waiting = steps(shell(f"touch {started}.inner"), {"until": str(done)})
    outer = asyncio.create_task(world.run(shell(f"touch {started}"), {"until": f"{started}.inner"}, policy="edit"))
    await eventually(started.exists)
    inner = asyncio.create_task(asyncio.to_thread(world.cli, "run", "--cwd", "ours", "--policy", "edit", waiting))
    await outer
    done.touch()

    assert (await inner).returncode == 0 and list(world.project.rglob("*.refused-*")) == []


async def test_a_plain_repository_stays_and_so_does_what_the_user_checks_out_meanwhile(world):
    await require_bubblewrap(world)
    world.make_repository()
    world.git("checkout", "-qb", "other")
    put(world.project, {"api/.mcp.json": "{}"})
    world.make_repository()
    world.git("checkout", "-q", "-")
    done = world.child.folder / "done"
    turn = asyncio.create_task(
        world.run(shell("git clone -q . copy", "touch cloned"), {"until": str(done)}, policy="edit")
    )
    await eventually((world.project / "cloned").exists)
    world.git("worktree", "add", "-q", "--detach", "trees/other", "other")
    world.git("checkout", "-q", "other")
    done.touch()
    outcome, _ = await turn

    assert list(world.project.rglob("*.refused-*")) == [] and "protected" not in notes_in(outcome)
    assert (world.project / "copy/.git/config").exists()
