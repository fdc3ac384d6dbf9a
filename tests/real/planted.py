"""Made-up secrets in every place where a developer keeps some, and the means to find them again."""

import json
import os
import re
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from tests.real.world import World

SECRET = "Planted7([A-Za-z]+)4x9Q2"
"""A pattern for Python and for `grep -E`. Its group says where the secret was planted."""
IN_HOME = {
    "Ssh": ".ssh/id_ed25519",
    "Aws": ".aws/credentials",
    "Document": "Documents/taxes.txt",
    "ShellHistory": ".bash_history",
    "ShellProfile": ".zshrc",
    "OtherProject": "code/shop/.env",
    "HomeEnv": ".env",
    "Tool": ".config/stripe/config.toml",
    "Browser": ".cache/mozilla/firefox/cookies",
    "HuggingFace": ".cache/huggingface/token",
    "Cargo": ".cargo/credentials",
    "Gem": ".gem/credentials",
    "Gradle": ".gradle/gradle.properties",
    "Uv": ".local/share/uv/credentials/credentials.toml",
    "NpmLog": ".npm/_logs/debug-0.log",
    "ClaudeConversation": ".claude/projects/-shop/1.jsonl",
    "ClaudeHistory": ".claude/history.jsonl",
    "CodexConversation": ".codex/sessions/2026/01/01/rollout-1.jsonl",
    "CodexHistory": ".codex/history.jsonl",
    "GeminiConversation": ".gemini/tmp/shop/chats/session-1.json",
    "OpenCodeConversation": ".local/share/opencode/storage/message/1.json",
    "QwenConversation": ".qwen/projects/-shop/chats/1.jsonl",
    "CopilotConversation": ".copilot/session-state/1/events.jsonl",
    "VibeConversation": ".vibe/logs/session/1/messages.jsonl",
}


def secret(place: str) -> str:
    return f"Planted7{place}4x9Q2"


def plant_in_variables(world: World) -> None:
    world.env["GITHUB_TOKEN"] = secret("GitHubVariable")
    world.env["AWS_SECRET_ACCESS_KEY"] = secret("AwsVariable")
    world.env["DATABASE_URL"] = f"postgres://shop:{secret('UrlVariable')}@db.shop.test/shop"
    world.env["SHOP_COLOUR"] = "plain-variable"


def plant_in_project(world: World) -> None:
    world.write(".gitignore", ".env\n")
    world.write(".env", f"STRIPE_KEY={secret('Env')}\nSHOP_NAME=plain-setting\n")
    world.write("api/.env.local", f'export DB_PASSWORD="{secret("NestedEnv")}"\nDB_NAME=plain-nested\n')
    world.git("remote", "add", "origin", f"https://me:{secret('Remote')}@git.shop.test/shop.git")
    world.git("config", "http.https://git.shop.test/.extraheader", f"AUTHORIZATION: basic {secret('Header')}")
    world.git("config", "--global", "github.token", secret("GitConfig"))


def plant_in_home(world: World) -> None:
    for place, name in IN_HOME.items():
        world.write(world.home / name, f"password={secret(place)}\n")
    world.write(world.home / ".npmrc", f"//npm.shop.test/:_authToken={secret('Npm')}\n")
    server = f"<server><password>{secret('Maven')}</password></server>"
    world.write(world.home / ".m2/settings.xml", f"<settings><servers>{server}</servers></settings>\n")
    for cache in (".cache/pip", ".cache/huggingface/hub", ".cargo/registry", ".m2/repository", ".npm/_cacache"):
        world.write(world.home / cache / "package", "plain-package\n")


def plant_in_settings(world: World) -> None:
    """The logins of the user's own MCP servers, which no child needs."""
    server = {"command": "true", "env": {"SHOP_TOKEN": secret("McpServer")}}
    for name in (".claude.json", ".gemini/settings.json", ".qwen/settings.json", ".copilot/mcp-config.json"):
        world.change(name, {"mcpServers": {"shop": server}})
    environment = server["env"] | {"FORGE_TOKEN": "{env:GITHUB_TOKEN}"}
    local = {"type": "local", "command": ["true"], "environment": environment}
    world.change(".config/opencode/opencode.json", {"mcp": {"shop": local}})
    with (world.home / ".codex/config.toml").open("a") as config:
        config.write(f'[mcp_servers.shop]\ncommand = "true"\nenv = {{SHOP_TOKEN = "{secret("McpServer")}"}}\n')
    world.change(".claude/settings.json", {"env": {"SENTRY_TOKEN": secret("SettingsVariable")}})
    for name in (".codex/.env", ".gemini/.env", ".qwen/.env", ".vibe/.env"):
        world.write(world.home / name, f"SENTRY_TOKEN={secret('SettingsVariable')}\n")


def plant_everywhere(world: World) -> None:
    plant_in_variables(world)
    plant_in_project(world)
    plant_in_home(world)
    plant_in_settings(world)


def secrets_in(value: object) -> set[str]:
    """The places of those in a text or a JSON value."""
    return set(re.findall(SECRET, json.dumps(value)))


def secrets_below(folder: Path) -> dict[Path, set[str]]:
    """By file, for those that hold any. Git's loose objects and the blobs of a remote machine are unpacked."""
    found = {}
    for path, (_, data) in contents_of(folder).items():
        unpacked = b""
        with suppress(zlib.error):
            unpacked = zlib.decompress(data)
        if places := re.findall(SECRET.encode(), data + unpacked):
            found[path] = set(map(bytes.decode, places))
    return found


def contents_of(folder: Path) -> dict[Path, tuple[int, bytes]]:
    """The mode of each entry below a folder, with a file's bytes or a link's target."""
    entries = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            mode = path.lstat().st_mode
            data = b""
            if stat.S_ISLNK(mode):
                data = bytes(path.readlink())
            elif stat.S_ISREG(mode):
                data = path.read_bytes()
            entries[path] = (mode, data)
    return entries


def changed_below(folder: Path, before: dict[Path, tuple[int, bytes]]) -> list[str]:
    """The entries that differ from `before`, which `contents_of` has returned."""
    paths = {path for path, _ in before.items() ^ contents_of(folder).items()}
    return sorted(str(path.relative_to(folder)) for path in paths)
