import json
import os

import pytest

from sidecar import AcpEngineSpec, AcpUnavailable
from sidecar.environments.local.launching.launch import find_program
from tests.support.jail import require_bubblewrap


def telling(expression):
    """A step that answers with a Python value, as JSON."""
    return {"python": f"import json, sys; agent.do_say(session, {{'say': json.dumps({expression})}})"}


def program(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("#!/bin/sh\n")
    path.chmod(0o755)
    return str(path)


def test_a_bare_name_is_resolved_with_pathext_in_a_folder_with_spaces(tmp_path, monkeypatch):
    full = program(tmp_path / "Program Files" / "npx.CMD")
    monkeypatch.setenv("PATH", os.path.dirname(full))
    monkeypatch.setenv("PATHEXT", ".EXE;.CMD")

    assert find_program(AcpEngineSpec(command="npx")) == full


def test_a_bare_name_is_never_found_in_the_project(tmp_path, monkeypatch):
    program(tmp_path / "agent")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f".{os.pathsep}")

    assert find_program(AcpEngineSpec(command="agent")) is None


async def test_a_missing_command_names_the_fix(world):
    world.configure({"engines": {"child": {"command": "no-such-agent", "install": "npm install it"}}})

    with pytest.raises(AcpUnavailable, match=r"`no-such-agent` was not found.*npm install it"):
        await world.run("Hello")


async def test_the_environment_is_inherited_less_what_is_unset_and_other_engines_keys(world, monkeypatch):
    names = ["HOME", "NESTED", "OPENAI_API_KEY", "GEMINI_API_KEY", "ADDED"]
    for name in names[1:4]:
        monkeypatch.setenv(name, "dummy")
    world.mock("child", {"env": {"NESTED": None, "ADDED": "${NESTED}!"}, "login": {"keys": ["GEMINI_API_KEY"]}})
    outcome, _ = await world.run(telling(f"list(map(os.environ.get, {names}))"))

    assert json.loads(outcome.answer) == [str(world.home), None, None, "dummy", "dummy!"]


async def test_the_strict_profile_reaches_the_process_and_its_files_are_removed(world, monkeypatch):
    monkeypatch.setenv("SETTINGS", '{"theme": "dark", "ask": false}')
    strict = {"args": ["${ACP_SIDECAR_RUN}/rules"], "files": {"rules": "ask"}, "env": {"SETTINGS": {"ask": True}}}
    world.mock("child", {"strict": strict})
    outcome, _ = await world.run(telling("[sys.argv[3:], open(sys.argv[3]).read(), os.environ['SETTINGS']]"))

    [file], rules, settings = json.loads(outcome.answer)
    assert (rules, json.loads(settings)) == ("ask", {"theme": "dark", "ask": True})
    assert not os.path.exists(file)


@pytest.mark.parametrize(
    ("sandbox", "policy", "expected"),
    [
        ("off", "full", ["own", None, "profile"]),
        ("required", "read-only", ["own sandboxed", None, "profile"]),
        ("required", "review", ["own sandboxed", "yes", "profile"]),
    ],
)
async def test_additions_to_the_strict_profile_apply_only_in_the_sandbox(world, sandbox, policy, expected):
    if sandbox == "required":
        await require_bubblewrap(world)
    strict = {
        "env": {"BOTH": "profile"},
        "when_sandboxed": {"env": {"OPTIONS": "${OPTIONS} sandboxed", "BOTH": "addition"}},
        "when_commands_allowed": {"env": {"COMMANDS": "yes"}},
    }
    world.mock("child", {"env": {"OPTIONS": "own"}, "strict": strict})
    world.sandbox(sandbox)
    outcome, _ = await world.run(telling("list(map(os.environ.get, ['OPTIONS', 'COMMANDS', 'BOTH']))"), policy=policy)

    assert json.loads(outcome.answer) == expected


async def test_a_key_in_another_engines_env_is_kept_from_a_child(world, monkeypatch):
    names = ["MY_KEY", "SHARED", "TOOLS"]
    for name in names:
        monkeypatch.setenv(name, "dummy")
    world.mock("other", {"env": {"KEY": "${MY_KEY}", "A_TOKEN": "${SHARED}", "PLACE": "${TOOLS}"}})
    world.mock("child", {"env": {"B_TOKEN": "${SHARED}"}})
    outcome, _ = await world.run(telling(f"sorted(os.environ.keys() & {names})"))

    assert json.loads(outcome.answer) == ["SHARED", "TOOLS"]
