"""`engines`, `policies` and completion."""

import json
import subprocess
import sys

import pytest
from click.shell_completion import ShellComplete

from sidecar.base.errors import ConfigError
from sidecar.cli.commands import cli


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_engines_says_what_is_installed_and_starts_nothing(world, command, program):
    hidden = program(world.home / ".local/bin/gemini")

    listed = {
        each["engine"]: each for each in map(json.loads, command("engines", "--format", "json").stdout.splitlines())
    }

    assert [listed[name]["installed"] for name in ("child", "local", "codex")] == [True, True, False]
    assert ["gemini", "not", "on", "PATH", str(hidden)] in rows(command("engines"))
    assert world.child.logs() == []


def test_the_table_shows_decisions_with_and_without_the_sandbox(world, command):
    assert ["execute", "ask", "ask"] in rows(command("policies", "review")), "this world turns the sandbox off"
    world.sandbox("auto")

    assert ["execute", "allow", "ask"] in rows(command("policies", "review"))
    assert ["execute", "ask", "allow/ask", "allow", "reject", "reject", "allow/ask"] in rows(command("policies"))
    assert "reads any file" in command("policies").stdout
    assert "lead only" in command("policies", "passthrough").stdout


def test_a_policy_may_be_a_file_as_windows_saves_it(world, command):
    text = '{"extends": "read-only", // mine\r\n"by_kind": {"Fetch": "ALLOW"}, "commands": ["git diff"],}'
    (world.project / "mine.json").write_bytes(text.encode("utf-16"))

    facts = json.loads(command("policies", "mine.json", "--format", "json").stdout)

    assert [facts["unsandboxed"][kind] for kind in ("read", "fetch", "unknown")] == ["allow", "allow", "reject"]
    assert facts["commands"] == [["git", "diff"]]


@pytest.mark.parametrize(
    ("text", "words"),
    [("```json\n{}\n```", "remove the ``` lines"), ('{"limits": {"idle_s": "5 min"}}', "idle_s: .* with no unit")],
)
def test_a_pasted_config_is_told_what_to_drop(world, command, text, words):
    world.config_file.write_text(text)

    with pytest.raises(ConfigError, match=words):
        command("policies")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run -e c", ["claude", "codex", "copilot", "child"]),
        ("doctor claude ge", ["gemini"]),
        ("serve --child-policy re", ["read-only", "review"]),
        ("setup z", ["zed"]),
        ("do", ["doctor"]),
    ],
)
def test_completion_offers_the_users_own_names_too(world, line, expected):
    *args, typed = line.split()

    assert [each.value for each in ShellComplete(cli, {}, "acp-sidecar", "").get_completions(args, typed)] == expected


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_script(command, shell):
    assert f"_ACP_SIDECAR_COMPLETE={shell}_complete" in command("completion", shell).stdout


@pytest.mark.parametrize("argument", ["--help", "sessions"])
def test_the_quick_commands_import_nothing_heavy(world, argument):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sidecar", argument], capture_output=True, text=True
    )

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported
    assert imported.isdisjoint({"acp", "anyio", "pydantic", "rich", "structlog"})
