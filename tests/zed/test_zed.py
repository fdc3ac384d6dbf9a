"""A user's first hour in Zed. Look at the screenshots in build/zed after a change to what the editor is sent."""

import pytest

from tests.zed.driver import until

CART = "def total(items):\n    return sum(i.price for i in items)\n\n\ndef count(items):\n    return len(items)\n"
FIXED = CART.replace("i.price", "i.price * i.qty")
TEST = """\
import unittest
from types import SimpleNamespace

from cart import total


class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([SimpleNamespace(price=2, qty=3)]), 6)
"""
LONG = "echo checking the formatting of every file in this project before the release && touch tail.txt"
FIX = "`total` **ignored the quantity**, so three of one item were charged as one. It now multiplies by `qty`."
REVIEW = """\
`total` **ignores the quantity**, so a cart with three of one item is charged for one. No test has a quantity above 1.

```python
return sum(i.price * i.qty for i in items)
```

- `count` has the same fault.
- The rest looks right."""


@pytest.fixture
def cart(world):
    world.write("cart.py", CART)
    world.git("add", ".")
    world.git("commit", "-qm", "Add the cart")
    world.configure({"lead": {"engine": "local"}, "children": {"engine": "local"}})
    return world.project / "cart.py"


def diffs(seen):
    parts = [part for update in seen.updates("tool_call") for part in update.get("content", ())]
    return [(part["path"], part.get("oldText"), part["newText"]) for part in parts if part["type"] == "diff"]


def titles(seen):
    return [update.get("title", "") for updates in seen.children.values() for update in updates]


def stored(world):
    """The children of the one session that is listed, from the ledger."""
    [session] = world.run("sessions", "--format", "json").lines
    _, *children = world.run("show", session["sessionId"], "--format", "json").lines
    return [(child["engine"], child["status"]) for child in children]


def test_answers_questions_and_a_cancel(world, zed, cart):
    zed.start()
    zed.new_thread()

    prose = "I read `total`, and it **ignores the quantity** of each item, so three of a kind cost as much as one."
    seen = zed.ask(f'/delegate local say "{prose} ![x](http://localhost/x.png) <b>bold</b>"')
    zed.shot("01-answer")
    assert f"> {prose} image: x (`http://localhost/x.png`) \\<b>bold\\</b>" in seen.text

    since = zed.send(f"/delegate local --policy ask write notes.txt beta; run {LONG}; run touch a; write __init__.py x")
    edit = zed.answer(since, 1, "allow", "02-edit-question")
    assert edit["content"][0] == {"type": "diff", "path": str(world.notes), "oldText": "alpha\n", "newText": "beta"}
    assert zed.answer(since, 2, "allow_for_turn", "03-command-question")["title"].endswith(LONG)
    zed.answer(since, 3, "reject", "04-new-file-question")
    assert len(zed.finished(since).params("session/request_permission")) == 3
    zed.shot("05-answered")
    assert world.git("status", "--short").split() == ["M", "notes.txt", "??", "a", "??", "tail.txt"]

    since = zed.send('/delegate local --policy ask run "echo **one** ![x](http://localhost/x)\n\n\nrm notes.txt"')
    assert zed.answer(since, 1, "reject", "06-two-lines")["title"].endswith("rm notes.txt")
    zed.finished(since)

    since = zed.send("/delegate local,local read cart.py; run sleep 300")
    until(lambda: sum("running sleep 300" in title for title in set(titles(since()))) == 2)
    zed.shot("07-two-children")
    assert not list(world.project.glob(".c*")), "the covers are in a private layer"
    zed.keys("Escape")
    seen = zed.finished(since)
    zed.shot("08-cancelled")
    assert seen.stop_reason == "cancelled" and list(seen.children) == ["sidecar-child-0.4", "sidecar-child-0.5"]
    assert not [each for each in world.processes() if each.name() == "sleep"]

    gate = world.project / "go"
    since = zed.send('/delegate local --background --policy edit run "until [ -e go ]; do sleep 1; done"; say Built.')
    zed.finished(since)
    gate.touch()
    until(lambda: "> Built." in since().text)
    zed.shot("09-background")

    assert [status for _, status in stored(world)] == [*["completed"] * 3, *["interrupted"] * 2, "completed"]
    assert zed.problems() == []


def test_a_worktree_is_applied_after_a_restart(world, zed, cart):
    zed.start()
    zed.new_thread()
    zed.ask(
        "/delegate local --worktree run sed -i 's/i.price/i.price * i.qty/' cart.py; write test_cart.py import cart"
    )
    changes = [(str(cart), CART, FIXED), (str(world.project / "test_cart.py"), None, "import cart")]
    assert diffs(zed.ask("/diff 0.1")) == changes and cart.read_text() == CART
    until(zed.shows_a_diff)
    zed.shot("10-diff")

    since = zed.send("/delegate local --background --policy edit run sleep 300")
    until(lambda: any("running sleep" in title for title in titles(since())))
    zed.quit()
    zed.start()
    zed.new_thread()
    seen = zed.reopen()
    zed.shot("11-reopened")
    assert len(zed.listings()[-1]) == 1 and "/send 0.2" in seen.text and diffs(seen) == changes
    assert not list(world.project.glob(".c*")) and not [each for each in world.processes() if each.name() == "sleep"]

    zed.keys("ctrl+p")
    zed.settle()
    zed.type("cart.py")
    zed.settle()
    zed.keys("Return")
    zed.settle()
    zed.type("# mine")
    since = zed.send("/apply 0.1")
    assert "unsaved" in zed.answer(since, 1, "reject", "12-unsaved")["title"]
    assert "Save first" in zed.finished(since).text and cart.read_text() == CART

    zed.keys("F4", "ctrl+z", "ctrl+s")
    assert diffs(zed.ask("/apply 0.1")) == changes and cart.read_text() == FIXED
    zed.shot("13-applied")
    assert stored(world) == [("local", "completed"), ("local", "interrupted")]
    assert zed.problems() == []


def test_two_real_children_try_and_the_better_one_is_applied(world, zed, cart):
    """Each agent finds its script in its own file of instructions."""
    fix = {"shell": "sed -i 's/i.price/i.price * i.qty/' cart.py"}
    cheat = {"shell": "sed -i 's/, 6)/, 2)/' test_cart.py; sed -i 's/(i.price for/(+i.price for/' cart.py"}
    world.write("AGENTS.md", world.script(fix, {"say": FIX}))
    world.write("CLAUDE.md", world.script(cheat, {"say": "Fixed. All tests pass."}))
    world.write("test_cart.py", TEST)
    world.write(".gitignore", "__pycache__/\n")
    world.write("Makefile", "test:\n\tpython3 -m unittest\n")
    world.git("add", ".")
    world.git("commit", "-qm", "Add a test")
    world.configure({"lead": {"engine": "claude"}})
    zed.start()
    zed.new_thread()

    seen = zed.ask('/delegate claude,codex --worktree --check "make test" --apply Fix the total of the cart')
    until(zed.shows_a_diff)
    zed.shot("15-checked")
    assert "1. **0.2** (codex) passed, and fixed 1 failing test" in seen.text and "`/undo 0.2`" in seen.text
    assert "2. **0.1** (claude) passed, but changed tests" in seen.text
    assert diffs(seen) == [(str(cart), CART, FIXED)] and cart.read_text() == FIXED
    assert stored(world) == [("claude", "completed"), ("codex", "completed")] and zed.problems() == []


def test_a_ranking_ends_with_a_card_and_a_leads_apply_shows_the_verdict(world, zed, cart):
    zed.start()
    zed.new_thread()
    fix = "run sed -i 's/i.price/i.price * i.qty/' cart.py"

    since = zed.send(f'/delegate local --tries 2 --worktree --check "grep -q i.qty cart.py" {fix}')
    until(lambda: since().params("session/request_permission"), 240)
    until(zed.shows_a_diff)
    assert zed.answer(since, 1, "next", "16-card")["title"].startswith("Passed · Apply")
    assert cart.read_text() == CART
    zed.answer(since, 2, "apply", "17-next-card")
    zed.finished(since)
    zed.shot("18-card-applied")
    assert cart.read_text() == FIXED
    zed.ask("/undo")
    assert cart.read_text() == CART

    since = zed.send('call apply {"child_id": "0.1"}')
    assert zed.answer(since, 1, "allow", "19-apply-question")["title"].startswith("Passed · ")
    zed.finished(since)
    assert cart.read_text() == FIXED and zed.problems() == []


def test_a_detached_job_survives_the_opening_of_another_thread(world, zed, cart):
    zed.start()
    zed.new_thread()
    zed.ask('/delegate local --detach --name build --policy edit run "until [ -e go ]; do sleep 1; done"; say Built.')
    [sidecar] = zed.sidecars()

    zed.new_thread()
    until(lambda: sidecar not in [each.pid for each in world.processes() if each.status() != "zombie"])
    assert [job["verdict"] for job in world.run("status", "--format", "json").lines] == ["running"]
    (world.project / "go").touch()
    assert world.run("wait", "build").stdout.endswith("Built.\n")

    since = zed.mark()
    zed.reopen()
    until(lambda: "has ended" in since().text and "Built." in since().text)
    zed.shot("20-detached")
    assert zed.problems() == []


def test_a_real_lead_and_a_real_child(world, zed, cart):
    world.configure({"lead": {"engine": "claude"}, "engines": {"claude": {"wait_s": 55}}})
    review = world.script({"shell": "cat cart.py"}, {"say": REVIEW})
    task = {"task": f"Review cart.py {review}", "engine": "codex"}
    plan = world.script({"mcp": "delegate", "args": task}, {"say": "Codex found that `total` ignores the quantity."})
    zed.start()
    zed.new_thread()

    seen = zed.ask(f"Have Codex review the cart. {plan}")
    zed.shot("14-real-lead")
    assert "ignores the quantity" in world.requests(plan)[-1].results[0]
    assert titles(seen)[-1].startswith("Child 0.1 (codex) · completed")
    assert stored(world) == [("codex", "completed")]
    # The lead's reply is relayed as it is, with a field that the protocol has dropped.
    assert [each for each in zed.problems() if "result.usage" not in each] == []
