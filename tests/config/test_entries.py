"""What an entry under `engines` starts from."""

import pytest

from sidecar.base.errors import ConfigError
from sidecar.child.failover import Breakers
from sidecar.config.loading import layered, shipped_config
from sidecar.pool.admission import engines as choosing


def configured(**engines):
    return layered(shipped_config(), {"engines": engines}, "test")


def test_an_entry_extends_an_engine_as_the_same_file_has_changed_it():
    found = configured(
        cheap={"extends": "work", "model": "haiku"},
        work={"extends": "claude", "env": {"CLAUDE_CONFIG_DIR": "~/.work"}},
        claude={"wait_s": 7},
    ).engines

    cheap = found["cheap"]
    assert (cheap.name, cheap.model, cheap.wait_s, cheap.strict) == ("cheap", "haiku", 7, found["claude"].strict)
    assert set(cheap.env) == {"CLAUDECODE", "CLAUDE_CONFIG_DIR"} and found["claude"].model is None


@pytest.mark.parametrize(
    ("engines", "words"),
    [
        ({"a": {"extends": "claud"}}, "engines.a.extends: unknown engine 'claud'; did you mean 'claude'"),
        ({"a": {"extends": "b"}, "b": {"extends": "a"}}, "in a circle: a → b → a"),
        ({"a": {"extends": "a"}}, "unknown engine 'a'"),
        ({"a": {"extends": 3, "command": "a"}}, "engines.a.extends: should be text"),
    ],
)
def test_a_faulty_extends_is_named(engines, words):
    with pytest.raises(ConfigError, match=words):
        configured(**engines)


def test_an_entry_changes_a_shipped_engine_and_keeps_its_strict_profile():
    found = configured(
        qwen={"command": "my-qwen"}, vibe={"model": "small"}, copilot={"extends": "copilot", "command": "/opt/copilot"}
    ).engines

    assert found["qwen"] == shipped_config().engines["qwen"].model_copy(update={"command": "my-qwen"})
    assert (found["vibe"].strict.mode, found["copilot"].args) == ("ask", ("--acp",))


def test_a_bare_command_of_a_shipped_agent_gets_its_login_and_state_but_not_its_profile():
    mine = configured(mine={"command": "/opt/bin/vibe-acp"}).engines["mine"]

    vibe = shipped_config().engines["vibe"]
    assert (mine.login.files, mine.footprint.state) == (vibe.login.files, vibe.footprint.state)
    assert mine.strict != vibe.strict


@pytest.mark.parametrize(
    ("installed", "chosen"), [("qwen mine", "mine"), ("copilot claude", "claude"), ("vibe", "vibe")]
)
def test_auto_picks_a_secondary_engine_last(monkeypatch, installed, chosen):
    monkeypatch.setattr(choosing, "is_installed", lambda spec: spec.name in installed.split())

    assert choosing.chosen_engine(configured(mine={"command": "mine"}), "auto", Breakers(), "claude") == chosen
