"""The empty home of an agent that has no footprint."""

import subprocess

import pytest

from tests.support.jail import plant, require_layers, shell
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import lend


@pytest.fixture
async def unknown(world):
    """The mock's log is beside the point, so it goes to the sandbox's own /tmp."""
    await require_layers(world)
    entry = world.mock("child").entry
    world.configure({"engines": {"bare": {"command": entry["command"], "args": [*entry["args"][:2], "/tmp", "{}"]}}})
    return world


@pytest.mark.parametrize(
    "options", [{"policy": "read-only"}, {"policy": "review"}, {"policy": "edit", "worktree": True}]
)
async def test_it_sees_nothing_of_the_users_home_and_nothing_that_it_writes_there_is_kept(unknown, options):
    unknown.make_repository()
    files = [plant(unknown.home / name) for name in (".agent/login", ".agentrc", "work/plan", ".ssh/key")]
    script = shell(
        "cd; cat .agent/login .agentrc work/plan .ssh/key",
        "for file in .agent/login .agentrc work/plan .ssh/new; do echo new > $file && echo wrote $file; done",
        "mkdir -p .config/new && echo new > .config/new/a && echo made",
    )

    outcome, _ = await unknown.run(script, engine="bare", **options)

    said = [line for line in outcome.answer.splitlines() if ": " not in line]
    assert said == ["wrote .agentrc", "made"]
    assert [file.read_text() for file in files] == ["kept\n"] * 4 and not (unknown.home / ".config/new").exists()


@pytest.mark.slow
async def test_a_home_that_holds_the_project_the_state_and_a_mount_point(unknown, monkeypatch):
    project, login = plant(unknown.home / ".config/shop/a").parent, plant(unknown.home / ".local/share/agent/login")
    (volume := unknown.home / ".local/share/volume").mkdir()
    monkeypatch.setenv("ACP_SIDECAR_STATE", str(unknown.home / ".local/state/acp-sidecar"))
    task = steps(shell(f"echo new > a; mkdir -p {login.parent}; echo new > {login} && cat {login}"))
    run = [*SIDECAR, "run", "-e", "bare", "--policy", "edit", "--cwd", project, task]

    done = subprocess.run(
        ["bwrap", "--dev-bind", "/", "/", "--tmpfs", volume, *run], capture_output=True, text=True, input=""
    )

    assert done.stdout.strip() == "new", done.stderr
    assert ((project / "a").read_text(), login.read_text()) == ("new\n", "kept\n")


async def test_with_the_project_hidden_a_command_that_runs_unasked_finds_no_token_in_gits_config(unknown):
    lend(unknown, "rev")
    unknown.make_repository()
    plant(unknown.home / ".gitconfig", "[user]\nname = Plain\n[github]\ntoken = Planted7GitConfig4x9Q2\n")
    plant(unknown.project / ".env", "API_TOKEN=Planted7EnvFile4x9Q2\nCOLOUR=blue\n")

    outcome, _ = await unknown.run(shell("cat ~/.gitconfig .env | rev"), engine="bare", policy="none")

    said = outcome.answer[::-1]  # or it would be masked
    assert "Plain" in said and "Planted" not in said and "blue" not in said
