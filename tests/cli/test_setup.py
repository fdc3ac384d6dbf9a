"""`setup`, and `serve --login`, which editors run from its entry."""

import json
import os
import subprocess
import tomllib

import pytest

from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.cli.setup import TARGETS


def test_the_entry_starts_the_sidecar_from_anywhere_and_finds_the_agents(world, command, program, monkeypatch):
    agent = program(world.home / ".volta/bin/codex-acp")
    monkeypatch.setenv("PATH", f"{world.bin}:.:{world.root / 'gone'}:{world.bin}")

    result = command("setup", "Zed", "--lead", "codex", "--config", "../runtime.json")

    entry = json.loads(result.stdout)["agent_servers"]["sidecar-codex"]
    *start, config = entry["args"]
    assert start[-4:] == ["serve", "--lead", "codex", "--config"]
    assert os.path.isabs(config) and os.path.samefile(config, world.config_file)
    assert entry["env"] == {"PATH": f"{agent.parent}:{world.bin}", "ACP_SIDECAR_STATE": str(world.state)}
    assert "settings.json" in result.stderr
    started = subprocess.check_output([entry["command"], *start[:-4], "--version"], env=entry["env"], cwd="/")
    assert started.startswith(b"acp-sidecar ")


@pytest.mark.parametrize("editor", TARGETS)
def test_an_entry_quotes_its_paths_and_holds_no_key(world, command, monkeypatch, editor):
    odd = world.root / 'Zoë\'s "tools" \\'
    odd.mkdir()
    monkeypatch.setenv("PATH", str(odd))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-value")

    printed = command("setup", editor).stdout

    assert json.dumps(str(odd), ensure_ascii=False)[1:] in printed
    assert "dummy-key-value" not in printed


def test_codex_is_told_to_pass_on_the_keys_of_the_children(command):
    entry = tomllib.loads(command("setup", "codex").stdout)["mcp_servers"]["sidecar"]

    assert "mcp" in entry["args"] and "ANTHROPIC_API_KEY" in entry["env_vars"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["jetbrain"], "did you mean 'jetbrains'"),
        (["zed", "--lead", "cluade"], "did you mean 'claude'"),
        (["claude", "--lead", "codex"], "--lead is for editors"),
    ],
)
def test_a_wrong_word_is_named(command, args, words):
    with pytest.raises(ConfigError, match=words):
        command("setup", *args)


def test_login_runs_the_leads_command_or_its_own_terminal_method(world, command, program):
    agent = program(world.root / "opt/agent", 'echo "$ACCOUNT" "$@" >> "$HOME/calls"; exit 7')
    mine = {"command": str(agent), "args": ["--acp"], "env": {"ACCOUNT": "work"}, "login": {"command": ["agent", "in"]}}
    world.configure({"engines": {"mine": mine}})

    assert command("serve", "--lead", "mine", "--login").exit_code == 7
    assert command("serve", "--lead", "mine", "--login", "--", "--browser").exit_code == 7
    assert (world.home / "calls").read_text() == "work in\nwork --acp --browser\n"


def test_login_says_what_is_missing(command):
    with pytest.raises(ConfigError, match=r"engines\.lead\.login\.command"):
        command("serve", "--login")
    with pytest.raises(AcpUnavailable, match="npm install"):
        command("serve", "--lead", "codex", "--login")


def test_avante_is_told_to_ask_to_keep_the_environment_and_to_send_our_commands(command):
    entry = command("setup", "avante").stdout

    assert "auto_approve_tool_permissions = false" in entry and "vim.fn.environ()" in entry
    assert '{ name = "delegate", ' in entry and entry == command("setup", "neovim").stdout


def test_codex_is_asked_for_every_variable_that_the_engines_go_by(command):
    asked = tomllib.loads(command("setup", "codex").stdout)["mcp_servers"]["sidecar"]["env_vars"]

    assert {"HTTPS_PROXY", "SSL_CERT_FILE", "ANTHROPIC_BASE_URL", "CLAUDE_CONFIG_DIR", "AWS_REGION"} <= set(asked)
