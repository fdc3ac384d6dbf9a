"""Seeded noise for all that reads what others wrote. A failure repeats, since each seed is fixed."""

import asyncio
import json
import random
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

from sidecar.agents.stream.reader import Ran, UpdateReader
from sidecar.base import folders
from sidecar.base.errors import ConfigError
from sidecar.base.jsonio import TooDeep, encode
from sidecar.config.loading import load_config, shipped_config
from sidecar.config.reading import read_object
from sidecar.history.entries import Entry
from sidecar.wire.framing import Lines, parse
from tests.support.world import steps

TRACES = Path(__file__).parents[1] / "fixtures/traces"
ODD = [None, True, 0, -1, 1.5, 10**400, float("inf"), float("nan"), "", "x", "\ud800", "a\udfff", "\0", "../x", "${X}"]
ODD += [[], {}, [None], [[]], [{}], {"a": None}, {"\ud800": 1}, "completed", "edit", "tool_call", "~", "(", "a" * 300]
NOISE = [b"\xff", b"\xc3", b"\0", b"\n", b"\r", b'"', b"{", b"}", b"[" * 3000, b"\\ud800", b"\xef\xbb\xbf", b"/*", b","]


def changed(value, rng, rate=0.12):
    """`value` with members dropped, or given the wrong type."""
    if rng.random() < rate:
        return rng.choice(ODD)
    if isinstance(value, dict):
        return {key: changed(item, rng, rate) for key, item in value.items() if rng.random() > rate / 2}
    return [changed(item, rng, rate) for item in value] if isinstance(value, list) else value


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        place = rng.randint(0, len(data))
        data = data[:place] + rng.choice([*NOISE, rng.randbytes(4)]) + data[place + rng.randint(0, 3) :]
    return data


def updates_in(value):
    if isinstance(value, dict) and "sessionUpdate" in value:
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from updates_in(item)


def recorded(engine):
    lines = (line for file in sorted(TRACES.glob(f"{engine}/*.jsonl")) for line in file.read_text().splitlines())
    return [update for line in lines for update in updates_in(json.loads(line))]


def test_framing_loses_no_good_message_among_bad_ones_however_they_are_cut():
    rng = random.Random(1)
    for _ in range(200):
        good = [{"jsonrpc": "2.0", "method": "good", "params": number} for number in range(5)]
        bad = {"jsonrpc": "2.0", "id": 1, **rng.choice([{"method": "m", "params": {}}, {"error": {"code": 1}}])}
        noise = [json.dumps(changed(bad, rng, 0.3)).encode() for _ in good]
        noise = [damaged(line, rng) if rng.random() < 0.6 else line for line in noise]
        data = b"".join(line + b"\n" + encode(message) + b"\n" for line, message in zip(noise, good, strict=True))
        cuts = sorted([0, len(data), *(rng.randint(0, len(data)) for _ in range(rng.randint(0, 60)))])
        lines, found = Lines(rng.choice([100, 1 << 20])), []
        for line in (line for start, end in pairwise(cuts) for line in lines.feed(data[start:end])):
            with suppress(TooDeep):
                found.append(parse(line) if line and isinstance(line, bytes) else None)
        assert [message for message in found if message and message.get("method") == "good"] == good


@pytest.mark.parametrize("engine", ["claude", "codex", "gemini", "opencode"])
def test_the_fold_takes_any_update_and_ends_each_call_that_it_began(engine):
    rng, updates = random.Random(2), recorded(engine)
    for _ in range(60):
        reader, items = UpdateReader("0.1", shipped_config().engine(engine).dialect), []
        for update in (changed(each, rng) for each in rng.choices(updates, k=30)):
            items += reader.feed(update) if isinstance(update, dict) else []
        items += reader.end_round()
        for item in items:
            if isinstance(item, Entry):
                assert encode(item.model_dump()).decode()
            else:
                assert item.call.action() if isinstance(item, Ran) else item.model_dump_json()
        kinds = [getattr(item, "kind", None) for item in items]
        assert kinds.count("child_tool") == kinds.count("child_tool_done")
        reader.prose.answer().encode()


def test_a_config_file_is_read_or_refused_in_words(tmp_path):
    rng, file, top = random.Random(3), tmp_path / "runtime.json", folders.shipped()
    whole = read_object(top / "runtime.json") | {"engines": {"mine": read_object(top / "engines/codex.json")}}
    whole["policies"] = {"mine": read_object(top / "policies/review.json") | {"commands": ["a b"], "hosts": ["a.b:1"]}}
    for _ in range(500):
        part = rng.choice([*whole, "engines", "policies", "policies"])
        text = json.dumps({part: changed(whole[part], rng, rng.choice([0.02, 0.15]))})
        data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
        file.write_bytes(damaged(data, rng) if rng.random() < 0.3 else data)
        try:
            load_config(file)
        except ConfigError as error:
            assert str(file) in str(error)


def hostile_stream(seed, project):
    """Steps that send damaged updates, requests and answers, most of them under the session's real id."""
    rng, updates = random.Random(seed), recorded("claude") + recorded("codex")
    updates = [each for each in updates if each.get("kind") != "edit"]  # an unasked edit would end the noise early
    call = {"toolCallId": "1", "kind": "read", "locations": [{"path": "x"}], "rawInput": {"command": "ls"}}
    requests = {
        "session/request_permission": {"toolCall": call, "options": [{"optionId": "a", "kind": "allow_once"}]},
        "fs/read_text_file": {"path": str(project / "notes.txt"), "line": 1, "limit": 1},
        "terminal/output": {"terminalId": "1"},
        "_unknown": {},
    }
    lines = []
    for number in range(400):
        method = rng.choice(list(requests))
        frame = rng.choice(
            [
                {"method": "session/update", "params": {"sessionId": "@ID@", "update": rng.choice(updates)}},
                {"id": f"n{number}", "method": method, "params": {"sessionId": "@ID@", **requests[method]}},
                {"id": 1000 + number, "result": {}},
            ]
        )
        frame = changed({"jsonrpc": "2.0", **frame}, rng, 0.08)
        if isinstance(frame, dict) and frame.get("id") in (0, True):  # those would be a real answer to a request
            continue
        line = json.dumps(frame).encode()
        lines.append(damaged(line, rng) if rng.random() < 0.15 else line)
    data = re.sub(rb"\[{9,}", b"[", b"\n".join([*lines, b""]))  # nor is a limit passed
    return [{"python": f"with agent.lock: agent.raw({data!r}.replace(b'@ID@', session.id.encode()))"}, {"say": "end"}]


@pytest.fixture
def noisy(world):
    world.check_frames = False
    world.configure({"circuit": {"profile": "off"}})
    return world


async def test_children_that_send_noise_end_normally_beside_a_healthy_one(noisy, capfd):
    go = noisy.root / "go"
    async with noisy.pool() as pool:
        healthy = await pool.spawn(steps({"until": str(go)}, {"say": "well"}), policy="read-only")
        tasks = [steps(*hostile_stream(seed, noisy.project)) for seed in range(3)]
        outcomes = await asyncio.gather(*(pool.delegate(task, policy="read-only") for task in tasks))
        go.touch()

        assert (await pool.wait(healthy)).answer == "well"
    assert [(each.status, each.answer[-3:]) for each in outcomes] == [("completed", "end")] * 3
    assert "Traceback" not in "".join(capfd.readouterr())


async def test_a_session_whose_lead_sends_noise_does_not_disturb_another(noisy, capfd):
    go = noisy.root / "go"
    async with noisy.editor() as editor:
        healthy, waiting = editor.session, editor.prompt({"until": str(go)}, {"say": "well"})
        await editor.open()
        ended = await editor.prompt(*hostile_stream(9, noisy.project))
        go.touch()

        assert ended["stopReason"] == (await waiting)["stopReason"] == "end_turn"
        assert editor.text(healthy) == "well"
    assert "Traceback" not in "".join(capfd.readouterr())
