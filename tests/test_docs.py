"""The examples in the README and the manual run, and their links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sidecar
from sidecar.progress.settings import CircuitSettings

TOP = Path(__file__).parent.parent
PAGES = [TOP / "README.md", TOP / "CONTRIBUTING.md", TOP / "CHANGELOG.md", *sorted((TOP / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, "python")]
)
def test_a_python_example_runs(world, code):
    exec(code, {"__name__": "example"})


@pytest.mark.slow
def test_the_readmes_own_policy_and_own_engine_work(world):
    world.make_repository()
    [script] = [code for code in blocks(PAGES[0], "sh") if "log-only.json" in code]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    done = subprocess.run(
        ["sh", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True, input=""
    )

    assert done.returncode == 0, done.stderr
    assert "Begin" in done.stdout
    assert "Refused: 1 execute" in done.stderr
    assert done.stdout.endswith("hello\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for file, _, heading in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_every_public_name_and_every_threshold_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for name in sidecar.__all__:
        assert getattr(sidecar, name)
    assert [
        name for name in (*sidecar.__all__, *CircuitSettings.model_fields) if not re.search(rf"\b{name}\b", manual)
    ] == []


def test_the_registry_entry_names_this_release():
    entry = json.loads((TOP / "registry" / "acp-sidecar" / "agent.json").read_text())

    assert entry["version"] == sidecar.__version__
    assert entry["distribution"]["uvx"]["package"] == f"acp-sidecar=={sidecar.__version__}"
