"""`doctor --live`: one tiny real task for an engine, as a child in a scratch folder."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from sidecar.api.hosting import hosted_pool
from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.text import one_line
from sidecar.brief.request import DelegateRequest
from sidecar.config.loading import layered
from sidecar.config.models import Config
from sidecar.environments.local.launching import obstacles
from sidecar.events import LEAD, AcpOutcome, Value
from sidecar.history.entries import CallFinished
from sidecar.sandbox import probe

TASK = (
    "This is a test of your set-up. Read the file word.txt in this folder. Then run the command `sh check.sh`. "
    "Answer with the word in the file and what the command printed."
)
_TIMEOUT_S = 120


class Step(Value):
    step: Literal["answer", "read", "run"]
    ok: bool
    detail: str | None = None


async def try_task(config: Config, engine: str) -> tuple[list[Step], list[str]]:
    """How each step went, and the notes. Nothing is stored, and no other engine takes over."""
    usual = config.policy(config.children.policy)
    policy: Json = {
        "extends": "read-only",
        "by_kind": {"execute": "allow"},
        "sandbox": usual.sandbox,
        "hosts": usual.hosts,
    }
    if usual.sandbox == "off" or isinstance(await probe(), str):  # then nothing but its own command may run
        policy |= {"by_kind": {}, "commands": [["sh", "check.sh"], ["cat", "word.txt"]]}
    layer = {
        "policies": {"doctor": policy},
        "engines": {engine: {"fallback": []}},
        "children": {"max_depth": 1, "max_total": 1},
    }
    word = os.urandom(4).hex()
    number = int.from_bytes(os.urandom(3)) + 10**6
    with tempfile.TemporaryDirectory(prefix="acp-sidecar-doctor-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        (folder / "word.txt").write_text(f"{word}\n")
        (folder / "check.sh").write_text(f"echo $(({number} * 7))\n")
        request = DelegateRequest(task=TASK, engine=engine, policy="doctor", timeout_s=_TIMEOUT_S)
        try:
            async with hosted_pool(layered(config, layer, "doctor"), "run", folder, None) as pool:
                job = await pool.submit(LEAD, [request], by_user=True)
                outcome = (await pool.result(job)).outcome()
                entries = [each.entry for each in await job.children[0].record.history()]
        except SidecarError as error:
            return [Step(step="answer", ok=False, detail=str(error))], []
    calls = [each for each in entries if isinstance(each, CallFinished)]
    return _steps(outcome, calls, word, str(number * 7)), [*outcome.notes, *_refused_paths(calls)]


def _steps(outcome: AcpOutcome, calls: list[CallFinished], word: str, printed: str) -> list[Step]:
    said = " ".join([outcome.answer, *(call.output or "" for call in calls)])

    def step(name: Literal["read", "run"], ok: bool, file: str) -> Step:
        tries = [call for call in calls if file in f"{call.title} {call.input} {call.paths}"]
        ok = ok or (name == "read" and any((call.tool_kind, call.status) == ("read", "completed") for call in tries))
        if tries:
            cause = one_line(tries[-1].output or f"its call {tries[-1].status}", 300)
        else:
            cause = "it did not try"
        return Step(step=name, ok=ok, detail=None if ok else cause)

    answered = outcome.status == "completed" and bool(outcome.answer)
    answer = Step(step="answer", ok=answered, detail=None if answered else outcome.error or "it said nothing")
    return [answer, step("read", word in said, "word.txt"), step("run", printed in said, "check.sh")]


def _refused_paths(calls: list[CallFinished]) -> list[str]:
    lines = (line for call in calls for line in (call.output or "").splitlines())
    return [f"Refused: {one_line(line, 200)}" for line in lines if obstacles.REFUSED_FILE.search(line)][:5]
