"""Logins, clouds and proxies as users have them, each with a dummy secret, in the sandbox."""

import json

import pytest

from tests.real.editor import serving
from tests.real.gateway import Gateway
from tests.real.subscriptions import subscribe
from tests.real.world import Run, World

NEW = "dummy-new-token"
REFRESHED = {"access_token": NEW, "refresh_token": "dummy-new-refresh", "expires_in": 3600, "token_type": "Bearer"}
GOOGLE_USER = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "dummy-refresh"}


def unset(world: World, *names: str) -> None:
    for name in names:
        del world.env[name]


def greet(world: World, engine: str, *flags: str) -> Run:
    """Under read-only, where a host that is on no list is refused."""
    run = world.child(engine, f"Say hello. {world.script({'say': 'Hello.'})}", *flags)
    assert (run.outcome["answer"], run.outcome["sandboxed"]) == ("Hello.", True)
    assert (run.outcome["denied"], run.outcome.get("notes") or []) == ({}, [])
    return run


def test_gemini_says_at_once_that_its_google_login_has_lapsed(world: World, gateway: Gateway) -> None:
    subscribe(world, gateway, "gemini")
    gateway.handlers.clear()

    run = world.child("gemini", "Say hello.")

    assert run.code == 4 and "gemini is not logged in" in run.stdout + run.stderr
    assert world.leftovers() == []


@pytest.mark.parametrize("place", ["home", "project"])
def test_gemini_gets_the_key_in_its_own_env_file(world: World, place: str) -> None:
    key = world.env.pop("GEMINI_API_KEY")
    (world.home / ".gemini/trustedFolders.json").unlink()
    world.write(getattr(world, place) / ".gemini/.env", f'export GEMINI_API_KEY="{key}" # mine\n')

    greet(world, "gemini", "--worktree")


def test_claude_reaches_bedrock_in_the_region_of_its_profile(world: World, gateway: Gateway) -> None:
    unset(world, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
    world.change(".claude/settings.json", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work"}})
    world.write(world.home / ".aws/config", "[profile work]\nregion = eu-west-3\n")
    world.write(world.home / ".aws/credentials", "[work]\naws_access_key_id = DUMMYID\naws_secret_access_key = dummy\n")

    greet(world, "claude")

    assert "bedrock-runtime.eu-west-3.amazonaws.com" in gateway.tunnels
    assert all("Credential=DUMMYID/" in each for each in gateway.credentials_at("/invoke"))


def test_claude_keeps_the_credentials_for_vertex(world: World, gateway: Gateway) -> None:
    unset(world, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
    file = world.write(world.home / "vertex.json", json.dumps(GOOGLE_USER))
    world.env |= {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "europe-west1"}
    world.env |= {"ANTHROPIC_VERTEX_PROJECT_ID": "dummy", "GOOGLE_APPLICATION_CREDENTIALS": str(file)}
    gateway.answers["oauth2.googleapis.com/token"] = REFRESHED

    greet(world, "claude")

    assert gateway.credentials_at(":streamRawPredict") == {f"Bearer {NEW}"}


def test_claude_reaches_its_foundry_resource(world: World, gateway: Gateway) -> None:
    unset(world, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
    world.env |= {
        "CLAUDE_CODE_USE_FOUNDRY": "1",
        "ANTHROPIC_FOUNDRY_RESOURCE": "shop",
        "ANTHROPIC_FOUNDRY_API_KEY": NEW,
    }

    greet(world, "claude")

    assert set(gateway.tunnels) == {"shop.services.ai.azure.com"}


def test_gemini_reaches_vertex_with_the_default_credentials(world: World, gateway: Gateway) -> None:
    unset(world, "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL")
    world.change(".gemini/settings.json", {"security": {"auth": {"selectedType": "vertex-ai"}}})
    world.change(".config/gcloud/application_default_credentials.json", GOOGLE_USER)
    world.env |= {"GOOGLE_CLOUD_PROJECT": "dummy", "GOOGLE_CLOUD_LOCATION": "eu"}
    gateway.answers["oauth2.googleapis.com/token"] = REFRESHED

    greet(world, "gemini")

    assert "aiplatform.eu.rep.googleapis.com" in gateway.tunnels


def test_opencode_reaches_a_provider_that_only_its_catalogue_names(world: World, gateway: Gateway) -> None:
    model = {"id": "m", "name": "M", "tool_call": True, "limit": {"context": 200_000, "output": 8_000}}
    shop = {"id": "shop", "name": "Shop", "env": [], "npm": "@ai-sdk/openai-compatible", "models": {"m": model}}
    world.change(".cache/opencode/models.json", {"shop": shop | {"api": "https://llm.shop.test/v1"}})
    world.change(".local/share/opencode/auth.json", {"shop": {"type": "api", "key": NEW}})
    world.write(world.home / ".config/opencode/opencode.json", json.dumps({"model": "shop/m"}))

    greet(world, "opencode")

    assert gateway.credentials_at("llm.shop.test/v1/chat/completions") == {f"Bearer {NEW}"}


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_a_proxy_in_the_agents_own_settings_carries_its_traffic(world: World, gateway: Gateway, engine: str) -> None:
    proxy = world.env.pop("HTTPS_PROXY")
    unset(world, "ANTHROPIC_BASE_URL", "SCRIPTED_API_KEY")
    world.change(".claude/settings.json", {"env": {"HTTPS_PROXY": proxy}})
    world.write(world.home / ".codex/.env", f"https_proxy={proxy}\n")
    config = world.home / ".codex/config.toml"  # with a key that is another engine's
    text = config.read_text().replace(world.model.url, "https://llm.shop.test")
    config.write_text(text.replace("SCRIPTED_API_KEY", "GEMINI_API_KEY"))

    greet(world, engine)

    assert {"claude": "api.anthropic.com", "codex": "llm.shop.test"}[engine] in gateway.tunnels


async def test_gemini_takes_a_follow_up_with_nothing_but_a_key(world: World, gateway: Gateway) -> None:
    unset(world, "GOOGLE_GEMINI_BASE_URL")
    world.change(".gemini/settings.json", {"security": {}})

    async with serving(world, "local") as editor:
        await editor.prompt(f"/delegate gemini Count. {world.script({'say': 'First.'})}")
        await editor.prompt(f"/send 0.1 Go on. {world.script({'say': 'Second.'})}")

    assert "Second." in editor.text()
