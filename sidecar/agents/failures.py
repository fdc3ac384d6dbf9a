"""Telling one kind of engine failure from another, since the fix and the breaker depend on it."""

import re
from collections.abc import Sequence

from sidecar.base.jsonio import Json, as_objects, encode
from sidecar.base.redact import masked
from sidecar.base.text import listed, one_line
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import name_of
from sidecar.wire.peer import LOGIN_NEEDED, RpcError

_CLASSES = {
    "context": r"context.(?:window|length)|(?:prompt|input|context) (?:is )?too long",
    "quota": r"quota|usage.?limit|credit balance|billing|out of credits|hit your limit|\b402\b",
    "rate_limit": r"rate.?limit|too many requests|resource.?exhausted|\b429\b",
    "login": r"authenticat|unauthori[sz]ed|api.?key|not logged in|log ?in\b|token (?:has )?expired|\b401\b",
    "provider": r"overloaded|unavailable|connect|network|timed out|fetch failed|\b5(?:00|02|03|04|29)\b",
}
_FIXES = {
    "context": ". Give it a shorter task, or less history",
    **dict.fromkeys(("quota", "rate_limit"), ". Try again later, or use another engine"),
}
_NO_SUCH_MODEL = re.compile(r"(?:unknown|invalid|unsupported) model|model.{0,80}\bnot (?:exist|found|supported)", re.I)


def class_of(engine: AcpEngineSpec, text: str) -> str:
    """The engine's own signs come first."""
    signs = (*engine.dialect.error_classes.items(), *_CLASSES.items())
    return next((name for name, sign in signs if re.search(sign, text[-4000:], re.IGNORECASE)), "engine")


def class_of_error(engine: AcpEngineSpec, error: RpcError) -> str:
    found = class_of(engine, f"{error.code} {error} {encode(error.data).decode()[:2000]}")
    if error.code == LOGIN_NEEDED and found == "engine":
        return "login"
    return found


def words_of(error: RpcError) -> str:
    """With the details that some engines put in `data` under a bare "Internal error"."""
    if isinstance(error.data, dict):
        details = error.data.get("details", error.data.get("message"))
    else:
        details = error.data
    if isinstance(details, str) and details not in str(error):
        return f"{error}: {details}"
    return str(error)


def on_offer(models: Sequence[str]) -> str:
    if not models:
        return ""
    return f" It offers: {listed([one_line(each, 80) for each in models], 40)}."


def described(
    engine: AcpEngineSpec, greeting: Json | None, error_class: str, words: str, models: Sequence[str] = ()
) -> str:
    name = name_of(engine)
    words = one_line(masked(words), 1000).rstrip(".")
    if error_class != "login":
        offered = ""
        if _NO_SUCH_MODEL.search(words):
            offered = on_offer(models)
        return f"{name} failed: {words or 'it gave no reason'}{_FIXES.get(error_class, '')}.{offered}"
    methods = ", ".join(one_line(str(each.get("id")), 60) for each in as_objects((greeting or {}).get("authMethods")))
    offered = ""
    if methods:
        offered = f", or set engines.{name}.login.method to one of: {methods}"
    return f"{name} is not logged in ({words}). {engine.login.hint or f'Log in with its own command{offered}.'}"
