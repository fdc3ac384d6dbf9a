"""The settings of package managers, as a child gets them: mirrors and folders, but no login. It blocks.

A cache knows its packages by the registry that they came from, so without these a full one would look empty.
"""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from sidecar.base.errors import ConfigError
from sidecar.config.protected import expand_paths
from sidecar.config.reading import read_text
from sidecar.permissions.hosts import hosts_in
from sidecar.permissions.secrets import has_secret_name, scrubbed, without_logins

_HARMLESS_KEY = re.compile(
    r"(?i)\s*(?:\[.*\]\s*$|[\"']?[@\w:.-]*(?:registry(?:server)?|index[-_]url|find[-_]links|trusted[-_]host|dir|cache|"
    r"prefix|folder|offline-mirror|linker|cafile|strict[-_]ssl|scripts|deps|offline|versions|packages|path)"
    r"[\"']?\s*[=: ]|"
    r"GO[A-Z]+=|CGO_[A-Z]+=|org\.gradle\.(?!project|internal)|https?://)"
)


def _harmless_lines(text: str) -> str:
    lines = (line for line in text.splitlines() if _HARMLESS_KEY.match(line))
    return "".join(f"{line}\n" for line in lines if not has_secret_name(re.split("[=: ]", line.strip())[0]))


def _toml(text: str) -> str:
    tomllib.loads(text)
    return re.sub(r"(?m)^\s*(?:token|password)\s*=.*$", "", text)


def _maven(text: str) -> str:
    parts = re.findall(r"(?s)<(localRepository|mirrors|offline)>(.*?)</\1>", re.sub(r"(?s)<!--.*?-->", "", text))
    return "<settings>" + "".join(f"<{tag}>{body}</{tag}>" for tag, body in parts) + "</settings>\n"


_CONFIG = "${XDG_CONFIG_HOME:-~/.config}"
_FILES: dict[str, Callable[[str], str]] = {
    "${NPM_CONFIG_USERCONFIG:-~/.npmrc}": _harmless_lines,
    "~/.yarnrc": _harmless_lines,
    "~/.yarnrc.yml": lambda text: _harmless_lines(re.sub(r"(?m)^\s.*$", "", text)),
    f"{_CONFIG}/pnpm/rc": _harmless_lines,
    f"{_CONFIG}/pip/pip.conf": _harmless_lines,
    "~/.pip/pip.conf": _harmless_lines,
    "${PIP_CONFIG_FILE:-}": _harmless_lines,
    f"{_CONFIG}/uv/uv.toml": _toml,
    f"{_CONFIG}/pypoetry/config.toml": _toml,
    f"{_CONFIG}/mise/config.toml": _toml,
    f"{_CONFIG}/go/env": _harmless_lines,
    "${CARGO_HOME:-~/.cargo}/config.toml": _toml,
    "${CARGO_HOME:-~/.cargo}/config": _toml,
    "${GRADLE_USER_HOME:-~/.gradle}/gradle.properties": _harmless_lines,
    "~/.m2/settings.xml": _maven,
    "~/.bundle/config": _harmless_lines,
    "~/.tool-versions": str,
    "~/.python-version": str,
    "~/.conda/environments.txt": str,
}
_ONLY_LOGINS = (
    *("~/.netrc", "${CARGO_HOME:-~/.cargo}/credentials.toml", "${CARGO_HOME:-~/.cargo}/credentials", "~/.bunfig.toml"),
    *(f"{_CONFIG}/pypoetry/auth.toml", f"{_CONFIG}/composer/auth.json", "~/.composer/auth.json", "~/.gem/credentials"),
    *("${XDG_DATA_HOME:-~/.local/share}/uv/credentials", "~/.condarc", "~/.gemrc", "~/.nuget/NuGet/NuGet.Config"),
)
REGISTRY_VARIABLES = (
    *("NPM_*", "npm_config_*", "NODE_AUTH_TOKEN", "YARN_*", "PNPM_*", "PIP_*", "UV_*", "POETRY_*", "PDM_*"),
    *("CARGO_REGISTR*", "BUNDLE_*", "COMPOSER_AUTH", "GOPROXY", "ORG_GRADLE_PROJECT_*", "MAVEN_*"),
)
_URL = re.compile(r"""https?://[^\s"'<>,|]+""")
_PACKAGE_FOLDER = re.compile(
    r"""(?m)^\s*(?:directory|local-registry|(?:target|cache|store)-dir|cache|cacheFolder|"""
    r"""cache-folder|yarn-offline-mirror|GOMODCACHE|GOCACHE|BUNDLE_PATH)\s*[=: ]\s*["']?([~/][^"'\n]*)"""
    r"""|<localRepository>\s*(/[^<]*)"""
)
_POETRY_ENVIRONMENTS = re.compile(r"""(?m)^\s*(?:virtualenvs\.)?path\s*=\s*["']([~/][^"'\n]*)""")
_FIND_LINKS = re.compile(r"(?m)^\s*find[-_]links\s*[=:](.*)")
_PYTHON_PACKAGES = (".whl", ".tar.gz")


def _texts() -> Iterator[tuple[Path, str]]:
    for pattern, harmless in _FILES.items():
        for file in filter(os.path.isfile, expand_paths([pattern], os.environ)):
            with suppress(ValueError, ConfigError):
                yield file, scrubbed(without_logins(harmless(read_text(file)))).text


def tool_settings() -> dict[Path, bytes]:
    return {file: text.encode(errors="replace") for file, text in _texts()}


def configured_folders() -> list[Path]:
    """The folders of packages that the user's own settings name: moved caches, vendored crates and wheels."""
    folders = []
    links = [os.environ.get(name, "") for name in ("PIP_FIND_LINKS", "UV_FIND_LINKS")]
    for file, text in _texts():
        named = [in_line or in_xml for in_line, in_xml in _PACKAGE_FOLDER.findall(text)]
        if file.parent.name == "pypoetry":
            named += _POETRY_ENVIRONMENTS.findall(text)
        folders += [Path(os.path.expanduser(each.strip())) for each in named]
        links += _FIND_LINKS.findall(text)
    for word in re.findall(r"""[^\s"',\[\]]+""", " ".join(links)):
        folder = Path(os.path.expanduser(word.removeprefix("file://")))
        if folder.is_absolute() and _holds_only_packages(folder):
            folders.append(folder)
    return folders


def _holds_only_packages(folder: Path) -> bool:
    """pip can be pointed at any folder, such as that of a browser's downloads."""
    with suppress(OSError):
        return all(name.endswith(_PYTHON_PACKAGES) for name in os.listdir(folder))
    return False


def files_with_logins() -> list[Path]:
    return list(filter(os.path.exists, expand_paths([*_FILES, *_ONLY_LOGINS], os.environ)))


def configured_registries(values: list[str]) -> list[str]:
    """The hosts that the user's own settings name, or these values of their variables."""
    texts = [*(text for _, text in _texts()), *map(without_logins, values)]
    return hosts_in(url for text in texts for url in _URL.findall(text))
