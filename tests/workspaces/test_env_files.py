"""A child gets stand-ins for the secrets in `.env` files and in git's config, and no stand-in lands."""

import asyncio
import os
import sys

import pytest

from tests.support.editor import eventually
from tests.support.jail import plant, require_bubblewrap, shell, unasked
from tests.support.remote import remote_machine
from tests.support.secrets import ENV_FILE, PASSWORD, TOKEN, files_with_secrets, has_secret, notes_in
from tests.workspaces.helpers import put

REMOTE = f"https://ann:{PASSWORD}@git.example.org/shop.git"
WHEN_COVERED = """
import sys, time
for _ in range(3000):
    if f" {sys.argv[1]} " in open("/proc/self/mountinfo").read():
        break
    time.sleep(0.01)
print(open(sys.argv[1]).read())
"""


async def yes(ask):
    return True


def with_secrets(world, ignored=".env*\n"):
    put(world.project, {".gitignore": ignored, "api/main.py": ""})
    world.make_repository()
    put(world.project, {".env": ENV_FILE, "api/.env.local": f"SESSION_SECRET={PASSWORD}\n"})
    world.git("remote", "add", "origin", REMOTE)
    plant(world.home / ".gitconfig", f"[http]\n\textraheader = AUTHORIZATION: bearer {TOKEN}\n")
    return world


def reading(path):
    return {"request": "fs/read_text_file", "params": {"path": str(path)}}


def writing(path, text):
    return {"request": "fs/write_text_file", "params": {"path": str(path), "content": text}}


def leaks(world):
    """Among all that the agent has seen and said."""
    return files_with_secrets(world.child.folder)


@pytest.mark.parametrize(
    ("policy", "worktree"), [("read-only", False), ("review", False), ("edit", False), ("edit", True)]
)
async def test_a_child_reads_stand_ins_by_commands_and_through_the_bridge(layered, policy, worktree):
    world = with_secrets(layered)
    commands = shell("cat .env api/.env.local .git/config ~/.gitconfig", "git config --list")
    outcome, _ = await world.run(commands, reading(world.project / ".env"), policy=policy, worktree=worktree)

    assert "DEBUG=1\nAPI_TOKEN=ghp_StandIn" in outcome.answer and "SESSION_SECRET=" in outcome.answer
    assert "@git.example.org/shop.git" in outcome.answer and "http.extraheader" in outcome.answer
    assert "API_TOKEN=ghp_StandIn" in world.child.replies()[-1]["result"]["content"]
    assert leaks(world) == [] and (world.project / ".env").read_text() == ENV_FILE
    assert "API_TOKEN" in world.child.prompts()[0] and "are stand-ins" in world.child.prompts()[0]


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("size", [0, 9 << 20])
async def test_so_does_it_in_the_config_of_a_repository_inside_and_of_an_added_one(layered, worktree, size):
    world = with_secrets(layered, ignored=".env*\nvendor/\n")
    added = world.home / "other"
    for folder in (world.project / "vendor/lib", added):
        world.git("init", "-q", folder)
        world.git("-C", folder, "remote", "add", "origin", REMOTE)
    put(world.project, {"vendor/large": bytes(size)})
    commands = shell("git -C vendor/lib remote get-url origin", f"git -C {added} remote get-url origin")
    outcome, _ = await world.run(commands, policy="edit", worktree=worktree, add_dir=[added])

    assert outcome.answer.count("@git.example.org/shop.git") == 2 and leaks(world) == []


async def test_under_none_not_even_a_stand_in_is_shown(world):
    with_secrets(await require_bubblewrap(world))
    outcome, _ = await world.run(shell(f"cat {world.project}/.env"), policy="none")

    assert "No such file" in outcome.answer


async def test_a_check_gets_stand_ins_but_for_the_names_that_the_user_passes(layered):
    world = with_secrets(layered)
    check = ("check", "--check", f". ./.env && test $API_TOKEN = {TOKEN}")

    assert world.cli(*check).returncode == 7
    world.configure({"children": {"access": {"env": ["API_*"]}}})
    assert world.cli(*check).returncode == 0


@pytest.mark.parametrize("worktree", [False, True])
async def test_a_link_to_an_env_file_outside_the_project_leads_to_stand_ins(layered, worktree):
    world = with_secrets(layered)
    (world.project / ".env").unlink()
    (world.project / ".env").symlink_to(plant(world.home / "main/.env", ENV_FILE))
    (world.project / ".env.other").symlink_to(plant(world.home / "diary.txt", "Dear diary\n"))
    outcome, _ = await world.run(shell("cat .env .env.other"), policy="edit", worktree=worktree)

    assert "DEBUG=1" in outcome.answer and "Dear diary" not in outcome.answer and leaks(world) == []


@pytest.mark.parametrize("policy", ["read-only", "review", "edit"])
@pytest.mark.parametrize("name", [".env", ".git/config", ".env.production", "api/.env"])
async def test_a_file_that_the_user_replaces_or_makes_in_mid_turn_gets_a_stand_in(layered, policy, name):
    world = with_secrets(layered)
    started = world.child.folder / "started"
    signal = world.child.folder / "saved"
    file = world.project / name
    waiting = unasked(sys.executable, "-c", WHEN_COVERED, file)
    script = [shell(f"touch {started}"), {"until": str(signal)}, waiting]
    turn = asyncio.create_task(world.run(*script, reading(file), policy=policy))
    await eventually(started.exists)
    text = f"[new]\n\ttoken = {TOKEN}\n"
    os.replace(plant(world.root / "draft", text), file)
    signal.touch()
    await turn

    assert "token = ghp_StandIn" in world.child.replies()[-1]["result"]["content"]
    assert leaks(world) == [] and file.read_text() == text


async def test_in_place_a_file_with_secrets_cannot_be_overwritten_with_its_stand_ins(either):
    world = with_secrets(either)
    await world.run(writing(world.project / ".env", "DEBUG=2\n"), policy="edit")

    assert "holds secrets" in world.child.replies()[-1]["error"]["message"]
    assert (world.project / ".env").read_text() == ENV_FILE


async def test_an_edit_of_an_env_file_lands_with_the_users_secrets(either):
    world = with_secrets(either, ignored="")
    outcome, _ = await world.run(shell("echo PORT=80 >> .env", "cat .env"), policy="edit", worktree=True)
    diff = world.cli("diff", outcome.record_id).stdout
    branch = world.cli("apply", outcome.record_id, "--branch", "fix")
    applied = world.cli("apply", outcome.record_id)

    assert "+PORT=80" in diff and not has_secret(diff) and leaks(world) == []
    assert "holds your secrets" in branch.stderr and applied.returncode == 0
    assert (world.project / ".env").read_text() == f"{ENV_FILE}PORT=80\n"
    assert world.cli("undo", outcome.record_id).returncode == 0 and (world.project / ".env").read_text() == ENV_FILE


async def test_a_stand_in_that_was_copied_into_another_file_does_not_land(either):
    world = with_secrets(either, ignored="")
    outcome, _ = await world.run(shell("cat .env > deploy.conf", "touch other.txt"), policy="edit", worktree=True)
    refused = world.cli("apply", outcome.record_id)

    assert refused.returncode == 1 and "deploy.conf holds a stand-in" in refused.stderr
    assert world.cli("apply", outcome.record_id, "other.txt").returncode == 0
    assert not (world.project / "deploy.conf").exists()


async def test_an_attached_diff_has_stand_ins(world):
    with_secrets(world, ignored="")
    await world.run("Review this", diff="HEAD")

    assert "+API_TOKEN=ghp_StandIn" in world.child.prompts()[0] and leaks(world) == []


async def test_no_secret_travels_to_another_machine(world, monkeypatch):
    with_secrets(world, ignored="")
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    home = remote_machine(world)
    copy = shell("cat .env api/.env.local", "git config --list", "env", f"cat .env > {home}/seen")
    outcome, _ = await world.run(copy, policy="edit", on="box", on_ask=yes)

    assert "API_TOKEN=ghp_StandIn" in outcome.answer, notes_in(outcome)
    assert leaks(world) == [] and files_with_secrets(home) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_an_env_file_keeps_its_encoding_and_its_line_ends(world, encoding):
    world.make_repository()
    put(world.project, {".env": f"API_TOKEN={TOKEN}\r\nCITY=Genève\r\n".encode(encoding)})
    copy = world.child.folder / "copy"
    await world.run(shell(f"cat .env > {copy}"), policy="edit", worktree=True)

    seen = copy.read_bytes().decode(encoding)
    assert seen.startswith("API_TOKEN=ghp_StandIn") and seen.endswith("\r\nCITY=Genève\r\n")
