"""Telling secrets by their names and values, and making stand-ins for them."""

import hashlib
import itertools
import os
import re
import string
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from sidecar.permissions.hosts import is_loopback

Span = tuple[int, int]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDINGS = ("TOKEN", "SECRET", "PASSWORD", "PASSWD", "APIKEY")
_SECRET_WORDS = frozenset(
    {"KEY", "KEYS", "PASS", "PASSPHRASE", "PAT", "AUTH", "CREDENTIAL", "CREDENTIALS", "SECRETS", "COOKIE", "SALT"}
    | {"AUTHORIZATION", "EXTRAHEADER", "JWT"}
)
_ABOUT_A_SECRET = frozenset(
    {"URL", "URI", "HOST", "ENDPOINT", "DOMAIN", "NAME", "USER", "USERNAME", "TYPE", "METHOD", "MODE", "PROVIDER"}
    | {"FILE", "PATH", "DIR", "SOCK", "PREFIX", "ALGORITHM", "ISSUER", "AUDIENCE", "MODEL", "BACKEND", "LENGTH", "TTL"}
    | {"EXPIRY", "EXPIRATION", "IN", "TIMEOUT", "LIFETIME", "STORE", "HELPER"}
)
"""As a name's last word, each says that the value describes a secret."""
_NO_SECRETS = re.compile(r"GIT_CONFIG_KEY_\d+|LS_COLORS|(?:OLD)?PWD")
_PROXY = re.compile(r"(?i)(?:https?|all)_proxy")
"""An agent with no sandbox needs its login to reach anything. A sandbox sets these variables anew."""
_ENV_FILE = re.compile(r"\.env(?:[._-].*|rc(?:\..*)?|~)?|.*\.env|\.flaskenv|\.dev\.vars(?:\..*)?|\.npmrc|\.pypirc")
_PLAIN_VALUE = re.compile(r"(?i:true|false|yes|no|on|off|none|null|)|\$\{?\w+\}?|\$\(.*\)|(?:~|\.\.?)/\S*")

_LOGIN = re.compile(r"""://(?P<user>[^\s:/@"']{0,500})(?::(?P<password>[^\s/"']{1,2000}))?@(?P<host>[^\s/"'?@]*)""")
_PREFIX = (
    r"gh[pousr]_|github_pat_|glpat-|sk-(?:ant-|proj-)?|[sr]k_(?:live|test)_|whsec_|xox[abprs]-|AKIA|ASIA|AIza|ya29\.|"
    r"npm_(?![a-z]+_)|pypi-|hf_|dop_v1_|hvs\.|SG\.|eyJ"
)
_KNOWN_TOKEN = re.compile(rf"(?<![\w/-])(?:{_PREFIX})(?=[\w.-]{{0,80}}?[A-Z0-9])[\w.-]{{16,}}")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----((?:[^-]|-(?!----))+)")
_PARAMETER = re.compile(
    r"""(?i)(?:[?&;][\w-]{0,30}(?:token|secret|key|sig|pwd)=|\bpassword=|\b(?:bearer|basic) (?=\S{12}))([^\s;&"'$]+)"""
)
_JSON_MEMBER = re.compile(r"""(?P<q>\\?["'])(?P<name>[\w-]{1,60})(?P=q) ?: ?(?P=q)(?P<value>[^"'\\]+)(?P=q)""")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")
_SETTING = re.compile(
    r"""^[\ufeff \t#;]*+(?:export[ \t]++)?(?P<name>[^\s=]{1,300}?)[ \t]*+(?:=|:[ \t])[ \t]*+"""
    r"""(?:"(?P<a>(?:\\.|[^"\\])*+)"|'(?P<b>[^']*+)'|`(?P<c>[^`]*+)`|(?P<d>(?:[ \t]*+[^\s#]\S*+)*+))""",
    re.MULTILINE,
)
_KEPT_START = re.compile(rf"(?i:(?:authorization: )?(?:bearer|basic) )|\w+://[^/\s]+/|{_PREFIX}|")
_REPLACED = re.compile(r"\\[nr]|[^-_.=:/+\s]")


def has_secret_name(name: str) -> bool:
    words = [word.upper() for word in _WORD.findall(name.rpartition("/")[2])]
    if not words or words[-1] in _ABOUT_A_SECRET or not {"PUBLIC", "PUBLISHABLE"}.isdisjoint(words):
        return False
    if words[1:] and words[-1] == "PWD":
        return True
    return any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)


def is_env_file(name: str) -> bool:
    leaf = name.rpartition("/")[2]
    return (leaf.startswith(".") or leaf.endswith(".env")) and _ENV_FILE.fullmatch(leaf) is not None


def may_hold_secrets(name: str) -> bool:
    """Whether a file is a `.env` file, or a repository's config."""
    return is_env_file(name) or f"/{name}".endswith("/.git/config")


def is_named(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_local(address: str) -> bool:
    """Whether a host, a socket's folder or a URL is on this machine."""
    host = re.split(r"[/?]", address.rpartition("://")[2].rpartition("@")[2])[0]
    return bool(address) and (not host or is_loopback(re.sub(r":\d+$", "", host).strip("[]")))


def _is_local_login(name: str, value: str, others: Mapping[str, str]) -> bool:
    """Whether it is the password of a service on loopback, by the settings beside it."""
    service = re.fullmatch(r"(.+?)(?:PASSWORD|PASSWD|PASS|PWD)", name)
    if service is None:
        return False
    if any(_is_local(others.get(service[1] + part, "")) for part in ("HOST", "HOSTNAME", "SERVER", "URL")):
        return True
    logins = (found for other in others.values() for found in _LOGIN.finditer(other))
    return any(found["password"] == value and _is_local(found["host"] or "/") for found in logins)


def _is_random(value: str) -> bool:
    if not re.fullmatch(r"[\w+/=.-]+", value):
        return False
    runs = _LONG_RUN.findall(value)
    return any(len(re.findall(r"\d+", run)) > 2 and run not in (run.lower(), run.upper()) for run in runs)


def _by_their_look(text: str) -> Iterator[Span]:
    for found in _LOGIN.finditer(text):
        if found["password"] and not (found["password"].startswith("$") or _is_local(found["host"] or "/")):
            yield found.span("password")
        if len(found["user"]) >= 20 and not _is_local(found["host"] or "/"):
            yield found.span("user")
    yield from (found.span(1) for found in _PRIVATE_KEY.finditer(text))
    yield from (found.span() for found in _KNOWN_TOKEN.finditer(text))


def _spans_in(name: str, value: str, others: Mapping[str, str]) -> list[Span]:
    """The secret parts of one setting's value."""
    if _NO_SECRETS.fullmatch(name) or _PLAIN_VALUE.fullmatch(value) or _is_local_login(name, value, others):
        return []
    if os.path.isabs(value) and os.path.exists(value.split(os.pathsep)[0]):
        return []
    spans = list(_by_their_look(value))
    is_local = ("://" in value and _is_local(value)) or re.search(r"(?i)(?:host|server)=(?:localhost|127\.|/)", value)
    if not is_local:
        spans += [found.span(1) for found in _PARAMETER.finditer(value)]
        spans += [found.span("value") for found in _JSON_MEMBER.finditer(value) if has_secret_name(found["name"])]
    if is_local or (spans and ("://" in value or "-----" in value)):
        return spans
    if value.isdecimal() and (len(value) < 6 or not re.search("(?i)pass|secret|key", name)):
        return []
    if value.startswith("-----BEGIN") and "\n" not in value and "-----END" not in value:
        return []
    is_hook = "://" in value and re.search(r"(?i)webhook", name)
    is_identifier = re.search(r"(?i)(?:id|sha\d*|hash|digest|version|name|branch|ref)$|public", name)
    if is_hook or has_secret_name(name) or (_is_random(value) and not is_identifier):
        return [(0, len(value))]
    return spans


def secret_variables(variables: Mapping[str, str]) -> dict[str, list[str]]:
    """Those that hold secrets, each with the parts of its value that are."""
    found = {name: _spans_in(name, value, variables) for name, value in variables.items() if not _PROXY.fullmatch(name)}
    return {name: [variables[name][start:end] for start, end in spans] for name, spans in found.items() if spans}


def without_logins(text: str) -> str:
    return _LOGIN.sub(r"://\g<host>", text)


def stand_in(secret: str, name: str) -> str:
    """Of the same length, alphabet and kind. It depends on nothing else of the secret, so it gives none away."""
    kept = _KEPT_START.match(secret)
    assert kept
    rest = secret[kept.end() :]
    alphabet = string.ascii_letters + string.digits
    mark = "StandIn" if len(rest) >= 16 else ""
    for narrower in (string.digits, "0123456789abcdef", "0123456789ABCDEF"):
        if set(rest) <= {*narrower, "-"}:
            alphabet = narrower
            mark = ""
            break
    noise = hashlib.shake_128(f"{name} {len(secret)}".encode(errors="replace")).digest(len(rest))
    letters = itertools.chain(mark, (alphabet[byte % len(alphabet)] for byte in noise))
    return kept[0] + _REPLACED.sub(lambda found: found[0] if found[0][1:] else next(letters), rest)


class Replacement(NamedTuple):
    name: str
    """Of the setting. Empty for a secret elsewhere in the text."""
    secret: str
    stand_in: str


class Scrubbed(NamedTuple):
    text: str
    replacements: list[Replacement]


def scrubbed(text: str, passed: Iterable[str] = ()) -> Scrubbed:
    """A file of settings, such as `.env` or git's config, with stand-ins. `passed` names those that stay."""
    lines = re.sub(r"[\0\r]", "\n", text)  # an editor's swap file has the first between its lines
    settings = [(found["name"], found.span(found.lastgroup or 0)) for found in _SETTING.finditer(lines)]
    values = {name: text[start:end] for name, (start, end) in settings}
    spans: list[tuple[Span, str]] = []
    elsewhere = list(text)
    for name, (start, end) in settings:
        value = text[start:end]
        if not value.startswith("-----BEGIN") or "-----END" in value:  # else it goes on, with no quotes
            elsewhere[start:end] = " " * (end - start)
        if not is_named(name, passed):
            spans += [((start + low, start + high), name) for low, high in _spans_in(name, value, values)]
    spans += [(span, "") for span in _by_their_look("".join(elsewhere))]
    pieces = []
    replacements = []
    done = 0
    for (start, end), name in sorted(spans, key=lambda each: (each[0][0], -each[0][1])):
        if start >= done:
            replacements.append(Replacement(name, text[start:end], stand_in(text[start:end], name)))
            pieces += [text[done:start], replacements[-1].stand_in]
            done = end
    return Scrubbed("".join([*pieces, text[done:]]), replacements)
