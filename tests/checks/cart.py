"""A small project with a bug, and what attempts may do to it."""

from tests.workspaces.helpers import put

BUGGY = "def total(prices):\n    return sum(prices[1:])\n\n\ndef count(prices):\n    return len(prices)\n"
FIXED = BUGGY.replace("[1:]", "")
HEAD = "import unittest\n\nimport cart\n\n\nclass Cart(unittest.TestCase):\n"


def case(name, *lines):
    return f"    def test_{name}(self):\n" + "".join(f"        {line}\n" for line in lines) + "\n"


COUNT = case("count", "self.assertEqual(cart.count([1]), 1)")
TOTAL = case("total", "self.assertEqual(cart.total([1, 2]), 3)")


def make(world, *cases, code=BUGGY, files=None):
    own = {"cart.py": code, "test_cart.py": HEAD + "".join(cases), ".gitignore": "__pycache__/\n"}
    put(world.project, own | (files or {}))
    world.make_repository()
