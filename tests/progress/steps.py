"""Building steps, and reading what a circuit makes of them."""

import itertools
import random

from sidecar import ProgressCircuit, Step

_fresh = itertools.count()


def word():
    """Never the same twice, and with no digit for a rule to mask."""
    return "w" + "".join(chr(97 + int(digit)) for digit in f"{next(_fresh):05}")


def words(count):
    return " ".join(word() for _ in range(count))


def run(command, output, failed=False, name="shell"):
    return Step(name, "execute", {"command": command}, "failed" if failed else "completed", output)


def finding():
    return Step(word(), "read", {"path": word()}, "completed", words(12))


def failure(output=None, name=None):
    """A call that is like no other, and fails."""
    return Step(name or word(), "fetch", {"url": words(4)}, "failed", output or words(3))


def edit(output="Edit applied."):
    return Step("edit", "edit", {"path": "a.py", "new": word()}, "completed", output)


def essay(seed, length=500):
    chance = random.Random(seed)
    return Step(text="".join(chance.choices("abcdefghijklmnop ", k=length)))


def verdicts(steps, profile="strict", **thresholds):
    """What each step that calls for anything calls for, by its number from 1."""
    circuit = ProgressCircuit(profile, **thresholds)
    every = {number: circuit.observe(step) for number, step in enumerate(steps, 1)}
    return {number: (verdict.action, verdict.rule) for number, verdict in every.items() if verdict.action}


def stop(steps, profile="strict", **thresholds):
    """The number of the step that trips the circuit, and the rule."""
    said = verdicts(steps, profile, **thresholds)
    return next(((number, rule) for number, (action, rule) in said.items() if action == "stop"), None)
