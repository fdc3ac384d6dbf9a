"""`status`, on what real runs have stored."""

import json

import pytest

from tests.support.jail import shell
from tests.support.world import steps

pytestmark = pytest.mark.slow


def attempt(world, name, script, *flags, check="true", more=()):
    options = ["--name", name, "--worktree", "--check", check, "--retries", "0", *flags]
    return world.cli("run", *options, steps(shell(script), *more))


def status(world, *flags):
    return [json.loads(line) for line in world.cli("status", "--format", "json", *flags).stdout.splitlines()]


def test_an_empty_project_has_none_and_nothing_is_created(world):
    assert "No job of this project" in world.cli("status").stdout
    assert not world.state.exists()


def test_it_tells_good_work_from_bad_and_what_no_longer_merges(world):
    world.make_repository()
    attempt(world, "good", "echo a > a; echo b >> a", check="ls a")
    attempt(world, "bad", "echo b > b", check="false")
    attempt(world, "late", "echo beta > notes.txt", check="")
    attempt(world, "landed", "echo gamma > notes.txt", "--tries", "2", "--apply")

    found = {each["name"]: each for each in status(world)}

    assert {name: (each["verdict"], each["changedLines"], each["merges"]) for name, each in found.items()} == {
        "late": ("unchecked", 2, False),
        "bad": ("failed", 1, True),
        "good": ("passed", 2, True),
    }
    assert (found["late"]["conflicts"], found["good"]["evidenceLabel"]) == (["notes.txt"], "fixed")
    assert world.git("status", "--short") == " M notes.txt\n"
    lines = world.cli("status", "-n", "1").stdout.splitlines()
    assert lines[1].split()[:4] == ["unchecked", "late", "2", "conflict"] and lines[2].startswith("And 2 more")
    assert "1 other attempt," in lines[-1]
    (world.project / "b").write_text("b\n")
    assert [each["name"] for each in status(world) if each["isPresent"]] == ["bad"]


def test_what_runs_or_asks_comes_first_and_other_projects_are_left_out(world, monkeypatch):
    world.make_repository()
    world.cli("run", "--detach", "--name", "asks", steps({"say": "QUESTION: Which port?"}))
    world.cli("wait", "asks")
    world.cli("run", "--detach", "--name", "runs", steps({"hang": True}))
    attempt(world, "done", "echo a > a")

    found = [(each["name"], each["verdict"], each["question"]) for each in status(world)]
    world.cli("stop", "runs")
    world.cli("wait", "runs")

    assert found == [("runs", "running", None), ("asks", "question", "Which port?"), ("done", "passed", None)]
    monkeypatch.chdir(world.home)
    assert status(world) == []


def test_engines_are_counted_with_their_applies_undos_and_cost(world):
    world.make_repository()
    world.mock("other")
    cost = {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": 0.25, "currency": "USD"}}
    attempt(world, "one", "echo a > a", "--apply", more=[{"update": cost}])
    attempt(world, "two", "echo b > b", "--apply", more=[{"update": cost}])
    attempt(world, "three", "echo c > c", "-e", "other", check="false")
    world.cli("undo", "one")

    *engines, disk = status(world, "--engines")

    keys = ("engine", "attempts", "checked", "passed", "applied", "undone", "costUsd")
    assert [[each[key] for key in keys] for each in engines] == [
        ["child", 2, 2, 2, 2, 1, 0.5],
        ["other", 1, 1, 0, 0, 0, None],
    ]
    assert 0 < sum(each["diskBytes"] for each in engines) < disk["diskBytes"]
