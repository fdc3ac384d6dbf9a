"""Where bubblewrap cannot start, nothing pretends to be confined or tested."""

import json
import subprocess
import sys

import pytest

from sidecar import sandbox
from tests.support.jail import plant, shell
from tests.support.world import steps
from tests.workspaces.helpers import put

BREAKING = steps(shell("echo 'exit 1' > lib/main.sh; echo 'assert False' > shop.py"))


@pytest.fixture
def unconfined(world, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    monkeypatch.setattr(sandbox, "_found", [])
    (world.bin / "bwrap").unlink(missing_ok=True)
    plant(world.bin / "bwrap", "#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1\n").chmod(0o755)
    world.config["policies"] = {}
    world.configure({})
    put(world.project, {".gitignore": ".venv\nnode_modules\n", "shop.py": "", "lib/main.sh": ""})
    world.make_repository()
    return world


@pytest.mark.parametrize("flags", [[], ["--worktree"], ["--policy", "none"], ["--policy", "edit"], ["--tries", "2"]])
def test_no_child_starts_and_the_error_has_the_cause_and_the_fix(unconfined, flags):
    done = unconfined.cli("run", *flags, "Hello")

    assert done.returncode == 4 and "uid map" in done.stderr and "--sandbox off" in done.stderr
    assert unconfined.child.logs() == []


@pytest.mark.parametrize("flags", [["--sandbox", "off"], ["--sandbox", "optional"], ["--policy", "full"]])
def test_the_user_can_choose_to_go_without(unconfined, flags):
    done = unconfined.cli("run", "--format", "json", *flags, "Hello")

    assert done.returncode == 0 and '"sandboxed":true' not in done.stdout and len(unconfined.child.prompts()) == 1


@pytest.mark.parametrize("args", [["run", "-e", "local", "say hello"], ["demo"]])
@pytest.mark.slow
def test_the_engine_local_and_the_demo_need_none(unconfined, args):
    done = unconfined.cli(*args)

    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("answer", ["allow_once", "reject_once"])
@pytest.mark.slow
async def test_a_lead_cannot_choose_that_and_the_user_is_asked(unconfined, answer):
    asked = []

    def choose(params):
        asked.append(json.dumps(params))
        [option] = [each for each in params["options"] if each["kind"] == answer]
        return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}

    async with unconfined.editor(spawn=True) as editor:
        editor.handlers["session/request_permission"] = choose
        await editor.prompt({"mcp": "delegate", "args": {"task": "Hello"}})
        await editor.prompt("/delegate child Hello")

    questions = [each for each in asked if "There is no sandbox" in each]
    assert (len(questions), len(unconfined.child.prompts())) == ((1, 2) if answer == "allow_once" else (2, 0))


async def test_an_attempt_that_was_confined_is_neither_sent_on_nor_checked_without(layered):
    layered.sandbox("auto")
    layered.make_repository()
    outcome, _ = await layered.run(shell("touch a"), policy="edit", worktree=True)
    (layered.bin / "bwrap").unlink()
    sent = layered.cli("send", outcome.record_id, "Go on")
    check = layered.cli("check", outcome.record_id, "--check", "true")

    assert (sent.returncode, check.returncode) == (4, 4) and len(layered.child.prompts()) == 1


def editable_install(world, environment):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    [site] = environment.glob("lib/*/site-packages")
    plant(site / "__editable__.shop.pth", f"{world.project}\n")


def attempt(world, check):
    done = world.cli("run", "--sandbox", "off", "--worktree", "--retries", "0", "--apply", "--check", check, BREAKING)
    assert world.git("status", "--porcelain") == ""
    return done


def test_an_active_environments_editable_install_gives_no_green(unconfined, monkeypatch):
    editable_install(unconfined, unconfined.project / ".venv")
    monkeypatch.setenv("PATH", f"{unconfined.project}/.venv/bin:{unconfined.bin}")
    done = attempt(unconfined, "python -BPc 'import shop'")

    assert done.returncode == 2 and "has an editable install" in done.stderr and unconfined.child.logs() == []


@pytest.mark.parametrize("by", ["a link", "a copy"])
def test_nor_does_that_of_an_environment_which_the_copy_is_given(unconfined, by):
    editable_install(unconfined, unconfined.project / ".venv")
    if by == "a link":
        unconfined.configure({"children": {"worktree_setup": 'ln -s "$ACP_SIDECAR_PROJECT/.venv" .venv'}})
    else:
        put(unconfined.project, {".worktreeinclude": ".venv\n"})
        unconfined.make_repository()
    done = attempt(unconfined, ".venv/bin/python -BPc 'import shop'")

    assert done.returncode and "has an editable install" in done.stderr


@pytest.mark.slow
def test_nor_does_a_linked_node_modules_whose_package_is_the_users_own_code(unconfined):
    (unconfined.project / "node_modules/@shop").mkdir(parents=True)
    (unconfined.project / "node_modules/@shop/lib").symlink_to("../../lib")
    unconfined.configure({"children": {"worktree_setup": 'ln -s "$ACP_SIDECAR_PROJECT/node_modules" node_modules'}})
    done = attempt(unconfined, "sh node_modules/@shop/lib/main.sh")

    assert done.returncode and "node_modules/@shop/lib is a link to it" in done.stderr


def test_a_linked_node_modules_of_other_peoples_packages_is_no_obstacle(unconfined):
    plant(unconfined.project / "node_modules/tool/main.sh", "true\n")
    unconfined.configure({"children": {"worktree_setup": 'ln -s "$ACP_SIDECAR_PROJECT/node_modules" node_modules'}})

    assert unconfined.cli("check", "--sandbox", "off", "--check", "sh node_modules/tool/main.sh").returncode == 0
