"""How a project is tested and set up, and which registries and services it names, as told from its files."""

import os
import re
import shlex
from collections.abc import Iterator
from urllib.parse import urlsplit

from sidecar.base.jsonio import as_text
from sidecar.permissions.hosts import hosts_in, is_loopback
from sidecar.toolchains import node, python
from sidecar.toolchains.builds import MAKEFILES
from sidecar.toolchains.project import Project, relative, toml_table, value_at

_PYTHON_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pytest.ini", "tox.ini", "manage.py")
_PYTEST_MARKS = (*_PYTHON_MARKS, "conftest.py", "tests/conftest.py", "requirements-dev.txt")
_PYTHON_RUNNERS = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm", "Pipfile.lock": "pipenv"}
_BY_MANIFEST = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "mvnw": "./mvnw test",
    "pom.xml": "mvn test",
    "gradlew": "./gradlew test",
    "build.gradle": "gradle test",
    "build.gradle.kts": "gradle test",
    "mix.exs": "mix test",
    "Package.swift": "swift test",
    "build.zig": "zig build test",
    ".rspec": "bundle exec rspec",
    "Rakefile": "bundle exec rake test",
    "phpunit.xml": "vendor/bin/phpunit",
    "phpunit.xml.dist": "vendor/bin/phpunit",
}
_CLEAN_INSTALL = {"npm": "npm ci", "pnpm": "pnpm install --frozen-lockfile"}
_NAME_REGISTRIES = (
    "package-lock.json",
    "yarn.lock",
    "uv.lock",
    "poetry.lock",
    "Pipfile.lock",
    "Gemfile.lock",
    ".npmrc",
)
_REGISTRY_URL = re.compile(r"""(?:resolved|registry|url|remote)"?\s*[:= ]\s*"?(https?://[^\s"']+)""")
_REGISTRY_VARIABLES = (
    "npm_config_registry",
    "NPM_CONFIG_REGISTRY",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
)
_SERVICE_PORTS = {"postgres": 5432, "mysql": 3306, "redis": 6379, "mongodb": 27017, "amqp": 5672}
_SERVICE_URL = re.compile(rf"""\b({"|".join(_SERVICE_PORTS)})[\w+]*://[^\s"']+""")


def test_command(project: Project, folder: str) -> str | None:
    """For the project in `folder`, to be run there."""
    return next(_test_commands(project, folder), None)


def _test_commands(project: Project, folder: str) -> Iterator[str]:
    script = as_text(node.scripts_of(project, folder).get("test"))
    if script and "no test specified" not in script:
        program = node.manager_in(project, folder)[1].program
        yield "bun run test" if program == "bun" else f"{program} test"
    is_python = any(project.has(folder, name) for name in _PYTHON_MARKS)
    if is_python and _uses_pytest(project, folder):
        yield _in_python_environment(project, folder, "pytest")
    if project.has(folder, "manage.py"):
        yield _in_python_environment(project, folder, "python manage.py test")
    yield from (command for name, command in _BY_MANIFEST.items() if project.has(folder, name))
    if project.has(folder, "meson.build"):
        build = _build_folder(project, folder, "meson-private")
        yield f"meson test -C {build}" if build else "meson setup build && meson test -C build"
    if project.has(folder, "CMakeLists.txt"):
        build = _build_folder(project, folder, "CMakeCache.txt")
        configure = "" if build else "cmake -B build && "
        yield f"{configure}cmake --build {build or 'build'} && ctest --test-dir {build or 'build'} --output-on-failure"
    for name in MAKEFILES:
        if target := re.search(r"^(test|check)\s*:", project.text(folder, name), re.MULTILINE):
            yield f"make {target[1]}"
    if "[testenv" in project.text(folder, "tox.ini"):
        yield "tox -e py"
    if any(re.fullmatch(r"test.*\.py", name) for name in project.names_in(folder)):
        yield _in_python_environment(
            project, folder, "pytest" if _uses_pytest(project, folder) else "python -m unittest"
        )
    elif is_python and project.has(folder, "tests"):
        start = ""
        if not project.has(folder, "tests/__init__.py"):
            start = " discover -s tests"
        yield _in_python_environment(project, folder, f"python -m unittest{start}")


def _uses_pytest(project: Project, folder: str) -> bool:
    environment = python.Environment.of(project, folder)
    if environment.files:
        return environment.uses(["pytest"])
    named = any("pytest" in project.text(folder, name) for name in _PYTEST_MARKS)
    return named and ("[testenv" not in project.text(folder, "tox.ini") or not project.has(folder, ".tox"))


def _in_python_environment(project: Project, folder: str, command: str) -> str:
    if locked := project.nearest(folder, _PYTHON_RUNNERS):
        return f"{_PYTHON_RUNNERS[locked[1]]} run {command}"
    environment = python.Environment.of(project, folder)
    if environment.is_own:
        return f"{shlex.quote(relative(environment.folder, folder))}/bin/{command}"
    return re.sub("^python ", "python3 ", command)


def _build_folder(project: Project, folder: str, mark: str) -> str | None:
    names = (name for name in project.names_in(folder) if project.has(folder, f"{name}/{mark}"))
    return next(map(shlex.quote, names), None)


def setup_command(project: Project, folder: str, *, has_ignored: bool) -> str | None:
    """What installs the packages that a worktree would lack. `has_ignored`: it gets the user's own."""
    commands = []
    if project.has(folder, "package.json") and (locked := project.nearest(folder, node.MANAGERS)):
        program = node.MANAGERS[locked[1]].program
        if not (has_ignored and project.nearest(folder, ["node_modules", ".pnp.cjs"])):
            commands.append(_CLEAN_INSTALL.get(program, f"{program} install"))
    environment = python.Environment.of(project, folder)
    if not (has_ignored and environment.files):
        commands += _python_setup(project, folder, environment, has_ignored)
    return " && ".join(commands) or None


def _python_setup(project: Project, folder: str, environment: python.Environment, has_ignored: bool) -> list[str]:
    if locked := project.nearest(folder, _PYTHON_RUNNERS):
        if locked[1] == "uv.lock":
            return ["uv sync"]
        return [] if has_ignored else [python.LOCKED[locked[1]]]  # the environment may be in the home folder
    if not environment.is_own:
        return []
    pyproject = toml_table(project.read(folder, "pyproject.toml"))
    targets = [f"-r {name}" for name in project.names_in(folder) if re.fullmatch(r"requirements[\w-]*\.txt", name)]
    if project.has(folder, "setup.py") or value_at(pyproject, "project"):
        targets.append("-e .")
    if environment.uses(["pytest"]):
        targets.append("pytest")
    place = shlex.quote(relative(environment.folder, folder))
    commands = [f"python3 -m venv {place}"]
    if targets:
        commands.append(f"{place}/bin/pip install {' '.join(targets)}")
    return commands


def registries(project: Project, folder: str) -> list[str]:
    """The hosts from which its packages come."""
    urls = [os.environ[name] for name in _REGISTRY_VARIABLES if name in os.environ]
    for name in _NAME_REGISTRIES:
        if found := project.nearest(folder, [name]):
            urls += _REGISTRY_URL.findall(project.text(*found))
    return list(dict.fromkeys(host.removesuffix(":443") for host in hosts_in(dict.fromkeys(urls))))[:10]


def services(project: Project, folder: str) -> list[str]:
    """Those on loopback that the variables or a `.env` file name. A test may skip itself without one."""
    texts = [*os.environ.values(), *(project.text(folder, name) for name in (".env", ".env.test"))]
    found = []
    for mention in _SERVICE_URL.finditer("\n".join(texts)):
        try:
            url = urlsplit(mention[0])
            if is_loopback(url.hostname or ""):
                found.append(f"localhost:{url.port or _SERVICE_PORTS[mention[1]]}")
        except ValueError:
            continue
    return list(dict.fromkeys(found))
