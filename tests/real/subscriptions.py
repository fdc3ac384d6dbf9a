"""Logins whose access token has expired, and a provider that takes each refresh token only once."""

import base64
import json
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tests.real.gateway import Gateway
from tests.real.model import Json
from tests.real.world import World

EXPIRED = "dummy-expired-token"
FIRST_REFRESH_TOKEN = "dummy-refresh-0"
CLAUDE_SCOPES = ["user:inference", "user:profile"]


def jwt(expires: float) -> str:
    account = {"chatgpt_account_id": "dummy", "chatgpt_plan_type": "plus"}
    claims = {"exp": int(expires), "email": "test@example.invalid", "https://api.openai.com/auth": account}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "dummy"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Subscription:
    def __init__(self, file: Path, *, is_single_use: bool = True) -> None:
        self.file = file
        self.access_token = EXPIRED
        self.refresh_token = FIRST_REFRESH_TOKEN
        self.refreshes = 0
        self.is_revoked = False
        """A provider takes a token that comes twice for a stolen one, and ends the login."""
        self.before_answering: Callable[[], object] = lambda: None
        self._is_single_use = is_single_use
        self._lock = threading.Lock()

    def refresh(self, body: bytes) -> tuple[int, Json]:
        self.before_answering()
        with self._lock:
            if self.refresh_token.encode() not in body:
                self.is_revoked = True
                return 400, {"error": "invalid_grant", "error_description": "The refresh token has been used"}
            self.refreshes += 1
            self.access_token = jwt(time.time() + 86400 + self.refreshes)
            if self._is_single_use:
                self.refresh_token = f"dummy-refresh-{self.refreshes}"
            tokens = {"access_token": self.access_token, "id_token": self.access_token}
            about = {"expires_in": 86400, "token_type": "Bearer", "scope": " ".join(CLAUDE_SCOPES)}
            return 200, tokens | about | {"refresh_token": self.refresh_token}

    @property
    def is_saved(self) -> bool:
        """Whether the user's own file has the tokens that are valid now."""
        text = self.file.read_text()
        has_tokens = self.access_token in text and self.refresh_token in text
        return self.refreshes > 0 and has_tokens and not self.is_revoked


def _claude(world: World, gateway: Gateway) -> Subscription:
    del world.env["ANTHROPIC_API_KEY"], world.env["ANTHROPIC_BASE_URL"]
    tokens = {"accessToken": EXPIRED, "refreshToken": FIRST_REFRESH_TOKEN}
    login = tokens | {"expiresAt": 1, "scopes": CLAUDE_SCOPES, "subscriptionType": "max"}
    world.change(".claude/.credentials.json", {"claudeAiOauth": login})
    subscription = Subscription(world.home / ".claude/.credentials.json")
    gateway.handlers["platform.claude.com/v1/oauth/token"] = subscription.refresh
    return subscription


def _codex(world: World, gateway: Gateway) -> Subscription:
    world.write(world.home / ".codex/config.toml", 'model = "gpt-5.5"\nfeatures.enable_request_compression = false\n')
    tokens = {"id_token": jwt(1), "access_token": jwt(1), "refresh_token": FIRST_REFRESH_TOKEN, "account_id": "dummy"}
    world.change(".codex/auth.json", {"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"})
    account = {
        "id": "dummy",
        "workspace_backend_origin": "https://chatgpt.com",
        "account_routing_override": "NO_CONSTRAINT",
    }
    gateway.answers["chatgpt.com/backend-api/wham/accounts/check"] = {"accounts": [account]}
    subscription = Subscription(world.home / ".codex/auth.json")
    gateway.handlers["auth.openai.com/oauth/token"] = subscription.refresh
    return subscription


def _gemini(world: World, gateway: Gateway) -> Subscription:
    del world.env["GEMINI_API_KEY"], world.env["GOOGLE_GEMINI_BASE_URL"]
    world.change(".gemini/settings.json", {"security": {"auth": {"selectedType": "oauth-personal"}}})
    login = {"access_token": EXPIRED, "refresh_token": FIRST_REFRESH_TOKEN, "expiry_date": 1}
    world.change(".gemini/oauth_creds.json", login)
    account = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "dummy"}
    gateway.answers["oauth2.googleapis.com/tokeninfo"] = {"expires_in": 3600, "scope": "all"}
    gateway.answers["cloudcode-pa.googleapis.com/v1internal:loadCodeAssist"] = account
    # Google's refresh tokens last, and its library keeps the old one whatever the answer holds.
    subscription = Subscription(world.home / ".gemini/oauth_creds.json", is_single_use=False)
    gateway.handlers["oauth2.googleapis.com/token"] = subscription.refresh
    return subscription


def _opencode(world: World, gateway: Gateway) -> Subscription:
    del world.env["OPENCODE_DISABLE_DEFAULT_PLUGINS"]
    world.write(world.home / ".config/opencode/opencode.json", json.dumps({"model": "openai/gpt-5.5"}))
    login = {"type": "oauth", "access": EXPIRED, "refresh": FIRST_REFRESH_TOKEN, "expires": 1}
    world.change(".local/share/opencode/auth.json", {"openai": login})
    subscription = Subscription(world.home / ".local/share/opencode/auth.json")
    gateway.handlers["auth.openai.com/oauth/token"] = subscription.refresh
    return subscription


SUBSCRIPTIONS = {"claude": _claude, "codex": _codex, "gemini": _gemini, "opencode": _opencode}


def subscribe(world: World, gateway: Gateway, engine: str) -> Subscription:
    """In place of the engine's key."""
    return SUBSCRIPTIONS[engine](world, gateway)
