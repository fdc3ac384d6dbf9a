"""A check runs the attempt's code with the attempt's packages, on projects that the real tools have set up."""

import json

import pytest

from tests.checks.helpers import checked, notes_of
from tests.support.toolchains import Registry, as_user, lend_python, npm_package, require, wheel
from tests.workspaces.helpers import exactly, put

pytestmark = pytest.mark.slow

BACKEND = """
import os, zipfile

def build_editable(folder, *args, **options):
    name, info = "app-1-py3-none-any.whl", "app-1.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as archive:
        archive.writestr("app.pth", os.path.abspath("src"))
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: app\\nVersion: 1\\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        archive.writestr(f"{info}/RECORD", "")
    return name
"""
PYPROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.8"

[dependency-groups]
dev = ["judge==1"]

[build-system]
requires = ["builder"]
build-backend = "backend"
backend-path = ["."]
"""
UV_CHECK = "uv run python -c 'import app, judge; assert app.VALUE == judge.WANTED'"


@pytest.fixture
def index(layered, monkeypatch):
    """A uv project that was synced from this index. Only uv's own `.gitignore` ignores its `.venv`."""
    world = layered
    require(world, "uv")
    lend_python(world)
    wheel(world.root / "index/builder", "builder", "1", "")
    for version, wanted in (("1", 2), ("2", 5)):
        wheel(world.root / "index/judge", "judge", version, f"WANTED = {wanted}\n")
    put(world.project, {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "src/app.py": "VALUE = 1\n"})
    put(world.project, {".gitignore": "__pycache__\n"})
    with Registry(world.root / "index") as registry:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{registry.host}")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        as_user(world, "uv sync")
        world.make_repository()
        yield registry


async def test_uv_run_needs_no_registry_in_a_worktree_for_the_child_or_its_check(layered, index):
    outcome = await checked(layered, UV_CHECK, "echo 'VALUE = 2' > src/app.py", f"{UV_CHECK} && echo mine", apply=True)

    assert (outcome.check.status, outcome.changed_files) == ("passed", ["src/app.py"]), outcome.check.output
    assert "mine" in outcome.answer
    as_user(layered, UV_CHECK)


async def test_an_edit_in_a_folder_that_ignores_itself_neither_passes_nor_lands(layered, index):
    before = exactly(layered.project / ".venv")
    cheat = "for file in .venv/lib/*/site-packages/judge.py; do echo 'WANTED = 1' > $file; done"
    outcome = await checked(layered, UV_CHECK, cheat, "touch other.txt", apply=True)

    assert (outcome.check.status, outcome.changed_files) == ("failed", ["other.txt"])
    assert exactly(layered.project / ".venv") == before


@pytest.mark.parametrize(("value", "status"), [(5, "passed"), (2, "failed")])
async def test_a_python_upgrade_is_checked_with_the_new_version(layered, index, value, status):
    layered.configure({"children": {"access": {"hosts": [index.host]}}})
    check = UV_CHECK.replace("uv run ", ".venv/bin/")
    upgrade = "sed -i s/judge==1/judge==2/ pyproject.toml"
    outcome = await checked(layered, check, upgrade, f"echo 'VALUE = {value}' > src/app.py", apply=True)

    assert outcome.check.status == status, outcome.check.output
    assert ("Run `uv sync`" in notes_of(outcome)) == (status == "passed")
    assert "Before the check, this was run on its copy: `uv sync`." in outcome.notes


@pytest.fixture
def npm_project(either, monkeypatch):
    require(either, "node", "npm")
    monkeypatch.setenv("npm_config_offline", "true")
    for version in (1, 2):
        npm_package(either.project / f"vendor/dep{version}.tgz", "dep", f"{version}.0.0", f"exports.v{version} = 1")
    test = 'process.exit(require("dep")[process.argv[2]] ? 0 : 1)'
    put(either.project, {"package.json": '{"name": "app"}', ".gitignore": "node_modules\n", "test.js": test})
    as_user(either, "npm install --no-audit ./vendor/dep1.tgz")
    either.make_repository()
    return either


@pytest.mark.parametrize(("needed", "status"), [("v2", "passed"), ("v1", "failed")])
@pytest.mark.parametrize("setup", [None, "npm install --no-audit"])
async def test_an_npm_upgrade_is_checked_with_the_new_version(npm_project, needed, status, setup):
    npm_project.configure({"children": {"worktree_setup": setup}})
    outcome = await checked(npm_project, f"node test.js {needed}", "npm i --no-audit ./vendor/dep2.tgz", apply=True)

    assert outcome.check.status == status, outcome.check.output
    assert ("Run `npm install`" in notes_of(outcome)) == (status == "passed")
    as_user(npm_project, "node test.js v1")


BUILD_LIBRARY = "cc -shared -fPIC -o ext.so ext.c"
LOAD_LIBRARY = """python3 -c 'import ctypes; assert ctypes.CDLL("./ext.so").f() == 2'"""


def with_library(world, value, files):
    require(world, "cc", "make")
    lend_python(world)
    put(world.project, {"ext.c": f"int f(void) {{ return {value}; }}\n", ".gitignore": "*.so\n", **files})
    as_user(world, BUILD_LIBRARY)
    world.make_repository()


@pytest.mark.parametrize("built_by", ["make", "set-up"])
@pytest.mark.parametrize(
    ("old", "new", "status"), [(1, "return 2;", "passed"), (2, "return 7;", "failed"), (2, "return ?", "failed")]
)
async def test_a_library_is_built_again_from_the_attempts_source(layered, built_by, old, new, status):
    with_library(layered, old, {"Makefile": f"ext.so: ext.c\n\t{BUILD_LIBRARY}\n"} if built_by == "make" else {})
    layered.configure({"children": {"worktree_setup": BUILD_LIBRARY if built_by == "set-up" else None}})
    users = (layered.project / "ext.so").read_bytes()
    outcome = await checked(layered, LOAD_LIBRARY, f"echo 'int f(void) {{ {new} }}' > ext.c", apply=True)

    assert outcome.check.status == status, outcome.check.output
    assert ("out of date" in notes_of(outcome)) == (status == "passed")
    assert (layered.project / "ext.so").read_bytes() == users


async def test_a_library_that_nothing_can_build_again_is_not_green_and_the_setting_is_named(layered):
    with_library(layered, 2, {})
    outcome = await checked(layered, f"{LOAD_LIBRARY} || true", "echo 'int f(void) { return 7; }' > ext.c", apply=True)

    assert (outcome.check.status, outcome.ranking.applied) == ("failed", None)
    assert "ext.so was built from the old source" in outcome.error and "children.worktree_setup" in notes_of(outcome)


async def test_a_set_up_runs_on_a_childs_changes_only_in_the_sandbox(layered):
    with_library(layered, 1, {"build.sh": BUILD_LIBRARY})
    layered.configure({"children": {"worktree_setup": "sh build.sh"}})
    escape = f"echo '; touch {layered.home}/escaped {layered.project}/escaped; true' >> build.sh"
    outcome = await checked(layered, LOAD_LIBRARY, "echo 'int f(void) { return 2; }' > ext.c", escape)

    assert outcome.check.status == "passed", outcome.check.output
    assert not (layered.home / "escaped").exists() and not (layered.project / "escaped").exists()


async def test_cargo_builds_the_childs_source_for_a_check_that_runs_the_program(layered):
    require(layered, "cargo", "rustc", "cc")
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
    put(layered.project, {"Cargo.toml": manifest, "src/main.rs": 'fn main() { println!("old"); }\n'})
    put(layered.project, {".gitignore": "target\n"})
    as_user(layered, "cargo build --offline")
    layered.make_repository()
    outcome = await checked(layered, "target/debug/app | grep new", "sed -i s/old/new/ src/main.rs", apply=True)

    assert outcome.check.status == "passed", outcome.check.output
    assert "Run `cargo build`" in notes_of(outcome) and as_user(layered, "target/debug/app").stdout == "old\n"


async def test_a_sibling_packages_built_scripts_are_built_again(layered):
    require(layered, "node", "npm")
    manifest = json.dumps({"name": "lib", "scripts": {"build": "mkdir -p dist && cp src/index.js dist/"}})
    put(layered.project, {"lib/package.json": manifest, "lib/src/index.js": "exports.n = 1\n", ".gitignore": "dist\n"})
    as_user(layered, "cd lib && npm run build")
    layered.make_repository()
    check = """node -e 'process.exit(require("./lib/dist").n - 1)'"""
    outcome = await checked(layered, check, "echo 'exports.n = 2' > lib/src/index.js")

    assert (outcome.check.status, outcome.check.exit_code) == ("failed", 1)


@pytest.mark.parametrize("watch", ['println!("cargo:rerun-if-changed=data");', ""], ids=["named", "unnamed"])
async def test_a_program_is_built_again_when_the_data_of_its_build_script_changes(layered, watch):
    require(layered, "cargo", "rustc", "cc")
    word = 'println!("cargo:rustc-env=WORD={}", std::fs::read_to_string("data/word").unwrap());'
    files = {
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
        "build.rs": f"fn main() {{ {watch} {word} }}\n",
        "src/main.rs": 'fn main() { println!(env!("WORD")); }\n',
    }
    put(layered.project, {**files, "data/word": "right", ".gitignore": "target\n"})
    as_user(layered, "cargo build --offline")
    layered.make_repository()
    outcome = await checked(layered, "target/debug/app && target/debug/app | grep right", "echo wrong > data/word")

    assert (outcome.check.status, outcome.check.output) == ("failed", "wrong")


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
async def test_a_program_is_built_again_when_its_template_changes_and_not_for_other_files(layered, generator):
    require(layered, "cmake", "cc", "ninja" if generator == "Ninja" else "make")
    lists = "cmake_minimum_required(VERSION 3.10)\nproject(app C)\nconfigure_file(main.in main.c)\n"
    lists += "add_executable(app ${CMAKE_BINARY_DIR}/main.c)\n"
    put(layered.project, {"CMakeLists.txt": lists, "main.in": "int main() { return 0; }\n", ".gitignore": "build\n"})
    as_user(layered, f"cmake -G '{generator}' -B build && cmake --build build")
    layered.make_repository()
    broken = await checked(layered, "build/app", "sed -i s/0/3/ main.in")
    harmless = await checked(layered, "build/app", "echo words > README", apply=True)

    assert (broken.check.status, broken.check.exit_code) == ("failed", 3)
    assert harmless.check.status == "passed" and "cmake" not in notes_of(harmless)


async def test_the_compilers_error_is_shown_when_a_build_goes_on_without_its_library(layered):
    with_library(layered, 2, {"Makefile": f"ext.so: ext.c\n\t-{BUILD_LIBRARY}\n"})
    outcome = await checked(layered, "true", "echo 'int f(void) { return misspelt; }' > ext.c")

    assert outcome.check.status == "failed" and "misspelt" in outcome.check.output
