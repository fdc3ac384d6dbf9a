"""The environment and the files in HOME that point each real agent at the scripted model."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

DUMMY_KEY = "dummy-key"
COMMANDS = {"claude": "claude-agent-acp", "codex": "codex-acp", "gemini": "gemini --acp", "opencode": "opencode acp"}
AGENTS = tuple(COMMANDS)
"""Those that are tested as leads too."""
COMMANDS |= {"qwen": "qwen --acp", "copilot": "copilot --acp", "vibe": "vibe-acp"}
CHILDREN = tuple(COMMANDS)


@dataclass(frozen=True)
class Home:
    env: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)  # relative to HOME


def claude(url: str, credentials: bool) -> Home:
    env = {
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }
    return Home(env | ({"ANTHROPIC_API_KEY": DUMMY_KEY} if credentials else {}))


def codex(url: str, credentials: bool) -> Home:
    config = [
        'model = "gpt-5.5"',  # the default model calls tools from JavaScript instead of one by one
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        "feedback.enabled = false",
        "features.plugins = false",
        "features.apps = false",
    ]
    if credentials:
        config += [
            'model_provider = "scripted"',
            "[model_providers.scripted]",
            'name = "Scripted"',
            f'base_url = "{url}/v1"',
            'env_key = "SCRIPTED_API_KEY"',
            'wire_api = "responses"',
        ]
    else:
        config.append(f'openai_base_url = "{url}/v1"')
    return Home(
        {"SCRIPTED_API_KEY": DUMMY_KEY} if credentials else {}, {".codex/config.toml": "\n".join(config) + "\n"}
    )


def gemini(url: str, credentials: bool) -> Home:
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-pro"},  # "auto" asks a router model first
    }
    env = {"GOOGLE_GEMINI_BASE_URL": url} | ({"GEMINI_API_KEY": DUMMY_KEY} if credentials else {})
    return Home(env, {".gemini/settings.json": json.dumps(settings)})


def opencode(url: str, credentials: bool) -> Home:
    features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    env = {f"OPENCODE_DISABLE_{feature}": "1" for feature in features}
    env["npm_config_offline"] = "true"  # it installs a plugin package on first start
    settings: dict[str, object] = {"autoupdate": False, "share": "disabled"}
    if credentials:
        model = {"limit": {"context": 200_000, "output": 8_000}, "cost": {"input": 3, "output": 15}}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY},
            "models": {"model": model, "other": model},
        }
        settings |= {"model": "scripted/model", "provider": {"scripted": provider}, "enabled_providers": ["scripted"]}
    else:  # its free hosted models need no key; keep that provider on loopback too
        settings["provider"] = {"opencode": {"options": {"baseURL": f"{url}/v1"}}}
    return Home(env, {".config/opencode/opencode.json": json.dumps(settings)})


def qwen(url: str, credentials: bool) -> Home:
    model = {"id": "model", "baseUrl": f"{url}/qwen/v1", "envKey": "SCRIPTED_API_KEY"}
    settings = {
        "modelProviders": {"openai": [model]},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": "model"},
    }
    return Home({}, {".qwen/settings.json": json.dumps(settings)} if credentials else {})


def copilot(url: str, credentials: bool) -> Home:
    provider = {"COPILOT_PROVIDER_BASE_URL": f"{url}/copilot/v1", "COPILOT_PROVIDER_API_KEY": DUMMY_KEY}
    return Home(provider | {"COPILOT_MODEL": "model", "COPILOT_OFFLINE": "true"} if credentials else {})


def vibe(url: str, credentials: bool) -> Home:
    config = f"""active_model = "model"
        providers = [{{name = "scripted", api_base = "{url}/vibe/v1", api_key_env_var = "SCRIPTED_API_KEY"}}]
        models = [{{name = "model", provider = "scripted", alias = "model"}}]
    """
    return Home({}, {".vibe/config.toml": config} if credentials else {})


HOMES = (claude, codex, gemini, opencode, qwen, copilot, vibe)
