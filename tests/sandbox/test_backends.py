"""Choosing a backend, going without one, and what `srt` is told."""

import json
import shlex
import sys

import pytest

from sidecar import AcpUnavailable, sandbox
from sidecar.sandbox import bubblewrap, srt
from sidecar.sandbox.remedies import remedy
from tests.support.jail import plant
from tests.support.scripts import call, decisions

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def install(path, script):
    path.unlink(missing_ok=True)
    plant(path, f"#!/bin/sh\n{script}\n").chmod(0o755)


@pytest.fixture
async def bare(world, monkeypatch):
    (world.bin / "bwrap").unlink(missing_ok=True)
    monkeypatch.setattr(sandbox, "_found", [await bubblewrap.probe()])
    return world


async def test_optional_says_that_it_is_off_and_the_sandboxed_exceptions_lapse(bare):
    bare.sandbox("optional")
    outcome, events = await bare.run(call("execute"), policy="review")

    assert not outcome.sandboxed and not events[0].sandboxed
    assert "sandbox is off" in outcome.notes[0] and "apt install bubblewrap" in outcome.notes[0]
    assert decisions(events) == [("execute", "reject", "kind")]


async def test_required_starts_nothing(bare):
    bare.sandbox("required")
    with pytest.raises(AcpUnavailable, match="requires the OS sandbox, but bubblewrap is not installed"):
        await bare.run("Hello")

    assert bare.child.logs() == []


async def test_a_bubblewrap_that_cannot_run_is_explained(world):
    install(world.bin / "bwrap", "echo 'setting up uid map: Permission denied' >&2; exit 1")
    found = await bubblewrap.probe()

    assert "uid map" in found and remedy(str(world.bin / "bwrap")) in found


@pytest.mark.parametrize(
    ("file", "text", "fix"),
    [
        (".dockerenv", "", "--security-opt seccomp=unconfined"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", '"/opt/bwrap" flags=(unconfined) { userns, }'),
        ("proc/sys/user/max_user_namespaces", "0", "sysctl -w user.max_user_namespaces="),
    ],
)
def test_the_fix_for_each_platform_is_one_line_to_paste(tmp_path, file, text, fix):
    plant(tmp_path / file, text)

    _, line = remedy("/opt/bwrap", tmp_path).splitlines()

    assert fix in line and shlex.split(line)


async def test_a_project_cannot_bring_its_own_backend(bare, monkeypatch):
    for name in ("bwrap", "srt"):
        install(bare.project / name, "exit 0")
    monkeypatch.setenv("PATH", f".::{bare.bin}")

    assert "not installed" in await bubblewrap.probe() and "not installed" in srt.probe()


@pytest.mark.parametrize("policy", ["none", "review", "edit"])
async def test_srt_is_given_the_same_terms(world, monkeypatch, policy):
    copy = world.root / "settings.json"
    install(world.bin / "srt", f'cat "$2" > {copy}; exec sh -c "$4"')
    monkeypatch.setattr(sandbox, "_found", [srt.probe()])
    world.sandbox("required")
    world.configure({"policies": {policy: {"hosts": ["*.example.org", "localhost:8080", "litellm:4000"]}}})
    outcome, _ = await world.run("Hello", policy=policy)

    network, files, *_ = json.loads(copy.read_text()).values()
    project = str(world.project)
    assert outcome.sandboxed and "untested" in srt.probe().name
    assert "srt cannot allow litellm:4000" in outcome.notes[0]
    assert network["allowedDomains"] == ["*.example.org", "localhost:8080"]
    assert {str(world.home), str(world.state)} <= set(files["denyRead"])
    assert f"{project}/.git" in files["denyWrite"]
    assert not any(map(world.config_file.is_relative_to, files["allowWrite"]))
    assert (project in files["denyRead"]) == (policy == "none")
    assert (project in files["allowWrite"]) == (project not in files["denyWrite"]) == (policy == "edit")
