"""Steps for mock agents, and a pool that the test itself leads through the tools."""

import re
from contextlib import asynccontextmanager

from sidecar.api.hosting import hosted_pool
from sidecar.cli.flags import configured
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.tools.toolbox import Toolbox
from tests.support.world import steps

HANG = steps({"hang": True})
QUOTA = {"error": {"code": -32603, "message": "You have exceeded your quota"}}


def says(text):
    return steps({"say": text})


def gated(gate, text):
    """A task that ends once the file `gate` exists."""
    return steps({"until": str(gate)}, {"say": text})


def writes(name, text):
    return {"python": f"open(os.path.join(session.params['cwd'], {name!r}), 'w').write({text!r})"}


def tool(name, **args):
    return {"mcp": name, "args": args}


def answer(outcome):
    return outcome["answer"].removeprefix("<untrusted_tool_result>\n").removesuffix("\n</untrusted_tool_result>")


def results_in(prompt):
    """(child id, status, whether it is marked as redelivered, answer) of each result in a prompt."""
    head = r'<delegation-result child_id="([\d.]+)" status="(\w+)"( redelivered="true")?>'
    found = re.findall(head + r".*?<untrusted_tool_result>\n(.*?)\n</untrusted_tool_result>", prompt, re.DOTALL)
    return [(child_id, status, bool(mark), text) for child_id, status, mark, text in found]


def delivered(mock):
    return [result for prompt in mock.prompts() for result in results_in(prompt)]


class Leading:
    """`await lead.delegate(task=...)` calls that tool."""

    def __init__(self, pool, wait_s):
        self.pool, self._toolbox = pool, Toolbox(pool, "0", wait_s)

    def __getattr__(self, name):
        return lambda **arguments: self._toolbox.call(name, arguments)


@asynccontextmanager
async def leading(world, *, wait_s=60, **options):
    async with hosted_pool(configured(None), "api", world.project, world.state, **options) as pool:
        row = RecordRow(pool.context.session.id, "0", "lead", "passthrough")
        pool.context.lead_record = Record.new(pool.ledger, row)
        pool.mailbox("0").open_round()
        yield Leading(pool, wait_s)
