"""What an agent's own set-up gives it: hosts, keys, credentials and the project's rules."""

import json

import pytest

from sidecar import AcpEngineSpec
from sidecar.environments.local.launching.providers import needs_of
from tests.support.jail import plant, shell


def needs(world, engine, model=None, **env):
    return needs_of(AcpEngineSpec.named(engine), model, {"HOME": str(world.home), **env})


def test_a_cloud_is_opened_only_while_it_is_in_use_and_only_in_its_regions(world):
    plant(world.home / ".aws/config", "[sso-session work]\nsso_region = eu-north-1\n")

    off = needs(world, "claude", CLAUDE_CODE_USE_BEDROCK="0")
    on = needs(world, "claude", CLAUDE_CODE_USE_BEDROCK="1", AWS_REGION="us-west-2", AWS_DEFAULT_REGION="other.test/")

    assert (off.files, [host for host in off.hosts if "aws" in host]) == ([], [])
    assert {"bedrock-runtime.us-west-2.amazonaws.com", "portal.sso.eu-north-1.amazonaws.com"} <= set(on.hosts)
    assert on.files == [world.home / ".aws"] and not any("other" in host or "*" in host for host in on.hosts)


def test_a_file_that_the_agent_can_write_opens_no_credentials(world):
    plant(world.home / ".local/share/opencode/auth.json", '{"amazon-bedrock": {}}')

    assert needs(world, "opencode", AWS_PROFILE="work").files == []
    assert needs(world, "opencode", "amazon-bedrock/some-model").files == [world.home / ".aws"]


def test_a_catalogue_gives_the_hosts_of_the_providers_in_use(world):
    catalogue = {
        "keyed": {"api": "https://keyed.test/v1", "env": ["KEYED"]},
        "studio": {"api": "http://127.0.0.1:1234/v1"},
        "unused": {"api": "https://unused.test", "env": ["UNUSED"]},
        "broken": 3,
    }
    plant(world.home / ".cache/opencode/models.json", json.dumps(catalogue))
    plant(world.home / ".local/state/opencode/model.json", '{"recent": [{"providerID": "studio", "modelID": "m"}]}')

    found = needs(world, "opencode", KEYED="dummy")

    assert ([host for host in found.hosts if ".test" in host], found.base_urls) == (
        ["keyed.test:443"],
        ["127.0.0.1:1234"],
    )


@pytest.mark.parametrize("text", ["{", "[]", '{"env": 3}', "\0"])
def test_broken_settings_say_nothing(world, text):
    plant(world.home / ".claude/settings.json", text)

    assert needs(world, "claude").hosts == ["api.anthropic.com", "platform.claude.com"]


async def test_the_keys_of_secondary_engines_are_withheld_from_other_children(world, monkeypatch):
    for name in ("GITHUB_TOKEN", "MISTRAL_API_KEY", "DASHSCOPE_API_KEY"):
        monkeypatch.setenv(name, "dummy-key")

    outcome, _ = await world.run(shell("echo none $GITHUB_TOKEN $MISTRAL_API_KEY $DASHSCOPE_API_KEY"))

    assert outcome.answer == "none"


async def test_the_projects_rules_are_passed_on_but_no_hidden_file(world):
    rules = {"first_of": ["MISSING.md", "AGENTS.md", "OTHER.md"], "named_in": [{"file": "a.json", "at": "more"}]}
    world.mock("child", {"strict": {"rules": rules, "env": {"RULES": "${ACP_SIDECAR_RUN}/rules.md"}}})
    key = plant(world.home / ".ssh/key", "the-secret")
    for name in ("AGENTS.md", "OTHER.md", "docs/a.md"):
        plant(world.project / name, f"rule in {name}")
    (world.project / "docs/link.md").symlink_to(key)
    plant(world.project / "a.json", json.dumps({"more": ["docs/*.md", str(key)]}))

    outcome, _ = await world.run(shell("cat $RULES"), policy="read-only")

    assert [line for line in outcome.answer.splitlines() if line.startswith("rule")] == [
        "rule in AGENTS.md",
        "rule in docs/a.md",
    ]
    assert "the-secret" not in outcome.answer
