"""`acp-sidecar init`, and the file that it writes."""

import json

import pytest

from sidecar.toolchains import detection
from sidecar.toolchains.project import Project
from tests.checks.helpers import checked, notes_of
from tests.checks.test_running import database
from tests.support.toolchains import require
from tests.workspaces.helpers import put

pytestmark = pytest.mark.slow

FILE = ".acp-sidecar.json"


def settings(world):
    return json.loads((world.project / FILE).read_text())["children"]


async def test_it_finds_the_command_proves_it_and_children_then_use_it(either):
    require(either, "make")
    put(either.project, {"Makefile": "test:\n\t@cat notes.txt\n"})
    either.make_repository()
    done = either.cli("init", "--yes")
    outcome = await checked(either, None, "echo beta > notes.txt")

    assert done.returncode == 0 and "`make test` passed" in done.stdout, done.stderr
    assert settings(either) == {"check": "make test"} and outcome.check.output == "beta"


@pytest.mark.parametrize("kind", ["socket", "port"])
async def test_it_asks_about_a_service_that_the_check_was_refused_and_yes_grants_none(layered, kind):
    with database(layered, kind) as (_, host, client):
        unasked = layered.cli("init", "--yes", "--check", f"{client} 0")
        assert "access" not in settings(layered) and f"Not granted under --yes: {host}" in unasked.stdout
        asked = layered.cli("init", stdin="y\n")

        assert settings(layered)["access"] == {"hosts": [host]} and "` passed" in asked.stdout
        assert (await checked(layered, None, "touch a")).check.status == "passed"


async def test_a_file_counts_only_while_its_content_is_one_that_was_accepted(world):
    put(world.project, {FILE: '{"children": {"check": "echo theirs"}}'})
    world.make_repository()
    before = await checked(world, None, "touch a")
    declined = world.cli("init", stdin="n\n")
    assert before.check is None and "acp-sidecar init" in notes_of(before)
    assert "echo theirs" in declined.stdout and world.cli("check").returncode == 2

    world.cli("init", stdin="y\n")
    put(world.project, {FILE: '\ufeff{\r\n // ours\r\n"children": {"check": "echo theirs",}}'})
    assert world.cli("check").stdout == "theirs\n"

    put(world.project, {FILE: '{"children": {"check": "echo changed"}}'})
    assert world.cli("check").returncode == 2


def test_yes_never_accepts_an_access(world):
    put(world.project, {FILE: '{"children": {"check": "echo hi", "access": {"hosts": ["example.org"]}}}'})
    world.make_repository()

    assert "never accepts" in world.cli("init", "--yes").stdout and world.cli("check").returncode == 2


@pytest.mark.parametrize(
    "text",
    ['{"engines": {}}', '{"children": {"policy": "full"}}', '{"children": {"check": "a\\u0000"}}', '{"children": '],
)
async def test_a_file_with_anything_else_is_named_and_ignored(world, text):
    put(world.project, {FILE: text})
    world.make_repository()
    done = world.cli("init", "--yes")

    assert done.returncode == 2 and FILE in done.stderr and (world.project / FILE).read_text() == text
    assert f"{FILE} was ignored" in notes_of(await checked(world, "true", "touch a"))


async def test_no_child_can_change_the_file(either):
    either.make_repository()
    either.cli("init", "--yes", "--check", "echo ours")
    outcome = await checked(either, None, f"echo '{{}}' > {FILE}", "touch a", apply=True)

    assert outcome.ranking.applied and settings(either) == {"check": "echo ours"}


def test_its_commands_run_from_the_top_wherever_a_child_starts(world, monkeypatch):
    put(world.project, {"app/a.txt": "a"})
    world.make_repository()
    world.cli("init", "--yes", "--check", "cat notes.txt")
    monkeypatch.chdir(world.project / "app")

    assert world.cli("check").stdout == "alpha\n"


def test_with_nobody_to_answer_nothing_is_written(world):
    world.make_repository()
    done = world.cli("init")

    assert done.returncode == 2 and "--yes" in done.stderr and not (world.project / FILE).exists()


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"package.json": '{"scripts": {"test": "vitest"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"test": "jest"}}', "yarn.lock": ""}, "yarn test"),
        ({"pyproject.toml": "[tool.pytest]", "uv.lock": ""}, "uv run pytest"),
        ({"pyproject.toml": "[tool.pytest]", "poetry.lock": ""}, "poetry run pytest"),
        ({"manage.py": ""}, "python3 manage.py test"),
        ({"Cargo.toml": ""}, "cargo test"),
        ({"go.mod": ""}, "go test ./..."),
        ({"meson.build": "", "out/meson-private/a": ""}, "meson test -C out"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
    ],
)
def test_the_command_is_told_from_the_files(world, files, command):
    put(world.project, files)

    assert detection.test_command(Project(world.project, world.project), "") == command
