"""The cost of standing in the path of every token."""

import json
import re
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.rig import AGENT, HERE, NOISY_RUNS, SERVE, Rig, Row, medians

CHUNKS = 30_000
STALL_S = 6


def relays(rig: Rig) -> dict[str, list[str]]:
    return {
        "ours": SERVE,
        "typed": [sys.executable, str(HERE / "typed_relay.py"), *AGENT],
        "conductor": ["node", str(HERE / "conductor.mjs"), str(rig.agents / "peers"), *AGENT],
    }


def flood_cpu_us(rig: Rig, argv: list[str]) -> float:
    lines: list[bytes] = []
    with rig.editor(argv) as editor:
        editor.turn("flood 10")
        before = editor.cpu_s()
        editor.turn(f"flood {CHUNKS}", lines.append)
        spent = editor.cpu_s() - before
    numbers = [int(found) for found in re.findall(rb"Chunk (\d+)", b"".join(lines))]
    if argv is SERVE and numbers != list(range(CHUNKS)):
        raise RuntimeError("chunks were lost or reordered")
    return spent / CHUNKS * 1e6


def paced_latency_us(rig: Rig, argv: list[str]) -> float:
    arrivals: list[tuple[int, bytes]] = []
    with rig.editor(argv) as editor:
        editor.turn("flood 10")
        editor.turn("paced 200", lambda line: arrivals.append((time.monotonic_ns(), line)))
    return (
        statistics.median(at - int(json.loads(line)["params"]["update"]["content"]["text"]) for at, line in arrivals)
        / 1e3
    )


def stalled_growth_mb(rig: Rig, argv: list[str]) -> float:
    with rig.editor(argv) as editor:
        editor.turn("flood 10")
        before = editor.memory_mb()
        editor.prompt("flood 1000000")
        time.sleep(STALL_S)
        return editor.memory_mb() - before


def rows(rig: Rig) -> Iterator[Row]:
    peers = relays(rig)
    cpu = medians({name: partial(flood_cpu_us, rig, argv) for name, argv in peers.items()}, NOISY_RUNS)
    for peer, limit in (("typed", 0.1), ("conductor", 1.25)):
        yield Row(
            "CPU per relayed update",
            f"{cpu['ours']:.1f} µs",
            f"{peer}: {cpu[peer]:.1f} µs",
            cpu["ours"] / cpu[peer],
            limit,
        )

    paths = {"none": AGENT, "ours": SERVE, "typed": peers["typed"]}
    latency = medians({name: partial(paced_latency_us, rig, argv) for name, argv in paths.items()}, NOISY_RUNS)
    ours, typed = latency["ours"] - latency["none"], latency["typed"] - latency["none"]
    yield Row("Added latency at a model's pace", f"{ours:.0f} µs", f"typed: {typed:.0f} µs", ours / typed, 0.5)

    growth = medians({name: partial(stalled_growth_mb, rig, peers[name]) for name in ("ours", "conductor")}, runs=3)
    beside = f"conductor: {growth['conductor']:.0f} MB"
    yield Row("Memory growth, editor stalled", f"{growth['ours']:.0f} MB", beside, growth["ours"], 25, " MB")
