"""What a user waits for in a running session: real agents as children, beside the same agents driven directly."""

import shlex
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from benchmarks.rig import SERVE, Editor, Rig, Row, medians_of, seconds
from tests.real.homes import AGENTS, COMMANDS
from tests.real.model import ModelServer
from tests.real.world import World

RUNS = 9
_THINKING_S = 1  # between a result and the follow-up


def answered_s(editor: Editor, text: str) -> float:
    said: list[bytes] = []
    took = seconds(lambda: editor.turn(text, said.append))
    if not any(b"Hello" in line for line in said):
        raise RuntimeError(f"no answer came: {said[-3:]}")
    return took


def directly(rig: Rig, model: ModelServer, engine: str) -> dict[str, float]:
    began = time.perf_counter()
    with rig.editor(shlex.split(COMMANDS[engine])) as editor:
        start = time.perf_counter() - began
        first = answered_s(editor, model.script({"say": "Hello"}))
        time.sleep(_THINKING_S)
        return {"start": start, "direct": start + first, "live": answered_s(editor, model.script({"say": "Hello"}))}


def as_child(rig: Rig, model: ModelServer, engine: str) -> dict[str, float]:
    with rig.editor(SERVE) as editor:
        editor.turn("/delegate trivial stream 1")  # the session has had a child before
        first = answered_s(editor, f"/delegate {engine} {model.script({'say': 'Hello'})}")
        time.sleep(_THINKING_S)
        return {"delegate": first, "send": answered_s(editor, f"/send 0.2 {model.script({'say': 'Hello'})}")}


def rows(rig: Rig, engines: tuple[str, ...] = AGENTS) -> Iterator[Row]:
    with closing(ModelServer()) as model:
        (root := rig.root / "world").mkdir()
        world = World(root, rig.agents, model, credentials=True)
        rig.project, rig.env = world.project, world.env | {"ACP_SIDECAR_CONFIG": rig.env["ACP_SIDECAR_CONFIG"]}
        for engine in engines:
            trials = [partial(way, rig, model, engine) for way in (directly, as_child)]
            medians_of(trials, 1)  # its first starts fill its home folder
            took = medians_of(trials, RUNS)
            yield Row(
                f"`/delegate` to the result, {engine}",
                f"{took['delegate']:.2f} s",
                f"directly: {took['direct']:.2f} s",
                took["delegate"] / took["direct"],
                1.2,
            )
            yield Row(
                f"`/send` to the result, {engine}",
                f"{took['send']:.2f} s",
                f"live: {took['live']:.2f} s; a start: {took['start']:.2f} s",
                (took["send"] - took["live"]) / took["start"],
                0.15,
                " starts more",
            )
