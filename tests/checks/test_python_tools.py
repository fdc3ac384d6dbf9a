"""Checks on projects that tox and Poetry have set up, with no registry in the sandbox's reach."""

import pytest

from sidecar.toolchains.dependencies import install_steps
from sidecar.toolchains.project import Project
from tests.checks.helpers import checked
from tests.support.toolchains import Registry, as_user, lend_python, require, wheel
from tests.workspaces.helpers import exactly, put

pytestmark = pytest.mark.slow

BUILDER = """
import tarfile, zipfile

def build_sdist(sdist_directory, config_settings=None):
    with tarfile.open(f"{sdist_directory}/app-1.tar.gz", "w:gz") as archive:
        for name in ("pyproject.toml", "src/app.py"):
            archive.add(name, f"app-1/{name}")
    return "app-1.tar.gz"

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    name, info = "app-1-py3-none-any.whl", "app-1.dist-info"
    with zipfile.ZipFile(f"{wheel_directory}/{name}", "w") as archive:
        archive.write("src/app.py", "app.py")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: app\\nVersion: 1\\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        archive.writestr(f"{info}/RECORD", "")
    return name
"""
TOX_PROJECT = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\n'
    '[build-system]\nrequires = ["builder"]\nbuild-backend = "builder"\n',
    "tox.ini": "[testenv]\ncommands = python -c 'import app; assert app.VALUE == 2'\n",
    "src/app.py": "VALUE = 1\n",
    ".gitignore": ".tox\n__pycache__\n",
}


@pytest.mark.timeout(400)
async def test_tox_installs_the_attempts_code_with_no_registry_for_the_child_or_its_check(layered, monkeypatch):
    require(layered, "tox")
    lend_python(layered)
    wheel(layered.root / "index/builder", "builder", "1", BUILDER)
    put(layered.project, TOX_PROJECT)
    with Registry(layered.root / "index") as registry:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{registry.host}")
        monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        as_user(layered, "tox -e py --notest")
    [record] = layered.project.glob(".tox/.pkg/lib/*/site-packages/builder-1.dist-info/RECORD")
    record.write_text(f"{record.read_text()}builder-1.dist-info,,\nabsent/__pycache__,,\n")  # as virtualenv seeds one
    layered.make_repository()
    before = exactly(layered.project / ".tox")

    wrong = await checked(layered, "tox -e py", "echo 'VALUE = 3' > src/app.py")
    right = await checked(layered, "tox -e py", "echo 'VALUE = 2' > src/app.py", "tox -qe py && echo mine", apply=True)

    assert wrong.check.status == "failed" and "AssertionError" in wrong.check.output
    assert (right.check.status, right.changed_files) == ("passed", ["src/app.py"]), right.check.output
    assert "mine" in right.answer and exactly(layered.project / ".tox") == before


POETRY_MANIFEST = """
[project]
name = "app"
version = "1"
requires-python = ">=3.9"
optional-dependencies = { fast = ["speeder"], slow = ["brake"] }

[tool.poetry]
package-mode = false
group.docs.dependencies = { writer = "*" }
group.dev.dependencies = { runner = "*" }
group.test = { optional = true, dependencies = { judge = "1" } }
"""


@pytest.mark.parametrize("changed", [["poetry.lock"], ["poetry.lock", "pyproject.toml"]])
def test_poetry_is_asked_for_the_groups_and_extras_that_the_user_has_installed(world, changed):
    grown = POETRY_MANIFEST.replace('runner = "*"', 'runner = "*", added = "*"')
    put(world.project, {"pyproject.toml": grown if len(changed) == 2 else POETRY_MANIFEST, "poetry.lock": ""})
    installed = [f"lib/python3/site-packages/{name}-1.dist-info/RECORD" for name in ("speeder", "runner", "judge")]
    put(world.project / ".venv", dict.fromkeys(["pyvenv.cfg", *installed], ""))
    versions = {"poetry.lock": (b"old", b""), "pyproject.toml": (POETRY_MANIFEST.encode(), grown.encode())}

    [step] = install_steps(Project(world.project, world.project), changed, versions.__getitem__)

    assert step.commands == ("poetry install --without=docs --with=test --extras=fast",)


async def test_a_poetry_upgrade_is_checked_in_the_environment_that_poetry_keeps_elsewhere(layered, monkeypatch):
    require(layered, "poetry")
    lend_python(layered)
    monkeypatch.setenv("POETRY_KEYRING_ENABLED", "false")
    for name in ("speeder", "brake", "writer", "runner"):
        wheel(layered.root / "index" / name, name, "1", "")
    for version in ("1", "2"):
        wheel(layered.root / "index/judge", "judge", version, f"VERSION = {version}\n")
    with Registry(layered.root / "index") as registry:
        source = f'source = [{{ name = "own", url = "http://{registry.host}" }}]\n'
        put(layered.project, {"pyproject.toml": POETRY_MANIFEST + source})
        as_user(layered, "poetry install --without docs --with test")
        layered.make_repository()
        layered.configure({"children": {"access": {"hosts": [registry.host]}}})
        check = "poetry run python -c 'import judge; assert judge.VERSION == 2'"
        outcome = await checked(layered, check, """sed -i '/judge/s/"1"/"2"/' pyproject.toml""", "poetry lock")

    assert outcome.check.status == "passed", outcome.check.output
    assert as_user(layered, check, check=False).returncode == 1
