"""A plan's file, as people type it."""

import pytest

GOOD = """\
check: true
tasks:
  docs: {task: Document it., needs: [api], check: ""}
  api:
    task: |
      Add the endpoints: all of them.
    needs: schema
    tries: 2
  schema: Add the table.
  review: {role: reviewer, needs: [api, docs]}
"""
ORDER = "1. schema\n2. api (needs schema)\n3. docs (needs api)\n4. review (needs api, docs)\n"


def dry_run(world, data, name="plan.yaml"):
    (world.root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return world.cli("run", "--plan", world.root / name, "--dry-run")


@pytest.mark.parametrize(
    "data",
    [GOOD, GOOD.replace("\n", "\r\n").encode("utf-8-sig"), GOOD.encode("utf-16"), GOOD.replace("  ", "\xa0\xa0")],
)
def test_a_dry_run_shows_the_order(world, data):
    assert dry_run(world, data).stdout == ORDER and world.child.logs() == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("tries", "trys", "line 8: unknown key 'trys'; did you mean 'tries'"),
        ("needs: schema", "needs: shema", "line 7: unknown task 'shema'; did you mean 'schema'"),
        ("needs: schema", "needs: docs", "line 3: these tasks wait for each other: docs needs api needs docs"),
        ("check: true", "apply: true", "line 1: a plan cannot set apply"),
        ("check: true", "on: moon", "line 9: schema: unknown environment 'moon'"),
        ("tries: 2", "tries: two", "line 4: api: tries: should be a whole number"),
        ("tries: 2", "engine: cloude", "line 4: api: unknown engine 'cloude'"),
        ("  review:", "  api:", "line 10: 'api' is given twice"),
        ("    tries", "\ttries", "indent with spaces, not tabs"),
        ("Document it.", "Document it, briefly", "line 3: 'briefly' is read as a key"),
        ("check: true", "```yaml", "line 1: found character that cannot start any token; remove the ``` lines"),
        ("schema: Add the table.", "schema: &a [*a, *a]", "aliases make it too large"),
    ],
)
def test_a_fault_gets_its_line_and_its_fix(world, old, new, words):
    done = dry_run(world, GOOD.replace(old, new))

    assert done.returncode == 2 and words in done.stderr


def test_json_gets_lines_too(world):
    done = dry_run(world, '{\n\t"tasks": {\n\t\t"a": {"task": "x",\n"needs": ["b"]}, // why\n}}', "plan.json")

    assert "line 4: unknown task 'b'" in done.stderr


@pytest.mark.slow
def test_more_than_a_thousand_tasks_are_refused(world):
    def plan(count):
        return "tasks:\n" + "".join(f"  t{number}: {{task: Go}}\n" for number in range(count))

    assert "more than 1,000 tasks" in dry_run(world, plan(1001)).stderr
    assert len(dry_run(world, plan(1000)).stdout.splitlines()) == 1000
