"""Spawn, finish, wait, send, cancel, wake and restart, in a seeded random order. The checks hold for any timing.

For many seeds, with the sidecar killed at each restart too:
    SEEDS=100 KILL=1 pytest tests/session/test_randomised.py
"""

import asyncio
import itertools
import os
import random
from collections import Counter

import pytest

from sidecar.history.entries import Delegated
from sidecar.history.ledger import open_ledger
from sidecar.history.record import whole_history
from tests.pool.helpers import answer, results_in, tool
from tests.support.editor import eventually
from tests.support.world import steps

pytestmark = pytest.mark.slow

SEEDS, KILL = int(os.environ.get("SEEDS", 3)), bool(os.environ.get("KILL"))
MAX_PARALLEL, MAX_TOTAL = 3, 2
MISHAPS = [{"exit": 1}, {"error": {"code": -32603, "message": "Oops"}}, {"end": {"stopReason": "max_tokens"}}]


class Play:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.numbers, self.gates, self.turns = itertools.count(), [], []
        self.with_commands = seed % 2

    def task(self):
        number = next(self.numbers)
        self.gates.append(gate := self.world.root / f"gate-{number}")
        last = self.random.choice([{"until": str(gate)}, {"until": str(gate)}, {"sleep": 0}, {"exit": 1}])
        return steps({"say": f"answer-{number};"}, last)

    def child_id(self):
        return f"0.{self.random.randint(1, 4)}"

    def call(self):
        return self.random.choice(
            [
                lambda: tool("delegate", task=self.task(), background=True),
                lambda: tool("delegate", task=self.task(), background=True),
                lambda: tool("delegate", task=self.task()),
                lambda: tool("wait"),
                lambda: tool("wait", child_ids=[self.child_id()]),
                lambda: tool("send", child_id=self.child_id(), message=self.task()),
                lambda: tool("stop", child_id=self.child_id()),
            ]
        )()

    def open_gates(self, count):
        self.random.shuffle(self.gates)
        for gate in self.gates[:count]:
            gate.touch()
        del self.gates[:count]

    async def act(self, editor):
        for action in self.random.choices(["prompt", "finish", "cancel", "send"], [5, 5, 2, self.with_commands], k=9):
            if action == "prompt":
                mishap = [self.random.choice(MISHAPS)] if self.random.random() < 0.2 else []
                self.turns.append(editor.prompt(*(self.call() for _ in range(self.random.randint(1, 5))), *mishap))
            elif action == "finish":
                self.open_gates(3)
            elif action == "send":
                self.turns.append(editor.prompt(f"/send {self.child_id()} {self.task()}"))
            else:
                editor.cancel()
            if self.turns:  # varies the interleaving; nothing depends on how far it gets
                await asyncio.wait(self.turns[-1:], timeout=self.random.choice([0, 0.02, 0.2, 0.6]))

    async def drain(self, editor):
        self.open_gates(len(self.gates))
        await asyncio.gather(*self.turns, return_exceptions=True)
        while True:
            await editor.prompt(tool("wait"))
            if not self.world.lead.tool_results()[-1]["running"]:
                return await editor.prompt("That is all")


def rounds(lead):
    """For each prompt to the lead: the results that it was shown, its tool results, and whether it ended normally."""
    found = []
    for log in lead.logs():
        prompt_id = None
        for sender, frame in log:
            if sender == "client" and frame.get("method") == "session/prompt":
                text = "\n".join(block["text"] for block in frame["params"]["prompt"])
                prompt_id = frame["id"]
                found.append({"shown": results_in(text), "calls": [], "normal": False})
            elif sender == "mcp":
                outcomes = frame["result"].get("finished", [frame["result"]])
                found[-1]["calls"].append(frame)
                found[-1]["shown"] += [
                    (each["childId"], each["status"], "redelivered" in each, answer(each))
                    for each in outcomes
                    if "answer" in each
                ]
            elif sender == "agent" and "method" not in frame and frame["id"] == prompt_id:
                found[-1]["normal"] = frame.get("result") == {"stopReason": "end_turn"}
    return found


def most_at_once(editor):
    running, most = set(), 0
    for update in editor.updates():
        if update.get("toolCallId", "").startswith("sidecar-child-"):
            (running.add if update["status"] == "in_progress" else running.discard)(update["toolCallId"])
            most = max(most, len(running))
    return most


async def recorded(world, session):
    async with open_ledger(world.state) as ledger:
        history = await ledger.read(lambda store: whole_history(store, store.records(session, "0")[-1]))
    outcomes = [each.entry.outcome for each in history if isinstance(each.entry, Delegated)]
    return Counter((each.child_id, each.status, each.answer) for each in outcomes)


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_no_result_is_lost_or_repeated_unmarked_and_no_cap_is_passed(world, seed):
    """The `world` fixture also fails the test if a busy agent got a second prompt."""
    world.configure({"children": {"max_parallel": MAX_PARALLEL, "max_total": MAX_TOTAL}, "circuit": {"profile": "off"}})
    world.mock("child", reloads=True)
    world.lead = world.mock("lead", {"wait_s": 0.2}, reloads=True, always=[{"sleep": 0.02}])
    play, session = Play(world, seed), None
    for is_last in (False, False, True):
        async with world.editor(session=not session, spawn=KILL and not is_last) as editor:
            session = editor.session or await editor.open("session/resume", sessionId=session)
            await play.act(editor)
            if is_last:
                await play.drain(editor)
            elif KILL:
                editor.process.kill()
        await eventually(lambda: not world.leftovers())

    results, every = await recorded(world, session), rounds(world.lead)
    shown = [(each["normal"], marked, (i, status, text)) for each in every for i, status, marked, text in each["shown"]]
    calls = [call["result"] for each in every for call in each["calls"]]
    assert {key for normal, _, key in shown if normal} == set(results), "lost"
    assert {call["childId"] for call in calls if "childId" in call} <= {key[0] for key in results}, "lost"
    assert Counter(key for _, marked, key in shown if not marked) <= results, "repeated unmarked"
    assert max(map(most_at_once, world.editors)) <= MAX_PARALLEL
    if not play.with_commands:  # which are messages of the user too, and start the count again
        started = [[c for c in each["calls"] if c["tool"] == "delegate" and not c["isError"]] for each in every]
        assert max(map(len, started)) <= MAX_TOTAL
