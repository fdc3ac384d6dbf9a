"""`doctor`, on mock engines and on scripts that stand for broken installations."""

import json
import sqlite3
from contextlib import closing

import anyio
import pytest

from sidecar import sandbox
from sidecar.base.errors import ConfigError
from sidecar.cli.doctor.checks import check_bubblewrap
from sidecar.history import database
from sidecar.sandbox.bubblewrap import Bubblewrap
from sidecar.sandbox.overlays import Overlays
from tests.support.jail import plant, shell
from tests.support.scripts import call


@pytest.fixture
def doctor(command):
    def run(*names):
        result = command("doctor", *names, "--format", "json")
        lines = map(json.loads, result.stdout.splitlines())
        return result.exit_code, {line.get("engine", line["check"]): line for line in lines}

    return run


def telling(status):
    """The options of a mock that says, only after its session is open, whether it is logged in."""
    frame = {"method": "_auth/status_update", "params": {"authStatus": status}}
    later = {"python": f"import threading; threading.Timer(0.1, agent.send, [{frame}]).start()"}
    return {"greeting": {"agentCapabilities": {"_meta": {"authStatus": {}}}}, "on": {"session/new": [later]}}


def test_an_engine_starts_as_a_child_would_but_elsewhere_and_is_never_prompted(world, doctor):
    strict = {"mode": "careful", "unenforced": ["reads anywhere"]}
    greeting = {"agentInfo": {"name": "mock", "version": "1.2.3"}}
    child = world.mock("child", {"strict": strict}, greeting=greeting, reloads=True)

    code, found = doctor()

    assert code == 0, "the engines that are not installed are no failure"
    assert [frame["method"] for frame in child.frames("client")] == ["initialize", "session/new", "session/set_mode"]
    assert child.received("session/new")[0]["cwd"] != str(world.project)
    facts = [found["child"][key] for key in ("status", "version", "login", "capabilities", "unenforced")]
    assert facts == ["ok", "1.2.3", "unknown", ["resume", "fork"], ["reads anywhere"]]
    assert (found["codex"]["status"], found["codex"]["fix"].split()[:2]) == ("absent", ["npm", "install"])
    assert not world.state.exists()


def test_the_login_is_what_the_agent_says_and_none_is_made(world, doctor, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "dummy-key-value")
    world.mock("in", **telling({"kind": "account", "label": "Pro plan"}))
    world.mock("out", {"login": {"hint": "Run `mock login`."}}, **telling({"kind": "none"}))
    world.mock("refusing", needs_login=True)
    keyed = world.mock("keyed", {"login": {"key_methods": {"key": ["MOCK_KEY"]}}}, needs_login=True)

    code, found = doctor("in", "out", "refusing", "keyed")

    assert code == 4
    assert [found[name]["login"] for name in ("in", "out", "refusing", "keyed")] == ["yes", "no", "no", "unknown"]
    assert (found["in"]["loginDetail"], found["out"]["fix"]) == ("Pro plan", "Run `mock login`.")
    assert found["keyed"]["status"] == "ok"
    assert keyed.received("authenticate") == []


def test_an_agent_that_has_auth_status_is_asked(world, doctor):
    accounts = [{"label": "Old key"}, {"label": "Team plan", "active": True}]
    answers = {"in": {"state": "authenticated", "accounts": accounts}, "out": {"state": "unauthenticated"}}
    for name, answer in answers.items():
        on = {"auth/status": [{"end": answer}]}
        world.mock(name, greeting={"agentCapabilities": {"auth": {"status": {}}}}, on=on)

    _, found = doctor("in", "out")

    assert (found["in"]["login"], found["in"]["loginDetail"], found["out"]["login"]) == ("yes", "Team plan", "no")


def test_each_broken_installation_gets_its_own_fix(world, doctor, program):
    program(world.bin / "claude")
    program(world.bin / "node", "echo v18.20.0")
    program(world.bin / "codex-acp", "echo 'node: SyntaxError' >&2; exit 1")
    program(world.home / ".nvm/versions/node/v9.1.0/bin/gemini")
    newest = program(world.home / ".nvm/versions/node/v22.1.0/bin/gemini")
    world.configure({"engines": {"keyless": {"command": "sh", "env": {"KEY": "${NOT_SET}"}}}})

    code, found = doctor("claude", "codex", "gemini", "keyless")

    assert code == 4
    assert "ACP adapter" in found["claude"]["summary"] and "claude-agent-acp" in found["claude"]["fix"]
    assert "SyntaxError" in found["codex"]["summary"]
    assert "v18.20.0" in found["codex"]["fix"] and "nvm install 22" in found["codex"]["fix"]
    assert f"export PATH={newest.parent}:" in found["gemini"]["fix"]
    assert "NOT_SET" in found["keyless"]["fix"]
    assert str(world.bin) in found["path"]["summary"] and "setup" in found["path"]["fix"]


def test_an_engine_that_hangs_or_shouts_is_reported_as_plain_text(world, command):
    world.configure({"limits": {"handshake_s": 0.2}})
    world.mock("child", on={"initialize": [{"stderr": "\x1b[2J"}, {"hang": True}]})

    result = command("doctor", "child")

    assert result.exit_code == 4
    assert "limits.handshake_s" in result.stdout and "\x1b" not in result.stdout


def test_the_embedded_engine_alone_is_not_ready(world, command):
    world.config_file.write_text("{}")

    result = command("doctor")

    assert result.exit_code == 4
    assert "✓ local" in result.stdout and "No agent is ready" in result.stdout


@pytest.mark.parametrize(("mode", "status", "expected"), [("auto", "warning", 0), ("required", "fault", 4)])
def test_a_missing_sandbox_is_a_fault_only_where_it_is_required(world, doctor, monkeypatch, mode, status, expected):
    monkeypatch.setattr(sandbox, "_found", ["Install it."])
    world.sandbox(mode)

    code, found = doctor("child")

    assert (code, found["sandbox"]["status"], found["sandbox"]["fix"]) == (expected, status, "Install it.")


def test_a_faulty_config_is_a_finding_and_no_engine_is_tried(world, doctor):
    world.configure({"limitz": {}})

    code, found = doctor()

    assert (code, list(found)) == (2, ["config", "ledger"])
    assert "did you mean 'limits'" in found["config"]["summary"]


def test_a_ledger_that_cannot_be_used_is_a_fault(world, doctor):
    database.connect(world.state).close()
    assert doctor("child")[1]["ledger"]["status"] == "ok"
    with closing(sqlite3.connect(world.state / database.FILE_NAME)) as ledger:
        ledger.execute("PRAGMA user_version = 999")

    code, found = doctor("child")

    assert (code, found["ledger"]["status"]) == (1, "fault")
    assert "newer acp-sidecar" in found["ledger"]["summary"]


def test_a_mistyped_engine_gets_the_nearest(doctor):
    with pytest.raises(ConfigError, match="did you mean 'codex'"):
        doctor("codx")


def test_live_reports_each_step_and_says_first_that_it_spends_tokens(world, command):
    world.mock("child", always=[shell("cat word.txt; sh check.sh")])
    refused = call(
        "execute", fields={"title": "sh check.sh"}, ask=False, status="failed", output="/opt/a: Read-only file system"
    )
    world.mock("half", always=[refused, shell("cat word.txt")])

    result = command("doctor", "--live", "child", "half")

    lines = [line.strip() for line in result.stdout.splitlines()]
    assert result.exit_code == 4 and "spends a few tokens" in lines[0]
    assert [line for line in lines if line.startswith("Live")] == [
        *("Live, answer: ok", "Live, read: ok", "Live, run: ok"),
        *("Live, answer: ok", "Live, read: ok", "Live, run: failed: /opt/a: Read-only file system"),
    ]
    assert not world.state.exists()


def test_a_report_holds_no_secret_that_an_agent_quotes(world, command, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "dummy-1-in-a-variable")
    plant(world.home / ".mock/auth.json", '{"tokens": {"access": "dummy-2-in-a-file"}}')
    words = "It went wrong: dummy-1-in-a-variable, dummy-2-in-a-file, http://me:dummy-3@proxy.test"
    world.mock("child", {"login": {"files": ["~/.mock"]}}, always=[{"error": {"code": -32603, "message": words}}])

    for flags in ([], ["--format", "json"]):
        report = command("doctor", "--live", "child", *flags).stdout
        assert "It went wrong" in report and "dummy-" not in report


@pytest.mark.parametrize(("version", "warns"), [("0.8.0", True), ("0.12.0", False)])
def test_an_old_bubblewrap_is_a_warning(world, program, monkeypatch, version, warns):
    path = str(program(world.root / "bwrap", f"echo bubblewrap {version}"))
    monkeypatch.setattr(sandbox, "_found", [Bubblewrap(path, Overlays(path))])

    found = anyio.run(check_bubblewrap)

    assert (found is not None and found.status == "warning" and version in found.summary) == warns


def test_a_worktree_is_tried_with_no_agent_and_nothing_is_left(layered, doctor):
    layered.configure({"children": {"worktree_setup": "false"}})
    before = set(layered.root.rglob("*.acp-sidecar-*"))

    _, found = doctor("local")

    assert found["worktree"]["status"] == "ok", found["worktree"]
    assert set(layered.root.rglob("*.acp-sidecar-*")) == before
