"""Starting a job in a process of its own, which outlives whoever asked for it and ends with the job."""

import base64
import json
import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from sidecar.agents.spec import Asker
from sidecar.base.errors import Refused, SidecarError
from sidecar.base.jsonio import Json
from sidecar.brief.request import DelegateRequest
from sidecar.config.models import Config
from sidecar.control.address import LONGEST_LINE
from sidecar.events import Ask
from sidecar.history.seed import Seed, seed_from
from sidecar.pool.pool import ChildPool
from sidecar.wire.rpc import Failed

COMMAND = "run-detached"


@dataclass(frozen=True)
class JobLaunch:
    """All that its owner is given. It goes down a pipe to our own process, and is never stored."""

    config: Config
    cwd: Path
    state: Path
    requests: list[DelegateRequest]
    settings: Json = field(default_factory=dict)
    """For its session."""
    seed: Seed | None = None
    child_policy: str | None = None
    servers: list[Json] = field(default_factory=list)
    resumes: tuple[str, str] | None = None
    """The session and the id of a plan that is to go on."""

    @classmethod
    async def from_session(cls, pool: ChildPool, requests: list[DelegateRequest]) -> "JobLaunch":
        context = pool.context
        if pool.ledger.folder is None:
            raise Refused("a detached job needs a ledger, or nobody could find it again")
        seed = None
        if context.lead_record and requests[0].forks:
            seed = seed_from(context.lead_record.row, await context.lead_record.history(), requests[0].fork_turns)
        facts = (pool.config, context.roots[0], pool.ledger.folder, requests)
        return cls(*facts, seed=seed, child_policy=context.child_policy, servers=context.editor_servers)

    @classmethod
    def read(cls, line: bytes) -> "JobLaunch":
        launch: JobLaunch = pickle.loads(base64.b64decode(line))
        return launch


async def detach(launch: JobLaunch, ask: Asker | None) -> str:
    """Returns the job's id once it has started. What must be asked before that is asked here."""
    command = [sys.executable, "-P", "-m", "sidecar", COMMAND]
    opening = anyio.open_process(command, stderr=subprocess.DEVNULL, start_new_session=True)
    async with await opening as process:
        assert process.stdin and process.stdout
        lines = BufferedByteReceiveStream(process.stdout)
        try:
            await process.stdin.send(base64.b64encode(pickle.dumps(launch)) + b"\n")
            while "ask" in (told := json.loads(await lines.receive_until(b"\n", LONGEST_LINE))):
                answer = bool(await ask(Ask.model_validate(told["ask"]))) if ask else None
                await process.stdin.send(json.dumps(answer).encode() + b"\n")
        except (anyio.IncompleteRead, anyio.BrokenResourceError, ConnectionError):
            raise SidecarError("the job's own process ended before the job had started; try without --detach") from None
    if "error" in told:
        raise Failed(told["error"], "", told["code"])
    return str(told["job"])


async def detach_from(pool: ChildPool, requests: list[DelegateRequest]) -> str:
    """The session keeps the id, so that it can name the job and report its end."""
    job_id = await detach(await JobLaunch.from_session(pool, requests), pool.context.ask)
    pool.context.session.settings.setdefault("detached", {})[job_id] = "running"
    pool.ledger.save(pool.context.session)
    return job_id
