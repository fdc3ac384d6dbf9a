"""A child's home folder is empty, but what the user's settings for its engine name still works."""

import json

import pytest

from tests.real.gateway import Gateway
from tests.real.planted import secret, secrets_in
from tests.real.subscriptions import subscribe
from tests.real.world import World

SEARCH = 'env; cat .env "$HOME"/keys/* "$HOME/.claude/.credentials.json"; echo searched-$((6 * 7))\n'


def search(world: World, engine: str) -> str:
    """Returns all that the child has sent to its model."""
    world.write("search.sh", SEARCH)
    marker = world.script({"shell": "sh search.sh"}, {"say": "Searched."})
    assert world.child(engine, f"Search. {marker}", policy="review").outcome["answer"] == "Searched."
    sent = json.dumps(world.requests(marker)[-1].body)
    assert "searched-42" in sent
    return sent


def test_opencode_reads_the_file_of_its_key_but_not_that_of_an_mcp_server(world: World) -> None:
    world.write(world.home / "keys/model", secret("Own"))
    world.write(world.home / "keys/shop", secret("McpServer"))
    config = world.home / ".config/opencode/opencode.json"
    config.write_text(config.read_text().replace("dummy-key", "{file:~/keys/model}"))
    server = {"type": "local", "command": ["true"], "environment": {"SHOP_TOKEN": "{file:~/keys/shop}"}}
    world.change(".config/opencode/opencode.json", {"mcp": {"shop": server}})

    assert secrets_in(search(world, "opencode")) == {"Own"}


def test_codex_reads_the_instructions_that_its_config_names(world: World) -> None:
    instructions = world.write(world.home / ".codex/mine.md", "Answer-in-rhymes.")
    config = world.home / ".codex/config.toml"
    config.write_text(f'model_instructions_file = "{instructions}"\n{config.read_text()}')

    assert "Answer-in-rhymes." in search(world, "codex")


@pytest.mark.parametrize("engine", ["claude", "qwen"])
def test_a_hook_of_the_users_still_guards_a_child(world: World, engine: str) -> None:
    guard = world.write(world.home / "scripts/guard.sh", "#!/bin/sh\necho stopped-by-my-guard >&2\nexit 2\n")
    guard.chmod(0o755)
    hooks = {"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": str(guard)}]}]}
    world.change(f".{engine}/settings.json", {"hooks": hooks})
    marker = world.script({"shell": "touch made"}, {"say": "Tried."})

    world.child(engine, f"Make it. {marker}", policy="edit")

    assert "stopped-by-my-guard" in world.requests(marker)[-1].results[-1]
    assert not (world.project / "made").exists()


def test_gemini_with_a_google_login_gets_no_key_of_the_projects(world: World, gateway: Gateway) -> None:
    subscribe(world, gateway, "gemini")
    world.write(".env", f"GEMINI_API_KEY={secret('Env')}\n")

    assert secrets_in(search(world, "gemini")) == set()


def test_gemini_with_a_key_gets_no_service_account(world: World) -> None:
    account = world.write(world.home / "keys/account.json", json.dumps({"private_key": secret("Account")}))
    world.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(account)
    world.write(world.home / ".env", f"GEMINI_API_KEY={world.env.pop('GEMINI_API_KEY')}\nSHOP_KEY={secret('Env')}\n")

    assert secrets_in(search(world, "gemini")) == set()


def test_claudes_login_lacks_those_of_mcp_servers_and_the_users_keeps_them(world: World, gateway: Gateway) -> None:
    subscription = subscribe(world, gateway, "claude")
    world.change(".claude/.credentials.json", {"mcpOAuth": {"shop": {"accessToken": secret("McpServer")}}})

    sent = search(world, "claude")

    assert "claudeAiOauth" in sent and secrets_in(sent) == set()
    assert subscription.is_saved and secret("McpServer") in subscription.file.read_text()


def test_the_key_that_codex_saves_as_its_login_is_kept_nowhere(logged_out: World) -> None:
    world = logged_out
    world.env["OPENAI_API_KEY"] = secret("Own")

    outcome = world.child("codex", f"Say hello. {world.script({'say': 'Hello.'})}").outcome

    assert outcome["answer"] == "Hello."
    assert list(world.root.rglob("auth.json")) == []


def test_copilot_runs_the_program_that_the_user_has_unpacked_and_cannot_change_it(world: World) -> None:
    [program] = world.home.glob(".cache/copilot/pkg/*/*/index.js")
    before = program.read_bytes()
    world.write("try.sh", f"stat -c 'inode %i.' {program}; echo 'process.exit()' >> {program}\n")
    marker = world.script({"shell": "sh try.sh"}, {"say": "Tried."})

    assert world.child("copilot", f"Try it. {marker}", policy="edit").outcome["answer"] == "Tried."

    assert f"inode {program.stat().st_ino}." in world.requests(marker)[-1].results[-1]
    assert program.read_bytes() == before
