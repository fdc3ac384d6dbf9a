"""After the handshake: a child's effort, what its role wishes for, and the servers that its engine cannot take."""

from collections.abc import Callable

from sidecar.agents import failures
from sidecar.agents.connection.handshake import Opened, choices_of, choose, offers, option_of
from sidecar.agents.connection.link import Link
from sidecar.agents.spec import AgentSpec
from sidecar.base.errors import AcpUnavailable
from sidecar.base.redact import masked
from sidecar.base.text import listed, one_line
from sidecar.wire.peer import RpcError

_OPTIONS = {"model": "model", "effort": "thought_level"}


async def tune(link: Link, spec: AgentSpec, opened: Opened, remark: Callable[[str], None]) -> None:
    """The model comes first, since the levels of effort depend on it."""
    wanted = {
        "model": None if spec.model else spec.wishes.get("model"),
        "effort": spec.effort or spec.wishes.get("effort"),
    }
    for what, value in wanted.items():
        if value and (cause := await _set(link, opened, what, value)):
            if what == "effort" and spec.effort and option_of(opened.reply, _OPTIONS[what]):
                raise AcpUnavailable(f"{spec.engine_name} rejected the effort {one_line(value, 100)!r} ({cause}).")
            remark(f"The {what} {one_line(value, 100)!r} was dropped on {spec.engine_name} ({cause}).")
    if spec.servers and spec.engine.tools.hint and not spec.is_lead:
        remark(f"It may not have had its MCP servers. {spec.engine.tools.hint}")
    if not spec.is_lead:
        for server in spec.servers:
            if (kind := server.get("type", "stdio")) != "stdio" and not offers(link, f"mcpCapabilities.{kind}"):
                remark(f"{spec.engine_name} takes no MCP server of type {kind}, so it did not get {server['name']}.")


async def _set(link: Link, opened: Opened, what: str, value: str) -> str | None:
    """Returns why not. Some engines take any word, and fail only at the prompt, so it must be like one on offer."""
    choices = choices_of(opened.reply, _OPTIONS[what])
    word = value.lower()
    offered = f"it offers: {listed([one_line(each, 80) for each in choices], 40)}"
    exact = next((each for each in choices if each.lower() == word), None)
    alike = what == "model" and any(each.partition("[")[0] in word.split("-") or word in each for each in choices)
    if choices and not (exact or alike):
        return offered
    try:
        await choose(link, opened, _OPTIONS[what], exact or value)
    except AcpUnavailable:
        return f"it offers no choice of {what}"
    except RpcError as error:
        if choices and not exact:
            return offered
        return one_line(masked(failures.words_of(error)), 300)
    return None
